"""The states' densities over the data's histogram."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxhmm.errors import InputError
from jaxhmm.report.figures import as_compass, colours, legend, literal, panels
from jaxhmm.report.fit_view import Density, FitView

_MOST_PANELS = 8


def densities(fit: FitView) -> Figure:
    found = fit.densities[:_MOST_PANELS]
    if not found:
        raise InputError("densities need an outcome of numbers, with bracket() and without ar()")
    figure, axes = panels(len(found), 2, (4.6, 3.0))
    handles: dict[str, Any] = {"data": Patch(color="0.82")}
    for panel, density in zip(axes, found, strict=True):
        panel = as_compass(panel) if density.is_angle else panel
        handles |= _draw(panel, density)
    figure.suptitle("Each state's density, weighted by its share of the steps")
    legend(figure, handles)
    return figure


def _draw(panel: Any, density: Density) -> dict[str, Any]:
    edges, points, curves = density.edges, density.points, density.curves
    panel.bar(edges[:-1], density.heights, np.diff(edges), align="edge", color="0.82", linewidth=0)
    if density.is_angle:  # once round, and back to the start
        points = np.append(points, points[0] + 2 * np.pi)
        curves = np.vstack([curves, curves[:1]])
    marker = "." if len(points) < len(edges) else ""  # counts have a point for each bar
    handles = {}
    for state, colour in enumerate(colours(curves.shape[1])):
        (line,) = panel.plot(points, curves[:, state], color=colour, marker=marker)
        handles[f"state {state + 1}"] = line
    (handles["all states"],) = panel.plot(points, curves.sum(1), "k--", linewidth=1)

    # A density can be infinite at 0.
    top = np.clip(curves.sum(1).max(), density.heights.max(), 1.6 * density.heights.max())
    panel.set_ylim(0, 1.05 * top)
    title = literal(density.name)
    if density.left_out > 1e-9:
        title += f" ({density.left_out:.1%} not shown: far out, or exact zeros)"
    panel.set_title(title, fontsize=10)
    if not density.is_angle:
        panel.set(xlabel=literal(density.name), ylabel="density")
    return handles

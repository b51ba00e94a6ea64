"""Tracks, coloured by state."""

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxhmm.data.tables.tracks import Track
from jaxhmm.errors import InputError
from jaxhmm.report.figures import colours, legend, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_PANELS = 9


def tracks(fit: FitView, track: str | tuple[str, str] | None = None) -> Figure:
    """Each step has the colour of its state on the best path.

    `track` names the coordinates, as for `fit`, if the steps were not derived from them.
    """
    data = fit.data
    named = data.columns.track if track is None else Track.parse(track)
    if named is None:
        raise InputError('this fit has no --track. Name the coordinates, as in track="x,y"')
    positions = data.positions(named)
    palette = np.array([to_rgb(x) for x in colours(fit.states)])
    path = fit.states_by_step[1]
    is_apart = len(data.names) <= _MOST_PANELS
    figure, axes = panels(len(data.names) if is_apart else 1, 3, (3.3, 3.1) if is_apart else (7, 6))
    for i, (name, start, length) in enumerate(
        zip(data.names, data.starts, data.lengths, strict=True)
    ):
        panel = axes[i if is_apart else 0]
        own = positions[start : start + length].copy()
        is_seen = ~np.isnan(own).any(1)
        if named.in_degrees:  # across the date line
            own[is_seen, 0] = np.unwrap(own[is_seen, 0], period=360)
        segments = np.stack([own[:-1], own[1:]], 1)
        lines = LineCollection(list(segments), colors=palette[path[start : start + length - 1]])
        lines.set(linewidth=1, rasterized=len(data.values) > 2000)
        panel.add_collection(lines)
        (first,) = panel.plot(*own[is_seen][:1].T, "ko", markersize=4)
        if is_apart and len(data.names) > 1:
            panel.set_title(literal(f"{'/'.join(data.columns.keys)} {name}"), fontsize=10)
    for panel in axes:
        panel.autoscale()
        latitude = np.radians(np.mean(panel.get_ylim())) if named.in_degrees else 0
        panel.set_aspect(1 / max(np.cos(latitude), 0.05), adjustable="datalim")
        panel.set(xlabel=literal(named.x), ylabel=literal(named.y))
    figure.suptitle("Tracks, by the state on the best path")
    states = {f"state {i}": Line2D([], [], color=x) for i, x in enumerate(colours(fit.states), 1)}
    legend(figure, states | {"start": first})
    return figure

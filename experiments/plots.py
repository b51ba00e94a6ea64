"""The figure of the performance page."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.contenders import Cell

STYLES = {
    "jaxhmm": {"color": "#0072B2", "marker": "o", "linewidth": 2.5},
    "dynamax": {"color": "#D55E00", "marker": "s"},
    "dynamax parallel": {"color": "#E69F00", "marker": "^", "linestyle": "--"},
    "hmmlearn": {"color": "#009E73", "marker": "D"},
}


def plot_rates(table: pd.DataFrame, axes: dict[str, list[Cell]], title: str) -> Figure:
    """A row of panels for each axis of the grid, and a column for each job."""
    jobs = table["job"].unique()
    figure = Figure(figsize=(2.7 * len(jobs) + 1, 8.5), layout="constrained")
    panels = figure.subplots(len(axes), len(jobs), sharey="row", squeeze=False)
    lines = {}
    for row, (axis, cells) in zip(panels, axes.items(), strict=True):
        chosen = table.merge(pd.DataFrame(cells)).sort_values(axis)
        held = ", ".join(f"{name} = {getattr(cells[0], name)}" for name in axes if name != axis)
        row[0].set_ylabel(f"steps a second\n({held})")
        for panel, job in zip(row, jobs, strict=True):
            for library, rows in chosen[chosen["job"] == job].groupby("library"):
                (lines[library],) = panel.loglog(
                    rows[axis], rows["steps_per_second"], **STYLES[library]
                )
            ticks = [getattr(cell, axis) for cell in cells]
            if axis == "states":
                panel.set_xticks(ticks, map(str, ticks))
                panel.set_xticks([], minor=True)
            panel.set(xlabel=axis, title=job)
            panel.grid(alpha=0.3)
    names = [name for name in STYLES if name in lines]
    figure.legend([lines[name] for name in names], names, loc="outside lower center", ncols=4)
    figure.suptitle(title)
    return figure

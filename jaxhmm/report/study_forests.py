"""Forest plots of a study: parameters down the side, and a measure with its error bar across."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxhmm.report.study_bars import Point
from jaxhmm.report.study_grids import (
    GUIDE,
    LETTER,
    Margins,
    bars,
    grid,
    label_rows,
    set_title,
    style_of,
)

_LONGEST_NAME = 40  # letters


class Forest(NamedTuple):
    """One panel. Its `points` are by the name of a series, and then by the name of a row."""

    title: str
    points: Mapping[str, Mapping[str, Point]]


class ForestRow(NamedTuple):
    """Panels side by side, with the `names` down the side that they share."""

    names: list[str]
    forests: Sequence[Forest]


def forests(rows: Sequence[ForestRow], measure: str | None = None) -> Figure:
    """A figure of those rows.

    Args:
        rows: Of panels.
        measure: If all the panels show one, its name. Those of a row then share their scale.
    """
    every = [forest for row in rows for forest in row.forests]
    series = list(dict.fromkeys(name for forest in every for name in forest.points))
    legend = {name: Line2D([], [], **style_of(i)) for i, name in enumerate(series) if series[1:]}
    has_two_lines = any("\n" in forest.title for forest in every)
    margins = Margins(left=0.15, below=0.5, above=0.45 if has_two_lines else 0.3, right=0.2)
    longest = min(max(len(name) for row in rows for name in row.names), _LONGEST_NAME)
    counts = [len(row.forests) for row in rows]
    heights = [(0.14 + 0.035 * len(series)) * len(row.names) for row in rows]
    figure, panels = grid(counts, heights, margins, legend, LETTER * longest + 0.1)
    for row, own in zip(rows, panels, strict=True):
        label_rows(own[0], row.names, _LONGEST_NAME)
        for panel in own[1:] if measure else ():
            panel.sharex(own[0])
        for forest, panel in zip(row.forests, own, strict=True):
            _draw(panel, forest, row.names, series)
            panel.set_xlabel(measure or forest.title, fontsize=9)
    return figure


def _draw(panel: Any, forest: Forest, names: list[str], series: list[str]) -> None:
    guides = set()
    for name, points in forest.points.items():
        place = series.index(name)
        dodge = 0.7 * ((place + 0.5) / len(series) - 0.5)
        heights = [names.index(x) + dodge for x in points]
        value, lower, upper, nominal = np.array(list(points.values()), float).reshape(-1, 4).T
        style = style_of(place)
        panel.plot(*bars(heights, lower, upper)[::-1], color=style["color"], linewidth=0.9)
        panel.plot(value, heights, linestyle="", **style)
        guides |= set(nominal[np.isfinite(nominal)])
    for guide in sorted(guides):
        panel.axvline(guide, **GUIDE)
    panel.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
    panel.locator_params(axis="x", nbins=3)
    set_title(panel, forest.title)

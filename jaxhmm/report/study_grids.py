"""Grids of panels for a study's figures.

Their margins are fixed, in inches. Matplotlib's own layout would measure every label twice, which
takes longer than all the rest of a report.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.report.figures import Plot, colours, literal

WIDTH = 9.6
LETTER = 0.068  # about the width of one, in the labels of ticks
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "linestyle": "--", "zorder": 0}
BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, _, GREY = colours(8)

_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, GREY)  # yellow is too faint for a line
_MARKERS = "os^Dv<>pPX*h"
_LEGEND_LINE = 0.22


class Margins(NamedTuple):
    """Around each panel, in inches."""

    left: float = 0.7
    below: float = 0.5
    above: float = 0.35
    right: float = 0.15


def style_of(series: int) -> dict[str, Any]:
    """The marker differs too, for print and for more series than there are colours."""
    return {
        "color": _COLOURS[series % len(_COLOURS)],
        "marker": _MARKERS[series % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1,
    }


def grid(
    counts: Sequence[int],
    heights: Sequence[float],
    margins: Margins,
    legend: Mapping[str, Any],
    indent: float = 0,
) -> tuple[Plot, list[list[Any]]]:
    """A figure, and its panels by row.

    Args:
        counts: Of the panels in each row.
        heights: Of each row's panels, in inches.
        margins: Around each panel.
        legend: A handle for each name. It may be empty.
        indent: Further inches at the left, for labels that a whole row shares.
    """
    names = [literal(name, 70) for name in legend]
    across = max(int(WIDTH / (0.7 + LETTER * max(map(len, names), default=0))), 1)
    tops = np.cumsum([0, *(x + margins.above + margins.below for x in heights)])
    total = tops[-1] + _LEGEND_LINE * -(-len(names) // across) + 0.1
    figure = Plot(figsize=(WIDTH, total))
    figure.set_layout_engine("none")  # whatever the user's own settings say
    cell = (WIDTH - indent) / max(counts)
    width = cell - margins.left - margins.right
    rows = []
    for count, height, top in zip(counts, heights, tops, strict=False):
        bottom = total - top - margins.above - height
        lefts = indent + margins.left + cell * np.arange(count)
        boxes = [(x / WIDTH, bottom / total, width / WIDTH, height / total) for x in lefts]
        rows.append([_panel(figure, box) for box in boxes])
    if names:
        # With the names set afterwards, one that begins with "_" is not hidden.
        blanks = ["name"] * len(names)
        drawn = figure.legend(
            list(legend.values()),
            blanks,
            loc="lower center",
            ncols=across,
            frameon=False,
            fontsize=8,
        )
        for text, name in zip(drawn.get_texts(), names, strict=True):
            text.set_text(name)
    return figure, rows


def _panel(figure: Plot, box: tuple[float, float, float, float]) -> Any:
    panel = figure.add_axes(box)
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)
    panel.locator_params(nbins=4)
    return panel


def set_title(panel: Any, title: str) -> None:
    """Each line is cut to the panel's width."""
    letters = int((panel.get_position().width * WIDTH + 0.4) / LETTER)
    lines = [literal(line, letters) for line in title.split("\n")[:2]]
    panel.set_title("\n".join(lines), fontsize=9, y=1)


def label_rows(panel: Any, names: Sequence[str], letters: int) -> None:
    """Name the rows 0, 1, ... from the top. Ticks would take several times as long to draw."""
    beside = panel.get_yaxis_transform()
    for place, name in enumerate(names):
        text = literal(name, letters) + "  "
        panel.text(0, place, text, fontsize=8, ha="right", va="center", transform=beside)


def bars(places: Any, lower: Any, upper: Any) -> tuple[np.ndarray, np.ndarray]:
    """The places and the ends of error bars, as one line with gaps."""
    gaps = np.full(len(places), np.nan)
    return np.repeat(places, 3), np.column_stack([lower, upper, gaps]).ravel()

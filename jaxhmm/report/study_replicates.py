"""The errors of a study's single replicates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxhmm.report.study_grids import (
    BLUE,
    LETTER,
    VERMILION,
    Margins,
    grid,
    label_rows,
    set_title,
)

_LONGEST_NAME = 44  # letters
_COLUMNS = 3
_STYLES: dict[bool, dict[str, Any]] = {
    True: {"color": BLUE, "marker": ".", "markersize": 6, "alpha": 0.7, "markeredgewidth": 0},
    False: {"color": VERMILION, "marker": "x", "markersize": 3.5, "markeredgewidth": 0.8},
}
_MOST_VECTOR_POINTS = 300  # more are drawn as pixels, to keep the page small


class ReplicateErrors(NamedTuple):
    """[replicate] arrays, for one scenario and one estimand."""

    numbers: np.ndarray
    errors: np.ndarray
    converged: np.ndarray


def replicate_errors(shown: Mapping[str, Mapping[str, ReplicateErrors]]) -> Figure:
    """A panel for each estimand, in which each scenario's largest error has its number.

    Args:
        shown: By estimand, and then by the name of a scenario. One scenario is drawn against the
            numbers of its replicates, and several as a strip each.
    """
    names = list(dict.fromkeys(name for x in shown.values() for name in x))
    has_strips = len(names) > 1
    counts = [min(_COLUMNS, len(shown) - first) for first in range(0, len(shown), _COLUMNS)]
    legend = {
        "converged": Line2D([], [], linestyle="", **_STYLES[True]),
        "not converged": Line2D([], [], linestyle="", **_STYLES[False]),
    }
    height = 0.3 + 0.2 * len(names) if has_strips else 1.6
    indent = LETTER * min(max(map(len, names)), _LONGEST_NAME) + 0.1 if has_strips else 0
    margins = Margins(left=0.15 if has_strips else 0.7, right=0.3)
    figure, rows = grid(counts, [height] * len(counts), margins, legend, indent)
    panels = [panel for row in rows for panel in row]
    for panel, (estimand, by_scenario) in zip(panels, shown.items(), strict=True):
        set_title(panel, estimand)
        if has_strips:
            _draw_strips(panel, {names.index(name): x for name, x in by_scenario.items()})
            panel.set(yticks=[], ylim=(len(names) - 0.5, -0.5))
        else:
            _draw_by_number(panel, by_scenario[names[0]])
    for row in rows if has_strips else ():
        label_rows(row[0], names, _LONGEST_NAME)
    return figure


def _draw_by_number(panel: Any, own: ReplicateErrors) -> None:
    _draw_points(panel, own.numbers, own.errors, own.converged)
    worst = own.errors.argmax()
    panel.text(own.numbers[worst], own.errors[worst], f" {own.numbers[worst]}", fontsize=7)
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    panel.set_xlabel("replicate", fontsize=9)
    panel.set_ylabel("error", fontsize=9)
    panel.set_ylim(0, 1.15 * own.errors.max() or 1)


def _draw_strips(panel: Any, by_row: Mapping[int, ReplicateErrors]) -> None:
    heights = []
    for row, own in by_row.items():
        heights.append(row + 0.7 * ((np.arange(len(own.errors)) + 0.5) / len(own.errors) - 0.5))
        if row % 2:  # a band leads the eye from a far point back to its scenario
            panel.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
        worst = own.errors.argmax()
        label = f"  {own.numbers[worst]}"
        panel.text(own.errors[worst], heights[-1][worst], label, fontsize=7, va="center")
    _, errors, converged = map(np.concatenate, zip(*by_row.values(), strict=True))
    _draw_points(panel, errors, np.concatenate(heights), converged)
    panel.set_xlabel("error", fontsize=9)
    panel.set_xlim(left=0)


def _draw_points(panel: Any, x: np.ndarray, y: np.ndarray, converged: np.ndarray) -> None:
    for state, style in _STYLES.items():
        chosen = converged == state
        is_many = bool(chosen.sum() > _MOST_VECTOR_POINTS)
        panel.plot(x[chosen], y[chosen], linestyle="", rasterized=is_many, **style)

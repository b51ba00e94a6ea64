"""A study's measures across its scenarios."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from jaxhmm.files.toml import level_text
from jaxhmm.posterior.summaries import LEVEL
from jaxhmm.report.figures import literal
from jaxhmm.report.study_bars import Point, mean_point, share_point
from jaxhmm.report.study_grids import GUIDE, LETTER, WIDTH, Margins, bars, grid, set_title, style_of

MOST_LINES = 12

_MOST_TICKS = 12
_LONGEST_LEVEL = 16  # letters


class Roles(NamedTuple):
    """Which factor runs along the axis, which tell lines apart, and which tell panels apart."""

    along: str | None
    lines: list[str]
    facets: list[str]

    @classmethod
    def of(cls, summary: pd.DataFrame, factors: Sequence[str]) -> "Roles":
        varied = [name for name in factors if summary[name].nunique() > 1] or list(factors[-1:])
        if not varied:
            return cls(None, [], [])
        along = max(
            varied, key=lambda x: (x == "length", summary[x].dtype.kind in "if", varied.index(x))
        )
        lines = [name for name in varied if name != along]
        facets = []
        while len(lines) > 1 and len(summary[lines].drop_duplicates()) > MOST_LINES:
            facets.append(lines.pop(0))
        return cls(along, lines, facets)


class Panel(NamedTuple):
    """One measure.

    Attributes:
        title: Of one or two lines.
        points: By the index of a scenario's row of levels.
        is_size: Whether it is positive, so that its axis starts at 0 or goes by logs.
    """

    title: str
    points: Mapping[Any, Point]
    is_size: bool = False


def groups(table: pd.DataFrame, factors: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each combination of levels, with its name."""
    if not factors:
        yield "", table
        return
    for levels, rows in table.groupby(list(factors), sort=False):
        pairs = zip(factors, levels, strict=True)
        yield ", ".join(f"{name}={_text(x)}" for name, x in pairs), rows


def _text(level: Any) -> str:
    return level_text(np.asarray(level).item())


class _Axis(NamedTuple):
    """The levels of a factor, with their places from 0 to one less than their number."""

    factor: str
    places: dict[Any, float]
    is_ordered: bool

    @classmethod
    def of(cls, levels: pd.Series) -> "_Axis":
        """Wide-ranging numbers go by their logs."""
        distinct = list(levels.unique())
        places = np.arange(len(distinct), dtype=float)
        is_ordered = levels.dtype.kind in "if"
        if is_ordered and len(distinct) > 1 and np.isfinite(distinct).all():
            numbers = np.array(distinct, float)
            places = np.log(numbers) if 0 < 8 * numbers.min() < numbers.max() else numbers
            places = (places - places.min()) / np.ptp(places) * (len(distinct) - 1)
        return cls(str(levels.name or ""), dict(zip(distinct, places, strict=True)), is_ordered)

    @property
    def ticks(self) -> dict[float, str]:
        every = -(-len(self.places) // _MOST_TICKS)
        shown = list(self.places.items())[::every]
        return {place: literal(_text(level), _LONGEST_LEVEL) for level, place in shown}

    def slant(self, width: float) -> float:
        """The further inches that the labels need, if they do not fit side by side in `width`."""
        longest = LETTER * max(map(len, self.ticks.values()))
        closest = np.diff(sorted(self.ticks)).min(initial=len(self.places)) / len(self.places)
        return 0.65 * longest if longest + LETTER > closest * width else 0

    def draw(self, panel: Any, is_slanted: bool) -> None:
        turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
        panel.set_xticks(list(self.ticks), list(self.ticks.values()), **turn)
        panel.set_xlim(-0.4, len(self.places) - 0.6)
        panel.set_xlabel(literal(self.factor), fontsize=9)


def across_scenarios(levels: pd.DataFrame, roles: Roles, shown: Sequence[Panel]) -> Figure:
    """A row of panels for each facet. More than four measures go on in further rows.

    Args:
        levels: A row for each scenario, with a column for each factor.
        roles: Of those factors.
        shown: The measures.
    """
    facets = list(groups(levels, roles.facets))
    names = [name for name, _ in groups(levels, roles.lines)]
    along = levels[roles.along] if roles.along else pd.Series("", levels.index)
    axis = _Axis.of(along)
    columns = len(shown) if len(shown) <= 4 else 3
    firsts = range(0, len(shown), columns)
    counts = [len(shown[first : first + columns]) for first in firsts for _ in facets]

    slant = axis.slant(WIDTH / columns - 0.75)
    margins = Margins(below=0.5 + slant, above=0.5)
    # Nothing lies between two names, so no line joins them.
    line_style: dict[str, Any] = {"linestyle": "-" if axis.is_ordered else ""}
    legend = {
        name: Line2D([], [], **style_of(i), **line_style) for i, name in enumerate(names) if name
    }
    figure, rows = grid(counts, [1.8] * len(counts), margins, legend)
    for i, measure in enumerate(shown):
        first_row = i // columns * len(facets)
        panels = [row[i % columns] for row in rows[first_row : first_row + len(facets)]]
        for panel, (facet, scenarios) in zip(panels, facets, strict=True):
            axis.draw(panel, slant > 0)
            for name, line in groups(scenarios, roles.lines):
                series = names.index(name)
                dodge = 0.2 * ((series + 0.5) / len(names) - 0.5)
                drawn = [x for x in line.index if x in measure.points]
                points = {axis.places[along[x]] + dodge: measure.points[x] for x in drawn}
                _draw_line(panel, points, style_of(series) | line_style)
            panel.set_ylabel(literal(measure.title.split("\n")[0], 28), fontsize=8, labelpad=2)
            set_title(
                panel, measure.title.replace("\n", ": ") + f"\n{facet}" if facet else measure.title
            )
        _one_scale(panels, measure)
    return figure


def _draw_line(panel: Any, points: Mapping[float, Point], style: dict[str, Any]) -> None:
    if places := sorted(points):
        value, lower, upper, _ = np.array([points[x] for x in places], float).T
        panel.plot(places, value, **style)
        panel.plot(*bars(places, lower, upper), color=style["color"], linewidth=1)


def _one_scale(panels: Sequence[Any], measure: Panel) -> None:
    """The panels of one measure share their axis, so that the facets can be compared."""
    first, *others = panels
    for panel in others:
        panel.sharey(first)
    values, _, upper, nominal = np.array(list(measure.points.values()), float).reshape(-1, 4).T
    for panel in panels:
        for guide in np.unique(nominal[np.isfinite(nominal)]):
            panel.axhline(guide, **GUIDE)
    values = values[np.isfinite(values)]
    if not measure.is_size or not len(values):
        first.autoscale(axis="y")
    elif 0 < 12 * values.min() < values.max():
        first.set_yscale("log")
        first.set_ylim(
            values.min() / 1.5, 1.2 * max(values.max(), upper[np.isfinite(upper)].max(initial=0))
        )
        is_wide = values.max() > 300 * values.min()
        first.yaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5), numticks=9))
        first.minorticks_off()
        first.yaxis.set_major_formatter("{x:g}")
    else:
        first.autoscale(axis="y")
        first.set_ylim(0, 1.05 * first.get_ylim()[1])


def by_scenario(
    summary: pd.DataFrame,
    roles: Roles,
    shown: Sequence[tuple[str, str, str]],
    level: float = LEVEL,
) -> Figure:
    """`across_scenarios`, straight from a study's summary.

    Args:
        summary: As `StudyResult` has it.
        roles: Of its factors.
        shown: The block, the measure and the title of each column of panels.
        level: Of the intervals, which is marked in a panel of coverage.
    """
    summary = summary.reset_index(drop=True)
    panels = []
    for block, measure, title in shown:
        rows = summary[summary["block"] == block]
        numbers = rows[[measure, f"{measure}_mcse", "replicates"]].itertuples(name=None)
        is_share = "coverage" in measure
        points = {
            key: share_point(value, mcse, count)._replace(nominal=level)
            if is_share
            else mean_point(value, mcse, least=0)
            for key, value, mcse, count in numbers
        }
        panels.append(Panel(title, points, is_size=not is_share))
    return across_scenarios(summary, roles, panels)

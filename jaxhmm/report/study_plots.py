"""A study's figures. Error bars are 95% Monte Carlo intervals."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from jaxhmm.files.toml import level_text
from jaxhmm.report.figures import colours, legend, literal, panels

MOST_PANELS = 15
MOST_PARAMETERS = 36

_MOST_LINES = 12
_LETTERS_ACROSS = 30  # of a panel
_MARKERS = "os^Dv<>pPX*h"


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
        while len(lines) > 1 and len(summary[lines].drop_duplicates()) > _MOST_LINES:
            facets.append(lines.pop(0))
        return cls(along, lines, facets)


def groups(table: pd.DataFrame, factors: Sequence[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each combination of levels, with its name."""
    if not factors:
        yield "", table
        return
    for levels, rows in table.groupby(list(factors), sort=False):
        pairs = zip(factors, levels, strict=True)
        yield ", ".join(f"{name} {level_text(np.asarray(x).item())}" for name, x in pairs), rows


def _places(panel: Any, levels: pd.Series) -> dict[Any, float]:
    """Label the axis, and give each level's place on it. Wide-ranging numbers go by their logs."""
    distinct = list(levels.unique())
    places = np.arange(len(distinct), dtype=float)
    if levels.dtype.kind in "if" and len(distinct) > 1:
        numbers = np.array(distinct, float)
        places = np.log(numbers) if 0 < 8 * numbers.min() < numbers.max() else numbers
        places = (places - places.min()) / np.ptp(places) * (len(distinct) - 1)
    names = [literal(level_text(np.asarray(x).item()), 16) for x in distinct]
    closest = np.diff(np.sort(places)).min(initial=1) / len(distinct)
    slanted = bool(max(map(len, names)) > closest * _LETTERS_ACROSS)
    panel.set_xticks(places, names, rotation=40 * slanted, ha="right" if slanted else "center")
    panel.set(xlim=(-0.4, len(distinct) - 0.6), xlabel=literal(levels.name or ""))
    return dict(zip(distinct, places, strict=True))


def by_scenario(
    summary: pd.DataFrame,
    roles: Roles,
    shown: Sequence[tuple[str, str, str]],
) -> Figure:
    """A column of panels for each (block, measure, title), and a row for each facet."""
    facets = list(groups(summary, roles.facets))[:MOST_PANELS]
    names = [name for name, _ in groups(summary, roles.lines)]
    size = (max(9.6 / len(shown), 3), 3 if len(facets) == 1 else 2.4)
    figure, axes = panels(len(facets) * len(shown), len(shown), size, sharey="col")
    handles = {}
    cells = [(facet, column) for facet in facets for column in shown]
    for panel, ((facet, rows), (block, measure, title)) in zip(axes, cells, strict=True):
        rows = rows[rows["block"] == block]
        levels = rows[roles.along] if roles.along else pd.Series([""], rows.index)
        places = _places(panel, levels)
        for name, line in groups(rows, roles.lines):
            i = names.index(name)
            x = levels[line.index].map(places).to_numpy(float) + 0.2 * (
                (i + 0.5) / len(names) - 0.5
            )
            order = np.argsort(x)
            y, error = (
                line[column].to_numpy(float)[order] for column in (measure, f"{measure}_mcse")
            )
            style = {"color": colours(len(names))[i], "marker": _MARKERS[i % len(_MARKERS)]}
            handles[literal(name, 60)] = panel.errorbar(
                x[order], y, 1.96 * error, linewidth=1, markersize=3.5, **style
            )
        panel.set_title(title + (f"\n{literal(facet, 60)}" if facet else ""), fontsize=10)
    for i, (block, measure, _) in enumerate(shown):
        _one_scale(axes[i :: len(shown)], summary.loc[summary["block"] == block, measure])
    if roles.lines:
        legend(figure, handles)
    return figure


def _one_scale(column: Sequence[Any], values: pd.Series) -> None:
    """The panels of one measure share their axis, so that the facets can be compared."""
    first = column[0]
    measure = str(values.name)
    if "coverage" in measure:
        for panel in column:
            panel.axhline(0.95, color="0.5", linewidth=0.8, linestyle="--", zorder=0)
    elif "rmse" in measure and 0 < 12 * values.min() < values.max():
        first.set_yscale("log")
        first.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        first.minorticks_off()
        first.yaxis.set_major_formatter("{x:g}")
    else:
        first.set_ylim(bottom=0)


def by_parameter(parameters: pd.DataFrame, roles: Roles, measure: str, title: str) -> Figure:
    """One block's parameters down the side, with a panel for each line of `by_scenario`."""
    facets = list(groups(parameters, [*roles.facets, *roles.lines]))[:MOST_PANELS]
    along = [roles.along] if roles.along else []
    names = [name for name, _ in groups(parameters, along)]
    tallest = min(max(rows["parameter"].nunique() for _, rows in facets), MOST_PARAMETERS)
    columns = min(len(facets), 5)
    figure, axes = panels(len(facets), columns, (9.6 / max(columns, 2), 0.9 + 0.17 * tallest))
    handles = {}
    for panel, (facet, rows) in zip(axes, facets, strict=True):
        places = {name: i for i, name in enumerate(rows["parameter"].unique()[:MOST_PARAMETERS])}
        for name, line in groups(rows[rows["parameter"].isin(places)], along):
            i = names.index(name)
            y = line["parameter"].map(places) + 0.7 * ((i + 0.5) / len(names) - 0.5)
            x = line[measure]
            reach = 1.96 * line[f"{measure}_mcse"]
            colour = colours(len(names))[i]
            panel.hlines(y, x - reach, x + reach, color=colour, linewidth=0.8)
            (handles[literal(name)],) = panel.plot(x, y, "o", color=colour, markersize=2.5)
        panel.axvline(0, color="0.5", linewidth=0.8, zorder=0)
        # Plain text, since ticks take several times as long to draw.
        for name, place in places.items():
            short = name.removeprefix("transition").removeprefix("emission").lstrip(".")
            panel.text(
                -0.02,
                place,
                short,
                fontsize=7,
                ha="right",
                va="center",
                transform=panel.get_yaxis_transform(),
            )
        panel.set(yticks=[], ylim=(len(places) - 0.5, -0.5))
        panel.locator_params(axis="x", nbins=3)
        panel.set_title(literal(facet, 70).replace(", ", "\n"), fontsize=9)
    figure.suptitle(title)
    if len(names) > 1:
        legend(figure, handles)
    return figure


def zips(intervals: dict[str, np.ndarray], columns: int, title: str) -> Figure:
    """Each scenario's (lower, upper) ends, less the truth and over the sd, from best to worst."""
    columns = min(columns, len(intervals))
    reach = 5.5
    cells = np.linspace(-5.5, 5.5, 120)
    rows = -(-len(intervals) // columns)
    covering = "#9ecae1"
    missing = colours(6)[5]
    figure, (panel,) = panels(1, 1, (min(2.2 * columns + 0.4, 9.6), 0.4 + 1.35 * rows))
    for i, (name, ends) in enumerate(intervals.items()):
        left = i % columns * 2.2 * reach
        bottom = -(i // columns) * 1.4
        lower, upper = ends.T[..., None]
        shade = np.where((lower <= 0) & (upper >= 0), to_rgb(covering), to_rgb(missing))
        inside = (cells >= lower - 0.1) & (cells <= upper + 0.1)
        image = np.where(inside[..., None], shade[:, None], 1.0)
        extent = (left - reach, left + reach, bottom, bottom + 1)
        panel.imshow(image, extent=extent, origin="lower", aspect="auto", interpolation="nearest")
        panel.plot(
            [left, left, np.nan, *extent[:2]],
            bottom + np.array([0, 1, np.nan, 0.95, 0.95]),
            "k",
            linewidth=0.6,
        )
        panel.text(
            left,
            bottom + 1.03,
            literal(name, 70).replace(", ", "\n", 1),
            fontsize=7,
            ha="center",
            va="bottom",
        )
    panel.set(
        xlim=(-reach, (columns * 2.2 - 1.1) * reach), ylim=(-(rows - 1) * 1.4, 1.4), title=title
    )
    panel.axis("off")
    legend(figure, {"covers the truth": Patch(color=covering), "misses it": Patch(color=missing)})
    return figure

"""A study's zip plots and rank plots. They are tiles of one panel, which is quick to draw."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.special import bdtr

from jaxhmm.report.figures import literal
from jaxhmm.report.study_grids import BLUE, LETTER, SKY, VERMILION, WIDTH, Margins, grid

RANK_BINS = 10
BAND = 0.99  # the chance that a bar of uniform ranks stays inside

_ACROSS = 1.15  # from one tile to the next, where a tile is 1 by 1
_DOWN = 1.45
_REACH = 5.5  # of a zip plot, in standard errors
_LIGHT_GREY = "0.8"


class Scale(NamedTuple):
    """An axis of every tile. Its `ticks` are by their places, from 0 to 1."""

    name: str
    ticks: Mapping[float, str]


class Zip(NamedTuple):
    """The intervals of one estimand in one scenario.

    Attributes:
        ends: [interval, 2] lower and upper ends, less the truth and over the standard error, in
            the order of their errors. NaN is for an estimate without an interval.
        level: The share that should cover.
    """

    ends: np.ndarray
    level: float


def _tiles(
    titles: Sequence[str], columns: int, x: Scale, y: Scale, legend: Mapping[str, Any]
) -> tuple[Figure, Any, list[tuple[float, float]]]:
    """The figure, its panel, and the lower left corner of each tile."""
    columns = max(min(columns, len(titles)), 3)
    rows = -(-len(titles) // columns)
    figure, ((panel,),) = grid([1], [1.45 * rows], Margins(above=0.05), legend)
    # The top row is the one with empty places, so that every column has a tile above its ticks.
    empty = range(columns - (rows * columns - len(titles)), columns)
    places = [i for i in range(rows * columns) if i not in empty]
    corners = [(i % columns * _ACROSS, -(i // columns) * _DOWN) for i in places]
    letters = int((WIDTH - 0.75) / columns / LETTER)
    for title, (left, bottom) in zip(titles, corners, strict=True):
        lines = [
            literal(x, letters) for x in textwrap.wrap(title, letters, max_lines=2, placeholder="…")
        ]
        panel.text(
            left + 0.5, bottom + 1.04, "\n".join(lines), fontsize=8, ha="center", va="bottom"
        )
    frame = np.array([[0, 1], [0, 0], [1, 0], [np.nan, np.nan]])
    panel.plot(*np.concatenate([frame + x for x in corners]).T, color="k", linewidth=0.6)

    lefts, bottoms = (sorted(set(places)) for places in zip(*corners, strict=True))
    for axis, scale, origins in ((panel.xaxis, x, lefts), (panel.yaxis, y, bottoms)):
        ticks = {origin + at: text for origin in origins for at, text in scale.ticks.items()}
        axis.set_ticks(list(ticks), list(ticks.values()))
        axis.set_label_text(scale.name, fontsize=9)
    panel.spines[:].set_visible(False)
    panel.set(xlim=(-0.005, (columns - 1) * _ACROSS + 1.02), ylim=(bottoms[0] - 0.005, _DOWN))
    return figure, panel, corners


def zips(shown: Mapping[str, Zip], columns: int) -> Figure:
    """A tile for each title, with at most that many `columns`."""
    ticks = {
        0.5 + x / (2 * _REACH): f"{x}".replace("-", "\N{MINUS SIGN}") for x in (-4, -2, 0, 2, 4)
    }
    x = Scale("interval less the truth, in its own standard errors", ticks)
    y = Scale("centile of |error| / SE", {0: "0", 0.5: "50", 1: "100"})
    shades = {"covers the truth": SKY, "misses it": VERMILION, "no interval": _LIGHT_GREY}
    legend = {name: Patch(color=colour) for name, colour in shades.items()}
    figure, panel, corners = _tiles(list(shown), columns, x, y, legend)
    guides = []
    for (ends, level), (left, bottom) in zip(shown.values(), corners, strict=True):
        extent = (left, left + 1, bottom, bottom + 1)
        panel.imshow(
            _pixels(ends), extent=extent, origin="lower", aspect="auto", interpolation="none"
        )
        cross = [[0.5, 0], [0.5, 1], [np.nan] * 2, [0, level], [1, level], [np.nan] * 2]
        guides.append(np.add(cross, (left, bottom)))
    panel.plot(*np.concatenate(guides).T, color="k", linewidth=0.6, linestyle="--")
    return figure


def _pixels(ends: np.ndarray) -> np.ndarray:
    """[interval, cell, colour]. An interval beyond the edge keeps a mark there."""
    cells, width = np.linspace(-_REACH, _REACH, 160, retstep=True)
    lower, upper = np.clip(ends, -_REACH, _REACH).T[..., None]
    shade = np.where((lower <= 0) & (upper >= 0), to_rgb(SKY), to_rgb(VERMILION))
    inside = (cells >= lower - width) & (cells <= upper + width)
    pixels = np.where(inside[..., None], shade[:, None], 1.0)
    pixels[np.isnan(ends).any(1)] = to_rgb(_LIGHT_GREY)
    return pixels


def uniform_band(count: int) -> tuple[int, int]:
    """The fewest and the most of that many uniform ranks in one bin, with the chance `BAND`."""
    below = bdtr(np.arange(count + 1), count, 1 / RANK_BINS)
    fewest, most = np.searchsorted(below, [(1 - BAND) / 2, (1 + BAND) / 2])
    return int(fewest), int(most)


def rank_histograms(counts: Mapping[str, np.ndarray], highest: int) -> Figure:
    """A tile for each title.

    Args:
        counts: [bin] numbers of replicates, in `RANK_BINS` bins of equal width.
        highest: The highest possible rank.
    """
    bands = [np.divide(uniform_band(x.sum()), x.sum()) for x in counts.values()]
    shares = [x / x.sum() for x in counts.values()]
    top = np.ceil(10 * max(x.max() for x in [*bands, *shares])) / 10
    x = Scale("rank of the truth among the draws", {0: "0", 1: str(highest)})
    y = Scale("share of replicates", {0: "0", 0.5: f"{top / 2:g}", 1: f"{top:g}"})
    legend = {
        "ranks": Patch(edgecolor=BLUE, fill=False),
        f"{BAND:.0%} band for uniform ranks": Patch(color=_LIGHT_GREY),
    }
    figure, panel, corners = _tiles(list(counts), 5, x, y, legend)
    edges = np.linspace(0, 1, RANK_BINS + 1)
    for own, band, (left, bottom) in zip(shares, bands, corners, strict=True):
        panel.fill_between([left, left + 1], *(bottom + band / top), color=_LIGHT_GREY, linewidth=0)
        panel.stairs(bottom + own / top, left + edges, baseline=bottom, color=BLUE, linewidth=1.3)
    return figure

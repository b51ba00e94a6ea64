"""Plots of the decoded states."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jaxhmm.data.runs import runs
from jaxhmm.data.tables.arranging import joined_name
from jaxhmm.data.tables.labels import as_label
from jaxhmm.errors import InputError, listed
from jaxhmm.model.families.family import Reads
from jaxhmm.report.figures import colours, legend, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_POINTS = 1500
_MOST_IN_DETAIL = 3
_MOST_OUTCOMES = 4


def _binned(x: np.ndarray, size: int) -> np.ndarray:
    """Means of `size` steps at a time."""
    starts = np.arange(0, len(x), size)
    return np.asarray(np.add.reduceat(x, starts) / np.diff(starts, append=len(x))[:, None])


def _named(given: Any, keys: int) -> list[Any]:
    is_one_key = keys > 1 and isinstance(given, tuple) and not {"/", "("} & set(str(given[0]))
    each = [given] if is_one_key or np.isscalar(given) else given
    return [joined_name(list(map(as_label, np.atleast_1d(np.array(x, object))))) for x in each]


def over_time(fit: FitView, sequence: Any = None) -> Figure:
    """`sequence` names one or several. Up to three are shown with their data.

    Where several columns make the key, one sequence is a tuple of their values, or "7/2".
    """
    names = fit.data.names
    wanted = names if sequence is None else _named(sequence, len(fit.data.columns.keys))
    if unknown := set(wanted) - set(names):
        raise InputError(
            f"there is no sequence {unknown.pop()}. The sequences are: {listed(names)}"
        )
    ends = dict(
        zip(names, zip(np.cumsum(fit.data.lengths), fit.data.lengths, strict=True), strict=True)
    )
    spans = {name: slice(ends[name][0] - ends[name][1], ends[name][0]) for name in wanted}
    figure = (_in_detail if len(spans) <= _MOST_IN_DETAIL else _overview)(fit, spans)
    legend(figure, {f"state {i}": Patch(color=x) for i, x in enumerate(colours(fit.states), 1)})
    return figure


def _in_detail(fit: FitView, spans: dict[Any, slice]) -> Figure:
    data = fit.data
    palette = colours(fit.states)
    probabilities = fit.states_by_step[0]
    outcomes = list(zip(data.outcomes, data.by_outcome(), strict=True))[:_MOST_OUTCOMES]
    rows = len(outcomes) + 1
    across = len(spans)
    figure, axes = panels(rows * across, across, (9.5 / across, 1.6), sharex="col", sharey="row")
    time_name, times = data.times()
    for column, (name, span) in enumerate(spans.items()):
        *upper, lowest = axes[column::across]
        here = probabilities[span]
        x = np.arange(1, len(here) + 1) if times is None else times[span]
        size = -(-len(here) // _MOST_POINTS)
        state_colours = np.array([to_rgb(c) for c in palette])[here[::size].argmax(1)]
        for panel, (outcome, values) in zip(upper, outcomes, strict=True):
            y = values[span, 0][::size]
            if outcome.kind.reads is not Reads.LABEL:
                panel.plot(x[::size], y, color="0.8", linewidth=0.6, zorder=1)
            elif len(outcome.categories) <= 12:
                panel.set_yticks(
                    range(len(outcome.categories)), [literal(c, 16) for c in outcome.categories]
                )
            panel.margins(y=0.25 if outcome.kind.reads is Reads.LABEL else 0.05)
            panel.scatter(x[::size], y, s=9, c=state_colours, linewidths=0, rasterized=len(y) > 400)
            panel.set_ylabel(literal(outcome.columns[0], 18) if column == 0 else "")
        lowest.stackplot(x[::size], _binned(here, size).T, colors=palette, step="mid", linewidth=0)
        lowest.set(
            ylim=(0, 1), xlabel=literal(time_name), ylabel="probability" if column == 0 else ""
        )
        lowest.margins(x=0.01)
        title = (
            f"{literal('/'.join(data.columns.keys) or 'sequence')} {literal(name)}"
            if len(data.names) > 1
            else "States over time"
        )
        thinning = f" (one point in {size})" if size > 1 else ""
        upper[0].set_title(title + thinning, fontsize=10)
    return figure


def _overview(fit: FitView, spans: dict[Any, slice]) -> Figure:
    """A row for each sequence, with the states' colours mixed by their probabilities."""
    palette = np.array([to_rgb(c) for c in colours(fit.states)])
    probabilities = fit.states_by_step[0]
    names: Sequence[Any] = list(spans)[:: -(-len(spans) // _MOST_POINTS)]
    longest = max(spans[name].stop - spans[name].start for name in names)
    size = -(-longest // _MOST_POINTS)
    labelled = len(spans) <= 30
    parts = [_binned(probabilities[spans[name]], size) for name in names]
    if not labelled:
        parts.sort(key=lambda x: x.argmax(1).tolist())
    image = np.ones((len(parts), -(-longest // size), 3))
    for row, part in zip(image, parts, strict=True):
        row[: len(part)] = np.clip(part @ palette, 0, 1)
    figure, (panel,) = panels(1, 1, (9.5, float(np.clip(1 + 0.25 * len(parts), 2, 5))))
    extent = (0.5, image.shape[1] * size + 0.5, len(parts) - 0.5, -0.5)
    panel.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
    panel.set_yticks(range(len(parts) * labelled), [literal(x, 20) for x in names] * labelled)
    side = (
        literal("/".join(fit.data.columns.keys) or "sequence")
        if labelled
        else f"{len(parts):,} sequences, sorted by their states"
    )
    panel.set(xlabel="step", ylabel=side, title="States over time")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def stays(fit: FitView) -> Figure:
    """The share of stays that last at least so long, in the model and on the best path."""
    if fit.data.columns.continuous:
        raise InputError("in continuous time the steps do not show how long a stay lasted")
    sequence = fit.data.sequence_of_step
    path = fit.states_by_step[1]
    states, lengths = runs(path.astype(float), sequence)
    cut_short = np.isin(np.cumsum(lengths), np.cumsum(fit.data.lengths))
    # After a stationary start, only the rest of a stay is seen. Only a geometric one is as long.
    is_whole = ~np.isin(np.cumsum(lengths) - lengths, fit.data.starts)
    is_whole |= fit.model.initial is not None or max(fit.model.chain.tied.counts) == 1
    figure, axes = panels(min(fit.states, 12), 3, (3.2, 2.2), sharey=True)
    with jax.enable_x64(True):
        steps = np.arange(1, lengths.max() + 2)
        in_model = 1 - np.cumsum(
            np.asarray(jax.jit(lambda x: x.stay_probability(steps - 1))(fit.model.chain)), 0
        )
    for state, (panel, colour) in enumerate(zip(axes, colours(fit.states), strict=False)):
        own = (states == state) & is_whole
        end = int(min(max(lengths[own].max(initial=1) + 1, 5), len(steps)))
        # Kaplan and Meier's estimate, since a sequence's last stay is cut short.
        reached = np.cumsum(np.bincount(lengths[own], minlength=end + 1)[::-1])[::-1][1:]
        ended = np.bincount(lengths[own & ~cut_short], minlength=end + 1)[1:]
        on_path = np.r_[1, np.cumprod(1 - ended / np.maximum(reached, 1))][:end]
        shown = np.unique(np.linspace(0, end - 1, 400).astype(int))
        (line,) = panel.plot(steps[shown], in_model[shown, state], color="k")
        if own.any():
            panel.fill_between(
                steps[shown], on_path[shown], step="mid", color=colour, alpha=0.6, linewidth=0
            )
        panel.set_title(f"state {state + 1}: {own.sum():,} decoded stays", fontsize=10)
        ylabel = "share lasting as long" if state % 3 == 0 else ""
        panel.set(xlabel="steps", ylabel=ylabel, ylim=(0, 1.02))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(figure, {"model": line, "best path, which misses short stays": Patch(color="0.7")})
    return figure

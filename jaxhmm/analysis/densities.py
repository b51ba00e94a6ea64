"""Each state's share of the distribution of each outcome, for a plot over the data's histogram."""

from collections.abc import Iterator

import numpy as np

from jaxhmm.analysis.decoding import families_at
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.targets import outcome_of
from jaxhmm.model.families.family import Reads
from jaxhmm.model.transforms import CIRCLE
from jaxhmm.posterior.draws import mean_of
from jaxhmm.report.fit_view import Density

_MOST_STEPS = 300  # over which parameters that vary are averaged
_BARS = 40
_FINER = 5  # points of a curve for each bar
_TAIL = 0.005


def densities(fit: Fitted, probabilities: np.ndarray) -> Iterator[Density]:
    """For each numeric column whose family has a distribution function, unless it has ar().

    Args:
        fit: Its `model` gives the densities.
        probabilities: [step, state], by which each step's densities are weighted.
    """
    data = fit.data
    model = mean_of(fit.drawn.for_the_data)
    autoregressive = [outcome_of(x.target, data.outcomes) for x in model.terms if x.order]
    for index, (outcome, values) in enumerate(zip(data.outcomes, data.by_outcome(), strict=True)):
        if outcome.has_probabilities or index in autoregressive:
            continue
        for column, name in enumerate(outcome.columns):
            (steps,) = np.nonzero(~np.isnan(values[:, column]))
            y = values[steps, column]
            shares = probabilities[steps].mean(0)
            steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS)).astype(int)]
            weights = probabilities[steps] + 1e-12
            weights *= shares / weights.sum(0)

            edges, grid = _bins(outcome, y)
            family = families_at(model, data, np.tile(steps, len(grid)))[index]
            points = np.repeat(np.floor(grid) if outcome.kind.is_discrete else grid, len(steps))
            if family.event_shape:
                points = np.repeat(points[:, None], family.event_shape[0], 1)
            with np.errstate(all="ignore"):
                bracket = family.bracket(
                    np.maximum(points, 0) if outcome.kind.is_discrete else points
                )
            if bracket is None:
                continue
            below = bracket[1].reshape(len(grid), len(steps), fit.states, -1)[..., column]
            below = np.where((grid < 0)[:, None, None] & outcome.kind.is_discrete, 0, below)
            curves = np.diff((below * weights).sum(1), axis=0) / np.diff(grid)[:, None]

            y = CIRCLE.from_link(y) if outcome.is_angle else y
            is_atom = (y == 0) & _has_atom(outcome)
            counts = np.histogram(y[~is_atom], edges)[0]
            yield Density(
                name=name,
                edges=edges,
                heights=counts / np.diff(edges) / len(y),
                points=(grid[1:] + grid[:-1]) / 2,
                curves=curves,
                left_out=1 - counts.sum() / len(y),
                is_angle=outcome.is_angle,
            )


def _has_atom(outcome: Outcome) -> bool:
    """Whether 0 has a probability, and every other value a density."""
    return hasattr(outcome.blank(1), "zero") and not outcome.kind.is_discrete


def _bins(outcome: Outcome, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the bars, and those of the curves' finer steps. Long tails are cut."""
    if outcome.is_angle:
        grid = np.linspace(-np.pi + 1e-9, np.pi, 24 * _FINER + 1)
        return grid[::_FINER], grid
    low, high = np.quantile(y, [_TAIL, 1 - _TAIL])
    low = y.min() if low - y.min() < (high - low) / 4 else low
    high = y.max() if y.max() - high < (high - low) / 4 else high
    bars = int(np.clip(2 * np.sqrt(len(y)), 8, _BARS))
    if outcome.kind.is_discrete and outcome.kind.reads is Reads.NUMBER:
        width = -(-(high - low + 1) // bars)
        edges = np.arange(np.floor(low) - 0.5, high + width, width)
        return edges, edges
    grid = np.linspace(low, high if high > low else low + 1, bars * _FINER + 1)
    return grid[::_FINER], grid

"""The states and outcomes that follow each sequence, averaged over the posterior."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.fitted import Fitted, affordable, spaced
from jaxhmm.analysis.forecast_paths import by_paths, future_variables
from jaxhmm.analysis.model_file import checked_times
from jaxhmm.analysis.steps import one_step_ahead
from jaxhmm.analysis.subjects import draws_for
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.inference.forecast import states_ahead
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import whole_number
from jaxhmm.posterior.summaries import TAILS

MOST_FORECAST_ROWS = 5_000_000

_SAMPLES = 50_000  # for each state, behind an interval
_GRID = 1001


@compiled("count")
def _samples(key: Array, family: Emission, count: int) -> Array:
    """[draw, state x sample]: `count` observations from each state of each draw."""
    states = np.repeat(np.arange(family.states), count)
    keys = jax.random.split(key, len(jax.tree.leaves(family)[0]))
    return jax.vmap(lambda key, one: one.sample(key, states))(keys, family)


_states_ahead = compiled("steps")(
    lambda models, last, steps: jax.vmap(states_ahead, (0, 0, None))(models, last, steps)
)


def _interval(weights: np.ndarray, samples: np.ndarray) -> list[np.ndarray]:
    """The 95% interval of mixtures with [row, component] weights, from the components' samples."""
    grid = np.unique(np.quantile(samples, np.linspace(0, 1, _GRID), method="inverted_cdf"))
    shares = np.stack([np.searchsorted(np.sort(x), grid, "right") / len(x) for x in samples])
    blocks = np.array_split(weights, len(weights) // 10_000 + 1)
    tails = np.array(TAILS)
    places = np.vstack([((x @ shares)[..., None] < tails).sum(1) for x in blocks])
    return list(grid[np.minimum(places, len(grid) - 1)].T)


def _by_mixtures(fit: Fitted, models: HMM, last: np.ndarray, steps: int) -> pd.DataFrame:
    """From [draw] plain models, and the [draw, sequence, copy] filters at the sequences' ends."""
    ahead = np.asarray(_states_ahead(models, last, steps)).reshape(len(last), -1, fit.states)
    weights = ahead.swapaxes(0, 1).reshape(ahead.shape[1], -1) / len(last)
    table = {f"p_state_{i}": x for i, x in enumerate(ahead.mean(0).T, 1)}
    for outcome, family in zip(fit.data.outcomes, outcomes_of(models.emission), strict=True):
        means = weights @ np.asarray(family.expectation()).reshape(weights.shape[1], -1)
        if outcome.has_probabilities:
            names = [f"p_{outcome.name}_{label}" for label in outcome.categories]
            table |= dict(zip(names, (means / means.sum(1, keepdims=True)).T, strict=True))
            continue
        samples = np.asarray(
            _samples(jax.random.key(fit.settings.seed), family, _SAMPLES // len(last))
        )
        ends = _interval(weights, samples.reshape(weights.shape[1], -1))
        names = [f"{outcome.name}_{part}" for part in ("mean", "lower", "upper")]
        table |= dict(zip(names, [means[:, 0], *ends], strict=True))
    return pd.DataFrame(table)


def forecasts(
    fit: Fitted, data: Dataset, steps: Any, times: Any, covariates: Dataset | None
) -> pd.DataFrame:
    """A row for each sequence and step ahead. Without `covariates`, each keeps its last values."""
    intervals = None
    if data.columns.continuous or times is not None:
        times = checked_times(data.columns.continuous, times, steps, "--steps")
        intervals = np.diff(times, prepend=0)
        if times[0] <= 0:
            raise InputError("--times count from the end of each sequence, so they must be above 0")
        steps = len(times)
    rows = whole_number("steps", steps, 1) * len(data.lengths)
    if rows > MOST_FORECAST_ROWS:
        raise InputError(f"{rows:,} forecasts are above the limit of {MOST_FORECAST_ROWS:,}")
    models = affordable(draws_for(fit, data), len(data.values))
    models = spaced(as_batch(models), max(2**25 // (rows * models.chain.tied.total), 1))
    last = np.concatenate([part.last for part in one_step_ahead(models, data)])
    is_a_mixture = all(
        x.has_probabilities or (x.kind.reads is Reads.NUMBER and not x.is_angle)
        for x in data.outcomes
    )
    if models.columns_needed or not is_a_mixture:
        futures = future_variables(data, steps, covariates)
        tables = list(by_paths(models, last, data, futures, intervals, fit.settings.seed))
    else:
        parts = [(models, last)]
        if data.columns.by_subject:
            parts = [member(parts[0], (slice(None), i)) for i in range(len(data.names))]
        with jax.enable_x64(True):
            tables = [_by_mixtures(fit, *part, steps) for part in parts]
    table = pd.concat(tables, ignore_index=True)
    name, ahead = (
        ("steps_ahead", np.arange(1, steps + 1)) if times is None else ("time_ahead", times)
    )
    table.insert(0, name, np.tile(ahead, len(data.names)))
    table.insert(0, "sequence", pd.Series(data.names).repeat(steps).to_numpy())
    return table

"""What a fit says about data, its own or new: their states, their likelihood, and what follows."""

import functools
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import logsumexp, ndtri

from jaxhmm.analysis.fitted import LEVEL, Fitted, affordable, spaced
from jaxhmm.analysis.steps import one_step_ahead, state_probabilities
from jaxhmm.batching import as_batch
from jaxhmm.compiling import side_by_side
from jaxhmm.emissions.family import Emission, Reads
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.errors import InputError
from jaxhmm.inference.exact import viterbi
from jaxhmm.inference.forecast import states_ahead
from jaxhmm.model import HMM
from jaxhmm.parameters import whole_number
from jaxhmm.tables.dataset import Dataset

MOST_FORECAST_ROWS = 5_000_000

_SAMPLES = 50_000  # for each state, behind a forecast's interval
_GRID = 1000


def by_step(fit: Fitted, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """[step, state] probabilities averaged over the posterior, and the best path at its mean."""
    y, models = data.sequences(), affordable(fit.draws, len(data.values))
    with jax.enable_x64(True):
        total, path = side_by_side(
            lambda: sum(part.sum(0) for part in state_probabilities(models, y)),
            lambda: np.asarray(viterbi(fit.model, y)),
        )
    return total / len(models.transition), path


def state_columns(probabilities: np.ndarray, path: np.ndarray) -> dict[str, np.ndarray]:
    columns = {f"p_state_{i}": x for i, x in enumerate(probabilities.T, 1)}
    return {"state": probabilities.argmax(1) + 1, "viterbi": path + 1} | columns


def scores(fit: Fitted, data: Dataset) -> pd.DataFrame:
    """Each sequence's likelihood, averaged over the posterior."""
    models, starts = affordable(fit.draws, len(data.values)), np.cumsum(data.lengths) - data.lengths
    parts = one_step_ahead(models, data.sequences())
    by_draw = np.concatenate([np.add.reduceat(part.log_score, starts, 1) for part in parts])
    observed = np.add.reduceat(~np.isnan(data.values).all(1), starts, dtype=int)
    total = logsumexp(np.nan_to_num(by_draw, nan=-np.inf, neginf=-np.inf), 0) - np.log(len(by_draw))
    return pd.DataFrame({"sequence": data.names, "steps": observed, "log_likelihood": total})


def residuals(fit: Fitted, data: Dataset) -> dict[str, np.ndarray]:
    """[step] normal scores of each observation within its forecast from the earlier steps."""
    (ahead,) = one_step_ahead(as_batch(fit.model), data.sequences())
    rng = np.random.default_rng(fit.settings.seed)
    found: dict[str, np.ndarray] = {}
    parts = zip(data.outcomes, outcomes_of(fit.model.emission), data.by_outcome(), strict=True)
    for outcome, family, values in parts:
        bracket = family.bracket(np.nan_to_num(values).reshape(-1, *family.event_shape))
        if bracket is None:
            continue
        below, through = (
            np.einsum("tk,tkc->tc", ahead.states[0], x.reshape(len(x), fit.states, -1))
            for x in bracket
        )
        # A discrete value takes a random place within its own probability.
        share = np.clip(below + rng.random(below.shape) * (through - below), 1e-16, 1 - 1e-16)
        normal = np.where(np.isnan(values), np.nan, ndtri(share))
        found |= dict(zip(outcome.columns, normal.T, strict=True))
    return found


@functools.partial(jax.jit, static_argnums=2)
def _samples(keys: Array, family: Emission, count: int) -> Array:
    """[draw, state, sample, column]."""
    states = np.repeat(np.arange(family.states), count)
    drawn = jax.vmap(lambda key, one: one.sample(key, states))(keys, family)
    return drawn.reshape(len(keys), family.states, count, -1)


_states_ahead = jax.jit(jax.vmap(states_ahead, (0, 0, None)), static_argnums=2)


def _interval(weights: np.ndarray, samples: np.ndarray) -> list[np.ndarray]:
    """Of mixtures with [row, component] weights, from each component's samples."""
    grid = np.unique(np.quantile(samples, np.linspace(0, 1, _GRID), method="inverted_cdf"))
    shares = np.stack([np.searchsorted(np.sort(x), grid, "right") / len(x) for x in samples])
    blocks = np.array_split(weights, len(weights) // 10_000 + 1)
    tails = np.array([1 - LEVEL, 1 + LEVEL]) / 2
    places = np.vstack([((x @ shares)[..., None] < tails).sum(1) for x in blocks])
    return list(grid[np.minimum(places, len(grid) - 1)].T)


def forecasts(fit: Fitted, data: Dataset, steps: int) -> pd.DataFrame:
    rows = whole_number("steps", steps, 1) * len(data.lengths)
    if rows > MOST_FORECAST_ROWS:
        raise InputError(f"{rows:,} forecasts are above the limit of {MOST_FORECAST_ROWS:,}")
    models: HMM = affordable(fit.draws, len(data.values))
    models = spaced(as_batch(models), max(2**25 // (rows * models.chain.tied.total), 1))
    last = np.concatenate([part.last for part in one_step_ahead(models, data.sequences())])
    with jax.enable_x64(True):
        ahead = np.asarray(_states_ahead(models, last, steps)).reshape(len(last), rows, -1)
        weights = ahead.swapaxes(0, 1).reshape(rows, -1) / len(last)
        table: dict[str, Any] = {
            "sequence": np.repeat(np.array(data.names, object), steps),
            "steps_ahead": np.tile(np.arange(1, steps + 1), len(data.names)),
        } | {f"p_state_{i}": x for i, x in enumerate(ahead.mean(0).T, 1)}
        keys = jax.random.split(jax.random.key(fit.settings.seed), len(last))
        for outcome, family in zip(data.outcomes, outcomes_of(models.emission), strict=True):
            means = weights @ np.asarray(family.expectation()).reshape(weights.shape[1], -1)
            if outcome.kind.reads is not Reads.NUMBER:
                names = [f"p_{outcome.name}_{label}" for label in outcome.categories]
                table |= dict(zip(names, (means / means.sum(1, keepdims=True)).T, strict=True))
                continue
            samples = np.asarray(_samples(keys, family, _SAMPLES // len(last)))
            ends = _interval(weights, samples.reshape(weights.shape[1], -1))
            names = [f"{outcome.name}_{part}" for part in ("mean", "lower", "upper")]
            table |= dict(zip(names, [means[:, 0], *ends], strict=True))
    return pd.DataFrame(table)

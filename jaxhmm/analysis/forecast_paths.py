"""Forecasts by running each draw forward, for any model: with covariates, lags or subjects."""

import warnings
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import from_words, subkeys, words_from
from jaxhmm.analysis.contradictions import place_of
from jaxhmm.analysis.feedback import further_covariates, recipe_of, subject_by_step, variables_of
from jaxhmm.analysis.simulating import given_covariates
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.errors import FitWarning, InputError, listed
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.unrolling import Recipe, Steps, Unrolled, unroll
from jaxhmm.model.transforms import CIRCLE
from jaxhmm.posterior.summaries import TAILS

_STEPS_OF_ALL_PATHS = 2**23
_FEWEST_PATHS, _MOST_PATHS = 1024, 16_384


def future_variables(data: Dataset, steps: int, given: Dataset | None) -> list[np.ndarray]:
    """For each sequence, the [step, variable] values of the steps ahead."""
    if given is None:
        variables = pd.DataFrame(variables_of(data)).groupby(data.sequence_of_step)
        typed = {name for x in data.columns.designs if not x.is_implied for name, _ in x.variables}
        varies = (variables.nunique() > 1).any()
        names = [x.name for i, x in enumerate(data.columns.covariates) if varies.get(i, False)]
        if held := [x.name for x in given_covariates(data) if x.name in typed and x.name in names]:
            warnings.warn(
                f"This forecast holds {listed(held)} at the last value of each sequence. Give "
                "the values ahead with --covariates.",
                FitWarning,
                stacklevel=4,
            )
        last = variables.last().to_numpy(float).reshape(len(data.lengths), 1, -1)
        return list(np.repeat(last, steps, 1))

    assert given.variables is not None
    needed = [x in given_covariates(given) for x in given.columns.covariates]
    position = given.position_of_step
    if (is_empty := np.isnan(given.variables) & needed & (position < steps)[:, None]).any():
        step, column = np.argwhere(is_empty)[0]
        name = given.columns.covariates[column].name
        raise InputError(f"the covariates ahead lack {name} at {place_of(given, step)}")
    parts = np.split(given.variables, given.starts[1:])
    by_name = dict(zip(given.names, parts, strict=True))
    if not given.columns.keys:  # one future for all
        by_name = dict.fromkeys(data.names, parts[0])
    for sequence in data.names:
        if (found := len(by_name.get(sequence, ()))) < steps:
            raise InputError(
                f"the covariates have {found} steps for sequence {sequence}, but the forecast "
                f"needs {steps}"
            )
    return [by_name[name][:steps] for name in data.names]


def by_paths(
    models: HMM,
    last: np.ndarray,
    data: Dataset,
    futures: list[np.ndarray],
    intervals: np.ndarray | None,
    seed: int,
) -> Iterator[pd.DataFrame]:
    """A table for each sequence.

    Args:
        models: [draw] models.
        last: [draw, sequence, copy] filters at the sequences' ends.
        data: What the sequences go on from.
        futures: From `future_variables`.
        intervals: In continuous time, those before each step ahead.
        seed: For the paths.
    """
    recipe = recipe_of(data)
    steps = len(futures[0])
    paths = np.clip(_STEPS_OF_ALL_PATHS // (steps * len(futures)), _FEWEST_PATHS, _MOST_PATHS)
    repeats = max(int(paths) // len(last), 1)
    histories = np.split(variables_of(data), data.starts[1:])
    subjects = subject_by_step(data)[data.starts]
    never = np.zeros(steps, bool)
    for i, words in enumerate(words_from(seed, len(futures))):
        further = further_covariates(intervals, np.full(steps, subjects[i]))
        ahead = Steps(futures[i], further, never, None, never)
        window = _window(recipe, histories[i], ahead.variables, data.names[i])
        with jax.enable_x64(True):
            drawn = _paths(words, models, last[:, i], window, ahead, recipe=recipe, repeats=repeats)
        yield _summary(jax.device_get(drawn), data.outcomes)


def _window(recipe: Recipe, history: np.ndarray, future: np.ndarray, name: Any) -> np.ndarray:
    """[lag, variable]: a sequence's last values, with the newest first."""
    before = np.full((recipe.longest_lag, history.shape[1]), np.nan)
    joined = np.vstack([before, history, future])
    first = len(before) + len(history)
    for design in recipe.designs:
        for variable, lag in design.variables if design.target.startswith("emission") else ():
            column = recipe.variables.index(variable)
            count = len(future) if recipe.outcomes[column] is None else min(lag, len(future))
            if np.isnan(joined[first - lag : first - lag + count, column]).any():
                raise InputError(
                    f"the forecast of sequence {name} needs a value of {variable} that is missing. "
                    "Leave out the last rows of the data if they lack it, or give it"
                )
    return joined[first - recipe.longest_lag : first][::-1]


@compiled("recipe", "repeats")
def _paths(
    words: Array,
    models: HMM,
    last: Array,
    window: Array,
    ahead: Steps,
    *,
    recipe: Recipe,
    repeats: int,
) -> Unrolled:
    """[path, step] observations, and the probabilities and means averaged over the paths."""

    def path(key: Array, draw: Array) -> Unrolled:
        model = member(models, draw)
        return unroll(key, model, recipe, ahead, (last[draw], window), recipe.has_feedback)

    draws = jnp.repeat(jnp.arange(len(last)), repeats)
    drawn = jax.vmap(path)(subkeys(from_words(words), len(draws)), draws)
    probabilities, means = jax.tree.map(lambda x: x.mean(0), (drawn.probabilities, drawn.means))
    return Unrolled(None, drawn.y, probabilities, means)


def _summary(drawn: Unrolled, outcomes: tuple[Outcome, ...]) -> pd.DataFrame:
    table = {f"p_state_{i}": x for i, x in enumerate(drawn.probabilities.T, 1)}
    samples = iter(np.moveaxis(np.atleast_3d(drawn.y).astype(float), -1, 0))  # each [path, step]
    for outcome, means in zip(outcomes, drawn.means, strict=True):
        own = [next(samples) for _ in outcome.columns]
        if outcome.has_probabilities:
            if means is None:  # a user's family of labels
                means = np.stack([(own[0] == i).mean(0) for i in range(len(outcome.categories))], 1)
            names = [f"p_{outcome.name}_{label}" for label in outcome.categories]
            table |= dict(zip(names, (means / means.sum(1, keepdims=True)).T, strict=True))
            continue
        for i, (name, x) in enumerate(zip(outcome.columns, own, strict=True)):
            if outcome.is_angle:
                mean = CIRCLE.mean(x, 0)
                x = CIRCLE.on_a_line(x, 0)
            else:
                mean = x.mean(0) if means is None else means.reshape(len(means), -1)[:, i]
            lower, upper = np.quantile(x, TAILS, 0, method="inverted_cdf")
            table |= {f"{name}_mean": mean, f"{name}_lower": lower, f"{name}_upper": upper}
    return pd.DataFrame(table)

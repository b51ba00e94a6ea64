"""Predictive checks: do data simulated from the fit look like the real ones?"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import from_words, subkeys, words_from
from jaxhmm.analysis.feedback import recipe_of, steps_of
from jaxhmm.analysis.fitted import Fitted, in_batches, spaced
from jaxhmm.data.runs import runs
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.model.families.family import Reads
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_models import simulate_by_subject
from jaxhmm.model.predictors.unrolling import Recipe, Steps, unroll
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.posterior.summaries import TAILS

_MOST_REPLICATES = 400
_FEWEST_REPLICATES = 48
_STEPS_IN_ALL = 10_000_000
_FAR = 3.5  # sds; with dozens of checks, a few always fall outside a 95% interval

Key = tuple[str, str, int | str]  # outcome, check, category


class Checks(NamedTuple):
    table: pd.DataFrame
    simulated: np.ndarray  # [replicate, row of the table]


def _statistics(
    outcome: Outcome, name: str, values: np.ndarray, median: float, sequence: np.ndarray
) -> Iterator[tuple[Key, float]]:
    seen = ~np.isnan(values)
    pairs = seen[1:] & seen[:-1] & (np.diff(sequence) == 0)
    labelled = outcome.kind.reads is Reads.LABEL
    level = values if labelled else np.where(seen, values > median, np.nan)
    kinds, lengths = runs(level, sequence)
    suffix = "" if labelled else " about the median"
    yield (name, f"switches{suffix}", ""), (level[1:] != level[:-1])[pairs].sum()
    yield (name, f"longest run{suffix}", ""), lengths.max()
    if labelled:
        size = len(outcome.categories)
        counts, run_counts = (
            np.bincount(x.astype(int), minlength=size) for x in (values[seen], kinds)
        )
        for check, numbers in (
            ("frequency", counts),
            ("mean run", counts / np.maximum(run_counts, 1)),
        ):
            for category, number in zip(outcome.categories, numbers, strict=True):
                yield (name, check, category), number
        return
    centred = values - values[seen].mean()
    variance = (centred[seen] ** 2).mean()
    lagged = (centred[1:] * centred[:-1])[pairs].sum() / max(pairs.sum(), 1)
    yield (name, "mean", ""), values[seen].mean()
    yield (name, "sd", ""), np.sqrt(variance)
    yield (name, "smallest", ""), values[seen].min()
    yield (name, "largest", ""), values[seen].max()
    yield (name, "lag-1 correlation", ""), lagged / variance if variance else 0


@compiled()
def _replicates(index: Array, models: HMM, like: Sequences, words: Array) -> Array:
    """[model, step, column]."""
    steps = len(like.values)
    values = jnp.nan_to_num(like.values)

    def one(key: Array, model: HMM) -> Array:
        if model.transition.ndim == 3:
            _, y = simulate_by_subject(key, model, like.lengths, steps, values)
        else:
            _, y = simulate_steps(key, model, like.lengths, steps, values, like.covariates)
        return y.reshape(steps, -1)

    return jax.vmap(one)(subkeys(from_words(words), len(index), index[0]), models)


@compiled("recipe")
def _replicates_with_feedback(
    index: Array, models: HMM, _: Sequences, words: Array, steps: Steps, *, recipe: Recipe
) -> Array:
    def one(key: Array, model: HMM) -> Array:
        return jnp.reshape(unroll(key, model, recipe, steps).y, (len(steps.begins), -1))

    return jax.vmap(one)(subkeys(from_words(words), len(index), index[0]), models)


def _columns(data: Dataset, values: np.ndarray) -> Iterator[tuple[Outcome, str, np.ndarray]]:
    """Of [step, column] values, where the data are not missing. An angle gives two."""
    columns = iter(np.where(np.isnan(data.values), np.nan, values).T.copy())
    for outcome in data.outcomes:
        for name, x in zip(outcome.columns, columns, strict=False):
            if outcome.is_angle:
                yield outcome, f"cos({name})", np.cos(x)
                yield outcome, f"sin({name})", np.sin(x)
            else:
                yield outcome, name, x


def predictive_checks(fit: Fitted) -> Checks:
    """The replicates have the data's lengths and missing values."""
    data = fit.data
    sequence = data.sequence_of_step
    medians = [np.nanmedian(x) for *_, x in _columns(data, data.values)]

    def statistics(values: np.ndarray) -> dict[Key, float]:
        found: dict[Key, float] = {}
        for (outcome, name, column), median in zip(_columns(data, values), medians, strict=True):
            found.update(_statistics(outcome, name, column, median, sequence))
        return found

    count = int(np.clip(_STEPS_IN_ALL // data.values.size, _FEWEST_REPLICATES, _MOST_REPLICATES))
    models = spaced(fit.drawn.for_the_data, count)
    models = member(models, np.arange(count) % len(models.transition))
    words = words_from(fit.settings.seed)
    if (recipe := recipe_of(data)).has_feedback:
        replicate = functools.partial(_replicates_with_feedback, recipe=recipe)
        batches = in_batches(replicate, models, data, words, steps_of(data, is_replicate=True))
    else:
        batches = in_batches(_replicates, models, data, words)
    steps = len(data.values)
    simulated = [list(statistics(y[:steps]).values()) for batch in batches for y in batch]

    real = statistics(data.values)
    observed = np.array(list(real.values()), float)
    x = np.array(simulated, float)
    lower, upper = np.quantile(x, TAILS, 0)
    rarer = np.minimum((x >= observed).sum(0), (x <= observed).sum(0))
    table = pd.DataFrame(list(real), columns=["outcome", "check", "category"]).assign(
        observed=observed,
        predicted=x.mean(0),
        lower=lower,
        upper=upper,
        p=np.minimum(2 * (rarer + 1) / (count + 1), 1),
        fails=(rarer == 0) & (np.abs(observed - x.mean(0)) > _FAR * x.std(0)),
    )
    return Checks(table, x)

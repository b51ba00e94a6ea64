"""Predictive checks: do data simulated from the fit look like the real ones?"""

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
from jaxhmm.analysis.fitted import Fitted, in_batches, spaced
from jaxhmm.data.runs import runs
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.model.families.family import Reads
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_models import simulate_by_subject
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


def _columns(data: Dataset) -> list[tuple[Outcome, str]]:
    return [(outcome, name) for outcome in data.outcomes for name in outcome.columns]


def predictive_checks(fit: Fitted) -> Checks:
    """The replicates have the data's lengths and missing values."""
    data = fit.data
    sequence = data.sequence_of_step
    medians = np.nanmedian(data.values, 0)

    def statistics(values: np.ndarray) -> dict[Key, float]:
        columns = np.where(np.isnan(data.values), np.nan, values).T.copy()
        found: dict[Key, float] = {}
        for (outcome, name), column, median in zip(_columns(data), columns, medians, strict=True):
            found.update(_statistics(outcome, name, column, median, sequence))
        return found

    count = int(np.clip(_STEPS_IN_ALL // data.values.size, _FEWEST_REPLICATES, _MOST_REPLICATES))
    models = spaced(fit.drawn.for_the_data, count)
    models = member(models, np.arange(count) % len(models.transition))
    batches = in_batches(_replicates, models, data, words_from(fit.settings.seed))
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

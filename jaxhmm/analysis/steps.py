"""What each of many models says about each step of the data."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.numerics import log_sum_exp, safe_log
from jaxhmm.analysis.fitted import in_batches
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.inference.exact import prepared
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_models import trellis_by_subject
from jaxhmm.recursions import tuned
from jaxhmm.recursions.trellis import Trellis


class OneStepAhead(NamedTuple):
    """Each has the model as its first axis."""

    states: Array  # [step, state]: given the sequence's earlier steps
    log_score: Array  # [step]: log P(observation | the sequence's earlier steps)
    last: Array  # [sequence, copy]: the filter at the end


def _trellis(model: HMM, y: Sequences) -> Trellis:
    """The model may have an axis of subjects."""
    return trellis_by_subject(model, y) if model.transition.ndim == 3 else prepared(model, y)[0]


@compiled()
def _one_step_ahead(_: Array, models: HMM, y: Sequences) -> OneStepAhead:
    def one(model: HMM) -> OneStepAhead:
        trellis, ends = _trellis(model, y), jnp.cumsum(y.lengths)
        filters = tuned.log_filtered(trellis)
        moved = log_sum_exp(jnp.roll(filters, 1, 0)[:, :, None] + safe_log(trellis.transition), 1)
        begins = 0 if trellis.restart is None else ends - y.lengths
        predicted = moved.at[begins].set(safe_log(trellis.initial))
        return OneStepAhead(
            model.chain.tied.merge(jnp.exp(predicted)),
            log_sum_exp(predicted + trellis.log_evidence()),
            jnp.exp(filters[ends - 1]),
        )

    return jax.vmap(one)(models)


def one_step_ahead(models: HMM, data: Dataset) -> Iterator[OneStepAhead]:
    """For a few models at a time."""
    steps, sequences = len(data.values), len(data.lengths)
    for states, log_score, last in in_batches(_one_step_ahead, models, data):
        yield OneStepAhead(states[:, :steps], log_score[:, :steps], last[:, :sequences])


@compiled()
def _smoothed(_: Array, models: HMM, y: Sequences) -> Array:
    by_copy = jax.vmap(lambda model: tuned.smoothed(_trellis(model, y)))(models)
    return models.chain.tied.merge(by_copy)


def state_probabilities(models: HMM, data: Dataset) -> Iterator[np.ndarray]:
    """[model, step, state], for a few models at a time."""
    return (x[:, : len(data.values)] for x in in_batches(_smoothed, models, data))


@compiled()
def _best_path(_: Array, models: HMM, y: Sequences) -> Array:
    model = member(models, 0)
    return model.chain.tied.states_of(tuned.viterbi(_trellis(model, y)))[None]


def best_path(model: HMM, data: Dataset) -> np.ndarray:
    """[step]: the likeliest path of states."""
    (paths,) = in_batches(_best_path, as_batch(model), data)
    return np.asarray(paths[0, : len(data.values)])

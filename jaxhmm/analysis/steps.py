"""What each of many models says about each step of the data."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.numerics import log_sum_exp, safe_log
from jaxhmm.analysis.fitted import in_batches
from jaxhmm.data.sequences import Sequences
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


def one_step_ahead(models: HMM, y: Sequences) -> Iterator[OneStepAhead]:
    values = len(y.values) * models.chain.tied.total**2
    return in_batches(_one_step_ahead, models, values, y)


@compiled()
def _smoothed(_: Array, models: HMM, y: Sequences) -> Array:
    return jax.vmap(lambda model: model.chain.tied.merge(tuned.smoothed(_trellis(model, y))))(
        models
    )


def state_probabilities(models: HMM, y: Sequences) -> Iterator[np.ndarray]:
    """[model, step, state], for a few models at a time."""
    values = len(y.values) * models.chain.tied.total**2
    return in_batches(_smoothed, models, values, y)


@compiled()
def best_path(model: HMM, y: Sequences) -> Array:
    return model.chain.tied.states_of(tuned.viterbi(_trellis(model, y)))

"""What each of many models says about each step of the data."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled, compiling_quickly
from jaxhmm._jax.numerics import log_sum_exp, safe_log
from jaxhmm.analysis.fitted import in_batches
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.inference.exact import prepared
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_models import trellis_by_subject
from jaxhmm.model.transitions.decoding import best_states
from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.on_demand import map_with_moves
from jaxhmm.recursions.trellis import Trellis

_LONG = 50_000  # steps


class OneStepAhead(NamedTuple):
    """Each has the model as its first axis."""

    states: Array  # [step, state, history]: given the sequence's earlier steps
    log_score: Array  # [step]: log P(observation | the sequence's earlier steps)
    last: Array  # [sequence, copy]: the filter at the end


def trellis_for(model: HMM, y: Sequences) -> Trellis:
    """The model may have an axis of subjects."""
    if model.transition.ndim == 3:
        return trellis_by_subject(model, y)
    return prepared(model, y)[0].with_dense_moves()


def _moved_on(log_filters: Array, moves: Array) -> Array:
    return log_sum_exp(log_filters[:, :, None] + safe_log(moves), 1)


@compiled()
def _one_step_ahead(_: Array, models: HMM, y: Sequences) -> OneStepAhead:
    def one(model: HMM) -> OneStepAhead:
        trellis, ends = trellis_for(model, y), jnp.cumsum(y.lengths)
        filters = tuned.log_filtered(trellis)
        moved = map_with_moves(_moved_on, jnp.roll(filters, 1, 0), trellis.transition)
        begins = 0 if trellis.restart is None else ends - y.lengths
        predicted = moved.at[begins].set(safe_log(trellis.initial))
        return OneStepAhead(
            model.chain.tied.by_history(jnp.exp(predicted)),
            log_sum_exp(predicted + trellis.log_evidence()),
            jnp.exp(filters[ends - 1]),
        )

    return jax.vmap(one)(models)


def one_step_ahead(models: HMM, data: Dataset) -> Iterator[OneStepAhead]:
    """For a few models at a time."""
    steps, sequences = len(data.values), len(data.lengths)
    for states, log_score, last in in_batches(_one_step_ahead, models, data):
        yield OneStepAhead(states[:, :steps], log_score[:, :steps], last[:, :sequences])


def log_scores(models: HMM, data: Dataset) -> Iterator[np.ndarray]:
    """[model, step] log P(observation | the sequence's earlier steps), a few models at a time."""
    return (np.asarray(part.log_score) for part in one_step_ahead(models, data))


def sequence_scores(models: HMM, data: Dataset) -> np.ndarray:
    """[model, sequence] log-likelihoods, and -inf where the data are impossible."""
    totals = np.concatenate([np.add.reduceat(x, data.starts, 1) for x in log_scores(models, data)])
    return np.nan_to_num(totals, nan=-np.inf, neginf=-np.inf)


@compiled("is_smoothed")
def _probabilities(_: Array, models: HMM, y: Sequences, *, is_smoothed: bool) -> Array:
    def one(model: HMM) -> Array:
        trellis = trellis_for(model, y)
        return tuned.smoothed(trellis) if is_smoothed else jnp.exp(tuned.log_filtered(trellis))

    return models.chain.tied.merge(jax.vmap(one)(models))


def state_probabilities(models: HMM, data: Dataset, *, is_smoothed: bool) -> np.ndarray:
    """[step, state], smoothed or filtered, and averaged over the models."""
    steps = len(data.values)
    mean = np.zeros((steps, models.states))
    recursion = functools.partial(_probabilities, is_smoothed=is_smoothed)
    for part in in_batches(recursion, models, data):
        for of_one_model in part:  # in place, since long data make these large
            mean += of_one_model[:steps]
        del part, of_one_model
    mean /= len(models.transition)
    return mean


@compiled()
def _best_path(_: Array, models: HMM, y: Sequences) -> Array:
    model = member(models, 0)
    return best_states(trellis_for(model, y), model.chain.tied)[None]


def best_path(model: HMM, data: Dataset) -> np.ndarray:
    """[step]: the likeliest path of states."""
    (paths,) = in_batches(_best_path, as_batch(model), data)
    return np.asarray(paths[0, : len(data.values)])


@compiled()
def _surprise(model: HMM, y: Sequences) -> Array:
    trellis = trellis_for(model, y)
    copies = model.chain.tied
    has_copies = max(copies.counts) > 1
    path = (
        best_states(trellis, copies) if has_copies else copies.states_of(reference.viterbi(trellis))
    )
    on_path = path[:, None] == copies.owner
    evidence = trellis.log_evidence()
    both = jnp.stack([evidence, jnp.where(on_path, evidence, -jnp.inf)])
    totals = jax.vmap(lambda x: reference.log_likelihood(trellis._replace(evidence=x, codes=None)))(
        both
    )
    return totals[0] - totals[1]


def surprise_of_best_path(model: HMM, data: Dataset) -> float:
    """Minus the log of its posterior probability. The plain scans compile far sooner."""
    with jax.enable_x64(True), compiling_quickly(len(data.values) < _LONG):
        return float(_surprise(model, data.padded()))

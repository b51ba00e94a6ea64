"""What the data say about the states, given the parameters.

In place of an `HMM` and its observations, each function takes a `MarkovChain` and [time, state]
log-likelihoods. Results for `Sequences` run over all their steps, end to end.

Concrete input is checked, and impossible data are refused, except by the log probabilities, which
give -inf. Under a trace, invalid or impossible data give NaN, or -1 in a path.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import compiled, is_concrete
from jaxhmm._jax.generators import typed_key
from jaxhmm._jax.numerics import nan_unless
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import InputError
from jaxhmm.model.hmm import HMM, as_hmm, in_one_precision
from jaxhmm.model.observations import (
    Data,
    checked_data,
    locate,
    observe,
    restarts,
    sequence_count,
    tuned_trellis_of,
    values_of,
)
from jaxhmm.model.precision import precisely
from jaxhmm.model.transitions.chain import MarkovChain, checked_path, is_state
from jaxhmm.model.transitions.decoding import best_states
from jaxhmm.model.transitions.durations import Copies
from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.trellis import Trellis


def prepared(model: HMM, y: Data) -> tuple[Trellis, Array]:
    """The trellis, and whether the input is valid."""
    model = in_one_precision(model)
    data, valid = observe(model, y)
    return tuned_trellis_of(model, data), valid


@compiled("recursion")
def _solve(model: HMM, y: Data, *extra: Any, recursion: Callable[..., Array]) -> Array:
    trellis, valid = prepared(model, y)
    return jnp.asarray(nan_unless(valid, recursion(trellis, model.chain.tied, y, *extra)))


def _solved(recursion: Callable[..., Array], model: HMM, y: Data, *extra: Any) -> Array:
    result = precisely(functools.partial(_solve, recursion=recursion), model, y, *extra)
    return jnp.asarray(result) if isinstance(result, np.ndarray) else result


@jax.jit
def possible_steps(model: HMM, y: Data) -> Array:
    return jnp.isfinite(reference.log_filtered(prepared(model, y)[0])).any(1)


def check_possible(model: HMM, y: Data) -> None:
    """Refuse concrete data to which the model gives probability zero."""
    if not is_concrete(model, y):
        return
    possible = precisely(possible_steps, model, y, fitting=True)
    if is_concrete(possible) and not np.all(possible):
        step = int(np.argmin(possible))
        raise InputError(
            f"the data are impossible under the model at {locate(y, step)}: no state that can be "
            f"reached there can emit {np.asarray(values_of(y))[step]}. Check the model's zeros"
            + (" and the known states" if getattr(y, "states", None) is not None else "")
        )


def explain_failure(model: HMM, y: Data, sign: Any) -> None:
    """If part of a concrete result is NaN or negative, name the step that caused it."""
    if is_concrete(sign) and not np.all(np.asarray(sign) >= 0):
        check_possible(model, y)


def _checked_result(
    recursion: Callable[..., Array], model: HMM | MarkovChain, y: Data, *extra: Any
) -> Array:
    model = as_hmm(model)
    y = checked_data(model, y)
    result = _solved(recursion, model, y, *extra)
    explain_failure(model, y, result)
    return result


def _log_likelihood(trellis: Trellis, copies: Copies, y: Data) -> Array:
    return tuned.log_likelihood(trellis)


def log_likelihood(model: HMM | MarkovChain, y: Data) -> Array:
    """log P(y), summed over sequences. Known states count as observed.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        A scalar, which is -inf for impossible data. Under a trace, it is NaN for invalid input.
    """
    model = as_hmm(model)
    return _solved(_log_likelihood, model, checked_data(model, y))


def _filtered(trellis: Trellis, copies: Copies, y: Data) -> Array:
    return copies.merge(jnp.exp(tuned.log_filtered(trellis)))


def filtered(model: HMM | MarkovChain, y: Data) -> Array:
    """P(state | the observations up to then), at each step.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        [time, state] probabilities, with the sequences end to end. Under a trace, they are NaN for
        invalid or impossible data.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    return _checked_result(_filtered, model, y)


def _smoothed(trellis: Trellis, copies: Copies, y: Data) -> Array:
    return copies.merge(tuned.smoothed(trellis))


def smoothed(model: HMM | MarkovChain, y: Data) -> Array:
    """P(state | all the observations), at each step.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        [time, state] probabilities, with the sequences end to end. Under a trace, they are NaN for
        invalid or impossible data.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    return _checked_result(_smoothed, model, y)


def _pairs(trellis: Trellis, copies: Copies, y: Data) -> Array:
    pairs = copies.merge(copies.merge(tuned.pairs(trellis)[1:]), 1)
    if sequence_count(y) == 1:
        return pairs
    begins = restarts(y.lengths, trellis.steps)
    return pairs[jnp.flatnonzero(~begins[1:], size=trellis.steps - sequence_count(y))]


def smoothed_pairs(model: HMM | MarkovChain, y: Data) -> Array:
    """P(state, next state | all the observations), for each two consecutive steps.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        [time - 1, state, next state] probabilities. Each sequence gives one row fewer than it has
        steps. Under a trace, they are NaN for invalid or impossible data.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    return _checked_result(_pairs, model, y)


def _viterbi(trellis: Trellis, copies: Copies, y: Data) -> Array:
    return best_states(trellis, copies)


def viterbi(model: HMM | MarkovChain, y: Data) -> Array:
    """The most probable path of states, also if they have `copies`.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        [time] states, with the sequences end to end. Under a trace, they are -1 for invalid or
        impossible data.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    return _checked_result(_viterbi, model, y)


def _sample(trellis: Trellis, copies: Copies, y: Data, key: Array) -> Array:
    return copies.states_of(tuned.sample_path(key, trellis))


def sample_states(key: Array, model: HMM | MarkovChain, y: Data) -> Array:
    """One path from the exact posterior of the states.

    Args:
        key: From `jax.random.key`.
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        [time] states, with the sequences end to end. Under a trace, they are -1 for invalid or
        impossible data.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    return _checked_result(_sample, model, y, typed_key(key))


def _joint(trellis: Trellis, copies: Copies, y: Data, path: Array) -> Array:
    evidence = jnp.where(path[:, None] == copies.owner, trellis.log_evidence(), -jnp.inf)
    total = reference.log_likelihood(trellis._replace(evidence=evidence, codes=None))
    return jnp.where(is_state(path, copies.states).all(), total, jnp.nan)


def path_log_probability(model: HMM | MarkovChain, y: Data, path: Any) -> Array:
    """log P(path, y). Subtract `log_likelihood` for the path's log posterior probability.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`.
        path: [time] states, with the sequences end to end.

    Returns:
        A scalar, which is -inf if the path is impossible. Under a trace, it is NaN for invalid
        input.
    """
    model = as_hmm(model)
    y = checked_data(model, y)
    path = checked_path(path, model.states)
    if len(path) != len(values_of(y)):
        raise InputError(f"path has {len(path)} steps, but y has {len(values_of(y))}")
    return _solved(_joint, model, y, path)


def _last_filters(trellis: Trellis, copies: Copies, y: Data) -> Array:
    last = jnp.cumsum(y.lengths) - 1 if isinstance(y, Sequences) else -1
    return jnp.exp(tuned.log_filtered(trellis)[last])


def last_filters(model: HMM, y: Data) -> Array:
    """The filter over the copies at the end of the sequence, or of each sequence."""
    return _checked_result(_last_filters, model, y)

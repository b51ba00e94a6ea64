"""A semi-Markov chain as a Markov chain whose copies of a state are the ages of its stay.

These are the state aggregates of Langrock and Zucchini (2011). A stay ends at each age with its
hazard there, and otherwise grows older. The last age repeats, so the tail is geometric.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.model.transforms.elementwise import floored
from jaxhmm.model.transitions.chain import MarkovChain, check_single
from jaxhmm.model.transitions.durations import Copies
from jaxhmm.model.transitions.histories import CopiesWithHistories
from jaxhmm.model.transitions.stationary import check_unique, is_unique, stationary_start
from jaxhmm.model.transitions.stays import Stays

_LEAST_TAIL = 64  # counts that are summed beyond the last age


class Ageing(NamedTuple):
    """Each is [state, age], and above 0 however unlikely.

    Attributes:
        ends: The probability that a stay of that age ends.
        goes_on: 1 less that, without the subtraction.
        steps: How many steps a stay is expected to spend at that age. They sum to its mean.
    """

    ends: Array
    goes_on: Array
    steps: Array

    @classmethod
    def of(cls, stays: Stays) -> "Ageing":
        last = stays.longest - 1  # the count of a stay that ends at the last age
        counts = jnp.arange(3 * last + _LEAST_TAIL, dtype=stays.mean.dtype)
        terms = jnp.column_stack([stays.log_shortest(), stays.log_ratios(counts)])
        log_lengths = jnp.cumsum(terms, 1)
        log_young, log_old = log_lengths[:, :last], log_lengths[:, last:]
        log_tail = _log_tail(log_young, log_old)

        # Summed from the oldest age down, since 1 less a sum would lose a small survival.
        _, log_younger = lax.scan(_with_one_more, log_tail, log_young.T, reverse=True)
        log_survival = jnp.column_stack([log_younger.T, log_tail])

        # The mean of what is left at the last age has this closed form for both families.
        hazard = jnp.exp(log_old[:, 0] - log_tail)
        further = stays.mean_count - last + last * hazard * stays.dispersion
        further = jnp.maximum(further, jnp.finfo(further.dtype).eps)
        tail_mean = 1 + further
        ends = jnp.column_stack([jnp.exp(log_young - log_survival[:, :-1]), 1 / tail_mean])
        goes_on = jnp.column_stack([jnp.exp(jnp.diff(log_survival)), further / tail_mean])
        steps = jnp.exp(log_survival).at[:, -1].multiply(tail_mean)
        return cls(floored(ends), floored(goes_on), floored(steps))


def _with_one_more(log_total: Array, log_term: Array) -> tuple[Array, Array]:
    log_total = jnp.logaddexp(log_total, log_term)
    return log_total, log_total


def _log_tail(log_young: Array, log_old: Array) -> Array:
    """[state]: the log probability of reaching the last age, from those of the lengths.

    It is the sum of the old lengths if that has converged, and else what the young ones leave.
    """
    log_sum = jax.nn.logsumexp(log_old, 1)
    has_converged = log_old[:, -1] - log_sum < np.log(jnp.finfo(log_sum.dtype).eps)
    left = 1 - jnp.exp(log_young).sum(1)
    is_summed = has_converged | (left <= jnp.exp(log_sum))
    return jnp.where(is_summed, log_sum, jnp.log(jnp.where(is_summed, 1, left)))


def moves_between_ages(embedded: Array, ageing: Ageing) -> Array:
    """[copy, copy], from the [from, to] probabilities of the state that follows a stay."""
    states, ages = ageing.ends.shape
    older = np.minimum(np.arange(ages) + 1, ages - 1)[:, None] == np.arange(ages)
    is_same = np.eye(states, dtype=bool)[:, None, :, None]
    is_exit = ~is_same & (np.arange(ages) == 0)
    exits = ageing.ends[:, :, None, None] * embedded[:, None, :, None]
    onward = jnp.where(is_same & older[:, None], ageing.goes_on[:, :, None, None], 0)
    return jnp.where(is_exit, exits, onward).reshape(states * ages, states * ages)


class SemiMarkovChain(MarkovChain):
    """What a `SemiMarkovHMM` has as its chain.

    Attributes:
        transition: [from, to] probabilities of the state that follows a stay.
        stays: How long those last.
        order: How many earlier states the copies also hold, for an autoregression.
    """

    stays: Stays = eqx.field(kw_only=True)
    order: int = eqx.field(static=True, default=0)

    @property
    def tied(self) -> Copies:
        counts = (self.stays.longest,) * self.states
        return CopiesWithHistories(counts, self.order) if self.order else Copies(counts)

    def moves(self) -> Array:
        """[copy, copy]: the transition matrix of the ages."""
        return self.tied.moves_of_copies(moves_between_ages(self.transition, Ageing.of(self.stays)))

    def moves_by_age(self) -> Array:
        """[copy, 1 + state]: the same without its zeros, as an `AgeTrellis` has it."""
        ends, goes_on, _ = Ageing.of(self.stays)
        exits = ends[..., None] * self.transition[:, None]
        return jnp.column_stack([goes_on.ravel(), exits.reshape(-1, self.states)])

    def first(self) -> Array:
        """[copy]: how a sequence starts."""
        if self.initial is not None:
            return self.tied.entering(self.initial)
        steps = stationary_start(self.transition)[:, None] * Ageing.of(self.stays).steps
        return self.tied.shares_of_copies(steps.ravel() / steps.sum())

    def over_copies(self) -> tuple[Array, Array]:
        return self.first(), self.moves()

    def stationary(self) -> Array:
        check_single(self.transition)
        if is_concrete(self.transition):
            check_unique(self.transition)
        steps = stationary_start(jnp.asarray(self.transition)) * self.stays.mean
        return jnp.where(is_unique(self.transition), steps / steps.sum(), jnp.nan)

    def mean_stay(self) -> Array:
        check_single(self.transition)
        return jnp.asarray(self.stays.mean)

    def stay_probability(self, lengths: Any) -> Array:
        check_single(self.transition)
        ends, goes_on, steps = Ageing.of(self.stays)
        length = jnp.asarray(lengths, ends.dtype)
        age = jnp.clip(length, 1, self.stays.longest).astype(jnp.int32)
        exactly = (steps * ends).at[:, -1].multiply(ends[:, -1])
        repeats = jnp.maximum(length - self.stays.longest, 0)[..., None]
        probability = exactly.T[age - 1] * goes_on[:, -1] ** repeats
        return jnp.where(((length >= 1) & (length % 1 == 0))[..., None], probability, 0)

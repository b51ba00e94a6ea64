"""A Markov chain, observed or hidden."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.numerics import safe_log, weighted_log
from jaxhmm.data.sequences import as_numbers
from jaxhmm.errors import InputError
from jaxhmm.model.parameters import Parameterised, parameter, whole_number
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.durations import Copies, leaving
from jaxhmm.model.transitions.stationary import (
    check_unique,
    is_unique,
    stationary,
    stationary_start,
)
from jaxhmm.recursions import reference
from jaxhmm.recursions.trellis import Trellis

MOST_COPIES = 1024


def as_copies(copies: Any) -> tuple[int, ...] | None:
    if copies is None:
        return None
    if np.ndim(copies) != 1:
        raise InputError("copies must be a list with a whole number for each state")
    counts = tuple(whole_number(f"copies[{i}]", n, 1, MOST_COPIES) for i, n in enumerate(copies))
    if sum(counts) > MOST_COPIES:
        raise InputError(f"copies add up to {sum(counts)}, above the limit of {MOST_COPIES}")
    return counts


def check_chain_shapes(transition: Array, initial: Array | None, copies: Any) -> None:
    shape = transition.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise InputError(f"transition has shape {shape}, but must be square: [state, state]")
    if initial is not None and initial.shape != shape[:-1]:
        raise InputError(f"initial has shape {initial.shape}, but transition needs {shape[:-1]}")
    if copies is not None and len(copies) != shape[-1]:
        raise InputError(f"copies has {len(copies)} entries, but there are {shape[-1]} states")


def check_single(transition: Array) -> None:
    if transition.ndim != 2:
        raise InputError(
            f"transition has shape {transition.shape}, so this is a batch of models. "
            "Use jax.vmap, or take one with jax.tree.map(lambda x: x[i], models). A MarkovChain "
            "with a matrix for each step needs an initial distribution, and has no stationary one"
        )


def reaches(transition: Any) -> np.ndarray:
    """[from, to]: whether any path of moves leads there, for a concrete matrix."""
    moves = (np.asarray(transition) > 0) | np.eye(len(transition), dtype=bool)
    return np.asarray(np.linalg.matrix_power(moves, len(moves)))


def is_state(values: Any, states: int) -> Any:
    return (values >= 0) & (values <= states - 1) & (values % 1 == 0)


def checked_path(path: Any, states: int) -> Any:
    path = as_numbers("path", path)
    if path.ndim != 1 or len(path) == 0:
        raise InputError(f"path has shape {path.shape}, but must hold one state for each step")
    if is_concrete(path) and not (valid := is_state(np.nan_to_num(path, nan=-1), states)).all():
        step = int(np.argmin(valid))
        raise InputError(f"path[{step}] is {path[step]}, but states run from 0 to {states - 1}")
    return path


class MarkovChain(Parameterised):
    """A Markov chain, observed or hidden.

    Attributes:
        transition: [from, to] probabilities. Each row sums to 1. Beside an `initial`, it may be
            [time, from, to], with the matrix of the move into each step.
        initial: [state] probabilities. Without it, the chain starts in its stationary distribution.
        copies: A whole number for each state. Above 1, it makes that state's stays negative
            binomial, and at least that long.
    """

    transition: Array = parameter(Constraint.SIMPLEX, axes=2)
    initial: Array | None = parameter(Constraint.SIMPLEX, default=None)
    copies: tuple[int, ...] | None = eqx.field(static=True, default=None, converter=as_copies)

    def __check_init__(self) -> None:
        one = self.transition[0] if self.is_by_step else self.transition
        check_chain_shapes(one, self.initial, self.copies)

    @property
    def is_by_step(self) -> bool:
        """Whether it has a matrix for each step. A batch of chains has an `initial` for each."""
        return self.initial is not None and self.transition.ndim == self.initial.ndim + 2

    @property
    def states(self) -> int:
        """The number of states."""
        return self.transition.shape[-1]

    @property
    def tied(self) -> Copies:
        return Copies(self.copies or (1,) * self.states)

    def check(self) -> None:
        """Refuse a batch of chains, and a concrete chain that has no way to start."""
        check_single(self.transition[0] if self.is_by_step else self.transition)
        if self.initial is None and is_concrete(self.transition):
            check_unique(self.transition, ". Give an initial distribution")

    def check_length(self, steps: int) -> None:
        if self.is_by_step and len(self.transition) != steps:
            raise InputError(
                f"transition has {len(self.transition)} matrices, but there are {steps} steps. "
                "Give one for every step, though that of a sequence's first is not used"
            )

    def is_defined(self) -> Array:
        """False where `check` would refuse the chain, for use under a trace."""
        return is_unique(self.transition) if self.initial is None else jnp.array(True)

    def over_copies(self) -> tuple[Array, Array]:
        """The initial distribution and transition matrix of the copies."""
        if self.initial is None:
            first = self.tied.settled(stationary_start(self.transition))
        else:
            first = self.tied.entering(self.initial)
        return first, self.tied.expand(self.transition)

    def stationary(self) -> Array:
        """The long-run share of time in each state.

        Returns:
            [state] probabilities. Under a trace, they are NaN if they are not unique.

        Raises:
            InputError: If a concrete chain has more than one stationary distribution.
        """
        check_single(self.transition)
        if is_concrete(self.transition):
            check_unique(self.transition)
        return jnp.asarray(_shares(self))

    def log_probability(self, path: Any) -> Array:
        """The log probability that the chain takes a path.

        Args:
            path: [time] states, numbered from 0.

        Returns:
            A scalar. Under a trace, it is NaN if a state is out of range.
        """
        self.check()
        path = checked_path(path, self.states)
        self.check_length(len(path))
        return jnp.asarray(_log_probability(self, path))

    def mean_stay(self) -> Array:
        """[state]: the mean number of steps in one stay."""
        check_single(self.transition)
        return jnp.asarray(self.tied.counts) / leaving(self.transition)

    def stay_probability(self, lengths: Any) -> Array:
        """The probability that a stay lasts exactly each of `lengths` steps.

        Args:
            lengths: [...] numbers of steps.

        Returns:
            [..., state] probabilities.
        """
        check_single(self.transition)
        leave = leaving(self.transition)
        copies = jnp.asarray(self.tied.counts, leave.dtype)
        length = jnp.asarray(lengths, leave.dtype)[..., None]
        repeats = jnp.maximum(length - copies, 0)
        # C(length - 1, copies - 1), as a product, since log-gammas of long stays would cancel.
        factors = jnp.arange(1, max(self.tied.counts))
        terms = jnp.where(factors < copies[:, None], jnp.log(repeats[..., None] + factors), 0)
        log_ways = terms.sum(-1) - gammaln(copies)
        sticky = leave < 0.5
        log_repeats = jnp.where(
            sticky,
            repeats * jnp.log1p(-jnp.where(sticky, leave, 0)),
            weighted_log(repeats, jnp.diagonal(self.transition)),
        )
        probability = jnp.exp(log_ways + log_repeats + copies * safe_log(leave))
        return jnp.where((length >= copies) & (length % 1 == 0), probability, 0)


@jax.jit
def _shares(chain: MarkovChain) -> Array:
    shares = chain.tied.merge(chain.tied.settled(stationary(chain.transition)))
    return jnp.where(is_unique(chain.transition), shares, jnp.nan)


@jax.jit
def _log_probability(chain: MarkovChain, path: Array) -> Array:
    first, moves = chain.over_copies()
    on_path = jnp.where(path[:, None] == chain.tied.owner, 0, -jnp.inf).astype(moves.dtype)
    total = reference.log_likelihood(Trellis(first.astype(moves.dtype), moves, on_path))
    return jnp.where(is_state(path, chain.states).all() & chain.is_defined(), total, jnp.nan)

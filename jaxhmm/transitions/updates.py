"""The transition matrix given counts: a posterior draw for Gibbs, a maximum for EM."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import conjugate
from jaxhmm.generators import subkeys, uniforms
from jaxhmm.numerics import SMALLEST_PROBABILITY, weighted_log
from jaxhmm.transitions.durations import Copies, leaving
from jaxhmm.transitions.hamiltonian import tilted_gammas
from jaxhmm.transitions.stationary import stationary

# Up to this many sequences, the plain Dirichlet proposal is accepted often enough.
_FEW_SEQUENCES = 3

_STEP_SIZES = (0.0, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1.0, 2.0, 8.0)
_ASCENT_STEPS = 8


class ChainCounts(NamedTuple):
    """Counted or expected, in the original states."""

    initial: Array
    transition: Array
    advances: Array | None  # moves from one copy of a state to the next

    @classmethod
    def tied(cls, copies: Copies, initial: Array, moves: Array) -> "ChainCounts":
        return cls(copies.merge(initial), *copies.tie(moves))


def log_first_states(copies: Copies, transition: Array, firsts: Array) -> Array:
    """The log probability of the sequences' first states under a stationary start."""
    shares = stationary(transition)
    if not copies.trivial:
        shares /= (shares * np.array(copies.counts, np.float32)).sum()
    return weighted_log(firsts, shares).sum()


def _from_gammas(log_gammas: Array, allowed: Array) -> Array:
    """A transition matrix from [state, state] gammas, and a last column for advances if any.

    Advances count against repeating, and say nothing about which state comes next.
    """
    states = len(allowed)
    if log_gammas.shape[1] == states:
        return conjugate.to_simplex(log_gammas, allowed)
    diagonal = np.eye(states, dtype=bool)
    own, advance = log_gammas[:, :states], log_gammas[:, states:]
    lowest = jnp.finfo(own.dtype).min
    exits = jax.nn.logsumexp(
        jnp.where(diagonal, lowest, jnp.maximum(own, lowest)), 1, keepdims=True
    )
    scaled_up = own - exits + jnp.logaddexp(exits, advance)
    return conjugate.to_simplex(jnp.where(diagonal, own, scaled_up), allowed)


def _to_gammas(transition: Array, fresh: Array) -> Array:
    """Gammas that give `transition`. What it leaves open is taken from a `fresh` draw."""
    states = len(transition)
    total = jax.nn.logsumexp(fresh, 1, keepdims=True)
    log_gammas = jnp.log(transition) + total
    if fresh.shape[1] == states:
        return log_gammas
    diagonal = np.eye(states, dtype=bool)
    exits = jax.nn.logsumexp(jnp.where(diagonal, -jnp.inf, fresh[:, :states]), 1, keepdims=True)
    moving = jnp.logaddexp(exits, fresh[:, states:])
    own = jnp.where(diagonal, log_gammas, log_gammas + exits - moving)
    advance = jnp.log(leaving(transition))[:, None] + total + fresh[:, states:] - moving
    return jnp.nan_to_num(jnp.hstack([own, advance]), nan=-jnp.inf, neginf=-jnp.inf)


def draw_transition(
    key: Array,
    current: Array,
    concentration: Array,
    counts: ChainCounts,
    copies: Copies,
    stationary_starts: int,
) -> tuple[Array, Array]:
    """The next matrix, and whether it differs from `current` by an accepted proposal.

    `stationary_starts` is the number of sequences that start in the stationary distribution.
    Their first states tilt the Dirichlet posterior, so its draw is then only a proposal.
    """
    allowed = concentration > 0
    shapes = conjugate.posterior_concentration(concentration, counts.transition)
    if counts.advances is not None:
        shapes = jnp.column_stack([shapes, counts.advances])
    keys = subkeys(key, 4)
    proposal = _from_gammas(conjugate.log_gamma(keys[0], shapes), allowed)
    if not stationary_starts:
        return proposal, jnp.array(True)

    both = jnp.stack([proposal, current])
    tilts = jax.vmap(lambda x: log_first_states(copies, x, counts.initial))(both)
    accepted = jnp.log(uniforms(keys[1], 1)[0]) < tilts[0] - tilts[1]
    transition = jnp.where(accepted, proposal, current)
    if stationary_starts <= _FEW_SEQUENCES:
        return transition, accepted

    def log_shares(log_gammas: Array) -> Array:
        shares = copies.merge(copies.settled(stationary(_from_gammas(log_gammas, allowed))))
        return jnp.log(jnp.maximum(shares, jnp.finfo(shares.dtype).tiny))

    # A new draw, because the proposal's gammas are not independent of `transition`.
    log_gammas = _to_gammas(transition, conjugate.log_gamma(keys[2], shapes))
    log_gammas, moved = tilted_gammas(keys[3], log_gammas, shapes, log_shares, counts.initial)
    return jnp.where(moved, _from_gammas(log_gammas, allowed), transition), accepted | moved


def log_moves(transition: Array, counts: ChainCounts) -> Array:
    total = weighted_log(counts.transition, transition).sum()
    if counts.advances is None:
        return total
    return total + weighted_log(counts.advances, leaving(transition)).sum()


def _with_advances(transition: Array, counts: ChainCounts, exits: Array) -> Array:
    """The counts, with each state's advances shared out over its exits in proportion to `exits`."""
    if counts.advances is None:
        return counts.transition
    diagonal = np.eye(len(transition), dtype=bool)
    exits = jnp.where(diagonal, 0, jnp.where(leaving(exits)[:, None] > 0, exits, transition))
    total = jnp.maximum(exits.sum(1, keepdims=True), jnp.finfo(exits.dtype).tiny)
    return counts.transition + counts.advances[:, None] * (exits / total)


def maximise_transition(
    current: Array,
    counts: ChainCounts,
    copies: Copies,
    stationary_start: bool,
    settle: Callable[[Array], Array],
) -> Array:
    """The matrix that maximises the expected complete log-likelihood.

    `settle` turns weights into rows that sum to 1 and keep their held entries. A stationary
    start leaves no closed form, so the best of a few candidates is climbed from. `current` is
    always one of them, which keeps EM monotone.
    """
    closed_form = settle(_with_advances(current, counts, counts.transition))
    if not stationary_start and counts.advances is None:
        return closed_form

    def tilt(transition: Array) -> Array:
        return log_first_states(copies, transition, counts.initial * stationary_start)

    def best_of(candidates: Array) -> Array:
        values = jax.vmap(lambda x: log_moves(x, counts) + tilt(x))(candidates)
        return candidates[jnp.nanargmax(values)]

    def climb(_: Array, transition: Array) -> Array:
        slope = jax.grad(tilt)(transition)
        # A row's slopes matter only relative to each other, so shift them until no weight is
        # negative. The weights are then proportional to the row only at the maximum.
        weights = _with_advances(transition, counts, transition) + transition * slope
        shift = jnp.where(transition > 0, -weights / transition, 0).max(1, keepdims=True)
        target = settle(weights + 2 * jnp.maximum(shift, 0) * transition)
        log_ratio = jnp.log(jnp.where(transition > 0, target / transition, 1))
        stretched = jnp.clip(jnp.asarray(_STEP_SIZES)[:, None, None] * log_ratio, -60, 60)
        stretched = stretched.astype(transition.dtype)
        candidates = jnp.maximum(transition * jnp.exp(stretched), SMALLEST_PROBABILITY)
        return best_of(jnp.concatenate([jax.vmap(settle)(candidates), closed_form[None]]))

    return jnp.asarray(lax.fori_loop(0, _ASCENT_STEPS, climb, current))

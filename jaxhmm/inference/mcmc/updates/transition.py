"""A posterior draw of the transition matrix, given a path's counts."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.generators import subkeys, uniforms
from jaxhmm.inference.mcmc.hamiltonian import tilted_gammas
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model import conjugate
from jaxhmm.model.specification import Part
from jaxhmm.model.transitions.counts import ChainCounts, log_first_states, log_shares
from jaxhmm.model.transitions.durations import Copies, leaving

# Up to this many sequences, the plain Dirichlet proposal is accepted often enough.
_FEW_SEQUENCES = 3


class Transition(Update):
    """`stationary_starts` is the number of sequences that begin in the stationary distribution."""

    concentration: Array
    stationary_starts: int = eqx.field(static=True)

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        if part.block != "transition":
            return None
        is_stationary = setting.specification.model.initial is None
        return cls(part, setting.prior.transition, setting.sequences if is_stationary else 0)

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        model, starts = state.model, self.stationary_starts
        transition, moved = draw_transition(
            key, model.transition, self.concentration, path.counts, model.chain.tied, starts
        )
        return state._replace(model=self.part.replaced(model, transition)), moved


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

    def shares_of(log_gammas: Array) -> Array:
        return log_shares(copies, _from_gammas(log_gammas, allowed))

    # A new draw, because the proposal's gammas are not independent of `transition`.
    log_gammas = _to_gammas(transition, conjugate.log_gamma(keys[2], shapes))
    log_gammas, moved = tilted_gammas(keys[3], log_gammas, shapes, shares_of, counts.initial)
    return jnp.where(moved, _from_gammas(log_gammas, allowed), transition), accepted | moved

"""An outcome's parameters, from its log-density alone.

Each state takes its own Metropolis-Hastings steps on the link scale. A proposal goes a random
share h of the way that a scoring step would, with a variance of h (2 - h) over the information.
For a normal posterior, that is accepted at any h, and h = 1 gives an independent draw. Small
shares bring in a chain that starts far out.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import select
from jaxhmm._jax.generators import normals, subkeys, uniforms
from jaxhmm._jax.matrices import inverse, times_matrix
from jaxhmm._jax.numerics import finite_or_zero
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.families.link_normal import LinkNormal
from jaxhmm.model.families.registry import by_outcome
from jaxhmm.model.families.scoring import Local, StateCoordinates
from jaxhmm.model.specification import Part

_SMALLEST_SHARES = (0.3, 1e-4)  # of the two steps of a sweep. The shares are log-uniform up to 1


class _Point(NamedTuple):
    """Each has the state as its first axis."""

    x: Array
    log_densities: Array  # [state, time]
    log_prior: Array  # of the coordinates
    root: Array  # of the information
    spread: Array  # its inverse
    white_step: Array  # the scoring step, in units of the proposal's sd

    def log_proposal(self, other: Array, share: Array) -> Array:
        """The density of proposing `other` from here, up to what both directions share."""
        white = times_matrix(other - self.x, self.root) - share[:, None] * self.white_step
        log_determinant = jnp.log(jnp.diagonal(self.root, 0, 1, 2)).sum(1)
        return log_determinant - (white**2).sum(1) / (2 * share * (2 - share))


class GeneralOutcome(Update):
    prior: LinkNormal

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        if part.block != "emission":
            return None
        emission = setting.specification.model.emission
        return cls(part, by_outcome(emission, setting.prior.emission)[part.outcome])

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        model = state.model
        weights = jax.nn.one_hot(path.states, model.states, dtype=model.transition.dtype)
        data = path.data.weighted(model.emission, weights)[self.part.outcome]
        coordinates = StateCoordinates(self.part.family(model))

        def log_prior(x: Array) -> Array:
            family, log_jacobian = coordinates.at(x)
            return self.prior.state_log_densities(family) + log_jacobian

        def point_at(x: Array) -> _Point:
            local = Local.at(x, coordinates, data)
            slope = local.slope + finite_or_zero(jax.grad(lambda x: log_prior(x).sum())(x))
            root = local.root(coordinates, self.prior.sd**-2)
            spread = inverse(root)
            white_step = times_matrix(slope, spread.mT)
            # Far from the mode, a whole step could land where the density is only rounding error.
            white_step /= coordinates.overshoot(times_matrix(white_step, spread))
            return _Point(x, local.log_densities.T, log_prior(x), root, spread, white_step)

        def metropolis(here: _Point, inputs: tuple[Array, Array, Array]) -> tuple[_Point, None]:
            key, smallest_share, is_first = inputs
            uniform_key, normal_key = subkeys(key, 2)
            place, threshold = uniforms(uniform_key, 2 * model.states).reshape(2, -1)
            share = smallest_share**place
            noise = normals(normal_key, here.x.shape, here.x.dtype) * coordinates.active
            white = (
                share[:, None] * here.white_step + jnp.sqrt(share * (2 - share))[:, None] * noise
            )
            there = point_at(here.x + times_matrix(white, here.spread))

            margin = data.total(there.log_densities.T - here.log_densities.T)
            margin += there.log_prior - here.log_prior
            margin += there.log_proposal(here.x, share) - here.log_proposal(there.x, share)
            return select(is_first | (jnp.log(threshold) < margin), there, here), None

        # A first turn that stays put evaluates the current point, so that is compiled once.
        start = coordinates.current
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(point_at, start))._replace(x=start)
        shares = jnp.asarray([1, *_SMALLEST_SHARES], start.dtype)
        turns = (subkeys(key, len(shares)), shares, jnp.arange(len(shares)) == 0)
        end, _ = lax.scan(metropolis, blank, turns)

        moved = (end.x != start).any(1)
        family = select(moved, coordinates.at(end.x)[0], coordinates.family)
        return state._replace(model=self.part.replaced(model, family)), moved.any()

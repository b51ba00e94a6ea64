"""Metropolis proposals for many small log-concave densities at once.

The proposal is a t distribution around the mode. It ignores the current point and has the heavier
tails, so a chain forgets its start in a step or two and cannot stick far out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import select
from jaxhmm._jax.compiling import on_cpu
from jaxhmm._jax.matrices import cholesky, inverse, times_matrix

# Of [..., size] points: the log density's gradient, and its negative Hessian.
Derivatives = Callable[[Array], tuple[Array, Array]]

_DEGREES = 10
_MOST_NEWTON_STEPS = 30
_NEWTON_STEPS_ON_A_GPU = 10


def derivatives_by_row(log_density: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """`Derivatives` of a function from [..., size] points to their [...] log densities."""
    # The points are independent, so one direction serves them all.
    slope, along = jax.linearize(jax.grad(lambda x: log_density(x).sum()), x)
    directions = jnp.eye(x.shape[-1], dtype=x.dtype)
    return slope, -jax.vmap(lambda e: along(jnp.broadcast_to(e, x.shape)), 0, -1)(directions)


class Proposal(NamedTuple):
    mode: Array
    root: Array  # of the precision
    spread: Array  # its inverse

    @classmethod
    def around_mode(cls, start: Array, derivatives: Derivatives, longest_step: float) -> "Proposal":
        """By Newton's method. The move is exact only if `start` ignores the current point."""

        def newton(state: tuple[Array, Proposal, Array]) -> tuple[Array, Proposal, Array]:
            turn, before, moving = state
            slope, precision = derivatives(before.mode)
            root = cholesky(precision)
            spread = inverse(root)
            white = times_matrix(slope, spread.mT)
            step = times_matrix(white, spread)
            step /= jnp.maximum(jnp.abs(step).max(-1, keepdims=True) / longest_step, 1)
            # One that has arrived stays put, so that its proposal does not depend on the others.
            after = select(moving, cls(before.mode + step, root, spread), before)
            return turn + 1, after, moving & ((white**2).sum(-1) > 0.1)

        zeros = jnp.zeros((*start.shape, start.shape[-1]), start.dtype)
        blank = cls(start, zeros, zeros)
        first = (jnp.int32(0), blank, jnp.ones(start.shape[:-1], bool))
        if not on_cpu():  # where the host would wait for the test after each step
            return lax.fori_loop(0, _NEWTON_STEPS_ON_A_GPU, lambda _, x: newton(x), first)[1]
        return lax.while_loop(lambda x: x[2].any() & (x[0] < _MOST_NEWTON_STEPS), newton, first)[1]

    def draw(self, key: Array) -> tuple[Array, Array]:
        """A point, and the log of a uniform to accept it by."""
        size = self.mode.shape[-1]
        shape = (*self.mode.shape[:-1], size + _DEGREES + 2)
        normal, for_scale, last = jnp.split(
            jax.random.normal(key, shape, self.mode.dtype), [size, size + _DEGREES], -1
        )
        white = normal * lax.rsqrt((for_scale**2).mean(-1, keepdims=True))
        return self.mode + times_matrix(white, self.spread), -(last**2).sum(-1) / 2

    def step(
        self, key: Array, current: Array, target: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """A point, and a margin that is above 0 if Metropolis' rule accepts it for `target`."""
        new, threshold = self.draw(key)
        weights = jax.vmap(lambda x: target(x) - self.log_density(x))(jnp.stack([new, current]))
        return new, weights[0] - weights[1] - threshold

    def log_density(self, x: Array) -> Array:
        """Up to a constant."""
        white = times_matrix(x - self.mode, self.root)
        return -(_DEGREES + x.shape[-1]) / 2 * jnp.log1p((white**2).sum(-1) / _DEGREES)

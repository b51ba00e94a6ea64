"""An exact draw of the transition matrix when many sequences have a stationary start.

The state is a set of log gamma variables, whose rows normalise to the Dirichlet posterior. The
first states multiply their density by prod(share ** count). With many sequences that factor is
sharp, and ties the rows together, so the move is Hamiltonian, with that factor's Fisher
information in the mass matrix. The mass depends on the counts only, which keeps the move exact.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.matrices import product
from jaxhmm.model.conjugate import log_gamma
from jaxhmm.model.transitions.counts import Information

# The short steps bring in a chain that starts far out, where the long ones are all rejected.
_STEP_SIZES = (0.6, 0.3, 0.1, 0.01)
_LEAPS = 4


def tilted_gammas(
    key: Array, start: Array, shapes: Array, log_shares: Callable[[Array], Array], firsts: Array
) -> tuple[Array, Array]:
    """The next log gammas, and whether they moved."""
    live, dtype = shapes > 0, start.dtype
    centre = jnp.log(jnp.where(live, shapes, 1))

    # Coordinates are offsets from the centre, which keeps the energy's digits in float32.
    def log_gammas(offset: Array) -> Array:
        return jnp.where(live, centre + offset, -jnp.inf)

    observed = jnp.log(jnp.maximum(firsts, 1) / firsts.sum())

    def tilt(offset: Array) -> Array:
        return (firsts * (log_shares(log_gammas(offset)) - observed)).sum()

    def potential(offset: Array) -> Array:
        return (shapes * (jnp.expm1(offset) - offset)).sum() - tilt(offset)

    jacobian = jax.jacrev(lambda x: log_shares(log_gammas(x)))(jnp.zeros_like(centre))
    mass = Information.of(jnp.maximum(shapes, 1), firsts, jacobian)
    root, loading, velocity = mass.root, mass.loading, mass.solve

    def trajectory(offset: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        key, longest = inputs
        noise_key, uniform_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (root.size + len(firsts),), dtype)
        momentum = noise[: root.size] + product(noise[root.size :], loading)
        momentum = jnp.where(live, momentum.reshape(root.shape) * root, 0)
        jitter, threshold = jax.random.uniform(uniform_key, (2,), dtype)
        size = longest * (1 + jitter) / 2

        def leap(state: Any, kick: Array) -> tuple[Any, Any]:
            position, momentum = state
            height, slope = jax.value_and_grad(potential)(position)
            momentum -= kick * size * slope
            return (position + size * velocity(momentum), momentum), (position, momentum, height)

        kicks = jnp.asarray([0.5] + [1.0] * (_LEAPS - 1) + [0.5], dtype)
        _, (positions, momenta, heights) = lax.scan(leap, (offset, momentum), kicks)
        kinetic = [(p * velocity(p)).sum() / 2 for p in (momentum, momenta[-1])]
        accepted = jnp.log(threshold) < heights[0] + kinetic[0] - heights[-1] - kinetic[1]
        return jnp.where(accepted, positions[-1], offset), accepted

    # Gammas of shape below 1 range too widely for those steps, and hardly move the shares.
    keys = jax.random.split(key, len(_STEP_SIZES) + 2)
    offset = jnp.where(live, start - centre, 0)
    redrawn = jnp.where(live & (shapes < 1), log_gamma(keys[0], shapes) - centre, offset)
    tilts = jax.vmap(tilt)(jnp.stack([redrawn, offset]))
    kept = jnp.log(jax.random.uniform(keys[1], dtype=dtype)) < tilts[0] - tilts[1]
    offset = jnp.where(kept, redrawn, offset)

    offset, accepted = lax.scan(trajectory, offset, (keys[2:], jnp.asarray(_STEP_SIZES, dtype)))
    return log_gammas(offset), accepted.any() | (kept & (live & (shapes < 1)).any())

"""The transition matrices over many intervals, from a matrix of intensities.

By uniformisation, the matrix over a short interval is a Poisson mixture of the powers of one
transition matrix. It is then squared until it spans the whole interval. Nothing is subtracted, so
tiny probabilities keep their digits and impossible moves stay at 0. No eigenvalue is used, so
repeated ones need no care.

Inside, matrices are [from, to, step], so that every operation is on whole vectors.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.model.transforms.intensity import off_diagonal

_TERMS = 17  # the rest sum to less than 1e-15, if at most one jump is expected
_MOST_SQUARINGS = 64


def transitions_over(intensity: Array, intervals: Array) -> Array:
    """exp(intensity x interval), with a derivative in reverse mode.

    Args:
        intensity: [from, to], or [step, from, to].
        intervals: [step] lengths of time.

    Returns:
        [step, from, to] probabilities.
    """
    states = intensity.shape[-1]
    rates = jnp.moveaxis(off_diagonal(intensity).reshape(-1, states, states), 0, -1)
    intervals = intervals.astype(rates.dtype)
    moves = _of_two_states(rates, intervals) if states == 2 else _uniformised(rates, intervals)
    return jnp.moveaxis(moves, -1, 0)


def _of_two_states(rates: Array, intervals: Array) -> Array:
    up, down = rates[0, 1], rates[1, 0]
    total = jnp.where(up + down > 0, up + down, 1)
    remembered = jnp.exp(-total * intervals)
    forgotten = -jnp.expm1(-total * intervals)
    stays = [jnp.where(x > 0, (y + x * remembered) / total, 1) for x, y in ((up, down), (down, up))]
    return jnp.array([[stays[0], up / total * forgotten], [down / total * forgotten, stays[1]]])


def _uniformised(rates: Array, intervals: Array) -> Array:
    identity = np.eye(len(rates), dtype=rates.dtype)[..., None]
    leaving = rates.sum(1)
    # The result is the same for any pace that is at least the fastest state's.
    pace = lax.stop_gradient(jnp.where(leaving.max(0) > 0, leaving.max(0), 1))
    jump = rates / pace + identity * (1 - leaving / pace)[:, None]

    jumps = pace * intervals
    squarings = jnp.ceil(jnp.log2(jnp.maximum(lax.stop_gradient(jumps), 1)))
    squarings = jnp.minimum(jnp.nan_to_num(squarings), _MOST_SQUARINGS)
    jumps *= jnp.exp2(-squarings)

    power = jump
    weight = jnp.exp(-jumps)
    short = weight * identity
    for count in range(1, _TERMS + 1):
        weight *= jumps / count
        short += weight * power
        power = _times(power, jump)
    moves = _squared(short, squarings)
    return jnp.asarray(moves / moves.sum(1, keepdims=True))  # so an absorbing state stays exactly


def _times(left: Array, right: Array) -> Array:
    first, *others = (left[:, i, None] * right[i] for i in range(len(left)))
    return sum(others, first)


def _repeatedly(square: Any, start: Any, squarings: Array) -> Any:
    """`square`, as often for each step as its `squarings` say."""

    def turn(carry: Any) -> Any:
        done, now = carry
        return done + 1, jax.tree.map(
            lambda x, y: jnp.where(done < squarings, x, y), square(now), now
        )

    return lax.while_loop(lambda carry: carry[0] < squarings.max(), turn, (0, start))[1]


@jax.custom_vjp
def _squared(matrices: Array, squarings: Array) -> Array:
    return jnp.asarray(_repeatedly(lambda x: _times(x, x), matrices, squarings))


def _squared_backwards(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """A power's adjoint is its own derivative at the transpose, so no square need be stored."""
    matrices, squarings = inputs

    def square(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        power, change = pair
        return _times(power, power), _times(power, change) + _times(change, power)

    pulled = _repeatedly(square, (matrices.swapaxes(0, 1), slope), squarings)[1]
    return pulled, jnp.zeros_like(squarings)


_squared.defvjp(lambda *inputs: (_squared(*inputs), inputs), _squared_backwards)

"""The transition matrices over many intervals, from a matrix of intensities.

By uniformisation, the matrix over a short interval is a Poisson mixture of the powers of one
transition matrix. It is then squared until it spans the whole interval. Nothing is subtracted, so
tiny probabilities keep their digits and impossible moves stay at 0. No eigenvalue is used, so
repeated ones need no care.

Inside, matrices are [from, to, step], so that every operation is on whole vectors.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.model.transforms.intensity import off_diagonal
from jaxhmm.recursions.on_demand import end_to_end, in_blocks

_TERMS = 15  # beyond an entry's first, after which the rest are below 1e-13 of it
_MOST_SQUARINGS = 64
_STEPS_AT_ONCE = 256  # on a CPU, so that the work stays in the cache


def transitions_over(intensity: Array, intervals: Array) -> Array:
    """exp(intensity x interval), with a derivative in reverse mode.

    Args:
        intensity: [from, to], or [step, from, to].
        intervals: [step] lengths of time.

    Returns:
        [step, from, to] probabilities.
    """
    steps = len(intervals)
    if intensity.shape[-1] == 2 or steps <= 2 * _STEPS_AT_ONCE or not on_cpu():
        return _all_at_once(intensity, intervals)

    def of_part(part: tuple[Array | None, Array]) -> Array:
        own, intervals = part
        return _all_at_once(intensity if own is None else own, intervals)

    parts = in_blocks((intensity if intensity.ndim == 3 else None, intervals), _STEPS_AT_ONCE)
    return jnp.asarray(end_to_end(lax.map(of_part, parts), steps))


def _all_at_once(intensity: Array, intervals: Array) -> Array:
    states = intensity.shape[-1]
    rates = jnp.moveaxis(off_diagonal(intensity).reshape(-1, states, states), 0, -1)
    intervals = intervals.astype(rates.dtype)
    moves = _of_two_states(rates, intervals) if states == 2 else _uniformised(rates, intervals)
    return jnp.moveaxis(moves, -1, 0)


def _of_two_states(rates: Array, intervals: Array) -> Array:
    up, down = rates[0, 1], rates[1, 0]
    moves = up + down > 0
    total = jnp.where(moves, up + down, 1)
    remembered = jnp.exp(-total * intervals)
    exposure = jnp.where(moves, -jnp.expm1(-total * intervals) / total, intervals)

    def stay(out: Array, back: Array) -> Array:
        """The first form keeps the digits of a small one, and the second is exactly 1."""
        return jnp.where(out > 0, (back + out * remembered) / total, 1 - out * exposure)

    return jnp.array([[stay(up, down), up * exposure], [down * exposure, stay(down, up)]])


class _Jumps(NamedTuple):
    """The chain as one that jumps at an even pace, often to the state that it is in.

    Attributes:
        pace: [step] jumps in a unit of time, or [1] if all steps have the same rates.
        matrix: [from, to, step] probabilities of a jump, or [from, to, 1].
        expected: [step] jumps in the short interval, at most 1.
        squarings: [step]: how often that interval is doubled.
    """

    pace: Array
    matrix: Array
    expected: Array
    squarings: Array

    @classmethod
    def of(cls, rates: Array, intervals: Array) -> "_Jumps":
        leaving = _row_sums(rates)
        fastest = functools.reduce(jnp.maximum, leaving[:, 0])
        # The result is the same for any pace that is at least the fastest state's.
        pace = lax.stop_gradient(jnp.where(fastest > 0, fastest, 1))
        matrix = rates / pace + _identity(rates) * (1 - leaving / pace)

        expected = pace * intervals
        exponent = jnp.frexp(lax.stop_gradient(expected))[1]
        squarings = jnp.clip(exponent, 0, _MOST_SQUARINGS)
        return cls(pace, matrix, expected * jnp.ldexp(jnp.ones_like(pace), -squarings), squarings)

    @property
    def terms(self) -> int:
        """The highest power in the series. The furthest state takes states - 1 jumps to reach."""
        return _TERMS + len(self.matrix) - 1

    @property
    def are_alike(self) -> bool:
        return len(self.pace) == 1

    def weights(self) -> Array:
        """[count, step] Poisson probabilities of each number of jumps."""
        weights = [jnp.exp(-self.expected)]
        for count in range(1, self.terms + 1):
            weights.append(weights[-1] * self.expected / count)
        return jnp.stack(weights)

    def short(self) -> Array:
        """The matrices over the short intervals."""
        if self.are_alike:
            powers = _powers(self.matrix, self.terms)
            return jnp.einsum("nij,ns->ijs", powers, self.weights(), precision="highest")
        return _series(self.matrix * self.expected, self.terms) * jnp.exp(-self.expected)

    def pulled_back(self, slope: Array) -> Array:
        """From the gradient for `short` to that for `matrix`."""
        if self.are_alike:
            by_power = jnp.einsum("ijs,ns->nij", slope, self.weights(), precision="highest")
            return jnp.asarray(
                jax.vjp(lambda x: _powers(x, self.terms), self.matrix)[1](by_power)[0]
            )
        transposed = (self.matrix * self.expected).swapaxes(0, 1)
        _, change = jax.jvp(lambda x: _series(x, self.terms), (transposed,), (slope,))
        return jnp.asarray(change * self.expected * jnp.exp(-self.expected))


def _forwards(rates: Array, intervals: Array) -> tuple[Array, Array, _Jumps]:
    """The matrices over the whole intervals, those over the short ones, and the jumps."""
    jumps = _Jumps.of(rates, intervals)
    short = _normalised(jumps.short())
    moves = _repeatedly(lambda x: _normalised(_times(x, x)), short, jumps.squarings)
    return moves, short, jumps


def _backwards(inputs: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """The adjoint of a function of a matrix is its derivative at the transpose.

    So the gradient is squared up beside the matrix, and no square need be stored.
    """
    rates, intervals = inputs
    moves, short, jumps = _forwards(rates, intervals)  # cheaper than to fetch them from memory

    def centred(slope: Array) -> Array:
        """Rows sum to 1, so a row's constant has no effect. Left in, it would double each turn."""
        return slope - _row_sums(slope * moves)

    def square(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        power, change = pair
        transposed = power.swapaxes(0, 1)
        change = _times(transposed, change) + _times(change, transposed)
        return _normalised(_times(power, power)), centred(change)

    slope = centred(slope)
    by_jump = jumps.pulled_back(_repeatedly(square, (short, slope), jumps.squarings)[1])
    by_rate = (by_jump - _row_sums(by_jump * _identity(rates))) / jumps.pace
    intensity = rates - _identity(rates) * _row_sums(rates)
    return by_rate, (slope * _times(moves, intensity)).sum((0, 1))


@jax.custom_vjp
def _uniformised(rates: Array, intervals: Array) -> Array:
    return _forwards(rates, intervals)[0]


_uniformised.defvjp(lambda *inputs: (_forwards(*inputs)[0], inputs), _backwards)


def _powers(matrix: Array, highest: int) -> Array:
    """[power, from, to], from 0 on, of one [from, to, 1] matrix."""

    def step(power: Array, _: None) -> tuple[Array, Array]:
        return _times(power, matrix), power[..., 0]

    return lax.scan(step, jnp.asarray(_identity(matrix)), None, highest + 1)[1]


def _series(matrices: Array, terms: int) -> Array:
    """The exponential's series, by Horner's rule in the fourth power (Paterson and Stockmeyer)."""
    second = lax.optimization_barrier(_times(matrices, matrices))
    third, fourth = lax.optimization_barrier((_times(second, matrices), _times(second, second)))
    low_powers = (_identity(matrices), matrices, second, third)
    factors = np.array([1 / math.factorial(n) for n in range(terms // 4 * 4 + 4)], matrices.dtype)
    *lower, highest = factors.reshape(-1, 4)

    def cubic(factors: Any) -> Any:
        return sum(factors[i] * power for i, power in enumerate(low_powers))

    def step(total: Array, factors: Any) -> tuple[Array, None]:
        return _times(total, fourth) + cubic(factors), None

    return jnp.asarray(lax.scan(step, cubic(highest), np.stack(lower), reverse=True)[0])


def _repeatedly(square: Any, start: Any, squarings: Array) -> Any:
    """`square`, as often for each step as its `squarings` say."""
    most = squarings.max()

    def turn(carry: Any) -> Any:
        done, now = carry
        is_due = done < squarings
        return done + 1, jax.tree.map(lambda x, y: jnp.where(is_due, x, y), square(now), now)

    return lax.while_loop(lambda carry: carry[0] < most, turn, (0, start))[1]


def _identity(like: Array) -> np.ndarray:
    return np.eye(len(like), dtype=like.dtype)[..., None]


def _times(left: Array, right: Array) -> Array:
    return functools.reduce(jnp.add, (left[:, i, None] * right[i] for i in range(len(left))))


def _row_sums(matrices: Array) -> Array:
    """[from, 1, step]. XLA's own sum over a middle axis is several times slower."""
    return functools.reduce(jnp.add, (matrices[:, i, None] for i in range(len(matrices))))


def _normalised(matrices: Array) -> Array:
    """An absorbing state stays exactly, and the rounding of a row's sum is not squared up."""
    matrices = lax.optimization_barrier(matrices)
    return matrices / _row_sums(matrices)

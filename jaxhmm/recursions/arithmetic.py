"""Three ways to add and multiply probabilities, so that each kernel is written once."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import once
from jaxhmm._jax.exponential import exp_of_negative
from jaxhmm._jax.numerics import finite_or_zero

_LONGEST_LINE = 3  # of additions that each wait for the one before; more terms are split in halves


class Scaled:
    """Plain probabilities, kept near 1 by powers of two. Fast, but they can underflow."""

    def from_probability(self, x: Array) -> Array:
        return x

    def from_log(self, x: Array) -> Array:
        """Of logs that are at most 0."""
        return exp_of_negative(x)

    def relative_to_top(self, logs: Array) -> tuple[Array, Array]:
        """From [term, ...] logs: the terms over the largest of them, and its finite log."""
        top = once(_finite_top(list(logs)))
        if len(logs) != 2:
            return self.from_log(logs - top), top
        # The larger needs no exponential.
        smaller = once(self.from_log(jnp.where(logs[0] > logs[1], logs[1], logs[0]) - top))
        return jnp.where(logs == top, self.from_probability(jnp.ones_like(top)), smaller), top

    def to_probability(self, x: Array) -> Array:
        return x

    def to_log(self, x: Array) -> Array:
        return jnp.log(x)

    def times(self, x: Array, y: Array) -> Array:
        return x * y

    def inverse(self, x: Array) -> Array:
        return 1 / x

    def total(self, terms: Sequence[Array]) -> Array:
        if len(terms) <= _LONGEST_LINE:
            return functools.reduce(jnp.add, terms)
        middle = len(terms) // 2
        return self.total(terms[:middle]) + self.total(terms[middle:])

    def weights(self, terms: Sequence[Array]) -> Sequence[Array]:
        """Plain numbers in proportion to the terms."""
        return terms

    def rescaling(self, terms: Sequence[Array]) -> tuple[Array, Array]:
        """A factor that brings the terms near 1, and the log of what it takes away.

        Reading the exponent's bits needs no division and no logarithm, and rounds nothing.
        """
        total = self.total(terms)
        info = jnp.finfo(total.dtype)
        bias = info.maxexp - 1
        exponent = lax.bitcast_convert_type(total, jnp.dtype(f"int{info.bits}")) >> info.nmant
        factor = lax.bitcast_convert_type((2 * bias - exponent) << info.nmant, total.dtype)
        return factor, (exponent - bias).astype(total.dtype) * math.log(2)


@dataclass(frozen=True)
class Logarithmic(Scaled):
    """Log probabilities. Several times slower, and safe for every model if they are float64.

    With `single`, exponentials and logs are float32, which is enough for differences of logs.
    """

    single: bool = False

    def from_probability(self, x: Array) -> Array:
        return jnp.log(x)

    def from_log(self, x: Array) -> Array:
        return x

    def to_probability(self, x: Array) -> Array:
        return jnp.exp(x.astype(jnp.float32) if self.single else x)

    def to_log(self, x: Array) -> Array:
        return x

    def times(self, x: Array, y: Array) -> Array:
        return x + y

    def inverse(self, x: Array) -> Array:
        return -x

    def total(self, terms: Sequence[Array]) -> Array:
        return jnp.log(functools.reduce(jnp.add, self.weights(terms))) + largest(terms)

    def weights(self, terms: Sequence[Array]) -> Sequence[Array]:
        top = largest(terms)
        return [self.to_probability(term - top) for term in terms]

    def rescaling(self, terms: Sequence[Array]) -> tuple[Array, Array]:
        top = largest(terms)
        return -top, top


class BestPath(Logarithmic):
    """Log probabilities with the maximum in place of the sum, for Viterbi."""

    def total(self, terms: Sequence[Array]) -> Array:
        return plain_maximum(terms)

    def rescaling(self, terms: Sequence[Array]) -> tuple[Array, Array]:
        """A NaN in one state spreads to them all here, so that `total` cannot lose it."""
        top = functools.reduce(jnp.maximum, terms)
        top = jnp.where(top == -jnp.inf, 0, top)
        return -top, top


def running_totals(terms: Sequence[Array]) -> list[Array]:
    """They never fall. The last is `Scaled.total`, and shares all its additions."""
    if len(terms) <= _LONGEST_LINE:
        return list(itertools.accumulate(terms))
    middle = len(terms) // 2
    first = running_totals(terms[:middle])
    return first + [first[-1] + x for x in running_totals(terms[middle:])]


def plain_maximum(terms: Sequence[Array]) -> Array:
    """Up to twice as fast as `jnp.maximum`, but it can lose a NaN."""
    return functools.reduce(lambda x, y: jnp.where(x > y, x, y), terms)


def _finite_top(logs: Sequence[Array]) -> Array:
    top = plain_maximum(logs)
    lowest = jnp.finfo(top.dtype).min
    return jnp.where(top < lowest, lowest, top)


def largest(terms: Sequence[Array]) -> Array:
    return finite_or_zero(functools.reduce(jnp.maximum, terms))


Arithmetic = Scaled
SCALED = Scaled()


def can_scale(initial: Array, transition: Array) -> Array:
    """Whether, on any data, no state can be lost to underflow and be needed later.

    Every predicted probability is at least the smallest entry m, whatever the evidence. A kernel
    holds products of up to three such numbers, so m**4 must still be a normal float.
    """
    smallest = jnp.minimum(initial.min(-1), transition.reshape(len(transition), -1).min(1))
    return ~(smallest < least_scalable(smallest.dtype))


def least_scalable(dtype: Any) -> float:
    return math.pow(jnp.finfo(dtype).tiny, 0.25)

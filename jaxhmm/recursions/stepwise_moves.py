"""A transition matrix for each step, from a `Stepwise` function of its covariates."""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.arithmetic import SCALED, plain_maximum
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.stepwise import InLanes, Stepwise


class StepwiseMoves(Stepwise):
    """Its columns are the log weights of a matrix's entries, and each row is their softmax.

    The kernels then need no derivative of the softmax but `by_log_weight`.

    Attributes:
        least: Only a weight of 0 gives a probability below this, or below the normal floats.
    """

    least: float = eqx.field(static=True, default=0.0)

    def matrices(self) -> Array:
        """[time, from, to]."""
        logs = _in_rows(self.by_step()[..., None])[..., 0]
        return _floored(jax.nn.softmax(logs), logs, self.least)

    def log_probabilities(self) -> Stepwise:
        return self.then(_LogSoftmax(self.least))

    def matrices_and_least(self, layout: Layout) -> tuple[Array, Array]:
        """Of a tile: the [step, from, to, lane] matrices, and each member's smallest entry."""
        logs = self.in_lanes(layout)
        if layout.strategy.for_cpu:
            matrices, least = self._step_by_step(layout, logs)
        else:
            matrices = self._from_logs(logs())
            least = matrices.min(0)
        return matrices, layout.by_chunk(least.min((0, 1))).min(0)

    def _from_logs(self, logs: Array) -> Array:
        """From [..., entry, lane] to [..., from, to, lane]."""
        logs = jnp.moveaxis(_in_rows(logs), -2, 0)
        weights, _ = SCALED.relative_to_top(logs)
        rows = weights * (1 / SCALED.total(list(weights)))
        return jnp.moveaxis(_floored(rows, logs, self.least), 0, -2)

    def _step_by_step(self, layout: Layout, logs: InLanes) -> tuple[Array, Array]:
        def add_step(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            matrices, least = carry
            matrix = self._from_logs(logs.with_features(lambda x: at(x, step))())
            # Entry by entry, since LLVM takes minutes over one long chain of minima in a loop.
            return put(matrices, step, matrix), jnp.where(matrix < least, matrix, least)

        def all_steps() -> tuple[Array, Array]:
            start = lax.empty(whole.shape, whole.dtype), jnp.ones(whole.shape[1:], whole.dtype)
            return lax.fori_loop(0, layout.chunk_steps, add_step, start)

        whole = jax.eval_shape(lambda: _in_rows(logs()))
        return loop_in_vectors(all_steps, layout.lanes)


def by_log_weight(moves: Array, matrices: Array) -> Array:
    """The log-likelihood's [..., entry, lane] derivatives with respect to the log weights.

    They are those of the softmax itself, also where a probability has been raised to its floor.

    Args:
        moves: [..., from, to, lane] probabilities of each move, given the data.
        matrices: Those before the data.
    """
    leaving = SCALED.total(jnp.split(moves, moves.shape[-2], -2))
    return lax.collapse(moves - matrices * leaving, -3, -1)


class _LogSoftmax(eqx.Module):
    """Of each row, for [..., entry, lane] log weights."""

    least: float = eqx.field(static=True)

    def __call__(self, logs: Array) -> Array:
        columns = list(jnp.moveaxis(_in_rows(logs), -2, 0))
        top = lax.stop_gradient(plain_maximum(columns))
        log_total = jnp.log(functools.reduce(jnp.add, [jnp.exp(x - top) for x in columns]))
        found = jnp.stack([x - top - log_total for x in columns], -2).reshape(logs.shape)
        lowest = math.log(_lowest(self.least, logs))
        return jnp.where((found < lowest) & (logs > -jnp.inf), lowest, found)


def _in_rows(entries: Array) -> Array:
    states = math.isqrt(entries.shape[-2])
    return entries.reshape(*entries.shape[:-2], states, states, entries.shape[-1])


def _lowest(least: float, like: Array) -> float:
    return max(least, float(jnp.finfo(like.dtype).tiny))


def _floored(probabilities: Array, logs: Array, least: float) -> Array:
    lowest = _lowest(least, probabilities)
    return jnp.where(logs == -jnp.inf, 0, jnp.where(probabilities < lowest, lowest, probabilities))

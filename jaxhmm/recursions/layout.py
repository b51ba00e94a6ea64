"""Moving arrays between a tile, with its members first, and lanes, which come last.

A lane is one chunk of one member. A lane axis of size 1 means that all lanes share the array.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import once
from jaxhmm.recursions.strategy import WORD, Strategy

_LINE = 16  # numbers in a cache line


class Steps(NamedTuple):
    """The part of a tile's trellises that no parameter changes, in lanes."""

    codes: Array | None  # [step, lane]
    restart: Array | None  # [step, lane]
    opens: Array  # [lane]: whether a sequence begins at the lane's first step
    length: Array | int  # steps to run
    lane_lengths: Array | None  # [lane], if some lanes stop before `length`

    def is_real(self, step: Array) -> Array:
        """False for padding, which takes no transition and carries no evidence."""
        return step < (self.length if self.lane_lengths is None else self.lane_lengths)


@dataclass(frozen=True)
class Layout:
    strategy: Strategy
    steps: int

    @property
    def lanes(self) -> int:
        return self.strategy.width * self.strategy.chunks

    @property
    def chunk_steps(self) -> int:
        return -(-self.steps // (self.strategy.chunks * WORD)) * WORD

    def spread(self, x: Array) -> Array:
        """[member, ...] to [..., lane]."""
        x = jnp.moveaxis(x, 0, -1)
        return x if x.shape[-1] == 1 else jnp.repeat(x, self.strategy.chunks, axis=-1)

    def spread_steps(self, x: Array) -> Array:
        """[member, step, ...] to [step, ..., lane], padded with copies of the last step."""
        chunks = self.strategy.chunks
        rest = x.shape[2:]
        if len(x) == 1 and chunks == 1:  # nothing is transposed
            padding = [(0, self.chunk_steps - self.steps)] + [(0, 0)] * len(rest)
            return jnp.pad(x[0], padding, "edge")[..., None]
        x = _padded(x, chunks * self.chunk_steps)
        if chunks > 1:
            x = jnp.broadcast_to(x, (self.strategy.width, *x.shape[1:]))
        x = x.reshape(-1, self.chunk_steps, *rest)
        if x.dtype == jnp.uint8 and not rest:
            # Moving four steps at a time is several times faster.
            words = lax.bitcast_convert_type(x.reshape(len(x), -1, 4), jnp.uint32)
            words = lax.optimization_barrier(words).T[:, None]
            x = lax.optimization_barrier(words) >> jnp.arange(0, 32, 8, dtype=jnp.uint32)[:, None]
            return lax.optimization_barrier(x.astype(jnp.uint8).reshape(self.chunk_steps, -1))
        if len(x) == 1 or not self.strategy.for_cpu:
            return jnp.moveaxis(x, 0, -1)
        return _transposed(x.reshape(len(x), -1)).reshape(*x.shape[1:], len(x))

    def spread_moves(self, transition: Array) -> Array:
        return self.spread(transition) if transition.ndim == 3 else self.spread_steps(transition)

    def gather_steps(self, x: Array) -> Array:
        """[step, ..., lane] to [member, step, ...]."""
        if x.shape[-1] == 1 or not self.strategy.for_cpu:
            x = jnp.moveaxis(x, -1, 0)
        else:
            x = _transposed_back(x.reshape(-1, x.shape[-1])).reshape(-1, *x.shape[:-1])
        return x.reshape(self.strategy.width, -1, *x.shape[2:])[:, : self.steps]

    def by_chunk(self, x: Array) -> Array:
        """[..., lane] to [chunk, ..., member]."""
        x = jnp.broadcast_to(x, (*x.shape[:-1], self.lanes))
        return jnp.moveaxis(x.reshape(*x.shape[:-1], self.strategy.width, -1), -1, 0)

    def from_chunks(self, x: Array) -> Array:
        """[chunk, ..., member] to [..., lane]."""
        return jnp.moveaxis(x, 0, -1).reshape(*x.shape[1:-1], self.lanes)

    def sum_chunks(self, x: Array) -> Array:
        """[..., lane] to [member, ...]."""
        return jnp.moveaxis(self.by_chunk(x).sum(0, dtype=x.dtype), -1, 0)

    def prepare(
        self, codes: Array | None, alphabet: int, restart: Array | None, length: Array | None = None
    ) -> Steps:
        """Lay out a tile's codes and restarts. Steps from `length[member]` on are padding."""
        if codes is not None:
            codes = self.spread_steps(codes.astype(jnp.uint8 if alphabet <= 256 else jnp.uint32))
        if restart is not None:
            restart = self.spread_steps(restart)
        if (
            self.strategy.chunks == 1
            and self.strategy.for_cpu
            and (length is None or len(length) == 1)
        ):
            return Steps(
                codes, restart, jnp.ones(1, bool), self.steps if length is None else length[0], None
            )
        used = self.steps if length is None else self.spread(length)
        first = jnp.arange(self.lanes, dtype=jnp.int32) % self.strategy.chunks * self.chunk_steps
        lane_lengths = jnp.clip(used - first, 0, self.chunk_steps)
        return Steps(codes, restart, first == 0, self.chunk_steps, lane_lengths)


def _padded(x: Array, steps: int) -> Array:
    """[member, step, ...]. Joining whole rows is a plain copy, which `jnp.pad` is not."""
    if x.shape[1] == steps:
        return x
    extra = jnp.broadcast_to(x[:, -1:], (len(x), steps - x.shape[1], *x.shape[2:]))
    rows = [once(part.reshape(len(x), -1)) for part in (x, extra)]
    return once(jnp.concatenate(rows, 1)).reshape(len(x), steps, *x.shape[2:])


def _transposed(matrix: Array) -> Array:
    """Whole cache lines are moved first, since the rows may be a power of two apart."""
    rows, columns = matrix.shape
    lines = _swapped(matrix.reshape(rows, -1, _LINE), 0, 1)
    return _swapped(lines, 1, 2).reshape(columns, rows)


def _transposed_back(matrix: Array) -> Array:
    rows, columns = matrix.shape
    lines = _swapped(matrix.reshape(-1, _LINE, columns), 1, 2)
    return _swapped(lines, 0, 1).reshape(columns, rows)


def _swapped(x: Array, first: int, second: int) -> Array:
    """In memory. XLA would otherwise swap the axes again for everything that reads the result."""
    flat = once(once(x).swapaxes(first, second).ravel())
    return flat.reshape(jax.eval_shape(lambda: x.swapaxes(first, second)).shape)

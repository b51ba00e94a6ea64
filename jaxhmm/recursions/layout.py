"""Moving arrays between a tile, with its members first, and lanes, which come last.

A lane is one chunk of one member. A lane axis of size 1 means that all lanes share the array.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.compiling import once
from jaxhmm._jax.simd.transposing import transposed
from jaxhmm.recursions.strategy import WORD, Strategy


class Steps(NamedTuple):
    """The part of a tile's trellises that no parameter changes, in lanes."""

    codes: Array | None  # [step, lane]
    restart: Array | None  # [step, lane]
    opens: Array | bool  # [lane]: whether a sequence begins at the lane's first step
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
        if chunks > 1 or not self.strategy.for_cpu:
            x = _padded(x, chunks * self.chunk_steps)
            if chunks > 1:
                x = jnp.broadcast_to(x, (self.strategy.width, *x.shape[1:]))
            x = x.reshape(-1, self.chunk_steps, *rest)
        if not self.strategy.for_cpu:
            return jnp.moveaxis(x, 0, -1)
        columns = math.prod(rest)
        x = transposed(x.reshape(len(x), -1), (self.chunk_steps * columns, len(x)), columns)
        return x.reshape(self.chunk_steps, *rest, -1)

    def spread_moves(self, transition: Array) -> Array:
        return self.spread(transition) if transition.ndim == 3 else self.spread_steps(transition)

    def gather_steps(self, x: Array) -> Array:
        """[step, ..., lane] to [member, step, ...]."""
        if x.shape[-1] == 1 or not self.strategy.for_cpu:
            x = jnp.moveaxis(x, -1, 0)
        else:
            rest, lanes = x.shape[1:-1], x.shape[-1]
            numbers = min(self.steps, len(x)) * math.prod(rest)
            x = transposed(x.reshape(-1, lanes), (lanes, numbers)).reshape(lanes, -1, *rest)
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
            in_bytes = alphabet <= 256 and self.lanes > 1
            codes = self.spread_steps(codes.astype(jnp.uint8 if in_bytes else jnp.int32))
        if restart is not None:
            restart = self.spread_steps(restart)
        if (
            self.strategy.chunks == 1
            and self.strategy.for_cpu
            and (length is None or len(length) == 1)
        ):
            return Steps(codes, restart, True, self.steps if length is None else length[0], None)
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

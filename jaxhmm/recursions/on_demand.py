"""Transition matrices that differ by step, and are made a block of steps at a time.

All of them at once would take steps x states x states of memory.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.recursions.strategy import WORD

_CPU_BLOCK_CELLS = 2**17
_GPU_BLOCK_CELLS = 2**23


def block_for(states: int) -> int:
    """The most steps in a block: a power of two, whose matrices fill a few megabytes."""
    cells = _CPU_BLOCK_CELLS if on_cpu() else _GPU_BLOCK_CELLS
    return max(cells >> (states**2 - 1).bit_length(), WORD)


class MovesOnDemand(eqx.Module):
    """It stands in for the [time, from, to] `transition` of a trellis that has no restarts.

    Attributes:
        make: From some steps' rows to their [step, from, to] matrices. It holds the parameters.
        rows: [time, column] floats. A row of zeros must be harmless.
        block: How many steps are made at once.
    """

    make: Partial
    rows: Array
    block: int = eqx.field(static=True)

    @classmethod
    def evenly(cls, make: Partial, rows: Array, most: int) -> "MovesOnDemand":
        """In blocks of whole words, up to `most` steps, of which the last is nearly full."""
        blocks = math.ceil(len(rows) / (most - 1))  # neighbours may share a step
        return cls(make, rows, WORD * math.ceil((len(rows) / blocks + 1) / WORD))

    def then(self, change: Callable[[Array], Array]) -> "MovesOnDemand":
        """With `change` applied to each block of matrices."""
        return dataclasses.replace(self, make=Partial(_composed, Partial(change), self.make))


def _composed(change: Partial, make: Partial, rows: Array) -> Any:
    return change(make(rows))


def in_blocks(by_step: Any, block: int) -> Any:
    """Arrays of [time, ...] as [block, step, ...], padded with zeros."""

    def cut(x: Array) -> Array:
        x = jnp.pad(x, [(0, -len(x) % block)] + [(0, 0)] * (x.ndim - 1))
        return x.reshape(-1, block, *x.shape[1:])

    return jax.tree.map(cut, by_step)


def end_to_end(by_block: Any, steps: int) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], by_block)


def map_with_moves(function: Callable[[Any, Array], Any], by_step: Any, moves: Any) -> Any:
    """`function(by_step, moves)`, which must treat each step by itself."""
    if not isinstance(moves, MovesOnDemand):
        return function(by_step, moves)
    blocks = in_blocks((by_step, moves.rows), moves.block)
    return end_to_end(lax.map(lambda x: function(x[0], moves.make(x[1])), blocks), len(moves.rows))


def scan_with_moves(
    step: Callable[[Any, Any], Any], start: Any, by_step: Any, moves: Any, reverse: bool = False
) -> Any:
    """`lax.scan` over the pair of `by_step` and `moves`, which may be an array or None too."""
    if not isinstance(moves, MovesOnDemand):
        return lax.scan(step, start, (by_step, moves), reverse=reverse)

    def unless_padding(carry: Any, inputs: Any) -> Any:
        is_real, *own = inputs
        new, result = step(carry, tuple(own))
        return jax.tree.map(lambda x, old: jnp.where(is_real, x, old), new, carry), result

    @jax.checkpoint
    def one_block(carry: Any, block: Any) -> Any:
        is_real, by_step, rows = block
        inputs = (is_real, by_step, moves.make(rows))
        return lax.scan(unless_padding, carry, inputs, reverse=reverse)

    steps = len(moves.rows)
    blocks = in_blocks((jnp.ones(steps, bool), by_step, moves.rows), moves.block)
    last, results = lax.scan(one_block, start, blocks, reverse=reverse)
    return last, end_to_end(results, steps)

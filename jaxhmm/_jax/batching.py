"""Turning a user's `vmap` into one flat batch, and running that batch a tile at a time.

In a flat batch every array has a leading axis, of the batch's size or, if it is shared, of size 1.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import is_concrete, on_cpu

Tree = TypeVar("Tree")

_CPU_TILE = 64


def batch_size(*trees: Any) -> int:
    return max(int(leaf.shape[0]) for leaf in jax.tree.leaves(trees))


def as_batch(tree: Tree) -> Tree:
    """A flat batch of one."""
    batch: Tree = jax.tree.map(lambda x: x[None], tree)
    return batch


def member(tree: Tree, index: Any) -> Tree:
    chosen: Tree = jax.tree.map(lambda x: x[index], tree)
    return chosen


def member_or_shared(batch: Tree, index: int) -> Tree:
    """One member of a flat batch, with all that the members share."""
    chosen: Tree = jax.tree.map(lambda x: x[index % len(x)], batch)
    return chosen


def stacked(trees: Iterable[Tree]) -> Tree:
    """NumPy trees as one, with a new first axis."""
    joined: Tree = jax.tree.map(lambda *x: np.stack(x), *trees)
    return joined


def broadcast(tree: Tree, size: int) -> Tree:
    """The flat batch with nothing shared."""
    full: Tree = jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape[1:])), tree)
    return full


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` over two trees, with `condition` on their leading axes."""

    def where(x: Array, y: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, x.ndim)), x, y)

    selected: Tree = jax.tree.map(where, chosen, otherwise)
    return selected


def each(function: Callable[..., Tree], *batches: Any) -> Tree:
    """`function` of each member of a flat batch. What is shared is computed once."""
    if batch_size(batches) == 1:
        # Under `vmap`, tracing is slower and both sides of every branch would run.
        only: Tree = jax.tree.map(lambda x: jnp.asarray(x)[None], function(*member(batches, 0)))
        return only
    leaves, structure = jax.tree.flatten(batches)
    axes = [None if len(leaf) == 1 else 0 for leaf in leaves]
    leaves = [leaf[0] if len(leaf) == 1 else leaf for leaf in leaves]
    return jax.vmap(lambda *x: function(*jax.tree.unflatten(structure, x)), axes)(*leaves)


def cached_width(size: int) -> int:
    """How many members of a batch to take at once. On a CPU, their data then stay in the cache."""
    return min(size, _CPU_TILE) if on_cpu() else size


def folding(on_batch: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call a function of a flat batch on one member. Each enclosing `vmap` joins that batch."""

    def call(*batches: Any) -> Tree:
        result: Tree = on_batch(*batches) if is_concrete(batches) else foldable(*batches)
        return result

    foldable = jax.custom_batching.custom_vmap(lambda *batches: on_batch(*batches))

    @foldable.def_vmap
    def fold(outer: int, mapped: list[Any], *batches: Any) -> tuple[Any, Any]:
        sizes = jax.tree.map(lambda x, is_mapped: x.shape[is_mapped], list(batches), mapped)
        inner = max(jax.tree.leaves(sizes))

        def merge(x: Array, is_mapped: bool) -> Array:
            if not is_mapped and len(x) == 1:
                return x
            shape = x.shape[1 + is_mapped :]
            return jnp.broadcast_to(x, (outer, inner, *shape)).reshape(outer * inner, *shape)

        result = call(*jax.tree.map(merge, list(batches), mapped))
        result = jax.tree.map(lambda x: x.reshape(outer, inner, *x.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    first: Tree = jax.tree.map(lambda x: x.squeeze(0), call(*as_batch(arguments)))
    return first


@jax.custom_batching.custom_vmap
def largest_in_batch(count: Array) -> Array:
    """Under `vmap`, that of all the members. A loop of that many turns then needs no masks."""
    return count


@largest_in_batch.def_vmap
def _largest(_: int, __: Any, counts: Array) -> tuple[Array, bool]:
    return largest_in_batch(counts.max(0)), False


def in_tiles(on_tile: Callable[..., Tree], width: int, *batches: Any) -> Tree:
    """Run a flat batch `width` members at a time. The last member fills up the last tile."""
    size = batch_size(batches)
    if size == width:
        return on_tile(*batches)

    def run(first: Array) -> Tree:
        def cut(x: Array) -> Array:
            if len(x) == 1:
                return x
            if size % width == 0:
                return lax.dynamic_slice_in_dim(x, first, width)
            return x[jnp.minimum(first + jnp.arange(width), size - 1)]

        return on_tile(*jax.tree.map(cut, batches))

    tiles = lax.map(run, jnp.arange(0, size, width))
    joined: Tree = jax.tree.map(lambda x: x.reshape(len(x) * width, *x.shape[2:])[:size], tiles)
    return joined

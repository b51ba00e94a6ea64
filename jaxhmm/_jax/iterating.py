"""A `while_loop` for fits: under `vmap` it runs in tiles, and it prepares its data only once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import (
    batch_size,
    broadcast,
    cached_width,
    each,
    folding,
    in_tiles,
    select,
)
from jaxhmm._jax.derivatives import differentiated_as
from jaxhmm._jax.invariants import with_invariants_kept

Carry = TypeVar("Carry")


def iterated_while(
    goes_on: Callable[[Carry], Array], iterate: Callable[[Carry], Carry], start: Carry
) -> Carry:
    """As `lax.while_loop`. `goes_on` may read no array but those of the carry.

    On a CPU, a tile of members is iterated to its end before the next one begins. Its data then
    stay in the cache, and it does not wait for the slowest member of the whole batch.
    """
    traced, after = jax.make_jaxpr(iterate, return_shape=True)(start)
    start = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), start, after)
    if [x.dtype for x in traced.in_avals] != [x.dtype for x in traced.out_avals]:
        traced = jax.make_jaxpr(iterate)(start)  # a Python number has taken its lasting type
    structure = jax.tree.structure(start)

    def iterate_one(arrays: Sequence[Array], carry: Carry) -> Carry:
        results = jax.core.eval_jaxpr(traced.jaxpr, arrays, *jax.tree.leaves(carry))
        return jax.tree.unflatten(structure, results)

    def on_tile(width: int, arrays: Sequence[Array], carry: Any) -> Any:
        carry = broadcast(carry, width)
        iterate_all = with_invariants_kept(functools.partial(each, iterate_one, arrays), carry)

        def turn(carry: Any) -> Any:
            after = iterate_all(carry)
            return after if width == 1 else select(each(goes_on, carry), after, carry)

        return lax.while_loop(lambda carry: each(goes_on, carry).any(), turn, carry)

    def on_batch(arrays: Sequence[Array], start: Any) -> Any:
        width = cached_width(batch_size(arrays, start))
        return in_tiles(functools.partial(on_tile, width), width, arrays, start)

    def plainly(arrays: Sequence[Array], start: Carry) -> Carry:
        return lax.while_loop(goes_on, functools.partial(iterate_one, arrays), start)

    loop = differentiated_as(lambda _, *arguments: folding(on_batch, *arguments), plainly)
    end: Carry = loop(None, list(map(jnp.asarray, traced.consts)), start)
    return end

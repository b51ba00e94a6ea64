"""Telling concrete calls from traced ones, and asking XLA for faster CPU code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Tree = TypeVar("Tree")

_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def is_concrete(*trees: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_outermost(*trees: Any) -> bool:
    """Whether a call on these arguments runs at once, with no JAX transformation around it."""
    return is_concrete(trees) and is_concrete(lax.iota(jnp.int32, 1))


def compiled(*static: str) -> Callable[[Callable[..., Tree]], Callable[..., Tree]]:
    """`jax.jit`, with 512-bit vectors where XLA takes that option: on an outermost call."""

    def decorate(function: Callable[..., Tree]) -> Callable[..., Tree]:
        nested = jax.jit(function, static_argnames=static)
        outermost = jax.jit(function, static_argnames=static, compiler_options=_WIDE_VECTORS)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Tree:
            chosen = outermost if is_outermost(arguments, options) else nested
            result: Tree = chosen(*arguments, **options)
            return result

        return call

    return decorate


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def as_one_function(loop: Callable[[], Tree]) -> Tree:
    """Ask for a whole loop as one CPU function, not a dispatch for each operation.

    XLA does so by itself only for loops that it finds small. This is a hint: a compiler that
    ignores it gives the same result at half the speed. `loop` must not sort or scatter, and must
    make its own output buffers, since one that is passed in may be copied at every turn.
    """
    if not on_cpu():
        return loop()
    result = jax.jit(loop)()
    tagged: Tree = set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")
    return tagged

"""Running a JAX function as a kernel of our own, with XLA's code as the alternative."""

import functools
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxhmm._jax.compiling import as_one_function, on_cpu
from jaxhmm._jax.simd import loading
from jaxhmm._jax.simd.program import Kernel, Unsupported
from jaxhmm._jax.simd.translation import translated

Tree = TypeVar("Tree")

# A whole cache line. Where that takes several registers, their work hides each other's delays.
_VECTOR_BYTES = 64

_logger = logging.getLogger(__name__)

_primitive = Primitive("kernel")
_primitive.multiple_results = True


def in_vectors(function: Callable[[], Tree], lanes: int) -> Tree:
    """`function()`, compiled on a CPU to run a vector of lanes at a time, in registers.

    Where that has no translation, XLA compiles it, and `logging` says why at the debug level.

    Args:
        function: No lane of its results may depend on another lane. It may read and write large
            arrays only a few rows at a time, as `indexing.at` and `indexing.put` do.
        lanes: The size of the last axis of the arrays that differ by lane.
    """
    return as_kernel(function, _InVectors(lanes))


def loop_in_vectors(loop: Callable[[], Tree], lanes: int) -> Tree:
    """The same for a single loop, which XLA then compiles `as_one_function`."""
    return as_kernel(loop, _InVectors(lanes), is_loop=True)


@dataclass(frozen=True)
class _InVectors:
    lanes: int

    def __call__(self, jaxpr: Any) -> Kernel:
        import os
        widest = max((x.aval.dtype.itemsize for x in jaxpr.invars if x.aval.shape), default=4)
        width = int(os.environ.get("W", _VECTOR_BYTES)) // max(widest, 4)
        return translated(jaxpr, self.lanes, math.gcd(self.lanes, width))


def as_kernel(
    function: Callable[[], Tree], translate: Callable[[Any], Kernel], is_loop: bool = False
) -> Tree:
    """`function()`, which a CPU runs as the kernel that `translate` makes of its jaxpr."""
    if not on_cpu():
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    with_arguments = jax.make_jaxpr(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))
    jaxpr, is_read = partial_eval.dce_jaxpr(with_arguments(traced.consts).jaxpr, True)
    results = _primitive.bind(
        *itertools.compress(traced.consts, is_read),
        jaxpr=jaxpr,
        translate=translate,
        is_loop=is_loop,
        is_float64=jnp.result_type(float) == jnp.float64,
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _by_xla(*arguments: Any, jaxpr: Any, is_loop: bool, is_float64: bool, **_: Any) -> list[Any]:
    function = functools.partial(jax.core.eval_jaxpr, jaxpr, [], *arguments)
    with jax.enable_x64(is_float64):
        return as_one_function(function) if is_loop else function()


def _lowered_by_xla(context: Any, *arguments: Any, **parameters: Any) -> Any:
    with jax.enable_x64(parameters["is_float64"]):
        return mlir.lower_fun(_by_xla)(context, *arguments, **parameters)


def _lowered_for_a_cpu(context: Any, *arguments: Any, **parameters: Any) -> Any:
    try:
        if context.module_context.lowering_parameters.for_export:
            raise Unsupported("a program that is to run in another process")
        kernel = parameters["translate"](parameters["jaxpr"])
        name = loading.registered(kernel.text, len(arguments), len(context.avals_out) + 1)
    except Unsupported as reason:
        _logger.debug("XLA compiles %s, which has %s", parameters["translate"], reason)
        return _lowered_by_xla(context, *arguments, **parameters)
    scratch = jax.core.ShapedArray((kernel.scratch_bytes,), jnp.uint8)
    context = context.replace(avals_out=[*context.avals_out, scratch])
    return jax.ffi.ffi_lowering(name)(context, *arguments)[:-1]


def _batched(arguments: Any, axes: Any, **parameters: Any) -> Any:
    results = jax.vmap(functools.partial(_by_xla, **parameters), tuple(axes))(*arguments)
    return results, [0] * len(results)


def _differentiated(arguments: Any, tangents: Any, **parameters: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_by_xla, **parameters), tuple(arguments), tangents)


_primitive.def_impl(_by_xla)
_primitive.def_abstract_eval(lambda *_, jaxpr, **__: [x.aval for x in jaxpr.outvars])
mlir.register_lowering(_primitive, _lowered_by_xla)
mlir.register_lowering(_primitive, _lowered_for_a_cpu, platform="cpu")
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _differentiated

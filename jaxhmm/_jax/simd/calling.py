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

# A whole cache line. Where that takes two registers, the work on one hides the other's delays.
_VECTOR_BYTES = 64
_MOST_STATES_IN_WIDE_VECTORS = 6

_logger = logging.getLogger(__name__)

_primitive = Primitive("kernel")
_primitive.multiple_results = True


def in_vectors(function: Callable[[], Tree], lanes: int) -> Tree:
    """`function()`, compiled on a CPU to run a vector of lanes at a time, in registers.

    Where that has no translation, XLA compiles it, and `logging` says why at the debug level.
    Any calls of this kind inside it are then tried by themselves.

    Args:
        function: No lane of its results may depend on another lane, so `any` and `all` of the
            lanes may look at just one vector of them. It may read and write large arrays only a
            few rows at a time, as `indexing.at` and `indexing.put` do.
        lanes: The size of the last axis of the arrays that differ by lane.
    """
    return as_kernel(function, InVectors(lanes))


def loop_in_vectors(loop: Callable[[], Tree], lanes: int) -> Tree:
    """The same for a single loop, which XLA would compile `as_one_function`."""
    return as_kernel(loop, InVectors(lanes), is_loop=True)


@dataclass(frozen=True)
class InVectors:
    """Translates the jaxpr of a function of that many `lanes`."""

    lanes: int

    def __call__(self, jaxpr: Any) -> Kernel:
        dtypes = [x.aval.dtype for x in jaxpr.invars]
        floats = [x.itemsize for x in dtypes if jnp.issubdtype(x, jnp.floating)]
        width = _VECTOR_BYTES // max(floats, default=4)
        # A matrix over many states gives work enough, and would crowd the registers.
        shapes = [x.aval.shape for x in (*jaxpr.invars, *jaxpr.outvars)]
        if any(len(x) == 3 and x[0] == x[1] > _MOST_STATES_IN_WIDE_VECTORS for x in shapes):
            width //= 2
        return translated(jaxpr, self.lanes, math.gcd(self.lanes, width))


def as_kernel(
    function: Callable[[], Tree], translate: Callable[[Any], Kernel], is_loop: bool = False
) -> Tree:
    """`function()`, which a CPU runs as the kernel that `translate` makes of its jaxpr.

    That jaxpr takes the arrays that the function reads. `translate` may raise `Unsupported`.
    """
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


def _by_our_kernel(*arguments: Any, **parameters: Any) -> list[Any]:
    jaxpr, translate = parameters["jaxpr"], parameters["translate"]
    results = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in jaxpr.outvars]
    try:
        kernel = translate(jaxpr)
        name = loading.registered(kernel.text, len(arguments), len(results) + 1)
    # A newer JAX may give a primitive more parameters, and a system may refuse to load LLVM.
    except (Unsupported, TypeError, OSError) as reason:
        _logger.debug("XLA compiles %s, which has %s", translate, reason)
        return _by_xla(*arguments, **parameters)
    scratch = jax.ShapeDtypeStruct((kernel.scratch_bytes,), jnp.uint8)
    return list(jax.ffi.ffi_call(name, [*results, scratch])(*arguments))[:-1]


def _lowered(function: Callable[..., Any], context: Any, *arguments: Any, **parameters: Any) -> Any:
    if context.module_context.lowering_parameters.for_export:  # it is to run in another process
        function = _by_xla
    with jax.enable_x64(parameters["is_float64"]):
        return mlir.lower_fun(function)(context, *arguments, **parameters)


def _batched(arguments: Any, axes: Any, **parameters: Any) -> Any:
    results = jax.vmap(functools.partial(_by_xla, **parameters), tuple(axes))(*arguments)
    return results, [0] * len(results)


def _differentiated(arguments: Any, tangents: Any, **parameters: Any) -> Any:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_by_xla, **parameters), tuple(arguments), tangents)


_primitive.def_impl(_by_xla)
_primitive.def_abstract_eval(lambda *_, jaxpr, **__: [x.aval for x in jaxpr.outvars])
mlir.register_lowering(_primitive, functools.partial(_lowered, _by_xla))
mlir.register_lowering(_primitive, functools.partial(_lowered, _by_our_kernel), platform="cpu")
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _differentiated

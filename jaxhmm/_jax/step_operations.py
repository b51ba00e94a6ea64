"""The traced operations that treat each step by itself, and how they run with a last axis of lanes.

There every array is [..., column, lane]. Its columns are all its axes but that of time, flattened.
"""

import contextvars
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

TIME = 7919  # steps in a trace. No other axis has this size, so it marks that of time.

_ELEMENTWISE = frozenset(
    """abs add and atan2 clamp convert_element_type cos div eq erf erfc exp expm1 floor ge gt
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow rem rsqrt
    select_n sign sin sqrt square stop_gradient sub tanh""".split()  # noqa: SIM905
)
_REARRANGING = frozenset({"broadcast_in_dim", "reshape", "squeeze", "copy"})
_REDUCING: dict[str, Any] = {
    "reduce_and": jnp.logical_and,
    "reduce_or": jnp.logical_or,
    "reduce_sum": jnp.add,
    "reduce_max": lambda x, y: jnp.where((x > y) | (x != x), x, y),
}


def _shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    variables: list[Any] = [*equation.invars, *equation.outvars]
    return [x.aval.shape for x in variables]


def _long_axes(equation: JaxprEqn) -> list[list[int]]:
    return [[size for size in shape if size != 1] for shape in _shapes(equation)]


def keeps_columns_apart(equation: JaxprEqn) -> bool:
    """Whether it keeps the steps apart too, or only adds them up, on arrays of [time, column]."""
    axes = _long_axes(equation)
    columns = [own[1:] if own[:1] == [TIME] else own for own in axes]
    if any(len(own) > 1 or TIME in own for own in columns):
        return False
    name = equation.primitive.name
    if name in _REDUCING:
        is_sum_over_time = name == "reduce_sum" and axes[0] == [TIME, *axes[1]]
        return axes[0] == axes[1] or is_sum_over_time
    if name == "slice":  # of an observation's columns
        is_whole = all(shape[:1] == (TIME,) and len(shape) == 2 for shape in _shapes(equation))
        return is_whole and set(equation.params["strides"] or [1]) == {1}
    if name == "reshape":
        return axes[0] == axes[1]
    return name in _ELEMENTWISE or name in _REARRANGING


def is_stepwise(equation: JaxprEqn) -> bool:
    """The same, or whether it works on a small matrix at each step."""
    if keeps_columns_apart(equation):
        return True
    axes = _long_axes(equation)
    if axes[-1][:1] != [TIME] or any(TIME in own[1:] for own in axes):
        return False
    name = equation.primitive.name
    if name == "reshape":
        return axes[0][:1] == [TIME]
    return name in _ELEMENTWISE or name in _REARRANGING or name in _REDUCING


def _of_one_step(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if size == TIME else size for size in shape)


def _unflattened(x: Array, shape: tuple[int, ...]) -> Array:
    """[..., *shape, lane]."""
    x = x.reshape(1, 1) if x.ndim == 0 else x
    x = jnp.broadcast_to(x, (*x.shape[:-2], math.prod(shape), x.shape[-1]))
    return x.reshape(*x.shape[:-2], *shape, x.shape[-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _broadcast_for_a_pullback(x: Array, shape: tuple[int, ...]) -> Array:
    return jnp.broadcast_to(x, shape)


def _summed_back(shape: tuple[int, ...], like: Array, change: Array) -> tuple[Array]:
    axes = [axis for axis, size in enumerate(like.shape) if size != shape[axis]]
    return (_written_out(jnp.add, change, axes),)


_broadcast_for_a_pullback.defvjp(lambda x, shape: (jnp.broadcast_to(x, shape), x), _summed_back)
_broadcast = contextvars.ContextVar[Any]("broadcast", default=jnp.broadcast_to)


def pullback_at(function: Callable[[Any], Array], constants: Any, weights: Array) -> Any:
    """`jax.vjp` of a function that is `evaluated` here, with its sums over columns written out.

    Only there, since a function with a derivative of its own has none in forward mode.
    """
    token = _broadcast.set(_broadcast_for_a_pullback)
    try:
        return jax.vjp(function, constants)[1](weights)[0]
    finally:
        _broadcast.reset(token)


def _with_all_columns(x: Array, shape: tuple[int, ...], wanted: tuple[int, ...]) -> Array:
    """From columns that stand for `shape` to those of a shape to which it broadcasts."""
    if x.ndim == 0 or x.shape[-2] in (1, math.prod(wanted)):
        return x
    full: Array = _broadcast.get()(_unflattened(x, shape), (*x.shape[:-2], *wanted, x.shape[-1]))
    return full.reshape(*x.shape[:-2], -1, x.shape[-1])


def _written_out(combine: Any, x: Array, axes: Iterable[int]) -> Array:
    """A reduction that keeps its axes. XLA's own neither vectorise, nor run inside a loop."""
    terms = [x]
    for axis in axes:
        terms = [part for term in terms for part in jnp.split(term, x.shape[axis], axis)]
    total: Array = functools.reduce(combine, terms)
    return total


def _reduced(equation: JaxprEqn, x: Array) -> Array:
    shape, result = map(_of_one_step, _shapes(equation))
    x = _unflattened(x, shape)
    first_axis = x.ndim - 1 - len(shape)
    axes = [first_axis + axis for axis in equation.params["axes"]]
    total = _written_out(_REDUCING[equation.primitive.name], x, axes)
    return total.reshape(*x.shape[:first_axis], math.prod(result), x.shape[-1])


def _applied(equation: JaxprEqn, inputs: list[Array]) -> Array:
    name = equation.primitive.name
    *shapes, result = map(_of_one_step, _shapes(equation))
    if name in _ELEMENTWISE:
        inputs = [_with_all_columns(*pair, result) for pair in zip(inputs, shapes, strict=True)]
        shape = jnp.broadcast_shapes(*(x.shape for x in inputs))
        takes_scalars = name not in ("select_n", "clamp")
        inputs = [x if takes_scalars and not x.ndim else jnp.broadcast_to(x, shape) for x in inputs]
        value: Array = equation.primitive.bind(*inputs, **equation.params)
        return value
    value = inputs[0]
    if name == "broadcast_in_dim":
        sizes = dict(zip(equation.params["broadcast_dimensions"], shapes[0], strict=True))
        return _with_all_columns(value, tuple(sizes.get(i, 1) for i in range(len(result))), result)
    if name == "slice" and value.ndim and value.shape[-2] > 1:
        first, limit = equation.params["start_indices"], equation.params["limit_indices"]
        return value[..., first[1] : limit[1], :]
    if name in _REDUCING and not keeps_columns_apart(equation):
        return _reduced(equation, value)
    return value


def evaluated(
    equations: Iterable[JaxprEqn], given: Iterable[tuple[Any, Array]], results: Iterable[Any]
) -> list[Array]:
    """The values of the `results`, from pairs of a variable and its value."""
    values = dict(given)

    def read(x: Any) -> Array:
        dtype = x.aval.dtype
        return jnp.asarray(x.val, dtype) if isinstance(x, Literal) else values[x]

    for equation in equations:
        values[equation.outvars[0]] = _applied(equation, list(map(read, equation.invars)))
    return list(map(read, results))

"""Giving derivatives to kernels that JAX cannot differentiate."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def differentiated_as(fast: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """The value of `fast(static, *arguments)`, with the derivatives of `plain(*arguments)`."""

    @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
    def function(static: Any, *arguments: Any) -> Any:
        return fast(static, *arguments)

    @function.defjvp
    def derivative(static: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
        return function(static, *primals), jax.jvp(plain, primals, tangents)[1]

    return function


def can_change(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0

"""Taking out of a loop the work that is the same at every turn, which XLA's CPU code would repeat.

For a fit, that is putting the data into lanes, and all that a density needs of the data alone.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn, Literal

Tree = TypeVar("Tree")

_CALLS = {"jit": "jaxpr", "custom_vmap_call": "call", "custom_jvp_call": "call_jaxpr"}
_FREE = {"broadcast_in_dim", "iota"}  # where they are read, and so not worth storing
_UNKNOWN = object()


def with_invariants_kept(function: Callable[[Any], Tree], example: Any) -> Callable[[Any], Tree]:
    """The same function, after all of it that does not depend on its argument has been run here.

    It no longer has the rules for `vmap` or for derivatives of what it calls.

    Args:
        function: Of one tree of arrays.
        example: Such a tree.
    """
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    kept: dict[tuple[int, ...], list[Any]] = {}
    _run(traced, [_UNKNOWN] * len(traced.in_avals), kept, (), is_first=True)

    def the_rest(argument: Any) -> Tree:
        results = _run(traced, jax.tree.leaves(argument), kept, (), is_first=False)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return the_rest


def _run(
    traced: Any, arguments: list[Any], kept: dict[Any, Any], place: tuple[int, ...], is_first: bool
) -> list[Any]:
    """The first run keeps what it can work out, by each operation's `place` among the calls."""
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))
    # `compiling.once` and `as_one_function` mark calls that must reach XLA whole.
    marks = [x for x in jaxpr.eqns if x.primitive.name == "xla_metadata_value"]
    marked = {x.invars[0] for x in marks if not isinstance(x.invars[0], Literal)}

    def value_of(x: Any) -> Any:
        return x.val if isinstance(x, Literal) else values[x]

    for number, equation in enumerate(jaxpr.eqns):
        name, own_place = equation.primitive.name, (*place, number)
        inputs = list(map(value_of, equation.invars))
        if own_place in kept:
            results = kept[own_place]
        elif name in _CALLS and marked.isdisjoint(equation.outvars):
            results = _run(equation.params[_CALLS[name]], inputs, kept, own_place, is_first)
        elif any(x is _UNKNOWN for x in inputs):
            results = [_UNKNOWN] * len(equation.outvars)
        else:
            results = _applied(jaxpr, equation, values)
            if is_first and name not in _FREE:
                kept[own_place] = results
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(value_of, jaxpr.outvars))


def _applied(jaxpr: Any, equation: JaxprEqn, values: dict[Any, Any]) -> list[Any]:
    read = list({x: None for x in equation.invars if not isinstance(x, Literal)})
    alone = type(jaxpr)(
        [], read, equation.outvars, [equation], debug_info=jaxpr.debug_info.with_unknown_names()
    )
    return jax.core.eval_jaxpr(alone, [], *(values[x] for x in read))

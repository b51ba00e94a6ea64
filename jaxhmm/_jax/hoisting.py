"""Splitting a function that treats each step by itself, so that it can run inside a loop.

XLA neither moves a loop's constant work out of it, nor vectorises over an axis of a few states. So
the function is traced, and its operations are sorted into those of the parameters alone, those of
the data alone, and the rest. The last two can then run on arrays whose last axis is the lane.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal

from jaxhmm._jax.step_operations import TIME, evaluated, is_stepwise, keeps_columns_apart


@dataclass(frozen=True, eq=False)
class Hoisted:
    """`function(parameters, data, *weights)` in three parts.

    Between them, every array is [..., column, lane]. Its columns are the states, those of an
    observation, or the entries of a step's matrix. Either of the two axes has size 1 where
    all its entries are the same.
    """

    _traced: Any  # a closed jaxpr
    _results: Any  # their shapes, as a tree
    _data: list[Any]  # this and the next two are variables
    _weights: list[Any]
    _constants: list[Any]
    _features: list[Any]
    _of_parameters: Any  # a jaxpr
    _of_data: list[JaxprEqn]
    _of_both: list[JaxprEqn]

    @classmethod
    def of(
        cls, function: Callable[..., Any], parameters: Any, data: Any, *weights: Array
    ) -> "Hoisted | None":
        """None unless the function treats each step by itself, but for sums over time at its end.

        Args:
            function: Its results are [time, column] arrays, or [column] sums.
            parameters: A tree of arrays. As for the other arguments, only their shapes matter.
            data: A tree of [time] and [time, column] arrays.
            *weights: [time, column] arrays, which are not known before the loop.
        """
        by_step = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((TIME, *x.shape[1:]), x.dtype), (data, *weights)
        )
        try:
            with jax.disable_jit():  # so that no operation is hidden in a call
                traced, results = jax.make_jaxpr(function, return_shape=True)(parameters, *by_step)
        except (TypeError, ValueError):  # it holds an array for data of one length
            return None
        jaxpr = traced.jaxpr
        first_of_data = len(jax.tree.leaves(parameters))
        first_weight = len(jaxpr.invars) - len(weights)
        data_variables = jaxpr.invars[first_of_data:first_weight]

        needed = _needed(jaxpr.eqns, jaxpr.outvars)
        timed = [x for x in needed if _touches_time(x)]
        early = [x for x in needed if not _touches_time(x)]
        sums = {x.outvars[0] for x in timed if not _has_time(x.outvars[0])}
        if not all(map(is_stepwise, timed)) or sums & set(_inputs(needed)):
            return None

        # Plain numbers, and the copies of them for every step, cost nothing where they are used.
        numbers = _computable([x for x in needed if is_stepwise(x)], [])
        known = _outputs(numbers)
        of_data = _computable(
            [x for x in timed if x.outvars[0] not in known], data_variables, known
        )
        from_data = _outputs(of_data) | set(data_variables)
        of_both = [x for x in timed if x.outvars[0] not in from_data | known]
        made = from_data | _outputs(of_both)
        if not all(
            not isinstance(x, Literal) and x in made and x.aval.ndim == 1 + _has_time(x)
            for x in jaxpr.outvars
        ):
            return None

        used = [*_inputs(of_both), *jaxpr.outvars]
        elsewhere = made | known | set(jaxpr.invars[first_weight:])
        constants = list(dict.fromkeys(x for x in used if x not in elsewhere))
        if any(map(_has_time, constants)):
            return None
        features = list(dict.fromkeys(x for x in used if x in from_data))
        return cls(
            traced,
            results,
            data_variables,
            jaxpr.invars[first_weight:],
            constants,
            features,
            jaxpr.replace(invars=jaxpr.invars[:first_of_data], outvars=constants, eqns=early),
            _needed(numbers + of_data, features),
            _needed(numbers + of_both, jaxpr.outvars),
        )

    @property
    def keeps_columns_apart(self) -> bool:
        """Whether each column of its results can be worked out alone."""
        return all(map(keeps_columns_apart, self._of_data + self._of_both))

    def constants(self, parameters: Any) -> list[Array]:
        """[column] arrays: all that the rest needs of the parameters."""
        leaves = jax.tree.leaves(parameters)
        values = jax.core.eval_jaxpr(self._of_parameters, self._traced.consts, *leaves)
        return [jnp.ravel(x) for x in values]

    def features(self, data: Sequence[Array]) -> list[Array]:
        """All that the rest needs of the data, from their [..., column, lane] arrays."""
        return evaluated(self._of_data, zip(self._data, data, strict=True), self._features)

    def __call__(
        self, constants: Sequence[Array], features: Sequence[Array], *weights: Array
    ) -> Any:
        """The results, as [..., column, lane] arrays. A sum over time is left as its terms."""
        variables = [*self._constants, *self._features, *self._weights]
        given = zip(variables, [*constants, *features, *weights], strict=True)
        results = evaluated(self._of_both, given, self._traced.jaxpr.outvars)

        def with_all_columns(x: Array, result: Any) -> Array:
            return jnp.broadcast_to(x, (*x.shape[:-2], result.shape[-1], x.shape[-1]))

        tree = jax.tree.unflatten(jax.tree.structure(self._results), results)
        return jax.tree.map(with_all_columns, tree, self._results)


def _has_time(variable: Any) -> bool:
    return TIME in variable.aval.shape


def _touches_time(equation: JaxprEqn) -> bool:
    return any(map(_has_time, [*equation.invars, *equation.outvars]))


def _inputs(equations: Iterable[JaxprEqn]) -> list[Any]:
    return [x for equation in equations for x in equation.invars if not isinstance(x, Literal)]


def _outputs(equations: Iterable[JaxprEqn]) -> set[Any]:
    return {x for equation in equations for x in equation.outvars}


def _needed(equations: Sequence[JaxprEqn], results: Iterable[Any]) -> list[JaxprEqn]:
    wanted = {x for x in results if not isinstance(x, Literal)}
    kept = []
    for equation in reversed(equations):
        if wanted & set(equation.outvars):
            wanted.update(_inputs([equation]))
            kept.append(equation)
    return kept[::-1]


def _computable(equations: Iterable[JaxprEqn], *given: Iterable[Any]) -> list[JaxprEqn]:
    """Those that follow from the `given` variables alone."""
    known = set().union(*given)
    found = []
    for equation in equations:
        if known.issuperset(_inputs([equation])):
            known.update(equation.outvars)
            found.append(equation)
    return found

"""Declaring a parameter with its constraint, and checking the values that users give."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.transforms import Constraint, Transform

ROW_SUM_TOLERANCE = 1e-5

Module = TypeVar("Module", bound=eqx.Module)


def parameter(
    constraint: Constraint, *, axes: int = 1, unit: str | None = None, **options: Any
) -> Any:
    """Declare a field of a family or a prior that holds an array of parameters.

    Args:
        constraint: The values that it may take.
        axes: 1 for [state], 2 for [state, category], or 3 for [state, column, column].
        unit: For a real parameter, the name of the sibling field that is its natural step, as an
            sd is that of a mean.
        **options: For `equinox.field`, such as `default`.

    Returns:
        The field, to be assigned in the class's body.
    """
    return eqx.field(metadata={"constraint": constraint, "axes": axes, "unit": unit}, **options)


def required() -> Any:
    """A field without a default, after a `parameter`, which type checkers take for a default."""
    return eqx.field()


class Parameterised(eqx.Module):
    """A module whose declared parameters become float arrays, and are checked if concrete.

    If rounding to float32 would change what they mean, they stay NumPy arrays of float64.
    """

    def __post_init__(self) -> None:
        given = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if "constraint" in field.metadata and not (value is None and field.default is None):
                given.append((field.name, value, field.metadata["constraint"]))

        def convert(how: Callable[[str, Any, Constraint], Any]) -> None:
            for name, value, constraint in given:
                setattr(self, name, how(f"{type(self).__name__} {name}", value, constraint))

        if given and is_concrete([value for _, value, _ in given]):
            convert(exactly)
            if self._needs_float64():
                return
        convert(checked)

    def _needs_float64(self) -> bool:
        return False


class Parameter(NamedTuple):
    name: str
    value: Array
    transform: Transform
    axes: int
    unit: Array | None


def parameters_of(module: Any) -> list[Parameter]:
    """One entry for each leaf, named as Python reaches it, such as `emission.probs`."""
    values, structure = jax.tree.flatten(module)
    found = []
    for value, (path, name, declared) in zip(values, _declarations(structure), strict=True):
        unit = getattr(_owner(module, path), declared["unit"]) if declared["unit"] else None
        found.append(Parameter(name, value, declared["constraint"].value, declared["axes"], unit))
    return found


@functools.lru_cache(256)
def _declarations(structure: Any) -> list[tuple[Any, str, Any]]:
    """For each leaf of a kind of module: its path, its name, and what `parameter` was given."""
    module = jax.tree.unflatten(structure, range(structure.num_leaves))
    found = []
    for path, _ in jax.tree.leaves_with_path(module):
        owner = _owner(module, path)
        name = jax.tree_util.keystr(path).lstrip(".")
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        by_field: dict[str, Any] = {field.name: field.metadata for field in fields}
        declared = by_field.get(getattr(path[-1], "name", ""), {})
        if "constraint" not in declared:
            raise InputError(f"{name} must be declared with jaxhmm.parameter, or be static")
        found.append((path, name, declared))
    return found


def _owner(module: Any, path: Any) -> Any:
    for key in path[:-1]:
        module = module[key.idx] if isinstance(module, tuple) else getattr(module, key.name)
    return module


def with_values(module: Module, values: list[Any]) -> Module:
    """The module with other leaves, in the order of `parameters_of`, and no checks."""
    return jax.tree.unflatten(jax.tree.structure(module), values)


def place(index: tuple[Any, ...]) -> str:
    return f"[{', '.join(str(int(i)) for i in index)}]" if index else ""


def first_where(mask: Any) -> tuple[Any, ...]:
    return np.unravel_index(np.argmax(mask), np.shape(mask))


def exactly(name: str, value: Any, constraint: Constraint) -> Any:
    """As `checked`, but a concrete `value` becomes NumPy float64."""
    if not is_concrete(value):
        return jnp.asarray(value)
    try:
        exact = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of equal length") from None
    check_values(name, exact, constraint)
    return exact


def checked(name: str, value: Any, constraint: Constraint) -> Array:
    """`value` as a float array. A concrete one that breaks the constraint is refused."""
    if not is_concrete(value):
        traced = jnp.asarray(value)
        return traced.astype(jnp.promote_types(traced.dtype, jnp.float32))
    exact = exactly(name, value, constraint)
    single = getattr(value, "dtype", None) == np.float32
    dtype = np.dtype(np.float32 if single else jnp.result_type(float))
    if constraint.value.is_positive:
        # Rounding must not make a possible event impossible.
        exact = np.where(exact > 0, np.maximum(exact, np.finfo(dtype).tiny), 0)
    if np.abs(exact).max() > np.finfo(dtype).max:
        raise InputError(f"{name} holds {np.abs(exact).max():g}, which is too large for {dtype}")
    with jax.ensure_compile_time_eval():
        return jax.device_put(exact.astype(dtype))


def check_values(name: str, values: np.ndarray, constraint: Constraint) -> None:
    if values.size == 0:
        raise InputError(f"{name} is empty")
    transform = constraint.value
    if (wrong := ~transform.allows(values)).any():
        index = first_where(wrong)
        raise InputError(
            f"{name}{place(index)} is {values[index]:g}, but must be {transform.description}"
        )
    if transform.is_row:
        sums = np.atleast_1d(values).sum(-1)
        if (off := np.abs(sums - 1) > ROW_SUM_TOLERANCE).any():
            index = first_where(off)
            row = f" row {place(index).strip('[]')}" if index else ""
            raise InputError(f"{name}{row} sums to {sums[index]:.6g}, but must sum to 1")


def fitted_to(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A single number repeated to `shape`, or an array that has that shape already."""
    if jnp.shape(value) not in ((), shape):
        raise InputError(
            f"{name} has shape {jnp.shape(value)}, but must be one number or have shape {shape}"
        )
    return jnp.broadcast_to(value, shape)


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InputError(f"{name} sets an array's shape, so it must be static under jit")
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iu" or not least <= value <= most:
        raise InputError(f"{name} is {value!r}, but must be a whole number from {least} to {most}")
    return int(value)

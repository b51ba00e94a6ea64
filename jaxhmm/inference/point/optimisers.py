"""Recognising an Optax optimiser that was made anew, so that its program is not compiled again."""

import functools
import inspect
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

_DEEPEST = 24  # a function may refer to itself


@dataclass(frozen=True)
class Optimiser:
    """Equal to any other that the same Optax code made from the same settings."""

    rule: Any = field(compare=False)
    recipe: Hashable = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe", _recipe(self.rule, _DEEPEST))


@dataclass(frozen=True, eq=False)
class _Itself:
    """Equal only for the very same object, which it keeps alive."""

    value: Any

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value


def _recipe(part: Any, depth: int) -> Any:
    """Optax's functions are closures over their settings. A user's own may read anything."""
    if part is None or isinstance(part, bool | int | float | str):
        return type(part), part
    if depth == 0:
        return _Itself(part)
    if isinstance(part, tuple | list):
        contents = list(part)
    elif isinstance(part, dict):
        contents = list(part.items())
    elif isinstance(part, functools.partial):
        contents = [part.func, part.args, part.keywords]
    elif inspect.isfunction(part) and part.__globals__["__name__"].startswith("optax."):
        settings = inspect.getclosurevars(part).nonlocals
        contents = [part.__code__, part.__defaults__, part.__kwdefaults__, settings]
    else:
        return _Itself(part)
    return type(part), tuple(_recipe(x, depth - 1) for x in contents)

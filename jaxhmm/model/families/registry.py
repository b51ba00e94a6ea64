"""Families by name, for files and the command line. A family is listed by being defined."""

import dataclasses
import importlib
import inspect
import pkgutil
import warnings
from collections.abc import Iterator
from typing import Any

from jaxhmm.errors import FitWarning, InputError, listed, suggestion
from jaxhmm.model import families as package
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent

for _module in pkgutil.iter_modules(package.__path__, "jaxhmm.model.families."):
    importlib.import_module(_module.name)


def _descendants(kind: Any) -> Iterator[type[Emission]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _is_built_in(kind: type[Emission]) -> bool:
    return kind.__module__.startswith(f"{package.__name__}.")


def _defined() -> list[type[Emission]]:
    return [
        kind
        for kind in _descendants(Emission)
        if not inspect.isabstract(kind)
        and any("constraint" in field.metadata for field in dataclasses.fields(kind))
    ]


def families() -> dict[str, type[Emission]]:
    """By name. A built-in family keeps its own, and among a user's the newest wins."""
    known = {}
    for kind in sorted(_defined(), key=lambda kind: kind.definition):
        known[name_of_family(kind)] = kind
    return known


def name_of_family(kind: type[Emission]) -> str:
    """Its class's name in lower case, after "user_" if a built-in family has that name."""
    name = kind.__name__.lower()
    taken = {x.__name__.lower() for x in _defined() if _is_built_in(x) and x is not kind}
    return f"user_{name}" if name in taken else name


def family_named(name: str) -> type[Emission]:
    known = families()
    if name.lower() not in known:
        raise InputError(
            f"{name} is not a family{suggestion(name, known)}. "
            f"The families are: {listed(sorted(known), 30)}"
        )
    if f"user_{name.lower()}" in known:
        warnings.warn(
            f'"{name}" is the built-in family. Your class of that name is "user_{name.lower()}".',
            FitWarning,
            stacklevel=2,
        )
    return known[name.lower()]


def outcomes_of(emission: Emission) -> list[Emission]:
    """The families of its single outcomes, however they are nested."""
    if not isinstance(emission, Independent):
        return [emission]
    return [outcome for part in emission.outcomes for outcome in outcomes_of(part)]


def by_outcome(emission: Emission, whole: Any) -> list[Any]:
    """Each outcome's part of the statistics or the matched prior of `emission`."""
    if not isinstance(emission, Independent):
        return [whole]
    parts = map(by_outcome, emission.outcomes, getattr(whole, "priors", whole))
    return [own for part in parts for own in part]

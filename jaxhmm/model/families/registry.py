"""Families by name, for files and the command line. A family is listed by being defined."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from jaxhmm.errors import FitWarning, InputError, listed, suggestion
from jaxhmm.model import families as package
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.families.zero_inflated import ZeroInflated, is_made_on_demand, zero_inflated

ZERO_INFLATED = "zero_inflated_"

for _module in pkgutil.iter_modules(package.__path__, "jaxhmm.model.families."):
    importlib.import_module(_module.name)


def _descendants(kind: Any) -> Iterator[type[Emission]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def is_built_in(kind: type[Emission]) -> bool:
    return kind.__module__.startswith(f"{package.__name__}.")


def _defined(kinds: Iterable[type[Emission]]) -> list[type[Emission]]:
    return [
        kind
        for kind in kinds
        if not inspect.isabstract(kind)
        and any("constraint" in field.metadata for field in dataclasses.fields(kind))
        and kind is not ZeroInflated
        and not is_made_on_demand(kind)
    ]


def _built_in_name(kind: type[Emission]) -> str:
    """StudentT is student_t, and GammaFamily is gamma."""
    return re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__.removesuffix("Family")).lower()


_BUILT_IN = {
    _built_in_name(kind): kind for kind in _defined(_descendants(Emission)) if is_built_in(kind)
}


def families() -> dict[str, type[Emission]]:
    """By name. A built-in family keeps its own, and among a user's the newest wins."""
    return dict(_by_name(frozenset(_descendants(Emission))))


@functools.lru_cache(1)  # a study asks thousands of times
def _by_name(kinds: frozenset[type[Emission]]) -> dict[str, type[Emission]]:
    in_order = sorted(_defined(kinds), key=lambda kind: kind.definition)
    return {name_of_family(kind): kind for kind in in_order}


def name_of_family(kind: type[Emission]) -> str:
    """A user's class has its name in lower case, after "user_" if a built-in family has that."""
    if issubclass(kind, ZeroInflated) and is_made_on_demand(kind):
        return ZERO_INFLATED + name_of_family(kind.plain_kind())
    if is_built_in(kind):
        return _built_in_name(kind)
    return name_of_users_family(kind.__name__.lower())


def name_of_users_family(name: str) -> str:
    return f"user_{name}" if name in _BUILT_IN else name


def family_named(name: str) -> type[Emission]:
    known = families()
    key = name.lower()
    plain = key.removeprefix(ZERO_INFLATED)
    if plain not in known:
        inflated = [ZERO_INFLATED + x for x in known] if plain != key else []
        hint = suggestion(name, [x for x in inflated if x in known] or known)
        raise InputError(
            f"{name} is not a family{hint}. The families are: {listed(sorted(known), 40)}"
        )
    if f"user_{plain}" in known:
        own = f"{key.removesuffix(plain)}user_{plain}"
        warnings.warn(
            f'"{name}" is the built-in family. Your class of that name is "{own}".',
            FitWarning,
            stacklevel=2,
        )
    return known[key] if key in known else zero_inflated(known[plain], plain)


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

"""Families by name, for files and the command line. A family is listed by being defined."""

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any

from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model import families as package
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent

for _module in pkgutil.iter_modules(package.__path__, "jaxhmm.model.families."):
    importlib.import_module(_module.name)


def _descendants(kind: Any) -> Iterator[type[Emission]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def families() -> dict[str, type[Emission]]:
    return {
        kind.__name__.lower(): kind
        for kind in _descendants(Emission)
        if not inspect.isabstract(kind)
        and any("constraint" in field.metadata for field in dataclasses.fields(kind))
    }


def family_named(name: str) -> type[Emission]:
    known = families()
    if name.lower() not in known:
        raise InputError(
            f"{name} is not a family{suggestion(name, known)}. "
            f"The families are: {listed(sorted(known))}"
        )
    return known[name.lower()]


def built(kind: type[Any], values: Mapping[str, Any], where: str = "") -> Any:
    """A family, a prior or a model from a file's table. An error names the place."""
    fields, prefix = dataclasses.fields(kind), where and f"{where}."
    names = [field.name for field in fields]
    for key in values.keys() - set(names):
        raise InputError(
            f"unknown key {prefix}{key}{suggestion(key, names)}. The keys here are: {listed(names)}"
        )
    for field in fields:
        if field.name not in values and field.default is dataclasses.MISSING:
            raise InputError(f"{prefix}{field.name} is missing")
    try:
        return kind(**values)
    except InputError as error:
        raise InputError(prefix + str(error).removeprefix(kind.__name__).strip()) from None


def outcome_tables(given: Any) -> list[dict[str, Any]]:
    """A file's `emission`: a matrix of probabilities, a table, or a table for each outcome."""
    if isinstance(given, list) and given and all(isinstance(x, Mapping) for x in given):
        return [dict(table) for table in given]
    return [dict(given) if isinstance(given, Mapping) else {"probs": given}]


def emission_from(tables: list[dict[str, Any]], where: str) -> Emission:
    parts = []
    for i, table in enumerate(tables):
        values = {key: value for key, value in table.items() if key != "family"}
        kind = family_named(str(table.get("family", "categorical")))
        try:
            parts.append(built(kind, values, f"{where}[{i}]" if len(tables) > 1 else where))
        except InputError as error:
            raise InputError(
                str(error).replace(f"{where}.probs", where, list(table) == ["probs"])
            ) from None
    return parts[0] if len(parts) == 1 else Independent(parts)


def outcomes_of(emission: Emission) -> list[Emission]:
    return list(emission.outcomes) if isinstance(emission, Independent) else [emission]

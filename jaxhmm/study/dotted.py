"""A design's settings as dotted keys, such as truth.emission.rate."""

from collections.abc import Mapping
from typing import Any

from jaxhmm.study.patterns import EMISSION_KEYS
from jaxhmm.study.settings import OF_THE_FIT


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            flattened(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def parts_of(key: str) -> list[str]:
    """A term of a formula stays whole, as in truth.effects.mean.I(x**0.5)."""
    before, *term = key.partition("(")
    *tables, name = before.split(".")
    return [*tables, name + "".join(term)]


def at_the_top(key: str) -> str:
    """The one spelling of a setting that may also stand under [fit]."""
    inner = key.removeprefix("fit.")
    return inner if inner.partition(".")[0] in OF_THE_FIT else key


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse, for known keys. A later key replaces what it conflicts with."""
    whole: dict[str, Any] = {}
    for key, value in flat.items():
        *tables, name = parts_of(key)
        inner = whole
        for table in tables:
            if not isinstance(inner.get(table), dict):
                inner[table] = {}
            inner = inner[table]
        inner[name] = value
    return whole


def overlaid(settings: dict[str, Any], level: dict[str, Any]) -> dict[str, Any]:
    """A level changes single keys, but a family or a pattern replaces its whole table."""
    parts = [key.rpartition(".") for key in level]
    replaced = tuple(
        f"{table}."
        for table, _, name in parts
        if name in ("family", *EMISSION_KEYS) and table not in ("fit", "truth")
    )
    return {
        key: x for key, x in settings.items() if key not in level and not key.startswith(replaced)
    } | level

"""Building an Equinox module from parts that need no checks."""

from typing import Any, TypeVar

Module = TypeVar("Module")


def unchecked(kind: type[Module], **fields: Any) -> Module:
    """A module made without checks, for values that a user may have perturbed on purpose."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def changed(module: Any, kind: Any = None, **fields: Any) -> Any:
    """An unchecked copy with other values for some `fields`. It may be of a narrower `kind`."""
    return unchecked(kind or type(module), **vars(module) | fields)

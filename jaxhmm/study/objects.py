"""A design written in Python, as the plain table that its TOML file would hold."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.files.toml import level_text
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import name_of_family, outcomes_of


def plain(value: Any) -> Any:
    """Arrays become lists, and models and priors become tables. None is left out."""
    if isinstance(value, Emission) and len(outcomes_of(value)) > 1:
        return plain(outcomes_of(value))
    if isinstance(value, eqx.Module):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if fields.get("terms") == ():  # a design's model has no such key
            del fields["terms"]
        named = {"family": name_of_family(type(value))} if isinstance(value, Emission) else {}
        table = plain(named | fields)
        # A categorical family is written as its matrix, so that both spellings are one study.
        return table["probs"] if table.get("family") == "categorical" else table
    if isinstance(value, Mapping):
        return {level_text(plain(key)): plain(x) for key, x in value.items() if x is not None}
    if isinstance(value, list | tuple | range):
        parts: list[Any] = [{} if x is None else plain(x) for x in value]
        has_outcomes = any(isinstance(x, Emission) for x in value)
        return [{"probs": x} if has_outcomes and isinstance(x, list) else x for x in parts]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        # By way of text, so that a float32 0.1 is 0.1.
        return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
    if not isinstance(value, bool | int | float | str):
        raise InputError(f"a design cannot hold {value!r:.60}")
    return value

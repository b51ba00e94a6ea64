"""A design written in Python, as the plain table that its TOML file would hold."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from jaxhmm.analysis.result import Fit
from jaxhmm.errors import InputError
from jaxhmm.files.toml import level_text
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import name_of_family, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.transitions.stays import Stays
from jaxhmm.study.digests import label_of
from jaxhmm.study.truth.from_fit import Record, record_of


class Referred(NamedTuple):
    """What a table can only name, by those names."""

    functions: dict[str, Callable[..., Any]]
    fits: dict[str, Record]


def plain(value: Any, referred: Referred | None = None) -> Any:
    """Arrays become lists, and models and priors become tables. None is left out.

    Functions and fits become names, and are added to `referred`.
    """
    inner = functools.partial(plain, referred=referred)
    if isinstance(value, Emission) and len(outcomes_of(value)) > 1:
        return plain(outcomes_of(value))
    if isinstance(value, eqx.Module) and not callable(value):
        return _table_of(value)
    if isinstance(value, Mapping):
        return {level_text(plain(key)): inner(x) for key, x in value.items() if x is not None}
    if isinstance(value, list | tuple | range):
        parts: list[Any] = [{} if x is None else inner(x) for x in value]
        has_outcomes = any(isinstance(x, Emission) for x in value)
        return [{"probs": x} if has_outcomes and isinstance(x, list) else x for x in parts]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        # By way of text, so that a float32 0.1 is 0.1.
        return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
    if isinstance(value, Fit) and referred is not None:
        record = record_of(value)
        name = f"fit {hashlib.sha256(json.dumps(record).encode()).hexdigest()[:8]}"
        referred.fits[name] = record
        return name
    if callable(value) and referred is not None:
        referred.functions[label := label_of(value)] = value
        return label
    if not isinstance(value, bool | int | float | str | Path):
        raise InputError(f"a design cannot hold {value!r:.60}")
    return str(value) if isinstance(value, Path) else value


def _table_of(module: eqx.Module) -> Any:
    fields = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
    if isinstance(module, HMM):
        fields = _keys_of_a_model(module, fields)
    if isinstance(module, Stays):
        fields["family"] = module.family
    named = {"family": name_of_family(type(module))} if isinstance(module, Emission) else {}
    table = plain(named | fields)
    # A categorical family is written as its matrix, so that both spellings are one study.
    return table["probs"] if table.get("family") == "categorical" else table


def _keys_of_a_model(model: HMM, fields: dict[str, Any]) -> dict[str, Any]:
    if fields.pop("terms") or model.effects is not None:
        raise InputError(
            "a model with effects or formulas does not name its covariates. Give the truth as a "
            'table with effects, or as {"from": fit}'
        )
    if isinstance(model, ContinuousHMM):
        return fields | {"intensity": model.transition, "transition": None, "clock": None}
    if isinstance(model, AutoregressiveHMM):
        outcome = f"y{model.outcome + 1}" if len(outcomes_of(model.emission)) > 1 else "y"
        is_shared = model.coefficients.ndim == 1
        term = f"shared(ar({model.order}))" if is_shared else f"ar({model.order})"
        by_lag = np.asarray(model.coefficients).T
        effects = {outcome: {term: by_lag if model.order > 1 else by_lag[0]}}
        return fields | {"effects": effects, "coefficients": None, "outcome": None}
    return fields

"""A model as a table of plain values, as a model file or a design's truth describes it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.families.link_normal import LinkNormal
from jaxhmm.model.families.registry import family_named, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import checked, exactly
from jaxhmm.model.prior import Prior
from jaxhmm.model.semi_markov import SemiMarkovHMM
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import with_diagonal
from jaxhmm.model.transitions.stays import Stays, stays_named

LABEL_KEYS = ("name", "categories")  # of an outcome's table. They are for its columns


def built(kind: type[Any], values: Mapping[str, Any], where: str = "") -> Any:
    """A family, a prior or a model from a file's table. An error names the place."""
    fields = [field for field in dataclasses.fields(kind) if field.name != "terms"]
    prefix = where and f"{where}."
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
        values = {key: x for key, x in table.items() if key not in ("family", *LABEL_KEYS)}
        kind = family_named(str(table.get("family", "categorical")))
        try:
            parts.append(built(kind, values, f"{where}[{i}]" if len(tables) > 1 else where))
        except InputError as error:
            is_bare_matrix = list(table) == ["probs"]
            message = str(error).replace(f"{where}.probs", where) if is_bare_matrix else str(error)
            raise InputError(message) from None
    return parts[0] if len(parts) == 1 else Independent(parts)


def stays_from(table: Any, where: str) -> Stays:
    if not isinstance(table, Mapping) or "family" not in table:
        raise InputError(
            f'{where} must be a table, such as {{ family = "poisson", mean = [6, 9] }}'
        )
    values = {key: x for key, x in table.items() if key != "family"}
    stays: Stays = built(stays_named(table["family"], f"{where}.family"), values, where)
    return stays


def model_from(table: Mapping[str, Any], where: str = "") -> HMM:
    """From the keys of `HMM`, or of the model that has `stays` or an `intensity`.

    `where` is the table's name in its file, for an error message.
    """
    values = dict(table)
    if "intensity" in values:
        return _in_continuous_time(values, where)
    if "emission" in values:
        place = f"{where}.emission" if where else "emission"
        values["emission"] = emission_from(outcome_tables(values["emission"]), place)
    if "stays" in values:
        values["stays"] = stays_from(values["stays"], f"{where}.stays" if where else "stays")
        if values["stays"].states == 2:  # they can only take turns
            values.setdefault("transition", [[0, 1], [1, 0]])
    model: HMM = built(SemiMarkovHMM if "stays" in values else HMM, values, where)
    return model


def _in_continuous_time(values: dict[str, Any], where: str) -> ContinuousHMM:
    """The intensity's diagonal may be left at 0."""
    name = f"{where}.intensity" if where else "intensity"
    rates = exactly(name, values.pop("intensity"), Constraint.REAL)
    for key in ("transition", "copies", "stays"):
        if values.get(key) is not None:
            raise InputError(f"{where or 'the model'} has an intensity, so {key} has no meaning")
    if rates.ndim != 2 or len(rates) != rates.shape[1]:
        raise InputError(f"{name} has shape {rates.shape}, but must be square")
    if np.diagonal(rates).any():
        exactly(name, rates, Constraint.INTENSITY)
    rates = exactly(name, with_diagonal(rates), Constraint.INTENSITY)
    in_steps = model_from(values | {"transition": np.full(rates.shape, 1 / len(rates))}, where)
    return changed(in_steps, ContinuousHMM, transition=rates, clock=0)


def prior_from(table: Mapping[str, Any], emission: Emission) -> Prior:
    """From a file's `prior` table, which has the keys of `Prior`, for a model with `emission`."""
    known = [field.name for field in dataclasses.fields(Prior)]
    for key in table.keys() - set(known):
        raise InputError(f"unknown key prior.{key}{suggestion(key, [*known, 'group'])}")
    families = outcomes_of(emission)

    def of_outcome(where: str, family: Emission, values: Any) -> Any:
        if not isinstance(values, dict):
            return None if values is None else checked(where, values, Constraint.NONNEGATIVE)
        return built(family.kind_of_prior(), values, where) if values else None

    given = table.get("emission")
    if len(families) == 1:
        given = of_outcome("prior.emission", families[0], given)
    elif given is not None:
        if not isinstance(given, list) or len(given) != len(families):
            raise InputError(
                f"prior.emission must list a prior, or {{}}, for each of {len(families)} outcomes"
            )
        places = [f"prior.emission[{i}]" for i in range(len(families))]
        given = tuple(map(of_outcome, places, families, given))
    others = {
        key: checked(f"prior.{key}", x, Constraint.NONNEGATIVE)
        for key, x in table.items()
        if key not in ("emission", "stays")
    }
    stays = table.get("stays")
    if stays is not None and not isinstance(stays, dict):
        raise InputError("prior.stays must be a table with a centre and an sd")
    stays = built(LinkNormal, stays, "prior.stays") if stays else None
    return Prior(emission=given, stays=stays, **others)

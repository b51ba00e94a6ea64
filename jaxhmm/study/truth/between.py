"""The true differences between subjects, from a design's `truth.between`."""

from typing import Any

import numpy as np

from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.coordinates import acted_on
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter, exactly, parameters_of
from jaxhmm.model.transforms import Constraint
from jaxhmm.study.dotted import flattened
from jaxhmm.study.settings import Between

_WHERE = "truth.between"
_LARGEST_ON_A_LOG_SCALE = 10

_Table = dict[str, Any]  # the sds of one outcome's parameters, by name


def between_roots(between: Between, truth: HMM) -> dict[str, np.ndarray]:
    """For each array that is named, the [row, entry, coordinate] root of its subjects' covariance.

    Each state's vector is a row. The states' rates, means or sds together are one.
    """
    named = dict(between.model_extra or {})
    moves: Any = between.transition if "transition" in between.model_fields_set else None
    if "intensity" in named:
        if moves is not None or not isinstance(truth, ContinuousHMM):
            raise InputError(
                f"{_WHERE}.intensity needs truth.intensity, and no {_WHERE}.transition"
            )
        moves = named.pop("intensity")
    parameters = {p.name: p for p in parameters_of(truth)}
    others = [x for x in parameters if x == "initial" or x.startswith("stays")]
    given = flattened({x: named.pop(x) for x in ("initial", "stays") if x in named})
    for name in given.keys() - set(others):
        raise InputError(
            f"{_WHERE}.{name} needs that parameter in the truth{suggestion(name, others)}"
        )

    roots = [None if moves is None else _root("transition", moves, parameters["transition"])]
    outcomes = [parameters_of(family) for family in outcomes_of(truth.emission)]
    emission = between.emission if "emission" in between.model_fields_set else None
    for own, table in zip(outcomes, _tables(named, emission, outcomes), strict=True):
        _check_names(table, [p.name for p in own])
        roots += [_root(p.name, table[p.name], p) if p.name in table else None for p in own]
    found = {name: x for name, x in zip(parameters, roots, strict=False) if x is not None}
    return found | {name: _root(name, x, parameters[name]) for name, x in given.items()}


def _check_names(table: _Table, names: list[str]) -> None:
    for name in table.keys() - set(names):
        raise InputError(
            f"{_WHERE} has the unknown key {name}{suggestion(name, ['transition', *names])}. "
            f"The parameters there are: {listed(names)}"
        )


def _tables(named: _Table, emission: Any, outcomes: list[list[Parameter]]) -> list[_Table]:
    """A table for each outcome. A single number may serve only parameters of one unit."""
    if named and emission:
        raise InputError(f"give {_WHERE}.emission or {_WHERE}.{next(iter(named))}, but not both")
    if isinstance(emission, list):
        if len(emission) != len(outcomes):
            raise InputError(f"{_WHERE}.emission must have a table for each outcome")
        return emission

    every = [p for parameters in outcomes for p in parameters if not p.transform.is_joint]
    means = [p.name for p in every if p.transform.has_unit]
    _check_names(named, [p.name for p in every])
    serves_two_units = any(means.count(name) > 1 for name in named)
    if emission:
        named = dict.fromkeys(means or [p.name for p in every], emission)
        serves_two_units = bool(means) and len(outcomes) > 1
    if serves_two_units:
        raise InputError(
            f"{_WHERE} gives one number for outcomes of different units. Give each its own table, "
            "as in emission = [{ mean = 50, sd = 0.1 }, { probs = 0.5 }]"
        )
    return [{p.name: named[p.name] for p in own if p.name in named} for own in outcomes]


def _root(name: str, given: Any, parameter: Parameter) -> np.ndarray:
    shape = parameter.value.shape
    transform = parameter.transform
    sd = exactly(f"{_WHERE}.{name}", given, Constraint.NONNEGATIVE)
    if sd.shape not in ((), shape[:1], shape):
        raise InputError(f"{_WHERE}.{name} must be a number, or one for each of {shape[0]} states")
    if not transform.has_unit and sd.max() > _LARGEST_ON_A_LOG_SCALE:
        raise InputError(
            f"{_WHERE} gives {name} an sd of {sd.max():g}, but that is on a log scale, where the "
            f"limit is {_LARGEST_ON_A_LOG_SCALE}"
        )
    if transform.is_joint:
        if sd.any():
            raise InputError(f"{name} cannot differ between subjects, so leave out {_WHERE}.{name}")
        return np.zeros((1, parameter.value.size, 1))

    by_entry = np.broadcast_to(
        sd if sd.shape == shape else sd.reshape(-1, *[1] * (len(shape) - 1)), shape
    )
    by_entry = np.atleast_2d(by_entry)
    root = by_entry[..., None] * np.eye(by_entry.shape[-1])
    if transform.is_row and (sd.shape != shape or len(shape) == 1):
        return np.asarray(root[..., 1:])  # log odds against the first entry
    has_link = acted_on(parameter, np.zeros(shape, bool)).reshape(by_entry.shape)
    return np.asarray(root * has_link[..., None])

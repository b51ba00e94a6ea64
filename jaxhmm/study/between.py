"""The true differences between subjects, from a design's `truth.between`."""

from typing import Any

import numpy as np

from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter, exactly, parameters_of
from jaxhmm.model.specification import Specification
from jaxhmm.model.transforms import Constraint
from jaxhmm.study.settings import Between

_WHERE = "truth.between"
_LARGEST_ON_A_LOG_SCALE = 10

_Table = dict[str, Any]  # the sds of one outcome's parameters, by name


def between_roots(between: Between | None, truth: HMM) -> list[np.ndarray] | None:
    """[row, coordinate, coordinate] roots of the true covariances, for each parameter."""
    if between is None:
        return None
    Specification.of(truth, None).with_subjects(2, {}, None)  # refuses what cannot differ
    outcomes = [parameters_of(family) for family in outcomes_of(truth.emission)]
    roots = [_root("transition", between.transition, parameters_of(truth)[0])]
    for parameters, table in zip(outcomes, _tables(between, outcomes), strict=True):
        names = [p.name for p in parameters]
        _check_names(table, names)
        roots += [_root(p.name, table.get(p.name, 0), p) for p in parameters]
    return roots


def _check_names(table: _Table, names: list[str]) -> None:
    for name in table.keys() - set(names):
        raise InputError(
            f"{_WHERE} has the unknown key {name}{suggestion(name, ['transition', *names])}. "
            f"The parameters there are: {listed(names)}"
        )


def _tables(between: Between, outcomes: list[list[Parameter]]) -> list[_Table]:
    """A table for each outcome. A single number may serve only parameters of one unit."""
    named = between.model_extra or {}
    if named and between.emission:
        raise InputError(f"give {_WHERE}.emission or {_WHERE}.{next(iter(named))}, but not both")
    if isinstance(between.emission, list):
        if len(between.emission) != len(outcomes):
            raise InputError(f"{_WHERE}.emission must have a table for each outcome")
        return between.emission

    every = [p for parameters in outcomes for p in parameters]
    means = [p.name for p in every if p.transform.has_unit]
    _check_names(named, [p.name for p in every])
    serves_two_units = any(means.count(name) > 1 for name in named)
    if between.emission:
        named = dict.fromkeys(means or [p.name for p in every], between.emission)
        serves_two_units = bool(means) and len(outcomes) > 1
    if serves_two_units:
        raise InputError(
            f"{_WHERE} gives one number for outcomes of different units. Give each its own table, "
            "as in emission = [{ mean = 50, sd = 0.1 }, { probs = 0.5 }]"
        )
    return [{p.name: named[p.name] for p in own if p.name in named} for own in outcomes]


def _root(name: str, given: Any, parameter: Parameter) -> np.ndarray:
    states = len(parameter.value)
    sd = exactly(f"{_WHERE}.{name}", given, Constraint.NONNEGATIVE)
    if sd.shape not in ((), (states,)):
        raise InputError(f"{_WHERE}.{name} must be a number, or one for each of {states} states")
    if not parameter.transform.has_unit and sd.max() > _LARGEST_ON_A_LOG_SCALE:
        raise InputError(
            f"{_WHERE} gives {name} an sd of {sd.max():g}, but that is on a log scale, where the "
            f"limit is {_LARGEST_ON_A_LOG_SCALE}"
        )
    by_state = np.broadcast_to(sd, states)
    if parameter.transform.is_row:
        return np.asarray(by_state[:, None, None] * np.eye(parameter.value.shape[-1] - 1))
    return np.diag(by_state)[None]

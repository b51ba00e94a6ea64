"""The true effects of covariates and lags, from a design's `truth.effects`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.analysis.fixing import check_has_array
from jaxhmm.analysis.form import slopes_of
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.formulas import check_time, with_columns_of
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.targets import outcome_of, target_named, targets_of
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.constraints import array_named
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.tokens import quoted
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import exactly, parameters_of
from jaxhmm.model.transforms import Constraint
from jaxhmm.study.dotted import flattened, parts_of
from jaxhmm.study.truth.layout import TIME, Layout

_WHERE = "truth.effects"


class Regression(NamedTuple):
    """The terms of one array, with their [state, entry, column] coefficients."""

    design: Design
    coefficients: np.ndarray


def known_covariates(
    covariates: Sequence[Covariate], layout: Layout, outcomes: Sequence[Outcome]
) -> tuple[Covariate, ...]:
    """With their categories. Each must be one of the layout's, the time or an outcome."""
    categories = {TIME: ()} | {name: x.categories for name, x in layout.covariates.items()}
    for outcome in outcomes:
        categories |= dict.fromkeys(outcome.columns, ()) if len(outcome.columns) > 1 else {}
        categories |= {outcome.name: outcome.categories} if len(outcome.columns) == 1 else {}
    found = []
    for x in covariates:
        if not (places := matches(x.name, list(categories))):
            raise InputError(
                f"the data have no column {x.name}{suggestion(x.name, categories)}. They have "
                f'{listed(list(categories))}. Add one as covariates.NAME = {{ kind = "normal" }}'
            )
        own = list(categories.values())[places[0]]
        if x.is_categorical and not own:
            raise InputError(f"{x.name} is a number in this study, so leave out C()")
        found.append(dataclasses.replace(x, categories=own))
    return tuple(found)


def column_named(name: str, columns: Mapping[str, Any]) -> Any:
    """Whatever its letter case, as in a table."""
    return list(columns.values())[matches(name, list(columns))[0]]


def regressions_of(
    given: Mapping[str, Any], model: HMM, columns: Columns, layout: Layout
) -> dict[str, Regression]:
    """By the name of their array, from a table of TARGET.TERM = values."""
    found = {}
    for target, terms in _by_target(given, columns).items():
        check_has_array(model, target)
        if target == "initial" and model.initial is None:
            raise InputError(f"{_WHERE}.initial needs truth.initial")
        name = name_in_formulas(target, columns)
        design = _design(f"{name} ~ {' + '.join(terms)}", target, columns, layout)
        zeros = np.zeros((model.states, array_named(model, target)[0].size, len(design.names)))
        found[target] = with_values(Regression(design, zeros), terms, model, columns, layout)
    return found


def with_effects_changed(
    regressions: Mapping[str, Regression],
    given: Mapping[str, Any],
    model: HMM,
    columns: Columns,
    layout: Layout,
) -> dict[str, Regression]:
    """A fit's regressions, with other values for some of their terms."""
    found = dict(regressions)
    for target, terms in _by_target(given, columns).items():
        if target not in found:
            raise InputError(
                f"{_WHERE}: the fit has no effects on {name_in_formulas(target, columns)}"
            )
        found[target] = with_values(found[target], terms, model, columns, layout)
    return found


def name_in_formulas(target: str, columns: Columns) -> str:
    if (place := outcome_of(target, columns.outcomes)) is None:
        return columns.name_of_moves if target == "transition" else target
    name = columns.outcomes[place].name
    is_first = target == next(iter(targets_of(columns.outcomes, place).values()))
    return quoted(name if is_first else f"{name}.{target.rpartition('.')[2]}")


def _by_target(given: Mapping[str, Any], columns: Columns) -> dict[str, dict[str, Any]]:
    """By an array's name, and then by a term. A lone outcome's parameter needs no more name."""
    found: dict[str, dict[str, Any]] = {}
    outcomes = columns.outcomes
    for key, values in flattened(given).items():
        *path, term = parts_of(key)
        if not path:
            raise InputError(f"{_WHERE}.{key} needs a target and a term, as in transition.x")
        name = ".".join(path)
        if len(outcomes) == 1:
            name = name.removeprefix("emission").lstrip(".") or outcomes[0].name
            name = f"{outcomes[0].name}.{name}" if name in targets_of(outcomes, 0) else name
        try:
            check_time([f"{quoted(name)} ~ 1"], outcomes, columns.continuous)
            found.setdefault(target_named(name, outcomes), {})[term] = values
        except InputError as error:
            raise InputError(f"{_WHERE}.{key}: {str(error).partition(', ')[2]}") from None
    return found


def _design(text: str, target: str, columns: Columns, layout: Layout) -> Design:
    """Its columns are raw, so the truth's own values hold where they are all 0."""
    check_time([text], columns.outcomes, columns.continuous)
    read = known_covariates(with_columns_of([text], columns.outcomes, ()), layout, columns.outcomes)

    def typical(name: str, lag: int) -> np.ndarray:
        """Values as evenly spread as the covariate's own, for the knots of a spline."""
        sources = layout.covariates
        if matches(name, list(sources)):
            with jax.enable_x64(True):
                return np.asarray(column_named(name, sources).at(np.arange(1, 1000) / 1000))
        return np.asarray(layout.position + 1.0) if matches(name, [TIME]) else np.zeros(1)

    levels = {x.name: x.categories for x in read if x.categories}
    design = Design.unscaled(text, target, typical, levels)
    if design.has_offsets:
        raise InputError(f"{_WHERE} has an offset for each subject. Give truth.between instead")
    return design


def with_values(
    regression: Regression, terms: Mapping[str, Any], model: HMM, columns: Columns, layout: Layout
) -> Regression:
    """With the effects of one unit of each of the `terms`. A term may make several columns."""
    design = regression.design
    coefficients = regression.coefficients.copy()
    shape = array_named(model, design.target).shape
    left = name_in_formulas(design.target, columns)
    for term, given in terms.items():
        where = f"{_WHERE}.{left}.{term}"
        names: Sequence[str] = [term]
        if term not in design.names:
            names = _design(f"{left} ~ {term}", design.target, columns, layout).names
        if unknown := [x for x in names if x not in design.names]:
            raise InputError(f"{where}: {unknown[0]} is not among {listed(design.names)}")
        values = exactly(where, given, Constraint.REAL)
        values = values[None] if len(names) == 1 else values
        if values.shape not in ((len(names),), (len(names), *shape)):
            each = f"for each of {listed(names)}, " * (len(names) > 1)
            raise InputError(f"{where} must have {each}one number or an array of shape {shape}")
        for name, value in zip(names, values, strict=True):
            column = design.names.index(name)
            by_entry = _by_entry(where, value, design.target, model)
            coefficients[..., column] = by_entry.reshape(model.states, -1) * design.scale[column]
    return Regression(design, coefficients)


def _by_entry(where: str, value: np.ndarray, target: str, model: HMM) -> np.ndarray:
    """One number acts on every move, or on every entry but a row's first."""
    parameter = next(p for p in parameters_of(model) if p.name == target)
    shape = parameter.value.shape
    if parameter.transform.is_joint:
        raise InputError(f"{where}: the entries of that parameter depend on each other")
    if target == "transition":
        if value.ndim and np.diagonal(value).any():
            raise InputError(f"{where} acts on moves against staying, so its diagonal must be 0")
        return np.asarray(value * (1 - np.eye(len(parameter.value))))
    if parameter.transform.is_row and not value.ndim:
        value = value * (np.arange(shape[-1]) > 0)
    return np.broadcast_to(value, shape)


def with_regressions(
    model: HMM, columns: Columns, regressions: Mapping[str, Regression]
) -> tuple[HMM, Columns]:
    """The model with their slopes, and the columns with their designs."""
    ordered = sorted(regressions.values(), key=lambda x: x.design.target != "transition")
    terms = []
    first = 0
    for design, coefficients in ordered:
        if design.target == "transition":
            model = changed(model, effects=coefficients)
        else:
            terms.append(slopes_of(design, first, coefficients))
        first += len(design.names)
    model = changed(model, terms=tuple(terms), **({"clock": first} if columns.continuous else {}))
    return model, dataclasses.replace(columns, designs=tuple(x.design for x in ordered))

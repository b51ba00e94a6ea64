"""From the raw variables to the standardised columns that a model sees."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.formulas import check_one_meaning
from jaxhmm.data.tables.numbers import range_of
from jaxhmm.data.tables.targets import MOVE_TARGETS, outcome_of
from jaxhmm.data.tables.variables import Variables
from jaxhmm.errors import InputError, counted
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.parsing import naming_formula

Place = Callable[[int], str]  # words for where a step is in the user's table


class Encoded(NamedTuple):
    """What `encode` returns.

    Attributes:
        covariates: [step, column] of all the designs side by side. A design's row is 0, which is
            the reference point, where its terms are missing or cannot act.
        lacks_terms: [step, outcome], whether one of the outcome's terms is missing.
        moves_at_reference: How many moves lack a term.
        doubts: Notices about values beyond the range of a spline.
    """

    covariates: np.ndarray
    lacks_terms: np.ndarray
    moves_at_reference: int
    doubts: tuple[str, ...]


def encode(
    columns: Columns,
    variables: np.ndarray,
    lengths: np.ndarray,
    place: Place = lambda step: f"step {step + 1}",
) -> Encoded:
    """Apply the fitted designs to any values.

    Args:
        columns: With its `designs`.
        variables: [step, covariate] numbers or codes in the order of `columns.covariates`, with
            NaN where they are missing. For the transitions, a covariate's NaN is taken for a gap.
        lengths: [sequence] numbers of steps. A lag stays within its sequence.
        place: For messages.

    Raises:
        InputError: If a term is not finite where its columns are present.
    """
    data = Variables(columns, np.asarray(variables, float), np.asarray(lengths))
    parts = [np.zeros((len(variables), 0))]
    lacks_terms = np.zeros((len(variables), len(columns.outcomes)), bool)
    at_reference = np.zeros(len(variables), bool)
    doubts = []
    for design in columns.designs:
        present = data.present(design.target, design.text)
        parts.append(_finite_matrix(design, data, place))
        if (owner := outcome_of(design.target, columns.outcomes)) is not None:
            lacks_terms[:, owner] |= ~present
        elif design.target in MOVE_TARGETS:
            at_reference |= data.reached(design.target) & ~present
        for name, low, high, outside in design.beyond_splines(data.getter(design.target)):
            if (steps := np.flatnonzero(outside & present)).size:
                doubts.append(
                    f"{name} was fitted to values {range_of(np.array([low, high]))}. It is held "
                    f"at the nearer end for {counted(len(steps), 'step')} outside that range, "
                    f"first at {place(steps[0])}."
                )
    moves_at_reference = int(at_reference.sum())
    return Encoded(np.hstack(parts), lacks_terms, moves_at_reference, tuple(dict.fromkeys(doubts)))


def learn_designs(
    data: Variables, observed: np.ndarray, place: Place, like: Sequence[Design] = ()
) -> Columns:
    """The columns with their reference point and their designs.

    Args:
        data: The variables of the table that is to be fitted.
        observed: [step, outcome], whether it has a value.
        place: For messages.
        like: Designs whose splines keep their knots.
    """
    columns = data.columns
    acting = data.acting(observed)
    for target, text, _ in columns.by_target():
        if not acting[target].any():
            with naming_formula(text):
                raise InputError("there is no step at which all the terms are present and can act")
    covariates = []
    for covariate, values in zip(columns.covariates, data.in_use(acting).T, strict=True):
        check_one_meaning(columns.formulas, covariate)
        covariates.append(covariate.standardised(values[~np.isnan(values)]))
    levels = {x.name: x.categories for x in covariates if x.categories}
    reference = {x.name: x.centre for x in covariates}  # 0 is the code of a first category

    designs = []
    as_given = data.getter("emission")  # so that a gap does not move a spline's knots
    for target, text, is_implied in columns.by_target():
        design = Design.unscaled(text, target, as_given, levels, is_implied, like)
        raw = _finite_matrix(design, data, place)
        designs.append(design.standardised(raw[acting[target]], reference))
    return dataclasses.replace(columns, covariates=tuple(covariates), designs=tuple(designs))


def _finite_matrix(design: Design, data: Variables, place: Place) -> np.ndarray:
    """[step, column], with 0 where the terms are missing or cannot act."""
    get = data.getter(design.target)
    matrix = design.matrix(get, steps=len(data.values))
    if design.names:
        matrix = np.where(design.presence(get) & data.reached(design.target)[:, None], matrix, 0.0)
    if not np.isfinite(matrix).all():
        step, column = np.argwhere(~np.isfinite(matrix))[0]
        causes = []
        for name, lag in design.variables_of(column):
            labels = data.columns.covariates[data.place_of(name)].categories
            value = get(name, lag)[step]
            shown = labels[int(value)] if labels else f"{value:g}"
            causes.append(f"{name} is {shown} at {place(step - lag)}")
        with naming_formula(design.text):
            raise InputError(f"{design.names[column]} is not finite where {' and '.join(causes)}")
    return matrix

"""The form of a table's model: its arrays, the terms of its formulas, and its constraints."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.analysis.fixing import check_has_array, fixed_values, parse_fix
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.targets import target_named
from jaxhmm.data.tables.variables import Variables
from jaxhmm.errors import InputError
from jaxhmm.model.constraints import Constraints, array_named, with_array
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.coordinates import acted_on, terms_by_place, without_terms
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.independence import stretch_of
from jaxhmm.model.formulas.parsing import naming_formula
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import entries_by_array
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.link_terms import AutoregressiveSlopes, LinkTerm, Offsets, Slopes
from jaxhmm.model.semi_markov import SemiMarkovHMM
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import with_diagonal
from jaxhmm.model.transitions.stays import Stays

_FIRST_SD_BETWEEN = 0.7  # on the link scale, or in sds of an observation


def blank_model(
    data: Dataset, states: int, initial: str, copies: Any, stays: Stays | None = None
) -> HMM:
    """A NumPy model of the right shapes, with a term for each part of each formula."""
    model: HMM = jax.device_get(data.blank_model(states, initial, copies))
    model = model if stays is None else SemiMarkovHMM.like(model, stays)
    terms: list[LinkTerm] = []
    first = 0
    for design in data.columns.designs:
        if design.target.startswith("stays") and stays is None and data.columns.has_stays:
            first += len(design.names)  # one state has no stays, though its rivals have
            continue
        with naming_formula(design.text):
            check_has_array(model, design.target)
        shape = array_named(model, design.target).reshape(states, -1).shape
        if design.names and design.target != "transition":  # those are the model's effects
            terms.append(slopes_of(design, first, np.zeros((*shape, len(design.names)))))
        if design.has_offsets:
            zeros = np.zeros((*shape, len(data.subject_names)))
            terms.append(unchecked(Offsets, target=design.target, values=zeros, sd=np.ones(shape)))
        first += len(design.names)
    model = changed(model, terms=tuple(terms))
    if data.intervals is None:
        return model
    moves = data.intervals[data.intervals > 0]
    return ContinuousHMM.like(model, first, np.median(moves) if len(moves) else 1.0)


def slopes_of(design: Design, first: int, coefficients: np.ndarray) -> Slopes:
    """The term of a design whose columns are the covariates' from `first` on."""
    slopes = unchecked(Slopes, target=design.target, first=first, coefficients=coefficients)
    if not any(design.ar_lags):
        return slopes
    own = {"lags": design.ar_lags, "centres": design.centre, "scales": design.scale}
    with_lags: Slopes = changed(slopes, AutoregressiveSlopes, **own)
    return with_lags


def design_of(term: LinkTerm, data: Dataset) -> Design:
    return next(x for x in data.columns.designs if x.target == term.target)


def with_guesses(model: HMM, data: Dataset) -> HMM:
    """With emissions that suit all the data, in every state."""
    arrays = [model.transition]
    for family, values in zip(outcomes_of(model.emission), data.by_outcome(), strict=True):
        arrays += jax.tree.leaves(family.guess(values.reshape(-1, *family.event_shape)))
    arrays += jax.tree.leaves(model)[len(arrays) :]
    return with_values(model, [np.array(x, float) for x in arrays])


def with_zeros(model: HMM, others: Mapping[str, Any]) -> HMM:
    """With the zeros of arrays such as a prior's concentrations, which are given by name."""
    for p in parameters_of(model):
        if p.name in others and p.transform.has_zeros:
            value = np.where(np.asarray(others[p.name]) == 0, 0, p.value)
            value = value / value.sum(-1, keepdims=True) if p.transform.is_row else value
            value = with_diagonal(value) if p.transform is Constraint.INTENSITY.value else value
            model = with_array(model, p.name, value)
    return model


def constrained(
    model: HMM, data: Dataset, shared: Sequence[str], fix: Sequence[str]
) -> tuple[HMM, Constraints]:
    """The NumPy model with its fixed values in it, and its constraints.

    Args:
        model: Its zeros are structural.
        data: Names the outcomes, and has the formulas.
        shared: The texts of `--shared`.
        fix: Those of `--fix`.
    """
    shared_arrays = set(_shared_arrays(model, data, shared))
    fixes = [parse_fix(text, data.outcomes, model) for text in fix]
    masks = {}
    for p in parameters_of(without_terms(model)):
        own = [x for x in fixes if x.array == p.name]
        value, masks[p.name] = fixed_values(p, own, p.name in shared_arrays)
        model = with_array(model, p.name, value)

    constraints = Constraints.none(model)
    for name, mask in masks.items():
        constraints = constraints.holding(name, mask)
        if name in shared_arrays:
            constraints = constraints.sharing(name)

    parameters = {p.name: p for p in parameters_of(model)}
    for place, term in terms_by_place(model).items():
        p = parameters_of(model)[place]
        design = design_of(term, data)
        target = parameters[term.target]
        if model.stay_distribution is not None and term.target == "transition":
            _check_embedded(design, model.states)
        idle = ~_moved_by(design, target, masks[term.target], model.states)
        constraints = constraints.holding(p.name, idle.reshape(*idle.shape, *[1] * (p.axes - 2)))
        if term.target in shared_arrays:
            constraints = constraints.sharing(p.name)
        elif isinstance(term, Slopes):
            axes = (0, 1) if term.target == "transition" else (0,)
            constraints = constraints.sharing(p.name, axes, np.array(design.shared))
    return model, constraints


def _shared_arrays(model: HMM, data: Dataset, texts: Sequence[str]) -> Iterator[str]:
    for text in texts:
        try:
            name = target_named(text, data.outcomes)
            if name.startswith("stays"):
                check_has_array(model, name)
        except InputError as error:
            raise InputError(f"--shared {text[:200]}: {error}") from None
        if not name.startswith(("emission", "stays")):
            raise InputError(
                f"--shared {text}: only an outcome's parameter can be shared, or one of the stays"
            )
        yield name
    families = outcomes_of(model.emission)
    for entry, *_ in filter(None, entries_by_array(model)):
        name = entry.array.rpartition(".")[2]
        if entry.outcome is not None and name in families[entry.outcome].shares:
            yield entry.array


def _check_embedded(design: Design, states: int) -> None:
    """With `stays`, the transitions say only which state comes next."""
    if states == 2 and not design.is_implied:
        raise InputError(
            f"the formula {design.text} has nothing to act on: with --stays, two states can only "
            "take turns. For how long they last, write stays.mean ~ TERMS"
        )
    if any(design.shared):
        raise InputError(
            f"in {design.text}, an effect that all moves share would cancel out, since with "
            "--stays they say only which state comes next. Put it on stays.mean"
        )


def _moved_by(design: Design, target: Parameter, held: np.ndarray, states: int) -> np.ndarray:
    """[state, entry]: the entries on which a formula acts. A fixed one has no terms."""
    moved = acted_on(target, held)
    if target.transform.is_row:
        is_share = held & (target.value > 0)
        if (is_share.any(-1) & ~held.all(-1)).any():
            raise InputError(
                f"the formula {design.text} would change a probability that --fix holds. In a "
                "row with a formula, fix entries at 0, or fix the whole row"
            )
    if not moved.any() and held.any() and states > 1 and not design.is_implied:
        raise InputError(f"the formula {design.text} is for a parameter that --fix holds")
    if design.target == "initial" and any(design.shared):
        raise InputError(f"in {design.text}, an effect that all states share would cancel out")
    return np.asarray(moved)


def with_stretches(constraints: Constraints, model: HMM, data: Dataset) -> Constraints:
    """With a stretch for each formula whose terms are nearly collinear where they act."""
    if data.variables is None or data.covariates is None:
        return constraints
    acting = Variables(data.columns, data.variables, data.lengths).acting(data.observed)
    stretches = {}
    for place, term in terms_by_place(model).items():
        if isinstance(term, Slopes):
            columns = data.covariates[acting[term.target], term.first : term.columns_needed]
            stretch = stretch_of(columns, design_of(term, data).shared)
            if (stretch != np.eye(len(stretch))).any():
                stretches[parameters_of(model)[place].name] = stretch
    return constraints._replace(stretches=stretches)


def with_sds_between(model: HMM, constraints: Constraints) -> HMM:
    """With a first value for each sd between subjects, and 0 where there are no offsets."""
    for i, term in enumerate(model.terms):
        if isinstance(term, Offsets):
            units = with_values(model, constraints.coordinates(model).units)
            unit = array_named(units, f"terms[{i}].values")[..., 0]
            held = array_named(constraints.held, f"terms[{i}].sd")
            model = with_array(model, f"terms[{i}].sd", np.where(held, 0, _FIRST_SD_BETWEEN * unit))
    return model


def has_closed_forms(model: HMM, constraints: Constraints) -> bool:
    """Whether every part has its conjugate update and its M step. Zeros leave those as they are."""
    if model.stay_distribution is not None:
        return False
    if model.columns_needed or not all(x.is_conjugate for x in outcomes_of(model.emission)):
        return False
    return constraints.coordinates(model).size == Constraints.none(model).coordinates(model).size

"""The fitted model's starting values and its prior, from a scenario's settings."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.modules import changed
from jaxhmm.errors import InputError
from jaxhmm.model.description import built, emission_from, outcome_tables, prior_from
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.families.registry import name_of_family, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import checked
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, check_prior
from jaxhmm.model.specification import Specification
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.stationary import check_unique
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.settings import Concentrations, Settings, Start
from jaxhmm.study.truth.truth import Truth


def _rows(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """Even ones, if no `values` are given."""
    values = np.full(shape, 1 / shape[-1]) if values is None else values
    rows = checked(f"start.{name}", values, Constraint.SIMPLEX)
    if rows.shape != shape:
        raise InputError(f"start.{name} has shape {rows.shape}, but the fit needs {shape}")
    return rows


def start_emission(settings: Settings, truth: Truth, options: FitOptions) -> Emission:
    """A start need not name its family again."""
    blank = options.emission
    if settings.start == "truth":
        families = [outcomes_of(truth.model.emission)[i] for i in options.places]
        emission = families[0] if len(families) == 1 else Independent(families)
    elif settings.start.emission is None:
        return blank
    else:
        tables = outcome_tables(settings.start.emission)
        for table, family in zip(tables, outcomes_of(blank), strict=False):
            own = {name: x for name, x in vars(family).items() if not isinstance(x, np.ndarray)}
            table |= {"family": name_of_family(type(family))} | own | table
        emission = emission_from(tables, "start.emission")
    found, needed = ([x.shape for x in jax.tree.leaves(x)] for x in (emission, blank))
    if found != needed:
        raise InputError(
            f"start.emission has shape {str(found)[1:-1]}, but the fit needs {str(needed)[1:-1]}"
        )
    if list(map(type, outcomes_of(emission))) != list(map(type, outcomes_of(blank))):
        raise InputError("the start must have the family of the fit")
    return emission


def start_initial(settings: Settings, truth: Truth, states: int) -> Array | None:
    if settings.initial == "stationary":
        return None
    initial: Any = truth.model.initial if settings.start == "truth" else settings.start.initial
    if settings.initial == "fixed" and initial is None:
        initial = truth.model.initial
        if initial is None:
            raise InputError('initial is "fixed", so give start.initial or truth.initial')
    return _rows("initial", initial, (states,))


def start_of(settings: Settings, truth: Truth, options: FitOptions) -> HMM:
    """A fitted model with closed forms, with the starting values that the design gives."""
    given: Start | HMM = truth.model if settings.start == "truth" else settings.start
    initial = start_initial(settings, truth, options.states)
    transition = _rows("transition", given.transition, (options.states,) * 2)
    if initial is None:
        check_unique(transition, '. Set initial to "fixed" or "estimated"')
    emission = start_emission(settings, truth, options)
    emission = jax.tree.map(lambda x: np.asarray(x, transition.dtype), emission)
    return HMM(transition, emission, initial, options.copies)


def group_prior_of(settings: Settings) -> GroupPrior:
    prior: GroupPrior = built(
        GroupPrior, (settings.prior or Concentrations()).group or {}, "prior.group"
    )
    return prior


def has_own_prior(settings: Settings) -> bool:
    """Whether the design gives any prior but that of the group."""
    given = settings.prior or Concentrations()
    return given.model_copy(update={"group": None}).model_dump() != Concentrations().model_dump()


def prior_of(settings: Settings, emission: Emission) -> Prior | None:
    """None for a point estimator that maximises the likelihood."""
    if settings.prior is None and settings.method != "gibbs":
        return None
    given = settings.prior or Concentrations()
    prior = prior_from(given.model_dump(exclude={"group"}, exclude_none=True), emission)
    return prior if settings.initial == "estimated" else changed(prior, initial=None)


def specification_of(settings: Settings, truth: Truth, options: FitOptions) -> Specification:
    """Of a model with closed forms and no covariates, which is the same for every replicate."""
    start = start_of(settings, truth, options)
    group_prior = group_prior_of(settings)
    if (prior := prior_of(settings, start.emission)) is not None:
        check_prior(prior, start, for_mode=settings.method != "gibbs")
    pooled = Specification.of(start, prior)
    if not settings.multilevel:
        return pooled
    if has_own_prior(settings):
        raise InputError("the only prior of a multilevel fit is prior.group")
    return pooled.with_subjects(len(truth.layout.lengths), {}, group_prior)

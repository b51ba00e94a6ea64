"""A scenario's true model, starting model and prior, from its settings."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax import rounding
from jaxhmm.errors import InputError
from jaxhmm.model.description import built, emission_from, model_from, outcome_tables, prior_from
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM, MOST_STATES
from jaxhmm.model.parameters import checked, parameters_of, with_values
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, check_prior
from jaxhmm.model.specification import Specification
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.stationary import check_unique
from jaxhmm.study import patterns
from jaxhmm.study.settings import Concentrations, Settings

MOST_SYMBOLS = 1000


def written_out(settings: Settings) -> Settings:
    """With matrices in place of patterns, and every emission as a list of tables."""

    def of(name: str, given: Any) -> Any:
        transition = given.transition
        emission = given.emission
        if isinstance(transition, dict):
            transition = patterns.transition(f"{name}.transition", transition, settings.states)
        if isinstance(emission, dict) and emission.keys() & patterns.EMISSION_KEYS:
            states = settings.states or len(settings.truth.transition)
            emission = patterns.emission(f"{name}.emission", emission, states, settings.symbols)
        return given.model_copy(update={"transition": transition, "emission": emission})

    start = settings.start if settings.start == "truth" else of("start", settings.start)
    return settings.model_copy(update={"truth": of("truth", settings.truth), "start": start})


def _rows(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    rows = checked(name, values, Constraint.SIMPLEX)
    if rows.shape != shape:
        raise InputError(f"{name} has shape {rows.shape}, but the truth needs {shape}")
    return rows


def _emission(name: str, given: Any, like: Any = None) -> Emission:
    """A start need not name the truth's family again."""
    tables = outcome_tables(given)
    for table, true in zip(tables, [] if like is None else outcome_tables(like), strict=False):
        table |= {key: true[key] for key in ("family", "trials") if key in true} | table
    return emission_from(tables, name)


def symbols_of(model: HMM) -> int:
    return max((p.value.shape[-1] for p in parameters_of(model.emission) if p.axes > 1), default=0)


def truth_of(settings: Settings) -> HMM:
    truth = model_from(settings.truth.model_dump(exclude={"between"}), "truth")
    sizes = (("states", truth.states, MOST_STATES), ("symbols", symbols_of(truth), MOST_SYMBOLS))
    for name, found, most in sizes:
        if found > most:
            raise InputError(f"the truth has {found} {name}, above the limit of {most}")
        if getattr(settings, name) not in (None, found):
            raise InputError(f"{name} is {getattr(settings, name)}, but the truth has {found}")
    if truth.initial is None:
        check_unique(truth.transition, ". Give truth.initial")
    return truth


def units_of(model: HMM) -> list[str]:
    """The unit of the transition matrix, and of each array of the emissions."""
    return ["probability"] + [
        "probability" if p.transform.is_row else f"outcome {i}"
        for i, family in enumerate(outcomes_of(model.emission))
        for p in parameters_of(family)
    ]


def rounding_of(truth: HMM, between: list[np.ndarray] | None, steps: int, dtype: Any) -> float:
    """How far `dtype` would move a data set of that many steps, in sds of an observation."""
    emission = truth.emission
    if between is not None:  # a subject far from the centre
        far = [
            np.abs(p.value) + 3 * root.max() if p.transform.has_unit else p.value
            for p, root in zip(parameters_of(emission), between[1:], strict=True)
        ]
        emission = with_values(emission, far)
    return rounding.over_steps(emission.rounding(dtype), steps)


def start_of(settings: Settings, truth: HMM) -> HMM:
    """The fitted model's form, with the starting values that the design gives."""
    given: Any = settings.truth if settings.start == "truth" else settings.start

    def given_or_even(name: str, values: Any, shape: tuple[int, ...]) -> Array:
        even = np.full(shape, 1 / shape[-1])
        return _rows(f"start.{name}", even if values is None else values, shape)

    initial = None
    if settings.initial == "fixed" and given.initial is None:
        if (initial := truth.initial) is None:
            raise InputError('initial is "fixed", so give start.initial or truth.initial')
    elif settings.initial != "stationary":
        initial = given_or_even("initial", given.initial, (truth.states,))
    transition = given_or_even("transition", given.transition, truth.transition.shape)
    if initial is None:
        check_unique(transition, '. Set initial to "fixed" or "estimated"')
    if given.emission is None:
        emission = _blank(truth.emission)
    else:
        emission = _emission("start.emission", given.emission, settings.truth.emission)
        found, needed = ([x.shape for x in jax.tree.leaves(e)] for e in (emission, truth.emission))
        if found != needed or list(map(type, outcomes_of(emission))) != list(
            map(type, outcomes_of(truth.emission))
        ):
            raise InputError(
                f"start.emission has shape {str(found)[1:-1]}, but the truth needs "
                f"{str(needed)[1:-1]}"
            )
    return HMM(transition, emission, initial, truth.copies)


def _blank(emission: Emission) -> Emission:
    arrays = [p.transform.neutral(p.value.shape) for p in parameters_of(emission)]
    return with_values(emission, [jnp.asarray(x, float) for x in arrays])


def specification_of(settings: Settings, start: HMM) -> Specification:
    """What is fitted to each replicate."""
    given = settings.prior or Concentrations()
    group_prior = built(GroupPrior, given.group or {}, "prior.group")
    pooled = Specification.of(start, _prior_of(settings, start))
    if not settings.multilevel:
        return pooled
    if given.model_copy(update={"group": None}).model_dump() != Concentrations().model_dump():
        raise InputError("the only prior of a multilevel fit is prior.group")
    if settings.method != "gibbs":
        raise InputError('a multilevel fit needs method = "gibbs"')
    return pooled.with_subjects(settings.sequences, {}, group_prior)


def _prior_of(settings: Settings, start: HMM) -> Prior | None:
    """None for a point estimator that maximises the likelihood."""
    is_point = settings.method != "gibbs"
    if settings.prior is None and is_point:
        return None
    given = settings.prior or Concentrations()
    prior = prior_from(given.model_dump(exclude={"group"}), start.emission)
    if settings.initial != "estimated":
        prior = Prior(prior.transition, prior.emission)
    check_prior(prior, start, for_mode=is_point)
    return prior

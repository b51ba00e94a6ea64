"""The prior of a whole model."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.conjugate import dirichlet_log_density, with_inner_mode
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.link_normal import LinkNormal
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.families.simplex import (
    SimplexFamily,
    check_concentration,
    matched_concentration,
    without_zeros_of,
)
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import checked, fitted_to, parameters_of
from jaxhmm.model.predictors.step_covariates import EFFECT_SD, has_effect
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.stationary import check_unique
from jaxhmm.model.transitions.stays import FIRST_MEAN

# The centre and the sd of each link. A mean stay is then likely to be from 1.1 to 350 steps, and a
# size from 0.1 to 40.
_OF_STAYS = {"mean": (math.log(FIRST_MEAN - 1), 2.0), "size": (math.log(2), 1.5)}


def _emission_prior(given: Any) -> Any:
    if given is None or isinstance(given, EmissionPrior):
        return given
    has_priors = isinstance(given, list) and any(isinstance(x, EmissionPrior | None) for x in given)
    if isinstance(given, tuple) or has_priors:
        return tuple(_emission_prior(part) for part in given)
    return checked("Prior emission", given, Constraint.NONNEGATIVE)


class Prior(eqx.Module):
    """Independent priors on a model's parts. A concentration of 0 is a structural zero.

    Attributes:
        transition: Dirichlet concentrations: one number, or [from, to].
        emission: The family's prior, or a tuple of them for `Independent`. Numbers mean a
            `Dirichlet`, and None the family's default.
        initial: Dirichlet concentrations: one number, or [state]. Giving it makes Gibbs estimate
            the initial distribution.
        effects: The sd of a normal prior on the effects of covariates: one number, or [covariate].
            It is 2.5 by default.
        stays: For a semi-Markov model, a `LinkNormal` on log(mean - 1) and then any log(size).
    """

    transition: Array
    emission: Any
    initial: Array | None
    effects: Array | None
    stays: LinkNormal | None

    def __init__(
        self,
        transition: Any = 1.0,
        emission: Any = None,
        initial: Any = None,
        effects: Any = None,
        stays: LinkNormal | None = None,
    ) -> None:
        if not isinstance(stays, LinkNormal | None):
            raise InputError(f"Prior stays must be a jaxhmm.LinkNormal, not {type(stays).__name__}")
        self.stays = stays
        self.transition = checked("Prior transition", transition, Constraint.NONNEGATIVE)
        self.emission = _emission_prior(emission)
        if initial is not None:
            initial = checked("Prior initial", initial, Constraint.NONNEGATIVE)
        self.initial = initial
        self.effects = (
            None if effects is None else checked("Prior effects", effects, Constraint.POSITIVE)
        )

    def with_initial(self, model: HMM) -> HMM:
        """The model with an even initial distribution to start from, if it needs one."""
        if self.initial is None or model.initial is not None:
            return model
        even = np.full(model.states, 1 / model.states, model.transition.dtype)
        return changed(model, initial=even)


class MatchedPrior(NamedTuple):
    """A prior with an entry for each parameter of one model, and 0 at its structural zeros."""

    transition: Array
    emission: EmissionPrior
    initial: Array | None
    effects: Array | None
    stays: LinkNormal | None = None

    def restrict(self, model: HMM) -> HMM:
        """The model with this prior's zeros, and with an initial distribution if it has one."""
        first = model.initial
        if self.initial is not None:
            even = jnp.full_like(self.initial, 1 / model.states)
            first = without_zeros_of(self.initial, even if first is None else first)
        return model.replace(
            transition=without_zeros_of(self.transition, model.transition),
            emission=self.emission.restrict(model.emission),
            initial=first,
        )

    def smoothed(self) -> Prior:
        """Much the same prior, with its mode off the boundary. A chain starts well from there."""
        return unchecked(
            Prior,
            transition=with_inner_mode(self.transition),
            emission=self.emission.smoothed(),
            initial=None if self.initial is None else with_inner_mode(self.initial),
            effects=self.effects,
            stays=self.stays,
        )

    def log_density(self, model: HMM) -> Array:
        total = dirichlet_log_density(self.transition, model.transition)
        if self.initial is not None and model.initial is not None:
            total += dirichlet_log_density(self.initial, model.initial)
        if self.effects is not None and model.effects is not None:
            densities = jax.scipy.stats.norm.logpdf(model.effects, 0, self.effects)
            total += jnp.where(has_effect(self.transition)[..., None], densities, 0).sum()
        if self.stays is not None:
            total += self.stays.log_density(model.stay_distribution)
        return total + self.emission.log_density(model.emission)


def prior_of_stays(prior: Prior, model: HMM) -> LinkNormal | None:
    """With an entry for each of their parameters. None if the model's stays have none."""
    if (stays := model.stay_distribution) is None:
        return None
    centres, sds = jnp.array([_OF_STAYS[p.name] for p in parameters_of(stays)]).T
    matched = (prior.stays or LinkNormal(centres, sds)).matched(stays)
    own: LinkNormal = jax.tree.map(lambda x: x.astype(stays.mean.dtype), matched)
    return own


def match(prior: Prior, model: HMM, y: Data) -> tuple[MatchedPrior, HMM]:
    """The prior fitted to the model's shapes, and the model with the prior's zeros in it."""
    dtype = model.transition.dtype
    emission = model.emission.as_prior(prior.emission, values_of(y)).matched(model.emission)
    emission = jax.tree.map(lambda x: x.astype(dtype), emission)
    transition = matched_concentration("the transition prior", prior.transition, model.transition)
    first = prior.with_initial(model).initial
    initial = None
    if prior.initial is not None and first is not None:
        initial = matched_concentration("the initial prior", prior.initial, first)
    effects = None
    if model.effects is not None:
        sd = EFFECT_SD if prior.effects is None else prior.effects
        effects = fitted_to("the prior on effects", sd, model.effects.shape[-1:]).astype(dtype)
    matched = MatchedPrior(transition, emission, initial, effects, prior_of_stays(prior, model))
    return matched, matched.restrict(model)


@jax.jit
def restricted(prior: Prior, model: HMM, y: Data) -> HMM:
    return match(prior, in_one_precision(model), y)[1]


def smoothing_prior(blank: HMM) -> Prior:
    """Half a count in every cell, and otherwise each family's default."""
    parts = [1.5 if isinstance(x, SimplexFamily) else None for x in outcomes_of(blank.emission)]
    emission = parts[0] if len(parts) == 1 else tuple(parts)
    initial = None if blank.initial is None else 1.5
    return Prior(transition=1.5, emission=emission, initial=initial)


def stays_scalable(model: HMM, prior: Prior | None = None) -> bool:
    """Whether, in float64, no fit from this concrete model will need log space.

    A free probability stops at 1e-30, which is well within what can be scaled there.
    """
    rows = [model.transition, model.initial] + ([prior.transition, prior.initial] if prior else [])
    is_plain = model.chain.tied.trivial and not model.columns_needed
    return is_plain and all(np.min(np.asarray(x)) > 1e-60 for x in jax.tree.leaves(rows))


def check_prior(prior: Any, model: HMM, *, for_mode: bool = False) -> None:
    """Refuse a concrete prior that does not suit the model."""
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a jaxhmm.Prior, not {type(prior).__name__}")
    if isinstance(model, ContinuousHMM):
        raise InputError(
            "the intensities of a ContinuousHMM take no Dirichlet prior. Use jaxhmm.fit with "
            "continuous=True, which has a prior on their logs"
        )
    if prior.stays is not None and model.stay_distribution is None:
        raise InputError("a prior on stays needs a semi-Markov model: give --stays")
    if not is_concrete(prior, model):
        return
    rows = np.asarray(model.transition)
    check_concentration("the transition prior", prior.transition, rows, for_mode=for_mode)
    if prior.initial is not None:
        first = np.ones(model.states) if model.initial is None else model.initial
        check_concentration("the initial prior", prior.initial, first, for_mode=for_mode)
    elif model.initial is None:
        check_unique(rows * np.asarray(prior.transition), ", given the prior's zeros")
    if prior.emission is not None:
        with jax.ensure_compile_time_eval():
            stand_in = jnp.ones((1, *model.emission.event_shape))
            model.emission.as_prior(prior.emission, stand_in).check(
                model.emission, for_mode=for_mode
            )

"""The prior of a model with formulas or constraints, as a density of its free parameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxhmm._jax.compiling import compiled, compiling_quickly
from jaxhmm._jax.modules import unchecked
from jaxhmm.model.conjugate import dirichlet_log_density
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.coordinates import Coordinates, terms_by_place
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import IndependentPriors
from jaxhmm.model.families.link_normal import SD_OF_LOGS, SDS_OF_THE_DATA, LinkNormal
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.families.simplex import SimplexFamily, matched_concentration
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import fitted_to, parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Offsets, Slopes
from jaxhmm.model.predictors.step_covariates import EFFECT_SD
from jaxhmm.model.prior import MatchedPrior, Prior, prior_of_stays

_HALF_T_DEGREES = 4


class LinkPrior(NamedTuple):
    """A shared entry counts once. A conjugate prior is conditioned on the constraints.

    Attributes:
        matched: The prior of the intercepts, with one of `emission.priors` for each outcome.
        scales: For each of the model's terms: the sd of its slopes, or the scale of the half-t
            prior on its sd between subjects.
        first_moves: The first guess at the transitions, on which intensities are centred.
    """

    matched: MatchedPrior
    scales: list[Any]
    first_moves: Any

    @classmethod
    def of(
        cls, prior: Prior, model: HMM, y: Data, constraints: Constraints, between_scale: Any
    ) -> "LinkPrior":
        """In NumPy. The `model` has in every state the emissions that suit all the data."""
        families = outcomes_of(model.emission)
        given = prior.emission if isinstance(prior.emission, tuple) else (prior.emission,)
        given = given * len(families) if prior.emission is None else given
        chosen = [
            _weak(family) if own is None and _is_unusual(model, constraints, i) else own
            for i, (family, own) in enumerate(zip(families, given, strict=True))
        ]
        with compiling_quickly():
            matched = jax.device_get(_matched(prior, chosen, model, values_of(y)))

        units = constraints.coordinates(model).units
        scales = []
        for place, term in terms_by_place(model).items():
            if isinstance(term, Slopes):
                sd: Any = EFFECT_SD if prior.effects is None else np.asarray(prior.effects, float)
                if term.target == "transition":
                    sd = fitted_to("the prior on effects", sd, term.coefficients.shape[-1:])
                elif np.ndim(sd):  # such a list is for the transitions' columns
                    sd = EFFECT_SD
                scales.append(np.asarray(sd * units[place]))
            elif parameters_of(model)[place].name.endswith(".values"):
                scales.append(float(between_scale) * np.atleast_3d(units[place])[..., 0])
        return cls(matched, scales, model.transition)

    def log_density(self, model: HMM, coordinates: Coordinates) -> Array:
        """With respect to the parameters as the model stores them."""
        matched = self.matched
        total = model.log_prior_of_moves(matched.transition, self.first_moves)
        if matched.initial is not None and model.initial is not None:
            total += dirichlet_log_density(matched.initial, model.initial)

        held = jax.tree.leaves(coordinates.held)
        counts = [~mask & leads for mask, leads in zip(held, coordinates.leading, strict=True)]
        counted: HMM = jax.tree.unflatten(jax.tree.structure(model), counts)
        assert isinstance(matched.emission, IndependentPriors)
        outcomes = (matched.emission.priors, *map(outcomes_of, (model.emission, counted.emission)))
        parts = list(zip(*outcomes, strict=True))
        if matched.stays is not None:
            parts.append((matched.stays, model.stay_distribution, counted.stay_distribution))
        for prior, family, masks in parts:
            if isinstance(prior, LinkNormal):
                entries = zip(
                    prior.entry_log_densities(family), jax.tree.leaves(masks), strict=True
                )
                total += sum(x.sum(where=mask) for x, mask in entries)
            else:
                total += prior.log_density(family)

        terms = with_values(model, coordinates.unstretched(model)).all_terms
        for term, mask, scale in zip(terms, counted.all_terms, self.scales, strict=True):
            if isinstance(term, Offsets):
                total += _of_offsets(term, mask, scale)
            elif term.target == "initial":
                total += _of_slopes_of_a_row(term, model.initial, scale)
            elif term.target == "transition" and model.stay_distribution is not None:
                total += _of_slopes_of_a_row(term, model.transition, scale)
            else:
                (slopes,), (counts,) = map(jax.tree.leaves, (term, mask))
                total += norm.logpdf(slopes, 0, scale).sum(where=counts)
        return total


def _of_offsets(term: Offsets, counted: Any, scale: Array) -> Array:
    sd = jnp.where(counted.sd, term.sd, 1)
    between = jax.scipy.stats.t.logpdf(sd, _HALF_T_DEGREES, 0, scale)
    subjects = norm.logpdf(term.values, 0, sd[..., None])
    return between.sum(where=counted.sd) + subjects.sum(where=counted.values)


def _of_slopes_of_a_row(term: Any, rows: Any, sd: Array) -> Array:
    """For [..., state] rows whose reference is just their first possible state.

    The effect on any two states' log odds has that sd, so the reference is not special.
    """
    is_possible = (rows > 0)[..., None]
    slopes = (term.coefficients / sd).reshape(*rows.shape, -1)
    centred = slopes - slopes.mean(-2, keepdims=True, where=is_possible)
    return -jnp.sum(centred**2, where=is_possible)


def _is_unusual(model: HMM, constraints: Constraints, outcome: int) -> bool:
    """Whether an outcome lacks a conjugate default, or that would not suit it.

    The default for an sd comes from the data as they are, which a regression may explain away.
    """
    family = outcomes_of(model.emission)[outcome]
    if isinstance(family, SimplexFamily):
        return False
    prefix = "emission." if family is model.emission else f"emission.outcomes[{outcome}]."
    is_bound = any(constraints.binds(prefix + p.name) for p in parameters_of(family))
    return not family.is_conjugate or is_bound or bool(model.terms_on(prefix))


@np.errstate(divide="ignore", invalid="ignore")  # at an entry that is fixed at 0
def _weak(family: Emission) -> LinkNormal:
    """Around the links of a NumPy family, and far wider than states can differ."""
    centres = []
    sds = []
    for p, unit in zip(parameters_of(family), family.observation_sds(), strict=True):
        links = np.zeros_like(p.value) if p.transform.is_row else p.transform.to_link(p.value)
        sd = SDS_OF_THE_DATA * np.asarray(unit) if p.transform.has_unit else SD_OF_LOGS
        centres.append(np.nan_to_num(links, posinf=0, neginf=0).reshape(family.states, -1))
        sds.append(np.broadcast_to(sd, p.value.shape).reshape(family.states, -1))
    return unchecked(LinkNormal, centre=np.hstack(centres), sd=np.hstack(sds))


@compiled()
def _matched(prior: Prior, chosen: list[Any], model: HMM, values: Array) -> MatchedPrior:
    emissions = []
    columns = model.emission.columns(values)
    for family, own, y in zip(outcomes_of(model.emission), chosen, columns, strict=True):
        own = own if isinstance(own, LinkNormal) else family.as_prior(own, y)
        emissions.append(own.matched(family))
    transition = matched_concentration("the transition prior", prior.transition, model.transition)
    initial = None
    if prior.initial is not None and model.initial is not None:
        initial = matched_concentration("the initial prior", prior.initial, model.initial)
    stays = prior_of_stays(prior, model)
    return MatchedPrior(transition, IndependentPriors(tuple(emissions)), initial, None, stays)

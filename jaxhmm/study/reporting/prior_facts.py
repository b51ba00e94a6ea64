"""A fit's priors in words, with what their defaults are."""

import dataclasses
from typing import Any

import numpy as np

from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.gaussian import NormalInverseGamma
from jaxhmm.model.families.link_normal import SD_OF_LOGS, SDS_OF_THE_DATA, LinkNormal
from jaxhmm.model.families.poisson import Gamma
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.families.simplex import Dirichlet, SimplexFamily
from jaxhmm.model.predictors.group_prior import (
    CONJUGATE_FOR_OTHERS,
    CONJUGATE_FOR_PROBABILITIES,
    GroupPrior,
)
from jaxhmm.model.predictors.step_covariates import EFFECT_SD
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.reporting.facts import Facts, values_text
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.settings import Concentrations

_NAMES: dict[type, str] = {
    Dirichlet: "Dirichlet",
    Gamma: "gamma",
    NormalInverseGamma: "normal-inverse-gamma",
    LinkNormal: "normal on each link",
}
_DEFAULTS: dict[type, str] = {
    Dirichlet: "Dirichlet, with every concentration 1",
    Gamma: "each rate is exponential, with the data's largest count as its mean",
    NormalInverseGamma: "normal-inverse-gamma, with mean = the data's mean, weight = (s / 10S)^2, "
    "shape = 1 and scale = s^2 / 2, where S is the data's sd and s a guess at one state's sd",
    LinkNormal: "normal on each link, around the fit of one state to all the data, with an sd of "
    f"{SD_OF_LOGS:g} for a log or log odds and about {SDS_OF_THE_DATA:g} sds of the data for a "
    "location; uniform for an angle or a row of probabilities",
}
_OF_INTENSITIES = (
    "Each rate's log is normal with an sd of 2. At its centre, a state is left 0.3 times in the "
    "median interval."
)
_OF_STAYS = "log(mean - 1) is Normal(log 7, sd 2), and any log(size) is Normal(log 2, sd 1.5)."
_OF_THE_CHAIN = ("transition", "intensity", "initial", "stays")


def dirichlet_text(concentration: Any) -> str:
    if np.ndim(concentration):
        return f"Dirichlet, with the concentrations\n{values_text(concentration)}"
    return f"Dirichlet, with every concentration {concentration:g}"


def stated_emission_priors(prior: Concentrations, emission: Emission) -> list[str]:
    """For each outcome. It is empty for one that has the default."""
    families = outcomes_of(emission)
    given: Any = [prior.emission] if len(families) == 1 else prior.emission or [{}] * len(families)
    texts = []
    for family, own in zip(families, given, strict=False):
        if own is None or own == {}:
            texts.append("")
        elif isinstance(own, dict):
            kind = family.kind_of_prior()
            texts.append(f"{_NAMES.get(kind, kind.__name__)}, with {values_text(own)}")
        else:
            texts.append(dirichlet_text(own))
    return texts


def prior_facts(scenario: Scenario) -> Facts:
    settings = scenario.settings
    options = scenario.options[0]
    columns = options.columns
    if settings.prior is None and settings.method != "gibbs":
        return {"Priors": "None: the likelihood is maximised."}
    prior = settings.prior or Concentrations()
    group: dict[str, Any] = {x.name: x.default for x in dataclasses.fields(GroupPrior)}
    group |= prior.group or {}
    if columns.by_subject:
        return _of_the_group(group, options)

    stated = stated_emission_priors(prior, options.emission)
    emissions = [
        f"{outcome.name}: {text or _default(options, place)}"
        for place, (outcome, text) in enumerate(zip(columns.outcomes, stated, strict=False))
    ]
    facts = {
        "Prior of the moves": _OF_INTENSITIES
        if columns.continuous
        else dirichlet_text(prior.transition),
        "Prior of the emissions": "\n".join(emissions),
    }
    if settings.initial == "estimated":
        facts["Prior of the initial distribution"] = dirichlet_text(prior.initial)
    if options.stays:
        facts["Prior of the stays"] = _OF_STAYS
    if columns.by_target():
        facts["Prior of any effects"] = (
            f"Normal(0, sd {EFFECT_SD:g}) on the link scale, for a standardised term. For a "
            "location, the unit is the outcome's sd."
        )
    if columns.subject:
        facts["Prior of the sds between subjects"] = _half_t(group["scale"])
    return facts


def _half_t(scale: float) -> str:
    return f"Half-t, with 4 degrees of freedom and a scale of {scale:g}."


def _default(options: FitOptions, place: int) -> str:
    """An outcome with terms or constraints has no conjugate default, as in `LinkPrior`."""
    families = outcomes_of(options.emission)
    family = families[place]
    if isinstance(family, SimplexFamily):
        return f"{_DEFAULTS[Dirichlet]} (the default)"
    prefix = "emission." if len(families) == 1 else f"emission.outcomes[{place}]."
    has_terms = any(x.target.startswith(prefix) for x in options.columns.by_target())
    owner = "" if len(families) == 1 else options.columns.outcomes[place].name.lower() + "."
    constraints = [x.strip().lower() for x in (*options.shared, *options.fix)]
    is_bound = any(x.startswith(owner) and not x.startswith(_OF_THE_CHAIN) for x in constraints)
    kind = LinkNormal if has_terms or is_bound else family.kind_of_prior()
    return f"{_DEFAULTS.get(kind, kind.__name__)} (the default)"


def _of_the_group(group: dict[str, Any], options: FitOptions) -> Facts:
    """Of a multilevel model with correlated offsets."""

    def text(usual: dict[str, float]) -> str:
        if given := {name: group[name] for name in usual if group[name] is not None}:
            return f"Normal-inverse-Wishart, with {values_text(usual | given)}."
        return (
            f"The centre and any effects are normal on the link scale, with an sd of "
            f"{group['centre_sd']:g}.\nEach sd between subjects: {_half_t(group['scale'])}"
        )

    facts = {"Prior of the group's probabilities": text(CONJUGATE_FOR_PROBABILITIES)}
    if not all(isinstance(x, SimplexFamily) for x in outcomes_of(options.emission)):
        unit = "\nFor a mean, the unit is the outcome's sd."
        facts["Prior of the group's rates, means and sds"] = text(CONJUGATE_FOR_OTHERS) + unit
    return facts

"""What a design means in a folder of an earlier format, so that its study goes on as it began."""

import jax
import numpy as np

from jaxhmm.model.description import emission_from, outcome_tables
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.names import entries_of
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.predictors.group_prior import CONJUGATE_FOR_OTHERS, CONJUGATE_FOR_PROBABILITIES
from jaxhmm.study.settings import FIRST_STAGE, Concentrations, Settings

FORMAT_VERSION = 3


def as_meant(settings: Settings, version: int) -> Settings:
    """The settings of today that say what these did in that format."""
    if version > 1:
        return settings
    settings = _with_fixed_length(_with_random_starts(settings))
    return _with_every_sd_named(_with_conjugate_prior(settings))


def unnamed_parameters(truth: HMM, version: int) -> dict[str, float]:
    """Before format 3, a folder kept only the transitions and the emissions, by their places."""
    if version >= 3:
        return {}
    values = np.concatenate(
        [np.ravel(x) for x in jax.tree.leaves((truth.transition, truth.emission))]
    )
    return dict(zip((entry.in_a_study for entry in entries_of(truth)), values, strict=False))


def _with_fixed_length(settings: Settings) -> Settings:
    """In format 1, no chain was extended."""
    return settings.model_copy(update={"sweeps": settings.sweeps or FIRST_STAGE})


def _with_random_starts(settings: Settings) -> Settings:
    """In format 1, only a multilevel chain started from a search."""
    searches = settings.method != "gibbs" or settings.multilevel or settings.given_start == BLOCKS
    return settings if searches else settings.model_copy(update={"starts": 0})


def _with_conjugate_prior(settings: Settings) -> Settings:
    """In format 1, it was the only prior of a multilevel fit."""
    if not settings.multilevel:
        return settings
    prior = settings.prior or Concentrations()
    group = CONJUGATE_FOR_PROBABILITIES | CONJUGATE_FOR_OTHERS | (prior.group or {})
    return settings.model_copy(update={"prior": prior.model_copy(update={"group": group})})


def _with_every_sd_named(settings: Settings) -> Settings:
    """In format 1, one sd between subjects served all the emissions, whatever their units."""
    between = settings.truth.between
    if between is None or isinstance(between.emission, list):
        return settings
    emission = emission_from(outcome_tables(settings.truth.emission), "truth.emission")
    if not any(p.transform.has_unit for p in parameters_of(emission)):
        return settings
    tables = [
        {p.name: between.emission for p in parameters_of(family)}
        for family in outcomes_of(emission)
    ]
    between = between.model_copy(update={"emission": tables})
    return settings.model_copy(
        update={"truth": settings.truth.model_copy(update={"between": between})}
    )

"""Covariates that vary in time, and act on the move into their own step."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.terms import Term
from jaxhmm.model.transforms import SIMPLEX

EFFECT_SD = 2.5  # of the default prior; for covariates with an sd near 1


class StepCovariates(Term):
    """A multinomial logit for each row. The data hold the values, and `HMM.effects` the slopes."""


def has_effect(transition: Any) -> Any:
    """[from, to]: the possible moves but each row's reference, which is staying if possible."""
    return SIMPLEX.free(np.eye(len(transition)), transition == 0)


def covariate_sds(covariates: Array | None) -> Array:
    """Point fits take effects per sd, or the likelihood would seem flat in a small covariate's."""
    if covariates is None:
        return jnp.ones(())
    sds = (covariates - covariates[0]).std(0)  # exactly 0 for a constant
    return jnp.where(sds > 0, sds, 1)


def effects_times(model: HMM, factors: Array) -> HMM:
    if model.effects is None:
        return model
    own = jnp.atleast_1d(factors)[: model.effects.shape[-1]]
    return model.replace(effects=model.effects * own.astype(model.effects.dtype))

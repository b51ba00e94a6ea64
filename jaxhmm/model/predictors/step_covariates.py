"""Covariates that vary in time, and act on the move into their own step."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.predictors.terms import Term
from jaxhmm.model.transforms import SIMPLEX

EFFECT_SD = 2.5  # of the default prior; for covariates with an sd near 1


class StepCovariates(Term):
    """A multinomial logit for each row. The data hold the values, and `HMM.effects` the slopes."""


def transitions_at(transition: Array, effects: Array, covariates: Array) -> Array:
    """[..., from, to], for [..., covariate] values. Zeros stay zero."""
    covariates = covariates.astype(effects.dtype)
    shift = jnp.einsum("...c,ijc->...ij", covariates, effects, precision="highest")
    return SIMPLEX.shifted(transition, shift)


def has_effect(transition: Any) -> Any:
    """[from, to]: the possible moves but each row's reference, which is staying if possible."""
    return SIMPLEX.free(np.eye(len(transition)), transition == 0)

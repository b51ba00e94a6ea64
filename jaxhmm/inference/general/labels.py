"""Which orders of the states a model's constraints, prior and known states allow."""

from typing import Any

import jax
import numpy as np

from jaxhmm._jax.compiling import compiled, compiling_quickly
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.prior import MatchedPrior
from jaxhmm.posterior.symmetry import Symmetry

_of_the_prior = compiled()(Symmetry.of)


def symmetry_of(model: HMM, constraints: Constraints, prior: MatchedPrior, known: Any) -> Symmetry:
    """States may swap only if that leaves every fixed entry at its value. All is in NumPy."""
    with compiling_quickly():
        marks, pairs = jax.device_get(_of_the_prior(model, prior, known))
    fixed = jax.tree.map(lambda x, held: np.where(held, x, np.inf), model, constraints.held)
    arrays = jax.tree.leaves((fixed.emission, fixed.stay_distribution, fixed.initial))
    if any(isinstance(term, Offsets) for term in model.terms_on("initial")):
        arrays.append(
            np.arange(model.states) == np.argmax(np.asarray(model.initial) > 0)
        )  # their reference
    has_offsets = any(isinstance(term, Offsets) for term in model.terms_on("transition"))
    if has_offsets and model.stay_distribution is not None and model.states > 3:
        # Each row has several offsets, independent against its first other state but no other.
        arrays.append(np.arange(model.states))
    marks = np.hstack([marks, *(x.reshape(model.states, -1) for x in arrays)])
    kinds = np.stack([pairs, fixed.transition], -1).reshape(-1, 2)
    codes = np.unique(kinds, axis=0, return_inverse=True)[1]
    return Symmetry(marks, codes.reshape(pairs.shape))

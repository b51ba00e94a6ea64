"""How well the best path under an estimate finds the true states."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import each, member, stacked
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.steps import trellis_for
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.transitions.decoding import best_states
from jaxhmm.posterior.draws import mean_of
from jaxhmm.recursions import tuned


def model_for_the_data(estimate: Estimate, by_subject: bool) -> HMM:
    """The estimate, with the subjects' own parameters if they have any."""
    model = member(estimate.summaries, 0)
    if by_subject or any(isinstance(term, Offsets) for term in model.terms):
        return mean_of(estimate.drawn().for_the_data)
    return model


def best_paths(
    models: Sequence[HMM], data: Sequence[Data], size: int, with_surprise: bool
) -> list[tuple[np.ndarray, Any]]:
    """For each model and its data: the [step] path, and minus its log posterior probability.

    Those of one shape are decoded together, in a batch of `size`.
    """
    groups: dict[Any, list[int]] = {}
    for place, pair in enumerate(zip(models, data, strict=True)):
        arrays, structure = jax.tree.flatten(pair)
        groups.setdefault((structure, *((x.shape, x.dtype) for x in arrays)), []).append(place)
    found: list[Any] = [None] * len(models)
    for places in groups.values():
        batch = stacked((models[i], data[i]) for i in np.resize(places, size))
        results = jax.device_get(_decoded(*batch, with_surprise=with_surprise))
        for row, place in enumerate(places):
            found[place] = member(results, row)
    return found


@compiled("with_surprise")
def _decoded(models: HMM, y: Data, *, with_surprise: bool) -> tuple[Array, Any]:
    def one(model: HMM, y: Data) -> tuple[Array, Any]:
        trellis = trellis_for(model, y)
        copies = model.chain.tied
        path = best_states(trellis, copies)
        if not with_surprise:
            return path, None
        evidence = trellis.log_evidence()
        both = jnp.stack([evidence, jnp.where(path[:, None] == copies.owner, evidence, -jnp.inf)])
        totals = jax.vmap(lambda x: tuned.log_likelihood(trellis._replace(evidence=x, codes=None)))(
            both
        )
        return path, totals[0] - totals[1]

    return each(one, models, y)


def agreement(true: np.ndarray, decoded: np.ndarray, order: np.ndarray | None) -> dict[str, float]:
    """The accuracy and Cohen's kappa.

    Args:
        true: [step] states.
        decoded: [step] states of the fit.
        order: Entry k is the fit's state that stands for state k. Without one, they are paired
            so that the most steps agree, and any that are left over are wrong.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    if min(true.min(), decoded.min()) < 0:  # they are unknown, or the data are impossible
        return {}
    size = max(true.max(), decoded.max(), -1 if order is None else len(order) - 1) + 1
    shares = np.bincount(true * size + decoded, minlength=size**2).reshape(size, size) / len(true)
    shares = shares[:, linear_sum_assignment(-shares)[1] if order is None else order]
    accuracy = np.trace(shares)
    chance = shares.sum(0) @ shares.sum(1)
    return {
        "accuracy": accuracy,
        "kappa": (accuracy - chance) / (1 - chance) if chance < 1 else np.nan,
    }

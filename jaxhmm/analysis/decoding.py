"""What a fit says about data, its own or new: their states, likelihood and residuals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import side_by_side
from jaxhmm.analysis.fitted import Fitted, affordable
from jaxhmm.analysis.steps import best_path, one_step_ahead, state_probabilities
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.posterior.draws import mean_of


def by_step(fit: Fitted, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """[step, state] probabilities averaged over the posterior, and the best path at its mean."""
    draws = fit.draws_for(data)
    models = affordable(draws, len(data.values))
    total, path = side_by_side(
        lambda: sum(part.sum(0) for part in state_probabilities(models, data)),
        lambda: best_path(mean_of(draws), data),
    )
    return total / len(models.transition), path


def state_columns(probabilities: np.ndarray, path: np.ndarray) -> dict[str, np.ndarray]:
    columns = {f"p_state_{i}": x for i, x in enumerate(probabilities.T, 1)}
    return {"state": probabilities.argmax(1) + 1, "viterbi": path + 1} | columns


def scores(fit: Fitted, data: Dataset) -> pd.DataFrame:
    """Each sequence's likelihood, averaged over the posterior."""
    models = affordable(fit.draws_for(data), len(data.values))
    starts = data.starts
    parts = one_step_ahead(models, data)
    by_draw = np.concatenate([np.add.reduceat(part.log_score, starts, 1) for part in parts])
    observed = np.add.reduceat(~np.isnan(data.values).all(1), starts, dtype=int)
    total = logsumexp(np.nan_to_num(by_draw, nan=-np.inf, neginf=-np.inf), 0) - np.log(len(by_draw))
    return pd.DataFrame({"sequence": data.names, "steps": observed, "log_likelihood": total})


def residuals(fit: Fitted, data: Dataset) -> dict[str, np.ndarray]:
    """[step] normal scores of each observation within its forecast from the earlier steps."""
    model = mean_of(fit.draws_for(data))
    (ahead,) = one_step_ahead(as_batch(model), data)
    rng = np.random.default_rng(fit.settings.seed)
    found: dict[str, np.ndarray] = {}
    for outcome, family, values in zip(
        data.outcomes, outcomes_of(model.emission), data.by_outcome(), strict=True
    ):
        y = np.nan_to_num(values).reshape(-1, *family.event_shape)
        if model.transition.ndim == 2:
            parts: Any = [family.bracket(y)]
        else:
            parts = [
                member(family, i).bracket(own) for i, own in enumerate(np.split(y, data.starts[1:]))
            ]
        if parts[0] is None:
            continue
        bracket = map(np.concatenate, zip(*parts, strict=True))
        below, through = (
            np.einsum("tk,tkc->tc", ahead.states[0], x.reshape(len(x), fit.states, -1))
            for x in bracket
        )
        # A discrete value takes a random place within its own probability.
        share = np.clip(below + rng.random(below.shape) * (through - below), 1e-16, 1 - 1e-16)
        normal = np.where(np.isnan(values), np.nan, ndtri(share))
        found |= dict(zip(outcome.columns, normal.T, strict=True))
    return found

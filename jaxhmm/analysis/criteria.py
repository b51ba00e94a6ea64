"""Information criteria, and the log-likelihoods by step from which ArviZ makes its own."""

import jax
import numpy as np
from scipy.special import logsumexp

from jaxhmm.analysis.fitted import Fitted, affordable
from jaxhmm.analysis.form import constrained
from jaxhmm.analysis.steps import log_scores, surprise_of_best_path
from jaxhmm.inference.general.subjects import Places

_MOST_UNITS = 2048  # with more steps than this, neighbours are left out together


def parameter_count(fit: Fitted) -> int:
    """The free parameters. Of subjects, it counts the group's and not their own."""
    model = jax.tree.map(np.asarray, fit.model)
    with jax.enable_x64(True):
        _, constraints = constrained(model, fit.data, fit.settings.shared, fit.settings.fix)
        count = Places.of(constraints.coordinates(model)).common.size
    for coefficients, _ in fit.drawn.groups or []:  # effects, and the triangles of covariances
        rows, terms, size = coefficients.shape[2:]
        count += rows * size * (2 * terms + size - 1) // 2
    return int(count)


def modelled_steps(fit: Fitted) -> np.ndarray:
    """[step]: whether it adds anything to the likelihood."""
    is_observed = fit.data.observed.any(1)
    return np.asarray(
        is_observed if fit.data.known is None else is_observed | (fit.data.known >= 0)
    )


def of_point(
    log_likelihood: float, parameters: int, steps: int, surprise: float
) -> dict[str, float]:
    """AIC, BIC and ICL. `surprise` is minus the log posterior probability of the best path."""
    bic = float(np.log(steps) * parameters - 2 * log_likelihood)
    return {"aic": 2 * parameters - 2 * log_likelihood, "bic": bic, "icl": bic + 2 * surprise}


def surprise(fit: Fitted) -> float:
    return surprise_of_best_path(fit.model, fit.data)


def waic(fit: Fitted, steps: np.ndarray) -> float:
    """On the scale of AIC, from the one-step forecasts of the steps in that mask."""
    models = affordable(fit.drawn.for_the_data, len(steps))
    scores = np.concatenate([part[:, steps] for part in log_scores(models, fit.data)])
    fitted = logsumexp(scores, 0) - np.log(len(scores))
    return float(-2 * (fitted - scores.var(0, ddof=1)).sum())


def pointwise(fit: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """[chain, draw, unit] log P(unit | its sequence's earlier steps), and each unit's first step.

    They sum to each draw's log-likelihood. A unit is one step, or a few in a row in long data.
    """
    draws = fit.drawn.for_the_data
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
    steps = np.flatnonzero(modelled_steps(fit))
    firsts = steps[:: -(-len(steps) // _MOST_UNITS)]
    units = [np.add.reduceat(part, firsts, 1) for part in log_scores(flat, fit.data)]
    return np.concatenate(units).reshape(*draws.transition.shape[:2], -1), firsts

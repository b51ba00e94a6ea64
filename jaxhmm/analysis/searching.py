"""Finding the main mode: for a point fit, and for the chains to start around."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.fitted import Settings
from jaxhmm.analysis.steps import state_probabilities
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import FitWarning, InputError
from jaxhmm.inference.point.em import em
from jaxhmm.inference.point.em_steps import maximise_emission, pose
from jaxhmm.inference.point.gradient import optimise
from jaxhmm.inference.point.point_fit import PointFit
from jaxhmm.model.coordinates import held_entries
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import unchecked
from jaxhmm.model.prior import Prior, check_prior

_RIVAL = 3.0  # a mode whose log density is within this of the best holds much of the posterior
_SPREAD = 8.0  # the starts' variance, over that of the posterior given the path


def _quietly(function: Any, *arguments: Any, **options: Any) -> PointFit:
    """The fit's troubles are reported later, in the table's own terms."""
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fit: PointFit = function(*arguments, **options)
    return fit


def _search(blank: HMM, y: Sequences, prior: Prior | None, seed: int) -> PointFit:
    """Roughly, and with no effects of covariates."""
    key, plain = jax.random.key(seed), blank.replace(effects=None)
    return _quietly(em, key, plain, y, prior=prior, max_iterations=200, tolerance=0.01)


def point_fit(
    blank: HMM, y: Sequences, prior: Prior | None, settings: Settings, rough: bool = False
) -> PointFit:
    if settings.method == "em" and not rough:
        return _quietly(
            em, jax.random.key(settings.seed), blank, y, prior=prior, max_iterations=5000
        )
    near = _search(blank, y, prior, settings.seed)
    if rough and blank.effects is None:
        return near
    fit = _quietly(
        optimise, unchecked(HMM, **vars(near.model) | {"effects": blank.effects}), y, prior=prior
    )
    # Its starts are those of the search, moved by what the last climb added.
    ends = near.start_objectives + fit.objective - near.objective
    return dataclasses.replace(fit, start_models=near.start_models, start_objectives=ends)


def modes(blank: HMM, y: Sequences, prior: Prior, settings: Settings) -> HMM:
    """A mode for each chain: the best, and any that rival it, so that R-hat can show them."""
    free = Prior(initial=1.0).with_initial(blank)  # a stationary start would slow each M step
    try:
        check_prior(prior, free, for_mode=True)
    except InputError:
        prior = Prior(transition=np.sign(prior.transition))
    fit = _search(free, y, prior, settings.seed)
    gaps = fit.objective - fit.start_objectives
    near = np.flatnonzero(np.abs(gaps) < _RIVAL)
    distinct = near[np.unique(np.round(gaps[near] * 5), return_index=True)[1]]
    if len(distinct) > settings.chains:
        distinct = distinct[np.arange(settings.chains) * len(distinct) // settings.chains]
    return member(fit.start_models, np.resize(distinct, settings.chains))


@compiled()
def _refitted(models: HMM, y: Sequences, prior: Prior, weights: Array) -> HMM:
    def one(model: HMM, weights: Array) -> HMM:
        problem, model, _ = pose(model, y, prior, held_entries(model))
        return maximise_emission(model, problem, problem.data.statistics(model.emission, weights))

    return jax.vmap(one)(models, weights)


def dispersed(centres: HMM, blank: HMM, y: Sequences, seed: int) -> HMM:
    """Starts a few posterior sds from their modes, by a bootstrap with heavy weights."""
    rng = np.random.default_rng(seed)
    # In the form of the fit's own draws, so that decoding can use the same compiled program.
    like_draws = (
        unchecked(HMM, **vars(centres) | {"initial": None}) if blank.initial is None else centres
    )
    weights = np.concatenate(list(state_probabilities(like_draws, y)))
    counts = weights.sum(1)[..., None] * centres.transition
    weights *= rng.gamma(1 / _SPREAD, _SPREAD, (*weights.shape[:2], 1))
    emission = jax.device_get(_refitted(centres, y, Prior(), weights).emission)

    def rows(counts: np.ndarray) -> np.ndarray:
        gammas = rng.gamma(1 + counts / _SPREAD)
        return np.asarray(gammas / gammas.sum(-1, keepdims=True))

    initial = None if blank.initial is None else rows(len(y) * np.asarray(centres.initial))
    effects = jax.tree.map(lambda x: np.zeros((len(weights), *x.shape)), blank.effects)
    return jax.device_get(
        centres.replace(
            transition=rows(counts), emission=emission, initial=initial, effects=effects
        )
    )

"""What a fit says about data, its own or new: their states, likelihood and residuals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm.analysis.contradictions import refuse_impossible
from jaxhmm.analysis.fitted import Fitted, affordable, results_of
from jaxhmm.analysis.steps import best_path, one_step_ahead, sequence_scores, state_probabilities
from jaxhmm.analysis.subjects import draws_for, draws_of_seen, places_in_fit, scores_as_new_subjects
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.limits import blocks_of
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import is_built_in, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.autoregression import given_history
from jaxhmm.model.predictors.by_step import emission_by_step
from jaxhmm.posterior.draws import mean_of


class Decoded(NamedTuple):
    """Probabilities are averaged over the posterior, and the path is that at its mean."""

    smoothed: np.ndarray  # [step, state]
    filtered: np.ndarray  # [step, state]
    path: np.ndarray  # [step]

    def columns(self) -> dict[str, np.ndarray]:
        found = {"state": self.smoothed.argmax(1) + 1, "viterbi": self.path + 1}
        found |= {f"p_state_{i}": x for i, x in enumerate(self.smoothed.T, 1)}
        return found | {f"filtered_{i}": x for i, x in enumerate(self.filtered.T, 1)}


def by_step(fit: Fitted, data: Dataset) -> Decoded:
    draws = draws_for(fit, data)
    models = affordable(draws, len(data.values))
    # Filtering takes the most room, so it comes before the other results take any.
    filtered, smoothed, path = results_of(
        data,
        lambda: state_probabilities(models, data, is_smoothed=False),
        lambda: state_probabilities(models, data, is_smoothed=True),
        lambda: best_path(mean_of(draws), data),
    )
    if (path < 0).any():
        refuse_impossible(data, mean_of(draws))
    return Decoded(smoothed, filtered, path)


def scores(fit: Fitted, data: Dataset) -> pd.DataFrame:
    """Each sequence's likelihood, averaged over the posterior, and over a new subject's offsets."""
    by_draw = sequence_scores(affordable(draws_of_seen(fit, data), len(data.values)), data)
    total = logsumexp(by_draw, 0) - np.log(len(by_draw))
    if fit.subjects is not None and (is_new := places_in_fit(fit, data) < 0).any():
        is_new = is_new if data.columns.by_subject else is_new[data.subject_of_sequence]
        total = np.where(is_new, scores_as_new_subjects(fit, data), total)
    observed = np.add.reduceat(data.observed.any(1), data.starts, dtype=int)
    return pd.DataFrame({"sequence": data.names, "steps": observed, "log_likelihood": total})


def families_at(model: HMM, data: Dataset, steps: np.ndarray) -> list[Emission]:
    """Each outcome's NumPy family. An array that varies has those steps as its first axis."""
    if model.transition.ndim == 3:
        return outcomes_of(member(model.emission, data.sequence_of_step[steps]))
    if not model.terms_on("emission"):
        return outcomes_of(model.emission)
    with jax.enable_x64(True):
        emission = emission_by_step(model, data.sequences().covariates[steps])
    return outcomes_of(jax.device_get(emission))


def _families_by_history(model: HMM, data: Dataset) -> Iterator[list[Emission]]:
    """Each outcome's family at every step, for each history of states that it depends on."""
    for history in model.chain.tied.histories:
        with jax.enable_x64(True):
            given = jax.device_get(given_history(model, data.sequences().covariates, history))
        yield families_at(given, data, np.arange(len(data.values)))


def residuals(fit: Fitted, data: Dataset) -> dict[str, np.ndarray]:
    """[step] normal scores of each observation within its forecast from the earlier steps."""
    model = mean_of(draws_for(fit, data))
    (ahead,) = one_step_ahead(as_batch(model), data)
    rng = np.random.default_rng(fit.settings.seed)
    found: dict[str, np.ndarray] = {}
    by_history = list(_families_by_history(model, data))
    for i, (outcome, values) in enumerate(zip(data.outcomes, data.by_outcome(), strict=True)):
        families = [every[i] for every in by_history]
        y = np.nan_to_num(values).reshape(-1, *families[0].event_shape)
        blocks = [_forecast_bracket(families, ahead.states[0], y, x) for x in blocks_of(len(y))]
        if blocks[0] is None:
            continue
        below, through = np.concatenate(blocks, 1)
        # A discrete value takes a random place within its own probability.
        share = np.clip(below + rng.random(below.shape) * (through - below), 1e-16, 1 - 1e-16)
        normal = np.where(np.isnan(values), np.nan, ndtri(share))
        found |= dict(zip(outcome.columns, normal.T, strict=True))
    return found


def _forecast_bracket(families: list[Emission], weights: Any, y: np.ndarray, steps: slice) -> Any:
    """[2, step, column] at those steps, from each history's family and [step, state, history]."""
    y = y[steps]
    brackets = [_bracket(_at(family, steps), y) for family in families]
    if brackets[0] is None:
        return None
    shape = (len(families), 2, len(y), weights.shape[1], -1)
    return np.einsum("tkh,hbtkc->btc", weights[steps], np.reshape(brackets, shape))


def _at(family: Emission, steps: slice | int) -> Emission:
    parameters = parameters_of(family)
    arrays = [p.value[steps] if p.value.ndim > p.axes else p.value for p in parameters]
    return with_values(family, arrays)


@np.errstate(divide="ignore", invalid="ignore")  # a missing value's stand-in may be unsupported
def _bracket(family: Emission, y: np.ndarray) -> Any:
    """A user's family need not expect parameters with an axis of time, so it gets one step's."""
    parameters = parameters_of(family)
    if all(p.value.ndim == p.axes for p in parameters) or is_built_in(type(family)):
        return family.bracket(y)
    parts = [_at(family, step).bracket(y[step, None]) for step in range(len(y))]
    return None if parts[0] is None else tuple(map(np.concatenate, zip(*parts, strict=True)))

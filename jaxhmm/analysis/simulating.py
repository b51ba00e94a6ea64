"""New data from a fit, as a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.blank_data import blank_data
from jaxhmm.analysis.feedback import (
    lacks_covariates,
    recipe_of,
    steps_of,
    subject_by_step,
    variables_of,
)
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.analysis.model_file import checked_lengths, checked_times, long_table
from jaxhmm.analysis.population import Population
from jaxhmm.data.tables.covariates import Covariate, restored
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.predictors.subject_models import simulate_by_subject
from jaxhmm.model.predictors.unrolling import Recipe, Steps, unroll
from jaxhmm.model.simulation import simulate_steps

_DRAWS_FOR_THE_GROUP = 512

_by_subject = compiled("steps")(simulate_by_subject)


@compiled("recipe")
def _with_feedback(key: Array, model: HMM, steps: Steps, *, recipe: Recipe) -> tuple[Array, Array]:
    return unroll(key, model, recipe, steps)[:2]


def given_covariates(data: Dataset) -> list[Covariate]:
    """Those that a simulation or a forecast cannot make itself."""
    return [x for x in data.columns.covariates if not data.columns.is_outcome(x.name)]


def layout_of(
    fit: Fitted, length: int | Sequence[int] | None, times: Any, sequences: int
) -> Dataset:
    """The steps to simulate if no table gives them: the fitted data's, or those that were asked."""
    data = fit.data
    if length is None and times is None:
        if sequences > 1:
            raise InputError(
                f"--sequences needs --{'times' if data.columns.continuous else 'length'}"
            )
        return data
    if not data.columns.by_subject and (needed := given_covariates(data)):
        option = "--times" if data.columns.continuous else "--length"
        raise InputError(
            f"this model needs {listed([x.name for x in needed])} at each step. Give a table of "
            f"them with --covariates in place of {option}, or neither for those of the fitted data"
        )
    if length is not None and times is None and not data.columns.continuous:
        return blank_data(data.columns, checked_lengths(length, sequences))
    times = checked_times(data.columns.continuous, times, length, "--length")
    blank = blank_data(data.columns, checked_lengths(len(times), sequences))
    return dataclasses.replace(
        blank, intervals=np.tile(np.diff(times, prepend=times[0]), sequences)
    )


def simulated(fit: Fitted, data: Dataset, seed: int) -> pd.DataFrame:
    """From the fit's `model`, with the lengths and covariates of `data`. Any subjects are new."""
    seed = whole_number("seed", seed, 0, 2**63 - 1)
    model = fit.model
    if fit.subjects is not None:
        group = Population.of(fit.drawn, data, _DRAWS_FOR_THE_GROUP).mean()
        shape = (*group.centres.shape[:2], group.roots.shape[2])
        links = group.links_at(np.random.default_rng(seed).standard_normal(shape))
        model = member(group.with_subjects(links), 0)

    recipe = recipe_of(data)
    steps = len(data.values)
    with jax.enable_x64(True):
        key = jax.random.key(seed)
        if data.columns.by_subject:
            drawn = _by_subject(key, model, data.lengths, steps=steps)
        elif recipe.has_feedback:
            drawn = _with_feedback(key, model, steps_of(data, is_replicate=False), recipe=recipe)
        else:
            covariates = data.sequences().covariates
            drawn = simulate_steps(key, model, data.lengths, steps, None, covariates)
    states, values = jax.device_get(drawn)
    if not np.isfinite(values).all():
        raise InputError("the simulated values grow without bound, as a lag's effect above 1 makes")

    columns = fit.data.columns
    further = _covariate_columns(data)
    is_subject = columns.by_subject or columns.is_multilevel
    if columns.subject and not is_subject:
        is_subject = bool(matches(columns.subject, columns.keys[:1])) and len(columns.keys) == 1
        if not is_subject:
            further[columns.subject] = _new(subject_by_step(data))
    keys = [x for x in columns.keys if not matches(x, list(further))]
    time = None if matches(columns.time or "", list(further)) else columns.time
    table = long_table(columns.outcomes, states, values, data.lengths, keys, time, further)
    if data.intervals is not None:  # the time column follows the keys
        elapsed = pd.Series(data.intervals).groupby(data.sequence_of_step).cumsum()
        table.isetitem(max(len(keys), 1), elapsed.to_numpy())
    for outcome, lacks in zip(columns.outcomes, lacks_covariates(data).T, strict=True):
        for name in outcome.columns if lacks.any() else ():
            table[name] = table[name].mask(lacks)
    if is_subject:
        table.isetitem(0, _new(data.sequence_of_step))
    return table


def _new(subjects: np.ndarray) -> np.ndarray:
    """Names that are not taken for those of the fitted subjects."""
    return np.char.add("new ", (subjects + 1).astype(str))


def _covariate_columns(data: Dataset) -> dict[str, Any]:
    """By name, the [step] values of the given covariates, as the user writes them."""
    covariates = data.columns.covariates
    if not covariates:
        return {}
    if data.columns.by_subject:
        values = restored(covariates, np.asarray(data.covariates))[data.sequence_of_step]
    else:
        values = variables_of(data)
    found = {}
    for covariate, x in zip(covariates, values.T, strict=True):
        if covariate in given_covariates(data):
            labels = np.array([*covariate.categories, None], object)
            is_label = bool(covariate.categories)
            found[covariate.name] = labels[np.nan_to_num(x, nan=-1).astype(int)] if is_label else x
    return found

"""A table's data as `unroll` takes them."""

import numpy as np

from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.variables import Variables
from jaxhmm.model.predictors.unrolling import Recipe, Steps


def recipe_of(data: Dataset) -> Recipe:
    columns = data.columns
    names = tuple(x.name for x in columns.covariates) if columns.designs else ()
    outcomes = [name for outcome in columns.outcomes for name in outcome.columns]
    return Recipe(
        columns.designs, names, tuple(next(iter(matches(x, outcomes)), None) for x in names)
    )


def variables_of(data: Dataset) -> np.ndarray:
    """[step, variable]. Where a covariate is missing, it takes its sequence's next value."""
    if data.variables is None:
        return np.empty((len(data.values), 0))
    return Variables(data.columns, data.variables, data.lengths).seen_by("transition")


def subject_by_step(data: Dataset) -> np.ndarray:
    if data.subject_of_sequence is None:
        return np.zeros(len(data.values), int)
    return np.asarray(data.subject_of_sequence[data.sequence_of_step])


def steps_of(data: Dataset, is_replicate: bool) -> Steps:
    """A replicate of the data keeps their first outcomes, which the likelihood takes as given."""
    position = np.arange(len(data.values)) - data.starts[data.sequence_of_step]
    lags = [
        lag
        for design in data.columns.designs
        for name, lag in design.variables
        if data.columns.is_outcome(name) and design.target.startswith("emission")
    ]
    return Steps(
        variables=variables_of(data),
        subject=subject_by_step(data),
        begins=position == 0,
        like=np.nan_to_num(data.sequences().values) if is_replicate else None,
        is_kept=is_replicate & (position < max(lags, default=0)),
    )

"""A table's data as `unroll` takes them."""

import numpy as np

from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.targets import MOVE_TARGETS, outcome_of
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
    """[step, variable]. In a gap, those that the transitions read take the row that ends it."""
    if data.variables is None:
        return np.empty((len(data.values), 0))
    filled = Variables(data.columns, data.variables, data.lengths).seen_by("transition")
    of_moves = {
        name for x in data.columns.designs if x.target in MOVE_TARGETS for name, _ in x.variables
    }
    return np.where([x.name in of_moves for x in data.columns.covariates], filled, data.variables)


def lacks_covariates(data: Dataset) -> np.ndarray:
    """[step, outcome]: whether one of its terms is missing, even if every outcome were there."""
    lacks = np.zeros((len(data.values), len(data.outcomes)), bool)
    for design in data.columns.designs:
        if (outcome := outcome_of(design.target, data.outcomes)) is not None:
            get = Variables(data.columns, variables_of(data), data.lengths).getter(design.target)
            for name, lag in design.variables:
                if not data.columns.is_outcome(name):
                    lacks[:, outcome] |= np.isnan(get(name, lag))
    return lacks


def subject_by_step(data: Dataset) -> np.ndarray:
    if data.subject_of_sequence is None:
        return np.zeros(len(data.values), int)
    return np.asarray(data.subject_of_sequence[data.sequence_of_step])


def further_covariates(intervals: np.ndarray | None, subjects: np.ndarray) -> np.ndarray:
    """[step, column], as they follow the designs' columns in `Dataset.sequences`."""
    return np.column_stack([x for x in (intervals, subjects) if x is not None])


def steps_of(data: Dataset, is_replicate: bool) -> Steps:
    """A replicate of the data keeps their first outcomes, which the likelihood takes as given."""
    position = data.position_of_step
    lags = [
        lag
        for design in data.columns.designs
        for name, lag in design.variables
        if data.columns.is_outcome(name) and design.target.startswith("emission")
    ]
    return Steps(
        variables=variables_of(data),
        further=further_covariates(data.intervals, subject_by_step(data)),
        begins=position == 0,
        like=np.nan_to_num(data.sequences().values) if is_replicate else None,
        is_kept=is_replicate & (position < max(lags, default=0)),
    )

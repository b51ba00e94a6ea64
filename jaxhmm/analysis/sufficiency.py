"""Refusing a table that says too little for a fit, whose prior would then pass for an estimate."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhmm.analysis.contradictions import place_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError, listed
from jaxhmm.model.families.family import Reads
from jaxhmm.model.parameters import parameters_of, with_values


def check_data(data: Dataset, states: int) -> None:
    for outcome, values in zip(data.outcomes, data.by_outcome(), strict=True):
        if pd.isna(values).all():
            raise InputError(f"{outcome.name} has no values")
    observed = (~np.isnan(data.values)).any(1)
    if observed.sum() < states:
        raise InputError(f"{states} states are more than the {observed.sum()} steps with data")
    if states > 1 and np.bincount(data.sequence_of_step[observed]).max() < 2:
        raise InputError(
            "every sequence has only one step with data, so there are no moves from which to "
            "estimate transitions. --sequence must name a column that a sequence's rows share, "
            "and --wide a range of several columns"
        )
    _check_variation(data, states)


def check_densities(data: Dataset) -> None:
    """After a failed fit, name a value to which a family without `supports` gives no density."""
    for outcome, values in zip(data.outcomes, data.by_outcome(), strict=True):
        blank = outcome.blank(1)
        if blank.is_conjugate:
            continue
        # At the blank's shape of 1, a density can be finite just where it is not at any other.
        arrays = [p.transform.shifted(p.value, 0.5) for p in parameters_of(blank)]
        y = jnp.asarray(values).reshape(-1, *blank.event_shape)
        densities = with_values(blank, arrays).log_density(y)
        is_impossible = ~np.isfinite(densities[:, 0]) & ~np.isnan(values).any(1)
        if is_impossible.any():
            step = int(is_impossible.argmax())
            raise InputError(
                f"{outcome.name} is {listed([f'{x:g}' for x in values[step]])} at "
                f"{place_of(data, step)}, where the "
                f"{outcome.family} family has no finite log-density"
            )


def _check_variation(data: Dataset, states: int) -> None:
    """A constant has no sd, and cannot tell states apart. Its rate or share can be estimated."""
    constant = []
    for outcome, values in zip(data.outcomes, data.by_outcome(), strict=True):
        seen = values[~np.isnan(values[:, 0])]
        if outcome.kind.reads is Reads.COLUMNS:  # only the shares tell the states apart
            seen = seen[seen.any(1)]
            seen = seen / np.abs(seen).sum(1, keepdims=True)
        if (seen == seen[:1]).all():
            constant.append(outcome.name)
            is_number = outcome.kind.reads is Reads.NUMBER
            if is_number and outcome.blank(1).accepts(np.array([[0.5]])).all():  # not a count
                raise InputError(
                    f"{outcome.name} is always {seen[0, 0]:.15g}, so it has no variation to "
                    "estimate. Check the column, or leave it out"
                )
    if states > 1 and len(constant) == len(data.outcomes):
        raise InputError(
            f"there is no variation in {listed(constant)}, so nothing tells the states apart"
        )

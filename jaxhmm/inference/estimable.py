"""Data that say nothing about a parameter, whose prior or start would then pass for an estimate."""

import warnings

import numpy as np

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import FitWarning, InputError
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, sequence_count, values_of
from jaxhmm.model.parameters import parameters_of


def warn_without_moves(model: HMM, y: Data) -> None:
    """A mixture can be fitted in this way, so it is not refused."""
    if model.states > 1 and is_concrete(y) and len(values_of(y)) == sequence_count(y):
        warnings.warn(
            "Every sequence has one step, so the data hold no moves, and the transition matrix "
            "is not estimated from any.",
            FitWarning,
            stacklevel=4,
        )


def check_variation(model: HMM, y: Data) -> None:
    """Refuse a constant measurement, whose default prior would have to make up a scale."""
    if not is_concrete(y):
        return
    columns = np.asarray(values_of(y), float).reshape(len(values_of(y)), -1)
    first = 0
    for family in outcomes_of(model.emission):
        distinct = columns[:, first][~np.isnan(columns[:, first])]
        has_spread = (
            any(p.transform.has_unit for p in parameters_of(family))
            and len(parameters_of(family)) > 1
        )
        if has_spread and len(distinct) and np.ptp(distinct) == 0:
            where = f" in column {first}" * (columns.shape[1] > 1)
            raise InputError(
                f"y is always {distinct[0]:g}{where}, so it has no variation to estimate an sd from"
            )
        first += int(np.prod(family.event_shape))

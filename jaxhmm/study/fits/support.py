"""Simulated data that the fitted family cannot have."""

import numpy as np

from jaxhmm.model.families.family import Emission


@np.errstate(invalid="ignore")
def refusals_of(y: np.ndarray, emission: Emission) -> dict[int, str]:
    """By the place of a replicate in [replicate, step, ...] values, what is wrong with it."""
    found = {}
    for place, values in enumerate(y):
        is_wrong = ~np.isnan(values) & ~np.asarray(emission.accepts(values))
        if is_wrong.any():
            column = int(is_wrong.reshape(len(values), -1).any(0).argmax())
            found[place] = f"the fitted family needs each value to be {emission.support(column)}"
    return found

"""The precision that a scenario's data need."""

from typing import Any

import numpy as np

from jaxhmm._jax import rounding
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.study.truth.truth import Truth


def rounding_of(truth: Truth, dtype: Any) -> float:
    """How far `dtype` would move a data set, in sds of an observation."""
    emission = truth.model.emission
    if truth.subjects is not None:  # a subject far from the centre
        far = [
            np.abs(p.value) + 3 * x.root.max() + np.abs(x.of_kinds).max()
            if p.transform.has_unit
            else p.value
            for p, x in zip(parameters_of(emission), truth.subjects.spreads[1:], strict=False)
        ]
        emission = with_values(emission, far)
    return rounding.over_steps(emission.rounding(dtype), truth.layout.steps)


def may_reach_far(truth: Truth) -> bool:
    """Whether its own values do not tell how large its numbers get."""
    model = truth.model
    has_amounts = not all(p.transform.is_row for p in parameters_of(model.emission))
    return bool(model.columns_needed) or (truth.prior is not None and has_amounts)

"""Standard errors of any function of a point fit's parameters."""

import jax
import numpy as np

from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import with_values

_STEP = 1e-5  # in standard errors


def nearby_models(model: HMM, covariance: np.ndarray) -> HMM:
    """[1 + axis] NumPy models: the estimate, and a short step along each axis of its covariance.

    An entry on the boundary, whose variance is NaN, stays where it is.
    """
    covariance = np.nan_to_num(covariance)
    sds = np.sqrt(np.diagonal(covariance))
    units = np.where(sds > 0, sds, 1)
    variances, axes = np.linalg.eigh(covariance / units / units[:, None])
    is_real = variances > 1e-14
    steps = _STEP * (axes[:, is_real] * np.sqrt(variances[is_real])).T * sds
    steps = np.vstack([np.zeros(len(sds)), steps])

    arrays = jax.tree.leaves(model)
    parts = np.split(steps, np.cumsum([x.size for x in arrays])[:-1], 1)
    return with_values(
        model, [x + part.reshape(-1, *x.shape) for x, part in zip(arrays, parts, strict=True)]
    )


@np.errstate(invalid="ignore")  # at an endless stay
def standard_error(values: np.ndarray) -> np.ndarray:
    """From a function's [1 + axis, ...] values at the `nearby_models`."""
    return np.asarray(np.linalg.norm(values[1:] - values[0], axis=0) / _STEP)

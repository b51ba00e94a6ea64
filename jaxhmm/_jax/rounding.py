"""How far rounding to a type of float moves numbers, in units of their own sd."""

from typing import Any

import numpy as np

NEGLIGIBLE = 1e-4  # sds. Beyond this, float64 is used where that is possible
TOLERABLE = 1e-3  # sds. Beyond this, a result would be wrong

# The smallest and the largest sd whose square, and its sums, a type can hold.
SCALES = {np.dtype(np.float32): (1e-15, 1e12), np.dtype(np.float64): (1e-100, 1e100)}

_SAMPLED = 4096


def of_values(size: Any, sd: Any, dtype: Any, xp: Any = np) -> Any:
    """The largest error among values of this `size` and `sd`; inf if an sd is out of range.

    `xp` is NumPy, or `jax.numpy` for traced values.
    """
    smallest, largest = SCALES[np.dtype(dtype)]
    size, sd = xp.abs(xp.asarray(size, float)), xp.asarray(sd, float)
    errors = np.finfo(dtype).epsneg * size / xp.maximum(sd, smallest)
    return xp.where((sd < smallest) | (sd > largest), np.inf, errors).max(initial=0)


def of_column(values: np.ndarray, states: int, dtype: Any) -> float:
    """For [time] data from an unknown model with that many states.

    A stretch of the sorted values that holds half a state's share is about 1.35 of its sds wide.
    """
    values = values[np.isfinite(values)].astype(float)
    if len(values) < 2:
        return 0.0
    if np.ptp(values) > SCALES[np.dtype(dtype)][1]:
        return np.inf
    ordered = np.sort(values[:: len(values) // _SAMPLED + 1])
    span = min(max(len(ordered) // (2 * states), 5), len(ordered) - 1)
    sizes, widths = np.abs(ordered[span:]), ordered[span:] - ordered[:-span]
    distinct = widths > 4 * np.spacing(sizes)  # 0.1 + 0.2 is a tie with 0.3
    return of_values(sizes[distinct], widths[distinct] / 1.35, dtype)


def of_covariates(values: np.ndarray, dtype: Any) -> float:
    """For [row, covariate] values. A regression squares their distance from zero."""
    values = np.asarray(values, float)
    sd = values.std(0)
    distance = np.abs(values.mean(0)[sd > 0]) / sd[sd > 0]
    return of_values(distance**2 / 30, 1, dtype)


def over_steps(error: float, steps: int) -> float:
    """Long data pin a mean down more finely, so that the same error matters more."""
    return error * max(1, steps**0.5 / 100)

"""B-splines as R's bs() makes them, for NumPy and for JAX."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def knots_for(values: np.ndarray, df: int, degree: int) -> tuple[float, ...]:
    """The two ends of the [step] values, with df - degree evenly spaced quantiles between."""
    return tuple(np.quantile(values, np.linspace(0, 1, df - degree + 2)).tolist())


def basis(x: Any, knots: Sequence[float], degree: int, xp: Any) -> list[Any]:
    """The [step] columns, without the first, which the intercept makes redundant.

    Beyond the outer knots a spline keeps its value at the nearer one. A polynomial would grow
    without bound where there were no data.
    """
    t = [knots[0]] * degree + list(knots) + [knots[-1]] * degree
    x = xp.where(xp.isfinite(x), xp.clip(x, t[0], t[-1]), xp.nan)

    def is_within(i: int) -> Any:
        is_last = t[i] < t[i + 1] == t[-1]  # it includes its upper end
        return (x >= t[i]) & ((x <= t[i + 1]) if is_last else (x < t[i + 1]))

    def ramp(i: int, order: int) -> Any:
        width = t[i + order] - t[i]
        return (x - t[i]) / width if width else 0 * x

    # The recursion of Cox and de Boor.
    columns = [1.0 * is_within(i) for i in range(len(t) - 1)]
    for order in range(1, degree + 1):
        columns = [
            ramp(i, order) * columns[i] + (1 - ramp(i + 1, order)) * columns[i + 1]
            for i in range(len(columns) - 1)
        ]
    return columns[1:]

"""Refusing terms whose effects cannot be estimated: constant ones, and collinear ones."""

from collections.abc import Sequence

import numpy as np

from jaxhmm.errors import InputError, listed

_LEAST_RESIDUAL = 1e-4  # the part of a standardised column that the earlier ones do not explain


def scale_of(name: str, values: np.ndarray) -> float:
    """The range of a [step] column with two values, and otherwise its sd."""
    distinct = np.unique(values)
    if len(distinct) < 2 or np.ptp(distinct) < 1e-12 * np.abs(distinct).max():
        raise InputError(f"{name} is constant where it can act, so it has no effect to estimate")
    with np.errstate(over="ignore"):
        scale = float(np.ptp(distinct) if len(distinct) == 2 else values.std())
    if not 0 < scale < np.inf:
        raise InputError(f"{name} is too large or too small to compute with. Change its unit")
    return scale


def check_independent(names: Sequence[str], columns: np.ndarray) -> None:
    """Refuse the first of the standardised [step, column] values that follows from earlier ones."""
    design = np.column_stack([np.ones(len(columns)), columns])
    triangle = np.asarray(np.linalg.qr(design, "r"))
    residuals = np.abs(np.diagonal(triangle)) / np.sqrt(len(columns))
    for i, name in enumerate(names, 1):
        if i < len(residuals) and residuals[i] >= _LEAST_RESIDUAL:
            continue
        weights = np.linalg.solve(triangle[:i, :i], triangle[:i, i])[1:]
        causes = [x for x, w in zip(names, weights, strict=False) if abs(w) > _LEAST_RESIDUAL]
        raise InputError(
            f"{name} follows from {listed(causes) or 'a constant'}, so their effects cannot be "
            "told apart. Leave one out"
        )

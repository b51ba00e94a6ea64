"""Terms whose effects are hard to tell apart, or impossible: constant and collinear ones."""

from collections.abc import Sequence

import numpy as np

from jaxhmm.errors import InputError, listed

# The part of a standardised column that the earlier ones do not explain. Rounding in the table can
# leave the first, but a power of a column that they have already is exact.
_LEAST_RESIDUAL = 1e-4
_LEAST_RESIDUAL_IF_DERIVED = 1e-6
_LEAST_VARIANCE = 0.1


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


def check_independent(
    names: Sequence[str], columns: np.ndarray, is_derived: Sequence[bool] = ()
) -> None:
    """Refuse the first of the standardised [step, column] values that follows from earlier ones.

    `is_derived` marks the columns that read no variable which the earlier ones do not.
    """
    design = np.column_stack([np.ones(len(columns)), columns])
    triangle = np.asarray(np.linalg.qr(design, "r"))
    residuals = np.abs(np.diagonal(triangle)) / np.sqrt(len(columns))
    for i, name in enumerate(names, 1):
        least = _LEAST_RESIDUAL_IF_DERIVED if is_derived and is_derived[i - 1] else _LEAST_RESIDUAL
        if i < len(residuals) and residuals[i] >= least:
            continue
        weights = np.linalg.solve(triangle[:i, :i], triangle[:i, i])[1:]
        causes = [x for x, w in zip(names, weights, strict=False) if abs(w) > _LEAST_RESIDUAL]
        raise InputError(
            f"{name} follows from {listed(causes) or 'a constant'}, so their effects cannot be "
            "told apart. Leave one out"
        )


def stretch_of(columns: np.ndarray, is_shared: Sequence[bool]) -> np.ndarray:
    """[column, column]: from coefficients of similar size to those of [step, column] terms.

    It is the identity, unless some combination of the terms hardly varies. A year and its square
    then need huge coefficients to make an ordinary curve, and both the prior and the optimiser must
    allow for that. Shared terms are kept apart from the others.
    """
    stretch = np.eye(columns.shape[1])
    for group in (np.flatnonzero(is_shared), np.flatnonzero(np.logical_not(is_shared))):
        sds = columns[:, group].std(0)
        standard = (columns[:, group] - columns[:, group].mean(0)) / sds / np.sqrt(len(columns))
        _, spreads, axes = np.linalg.svd(standard, full_matrices=False)
        extra = np.maximum(np.sqrt(_LEAST_VARIANCE) / spreads - 1, 0)
        stretch[np.ix_(group, group)] += (axes.T * extra) @ axes * sds[:, None] / sds
    return stretch

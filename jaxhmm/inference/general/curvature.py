"""Second derivatives of an objective, from central differences of its exact gradient."""

import numpy as np

from jaxhmm.inference.general.objective import Objective

_STEP = 1e-4  # coordinates are in units of one observation, so the error is about its square


def information_along(objective: Objective, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[direction, coordinate]: how fast the gradient at `x` falls along each direction."""
    return slope_and_information(objective, x, directions)[1]


def slope_and_information(
    objective: Objective, x: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient at `x` too, which seldom takes another tile."""
    slopes = objective.slopes(x + _STEP * np.vstack([-directions, directions, 0 * x]))
    before, after = np.split(slopes[:-1], 2)
    return slopes[-1], (before - after) / (2 * _STEP)


def with_eigenvalues_above(matrices: np.ndarray, least: float) -> np.ndarray:
    """The nearest symmetric matrices that are so, such as an information away from a maximum."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.asarray((vectors * np.maximum(values, least)[..., None, :]) @ vectors.mT)

"""Second derivatives of an objective, from central differences of its exact gradient."""

import numpy as np

from jaxhmm.inference.general.objective import Objective

_STEP = 1e-4  # coordinates are in units of one observation, so the error is about its square


def information_along(objective: Objective, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[direction, coordinate]: how fast the gradient at `x` falls along each direction."""
    slopes = objective.slopes(x + _STEP * np.concatenate([-directions, directions]))
    return np.asarray(slopes[: len(directions)] - slopes[len(directions) :]) / (2 * _STEP)


def with_eigenvalues_above(matrices: np.ndarray, least: float) -> np.ndarray:
    """The nearest symmetric matrices that are so, such as an information away from a maximum."""
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.asarray((vectors * np.maximum(values, least)[..., None, :]) @ vectors.mT)

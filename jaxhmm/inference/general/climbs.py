"""Two ways to climb from a tile of points to the maxima nearest to them: BFGS, and EM."""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.inference.general.objective import Objective, Weights

_LONGEST_STEP = 2.0  # in any coordinate
_SHORTEST_STEP = 1e-10
_RECENT = 15  # iterations
_STEPS_IN_AN_M_STEP = 3
_FURTHEST_EXTRAPOLATION = 1024.0

ValueAndSlope = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Climbed(NamedTuple):
    """Where each point of a tile has got to.

    Attributes:
        x: [point, coordinate].
        value: [point] objectives.
        converged: [point]: whether no entry of the gradient exceeds the tolerance.
        iterations: How many the tile has run.
    """

    x: np.ndarray
    value: np.ndarray
    converged: np.ndarray
    iterations: Any


class Climber:
    """Climbs one tile, and remembers the curvature that it has met.

    Args:
        objective: What is maximised.
        moves: [coordinate]: false for those that stay where they are.
    """

    def __init__(self, objective: Objective, moves: np.ndarray) -> None:
        self.objective = objective
        self.moves = moves
        # Coordinates are in units of one observation, so a state's visits are its information.
        visits = max(objective.steps / objective.template.states, 1)
        self.covariance = np.tile(np.eye(moves.sum()) / visits, (objective.width, 1, 1))

    @np.errstate(all="ignore")  # a trial can lie where nothing is finite
    def _bfgs(
        self, function: ValueAndSlope, x: np.ndarray, iterations: int, tolerance: float
    ) -> Climbed:
        """Each iteration tries one step from each point. A step that fails is shortened."""
        x = x.copy()
        value, slope = function(x)
        slope = slope[:, self.moves]
        length = np.ones(len(x))
        recent = collections.deque[np.ndarray](maxlen=_RECENT + 1)
        for iteration in range(iterations + 1):
            is_flat = np.abs(slope).max(1, initial=0) <= tolerance
            is_stuck = (length < _SHORTEST_STEP) | ~np.isfinite(value)
            recent.append(value)
            # At its present pace, a point that is left behind would not catch up with the leader.
            ahead = (value - recent[0]) * (iterations - iteration) / _RECENT
            is_left_behind = (iteration > _RECENT) & (value + ahead < value.max() - 1)
            is_left_behind &= self.objective.has_rivals
            if iteration == iterations or (is_flat | is_stuck | is_left_behind).all():
                break
            step = np.einsum("pij,pj->pi", self.covariance, slope)
            step /= np.maximum(np.abs(step).max(1, keepdims=True) / _LONGEST_STEP, 1)
            step *= length[:, None]
            trial = x.copy()
            trial[:, self.moves] += step
            new_value, new_slope = function(trial)
            new_slope = new_slope[:, self.moves]

            expected = (step * slope).sum(1)
            rises = (new_value >= value + 1e-4 * expected) & ~is_flat & ~is_stuck
            is_curved = self._learn(step, slope - new_slope, rises)
            x[rises] = trial[rises]
            value = np.where(rises, new_value, value)
            slope = np.where(rises[:, None], new_slope, slope)
            length = np.where(
                rises, np.where(is_curved, 1, np.minimum(3 * length, 1e3)), length / 4
            )
        # Rounding can hide the last gains, and then no step is short enough.
        return Climbed(x, value, (is_flat | is_stuck) & np.isfinite(value), iteration)

    def _learn(self, step: np.ndarray, change: np.ndarray, rises: np.ndarray) -> np.ndarray:
        """The update of Broyden, Fletcher, Goldfarb and Shanno, where the objective is concave."""
        curvature = (step * change).sum(1)
        sizes = np.linalg.norm(step, axis=1) * np.linalg.norm(change, axis=1)
        is_curved = rises & (curvature > 1e-8 * sizes)
        step = step[is_curved]
        change = change[is_curved] / curvature[is_curved, None]
        image = np.einsum("pij,pj->pi", self.covariance[is_curved], change)
        factor = 1 / curvature[is_curved] + (change * image).sum(1)
        half = step[:, :, None] * (factor[:, None] * step / 2 - image)[:, None]
        self.covariance[is_curved] += half + half.swapaxes(1, 2)
        return np.asarray(is_curved)

    def m_step(
        self, x: np.ndarray, weights: Weights, steps: int = _STEPS_IN_AN_M_STEP
    ) -> np.ndarray:
        """Raise the expected complete log-likelihood, which raises the likelihood too."""
        complete = functools.partial(self.objective.complete, weights=weights)
        return self._bfgs(complete, x, steps, 1e-7).x

    def plain_em(self, x: np.ndarray, iterations: int) -> np.ndarray:
        for _ in range(iterations):
            x = self.m_step(x, self.objective.expect(x)[1])
        return x

    def gradient(self, x: np.ndarray, iterations: int, tolerance: float) -> Climbed:
        """BFGS on the objective itself."""
        return self._bfgs(self.objective.value_and_slope, x, iterations, tolerance)

    @np.errstate(all="ignore")
    def em(self, x: np.ndarray, iterations: int, tolerance: float) -> Climbed:
        """EM, extrapolated after every second step (SQUAREM; Varadhan and Roland 2008)."""
        furthest = np.full((len(x), 1), 4.0)
        gain = np.full(len(x), np.inf)
        value, weights = self.objective.expect(x)
        for iteration in range(0, iterations + 1, 3):
            slope = self.objective.complete(x, weights)[1][:, self.moves]
            converged = (np.abs(slope).max(1, initial=0) <= tolerance) | (gain < tolerance**2 / 10)
            if iteration + 3 > iterations or (converged | ~np.isfinite(value)).all():
                break
            first = self.m_step(x, weights)
            second = self.plain_em(first, 1)

            move = first - x
            bend = second - first - move
            ratio = np.linalg.norm(move, axis=1) / np.linalg.norm(bend, axis=1)
            ratio = np.clip(np.nan_to_num(ratio[:, None], nan=1), 1, furthest)
            far = self.plain_em(x + 2 * ratio * move + ratio**2 * bend, 1)
            pays = (self.objective.expect(far)[0] >= self.objective.expect(second)[0])[:, None]
            furthest = np.where(pays, np.where(ratio == furthest, 4, 1) * furthest, ratio / 4)
            furthest = np.clip(furthest, 2, _FURTHEST_EXTRAPOLATION)

            x = np.where(converged[:, None], x, np.where(pays, far, second))
            before = value
            value, weights = self.objective.expect(x)
            gain = value - before
        return Climbed(x, value, converged & np.isfinite(value), iteration)

"""The search for the main mode of any model, from many guesses at its states."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import member
from jaxhmm.inference.general.climbs import Climbed, Climber
from jaxhmm.inference.general.guesses import Guesser, as_weights
from jaxhmm.inference.general.objective import Objective
from jaxhmm.inference.point.point_fit import SAME_OPTIMUM
from jaxhmm.model.hmm import HMM

_MOST_STARTS, _FEWEST_STARTS = 128, 16
_CELLS_OF_ALL_STARTS = 2**20
_STEPS_TO_A_START = 15
_FIRST_ITERATIONS = 6  # of EM, after which the best starts go on
_SHARE_THAT_GOES_ON = 1 / 3
_ROUGH_ITERATIONS, _ROUGH_TOLERANCE = 90, 0.02
_MOST_RENEWALS = 4
_PEAK = math.log(1e6)  # a density this far above that of all the data has collapsed

Method = Callable[[Climber, np.ndarray, int, float], Climbed]


class Ends(NamedTuple):
    """Where starts ended. Each array has the start as its first axis.

    Attributes:
        x: The coordinates.
        models: The models there.
        value: The objective.
        collapsed: [state]: whether its density is on its way to infinity.
    """

    x: np.ndarray
    models: HMM
    value: np.ndarray
    collapsed: np.ndarray

    def ranked(self) -> "Ends":
        """From the best to the worst. One that has collapsed is no maximum, so it comes last."""
        is_unusable = self.collapsed.any(1) | ~np.isfinite(self.value)
        return member(self, np.lexsort((-self.value, is_unusable)))


def _joined(parts: Sequence[Ends]) -> Ends:
    joined: Ends = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    return joined


class ModeSearch:
    """Many short climbs, longer ones from the best of them, and then renewals of the leader.

    Args:
        objective: Its template has the same emissions in every state, fitted to all the data.
        method: `Climber.em` or `Climber.gradient`.
        moves: [coordinate]: false for those that stay at the template.
        rng: The source of the starts' variety.
    """

    def __init__(
        self, objective: Objective, method: Method, moves: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.objective = objective
        self.method = method
        self.moves = moves
        self.copies = objective.template.chain.tied

        origin = objective.at_the_template()
        value, weights = jax.device_get(objective.expect(origin))
        self.is_possible = bool(np.isfinite(value[0]))
        self.possible = jax.tree.map(lambda x: x[0] > 0, weights)
        self.pooled_peaks = objective.models_and_peaks(origin)[1][0].max(1, keepdims=True)

        data = jax.device_get(objective.data)
        values = (
            data.values if data.present is None else np.where(data.present, data.values, np.nan)
        )
        values = values.reshape(len(values), -1)[: objective.steps]
        self.guesser = Guesser(values, self.copies.states, rng)

    def ends_at(self, objective: Objective, x: np.ndarray, value: np.ndarray) -> Ends:
        models, peaks = objective.models_and_peaks(x)
        return Ends(x, models, value, (peaks > self.pooled_peaks + _PEAK).any(1))

    def shares(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        """[time, state] probabilities at one point."""
        by_copy = np.asarray(objective.expect(objective.tiles(x[None])[0])[1].states)[0]
        return np.asarray(
            by_copy[: objective.steps] @ np.eye(self.copies.states)[self.copies.owner]
        )

    def _begun(self, guesses: Sequence[np.ndarray]) -> Ends:
        """One tile of starts, after a few iterations of EM."""
        objective = self.objective
        weights = as_weights(objective.tiles(np.stack(guesses))[0], self.copies, self.possible)
        climber = Climber(objective, self.moves)
        x = climber.m_step(objective.at_the_template(), jax.device_put(weights), _STEPS_TO_A_START)
        x = climber.plain_em(x, _FIRST_ITERATIONS)
        return member(self.ends_at(objective, x, objective.expect(x)[0]), slice(len(guesses)))

    def climbed(self, starts: np.ndarray) -> Ends:
        """From [start, coordinate] points to near their maxima."""
        parts = []
        for tile in self.objective.tiles(starts):
            climber = Climber(self.objective, self.moves)
            end = self.method(climber, tile, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE)
            parts.append(self.ends_at(self.objective, end.x, end.value))
        return member(_joined(parts), slice(len(starts))).ranked()

    def _renewed(self, leader: np.ndarray, tries_labels: bool) -> Ends:
        width = self.objective.width
        shares = self.shares(self.objective, leader)
        guesses = self.guesser.relabelled(shares) if tries_labels else []
        count = -(-(len(guesses) + width // 2 + 1) // width) * width
        guesses += [self.guesser.reseeded(shares) for _ in range(count - len(guesses))]
        begun = _joined([self._begun(guesses[i : i + width]) for i in range(0, count, width)])
        return self.climbed(begun.ranked().x[:width])

    def run(self, tries_labels: bool) -> Ends:
        """The ends, with the best first.

        Args:
            tries_labels: Whether anything but the data tells the states apart.
        """
        width = self.objective.width
        if self.copies.states == 1:
            return self.climbed(self._begun([np.ones((self.objective.steps, 1))]).x)
        starts = np.clip(_CELLS_OF_ALL_STARTS // self.objective.cells, _FEWEST_STARTS, _MOST_STARTS)
        tiles = -(-starts // width)
        begun = [self._begun([self.guesser.fresh() for _ in range(width)]) for _ in range(tiles)]
        going_on = width * math.ceil(tiles * _SHARE_THAT_GOES_ON)
        ends = self.climbed(_joined(begun).ranked().x[:going_on])
        for _ in range(_MOST_RENEWALS):
            best = ends.value[0]
            ends = _joined([ends, self._renewed(ends.x[0], tries_labels)]).ranked()
            if abs(ends.value[0] - best) < 10 * SAME_OPTIMUM:
                break
        return ends

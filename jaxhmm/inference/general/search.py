"""The search for the main mode of any model, from many guesses at its states."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import member
from jaxhmm.inference.general.climbs import Climbed, Climber
from jaxhmm.inference.general.guesses import Guesser, as_weights
from jaxhmm.inference.general.objective import Objective, Weights, in_threads
from jaxhmm.inference.point.problem import COLLAPSED_PEAK
from jaxhmm.model.hmm import HMM

_MOST_STARTS = 128
_FEWEST_STARTS = 16
_CELLS_OF_ALL_STARTS = 2**21
_THREADS = 2
_STEPS_TO_A_START = 15
_FIRST_ITERATIONS = 6  # of EM, after which the best starts go on
_SHARE_THAT_GOES_ON = 1 / 4
_ROUGH_ITERATIONS = 120
_ROUGH_TOLERANCE = 0.02
_LEADERS = 4  # different maxima that are renewed
_MOST_RENEWALS = 12
_CELLS_OF_ALL_RENEWALS = 2**17
_PATIENCE = 4  # renewals that find nothing better, if there are many maxima
_SAME_MAXIMUM = 0.05
_TOLERANCE = 1e-4  # of the gradient. Towards a boundary, it is about what is left to gain
_NARROW = math.log(100)


class Ends(NamedTuple):
    """Where starts ended. Each array has the start as its first axis.

    Attributes:
        x: The coordinates.
        models: The models there.
        value: The objective.
        collapsed: [state]: whether its density is on its way to infinity.
        is_doubtful: Whether a state is so narrow that it may be, though it has not got far yet.
    """

    x: np.ndarray
    models: HMM
    value: np.ndarray
    collapsed: np.ndarray
    is_doubtful: np.ndarray

    def ranked(self) -> "Ends":
        """From the best to the worst. One that has collapsed is no maximum, so it comes last."""
        is_unusable = self.collapsed.any(1) | ~np.isfinite(self.value)
        return member(self, np.lexsort((-self.value, is_unusable)))

    @property
    def is_settled(self) -> bool:
        """Whether most of the ranked ends agree on the best."""
        return bool((np.abs(self.value - self.value[0]) < _SAME_MAXIMUM).mean() > 0.5)

    def leaders(self) -> np.ndarray:
        """[leader, coordinate]: the best few of the ranked ends that differ."""
        is_new = np.abs(np.diff(self.value, prepend=np.inf)) > _SAME_MAXIMUM
        is_new[1:] &= ~self.collapsed[1:].any(1)
        return np.asarray(self.x[is_new][:_LEADERS])


def joined(parts: Sequence[Ends]) -> Ends:
    whole: Ends = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    return whole


class Survey(NamedTuple):
    """What the data allow, as seen from an objective's template. Each has the point in front.

    Attributes:
        is_possible: Whether the objective is finite there.
        possible: `Weights` of masks, false for the states and moves that are ruled out.
        pooled_peaks: [outcome, 1] highest log-densities.
    """

    is_possible: np.ndarray
    possible: Weights
    pooled_peaks: np.ndarray

    @classmethod
    def of(cls, objective: Objective) -> "Survey":
        origin = objective.at_the_template()
        values, weights = jax.device_get(objective.expect(origin))
        peaks = objective.models_and_peaks(origin)[1].max(2, keepdims=True)
        return cls(np.isfinite(values), jax.tree.map(lambda x: x > 0, weights), peaks)


class ModeSearch:
    """Many short climbs, longer ones from the best of them, and then renewals of the leader.

    Args:
        objective: Its template has the same emissions in every state, fitted to all the data.
        moves: [coordinate]: false for those that stay at the template.
        rng: The source of the starts' variety.
        survey: Of the objective, for one point.
    """

    def __init__(
        self, objective: Objective, moves: np.ndarray, rng: np.random.Generator, survey: Survey
    ) -> None:
        self.objective = objective
        self.rng = rng
        self.moves = moves
        coordinates = objective.target.coordinates
        self.is_effect = coordinates.where(lambda p: p.name.startswith(("effects", "terms")))
        self.is_free_of_units = self.is_effect | coordinates.where(
            lambda p: not p.transform.has_unit
        )
        self.copies = objective.template.chain.tied
        self.possible = survey.possible
        self.pooled_peaks = survey.pooled_peaks

    @functools.cached_property
    def guesser(self) -> Guesser:
        data: Any = self.objective.data
        values = (
            data.values if data.present is None else np.where(data.present, data.values, np.nan)
        )
        values = values.reshape(len(values), -1)[: self.objective.steps]
        return Guesser(values, self.copies.states, self.rng)

    def ends_at(self, objective: Objective, x: np.ndarray, value: np.ndarray) -> Ends:
        models, peaks = objective.models_and_peaks(x)
        collapsed = (peaks > self.pooled_peaks + COLLAPSED_PEAK).any(1)
        is_narrow = (peaks > self.pooled_peaks + _NARROW).any((1, 2))
        return Ends(x, models, value, collapsed, is_narrow & ~collapsed.any(1))

    def refined(self, model: HMM, method: str, iterations: int) -> tuple[Ends, Climbed]:
        """One end, from a climb in coordinates that are centred on a model and scaled to it."""
        ends, last = self.polished(self.objective.around(model), method, iterations)
        return member(ends, slice(1)), last

    def polished(self, objective: Objective, method: str, iterations: int) -> tuple[Ends, Climbed]:
        """A tile of ends, from the templates of an `objective` to the last digits."""
        climber = Climber(objective, self.moves)
        climb = climber.em if method == "em" else climber.gradient
        last = climb(objective.at_the_template(), iterations, _TOLERANCE)
        return self.ends_at(objective, last.x, last.value), last

    def confirmed(self, ends: Ends) -> Ends:
        """The ranked ends, with a leader that has been followed until it stops or collapses."""
        while ends.is_doubtful[0]:
            end, _ = self.refined(member(ends.models, 0), "gradient", _ROUGH_ITERATIONS)
            x = self.objective.vector_of(member(end.models, 0))
            end = end._replace(x=x[None], is_doubtful=np.array([False]))
            ends = joined([end, member(ends, slice(1, None))]).ranked()
        return ends

    def shares(self, objective: Objective, x: np.ndarray) -> np.ndarray:
        """[time, state] probabilities at one point."""
        by_copy = np.asarray(objective.expect(objective.tiles(x[None])[0])[1].states)[0]
        return np.asarray(
            by_copy[: objective.steps] @ np.eye(self.copies.states)[self.copies.owner]
        )

    def _begun(self, guesses: Sequence[np.ndarray], has_effects: bool = True) -> Ends:
        """One tile of starts, after a few iterations of EM."""
        weights = as_weights(self.objective.tiles(np.stack(guesses))[0], self.copies, self.possible)
        return member(self.begun_at(weights, has_effects), slice(len(guesses)))

    def begun_at(self, weights: Weights, has_effects: bool = True) -> Ends:
        """The same, from a full tile of the E steps that guesses stand in for."""
        objective = self.objective
        climber = Climber(objective, self.moves & (has_effects | ~self.is_effect))
        x = climber.m_step(objective.at_the_template(), jax.device_put(weights), _STEPS_TO_A_START)
        x = climber.plain_em(x, _FIRST_ITERATIONS)
        return self.ends_at(objective, x, objective.expect(x)[0])

    def climbed_tile(self, starts: Sequence[np.ndarray]) -> Ends:
        """One tile of points, taken to near their maxima."""
        tile = self.objective.tiles(np.stack(starts))[0]
        climber = Climber(self.objective, self.moves)
        end = climber.gradient(tile, _ROUGH_ITERATIONS, _ROUGH_TOLERANCE)
        return member(self.ends_at(self.objective, end.x, end.value), slice(len(starts)))

    def _by_tiles(self, work: Callable[[Any], Ends], items: Any) -> Ends:
        """`work` of each tile of the items, with a few tiles at a time. The ends are ranked."""
        width = self.objective.width
        calls = [functools.partial(work, items[i : i + width]) for i in range(0, len(items), width)]
        rounds = [calls[i : i + _THREADS] for i in range(0, len(calls), _THREADS)]
        return joined([ends for calls in rounds for ends in in_threads(*calls)]).ranked()

    def climbed(self, starts: np.ndarray) -> Ends:
        """From [start, coordinate] points to near their maxima."""
        return self._by_tiles(self.climbed_tile, starts)

    def _first_ends(self) -> Ends:
        """Half the starts begin without effects, which might only fit the errors of their guess."""
        width = self.objective.width
        starts = np.clip(_CELLS_OF_ALL_STARTS // self.objective.cells, _FEWEST_STARTS, _MOST_STARTS)
        tiles = math.ceil(starts / width / 2)
        best = []
        for has_effects in (False, True):
            guesses = [self.guesser.fresh() for _ in range(tiles * width)]
            begun = self._by_tiles(functools.partial(self._begun, has_effects=has_effects), guesses)
            best.append(begun.x[: width * math.ceil(tiles * _SHARE_THAT_GOES_ON)])
        return self.climbed(np.concatenate(best))

    def _renewed(self, leaders: np.ndarray, tries_labels: bool) -> Ends:
        """The ends from one tile of new guesses near the leaders, and one of jolts to them."""
        width = self.objective.width
        shares = [self.shares(self.objective, x) for x in leaders]
        guesses = self.guesser.relabelled(shares[0]) if tries_labels else []
        count = math.ceil(len(guesses) / width + 1) * width - len(guesses)
        guesses += [self.guesser.reseeded(shares[i % len(shares)]) for i in range(count)]
        guessed = self._by_tiles(self._begun, guesses).x[:width]

        jolted = self.objective.tiles(leaders)[0]
        sizes = 10 ** self.rng.uniform(-0.7, 0.3, (width, 1))
        is_jolted = self.moves & (
            self.rng.random(jolted.shape) < self.rng.uniform(0.2, 1, (width, 1))
        )
        # Far out on a link, as at a probability near 0, the objective is too flat to climb.
        jolted = np.where(is_jolted & self.is_free_of_units, np.clip(jolted, -5, 5), jolted)
        jolted = jolted + is_jolted * sizes * self.rng.standard_normal(jolted.shape)
        return self.climbed(np.concatenate([guessed, jolted]))

    def run(self, tries_labels: bool) -> Ends:
        """The ends, with the best first. The more they disagree, the longer the search goes on.

        Args:
            tries_labels: Whether anything but the data tells the states apart.
        """
        if self.copies.states == 1:
            return self.climbed(self._begun([np.ones((self.objective.steps, 1))]).x)
        ends = self.confirmed(self._first_ends())
        patience = 1 if ends.is_settled else _PATIENCE
        in_vain = 0
        affordable = np.clip(_CELLS_OF_ALL_RENEWALS // self.objective.cells, 2, _MOST_RENEWALS)
        for _ in range(affordable):
            best = ends.value[0]
            renewed = self._renewed(ends.leaders(), tries_labels and not in_vain)
            ends = self.confirmed(joined([ends, renewed]).ranked())
            in_vain = in_vain + 1 if abs(ends.value[0] - best) < _SAME_MAXIMUM else 0
            if in_vain == patience:
                break
        return ends

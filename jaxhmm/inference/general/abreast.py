"""The search on many data sets at once, from a fixed number of starts each.

Each point of a tile has a data set of its own, so a tile is full even where a data set has only
one point left to climb. No point's result depends on the others in its tile.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member, stacked
from jaxhmm._jax.compiling import compiled
from jaxhmm.inference.general.climbs import Climbed
from jaxhmm.inference.general.guesses import as_weights
from jaxhmm.inference.general.objective import Objective, Target, finite_only, side_by_side_in_lanes
from jaxhmm.inference.general.search import Ends, ModeSearch, joined
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations

_SHARE_THAT_GOES_ON = 3 / 8

Result = TypeVar("Result")


@dataclass(frozen=True)
class Abreast(Objective):
    """Its own `target` and `data` are those of its first point.

    Attributes:
        members: The objective of each point. Without any, all points have that first one.
    """

    members: tuple[Objective, ...] = ()

    @classmethod
    def joining(cls, members: Sequence[Objective]) -> "Abreast":
        first = members[0]
        return cls(first.target, first.data, first.constraints, tuple(members))

    @functools.cached_property
    def arguments(self) -> tuple[Target, Observations]:
        """Each point gets a copy of its own, so that one program serves every kind of tile."""
        found: tuple[Target, Observations]
        if not self.members:  # such a tile is seldom used twice
            alone = (self.target, self.data)
            found = jax.tree.map(lambda x: np.broadcast_to(x, (self.width, *np.shape(x))), alone)
            return found
        own = itertools.islice(itertools.cycle(self.members), self.width)
        found = jax.device_put(stacked((x.target, x.data) for x in own))
        return found

    @property
    def width(self) -> int:
        """Twice the usual, since there are points enough, and so few lanes hardly vectorise."""
        return 2 * super().width

    def value_and_slope(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By a program of its own, whose compiling pays over many data sets."""
        return finite_only(*jax.device_get(_value_and_slope(*self.arguments, x)))

    @property
    def has_rivals(self) -> bool:
        return not self.members


@compiled()
def _value_and_slope(targets: Target, data: Observations, tile: Array) -> tuple[Array, Array]:
    def at(x: Array, target: Target, data: Observations) -> Array:
        strategy = side_by_side_in_lanes(len(tile))
        return target.log_likelihood(x, data, strategy) + target.log_prior(x)

    return jax.vmap(jax.value_and_grad(at))(tile, targets, data)


def of_each(work: Callable[[Objective], Result], objectives: Sequence[Objective]) -> list[Result]:
    """One point's result for each objective, from `work` on a tile. `Abreast` ones share tiles."""
    if not objectives or not isinstance(objectives[0], Abreast):
        return [member(work(x), 0) for x in objectives]
    width = objectives[0].width
    found = []
    for first in range(0, len(objectives), width):
        tile = objectives[first : first + width]
        results = work(Abreast.joining(tile))
        found += [member(results, point) for point in range(len(tile))]
    return found


def _side_by_side(searches: Sequence[ModeSearch]) -> ModeSearch:
    """One whose tile has a point for each of them."""
    together = copy.copy(searches[0])
    together.objective = Abreast.joining([x.objective for x in searches])
    together.pooled_peaks = np.stack([x.pooled_peaks for x in searches])
    return together


def _for_each(
    work: Callable[[ModeSearch, list[ModeSearch], list[Any]], Result],
    searches: Sequence[ModeSearch],
    items: Sequence[Sequence[Any]],
) -> list[list[Result]]:
    """For each search, the one-point result of each of its items.

    `work` is given a full tile: the searches as one, the same one by one, and their items.
    """
    jobs = [(i, item) for i, own in enumerate(items) for item in own]
    width = searches[0].objective.width
    found: list[list[Result]] = [[] for _ in searches]
    for first in range(0, len(jobs), width):
        tile = jobs[first : first + width]
        full = [tile[i % len(tile)] for i in range(width)]
        owners = [searches[i] for i, _ in full]
        results = work(_side_by_side(owners), owners, [item for _, item in full])
        for point, (i, _) in enumerate(tile):
            found[i].append(member(results, slice(point, point + 1)))
    return found


def _begun(
    together: ModeSearch, owners: list[ModeSearch], guesses: list[np.ndarray], has_effects: bool
) -> Ends:
    weights = [
        as_weights(x[None], own.copies, own.possible)
        for own, x in zip(owners, guesses, strict=True)
    ]
    return together.begun_at(jax.tree.map(lambda *x: np.concatenate(x), *weights), has_effects)


def climbed_abreast(searches: Sequence[ModeSearch], starts: Sequence[Any]) -> list[Ends]:
    """For each search, the ranked ends from its [start, coordinate] points."""
    ends = _for_each(lambda together, _, points: together.climbed_tile(points), searches, starts)
    return [joined(own).ranked() for own in ends]


def _promising(
    searches: Sequence[ModeSearch], guesses: list[list[np.ndarray]], has_effects: bool = True
) -> list[np.ndarray]:
    """For each search, the [start, coordinate] best of its guesses after a few steps of EM."""
    begun = _for_each(functools.partial(_begun, has_effects=has_effects), searches, guesses)
    return [joined(x).ranked().x[: math.ceil(len(x) * _SHARE_THAT_GOES_ON)] for x in begun]


def searched_abreast(
    searches: Sequence[ModeSearch], starts: int, tries_labels: Sequence[bool]
) -> list[Ends]:
    """For each search, its ends with the best first.

    Args:
        searches: Of one model, with `Abreast` objectives.
        starts: How many each has. All get a few steps of EM, and the best go on.
        tries_labels: For each, whether anything but the data tells the states apart.
    """
    first = searches[0]
    if first.copies.states == 1:
        guesses = [[np.ones((x.objective.steps, 1))] for x in searches]
        return climbed_abreast(searches, _promising(searches, guesses))
    # Half begin without effects, which might only fit the errors of their guess.
    without = math.ceil(starts / 2) if (first.is_effect & first.moves).any() else 0
    points = [
        _promising(
            searches, [[x.guesser.fresh() for _ in range(count)] for x in searches], has_effects
        )
        for count, has_effects in ((without, False), (starts - without, True))
        if count
    ]
    found = climbed_abreast(searches, list(map(np.concatenate, zip(*points, strict=True))))
    if tried := np.flatnonzero(tries_labels).tolist():
        own = [searches[i] for i in tried]
        guesses = [
            x.guesser.relabelled(x.shares(x.objective, found[i].x[0]))
            for i, x in zip(tried, own, strict=True)
        ]
        for i, others in zip(tried, climbed_abreast(own, _promising(own, guesses)), strict=True):
            found[i] = joined([found[i], others]).ranked()
    return [x.confirmed(ends) for x, ends in zip(searches, found, strict=True)]


def refined_abreast(
    searches: Sequence[ModeSearch], models: Sequence[HMM], method: str, iterations: int
) -> list[tuple[Ends, Climbed]]:
    """What `ModeSearch.refined` gives, for each search and its model."""

    def refined(together: ModeSearch, _: Any, objectives: list[Objective]) -> tuple[Ends, Climbed]:
        ends, last = together.polished(Abreast.joining(objectives), method, iterations)
        return ends, last._replace(iterations=np.full(len(objectives), last.iterations))

    centred = [[x.objective.around(model)] for x, model in zip(searches, models, strict=True)]
    return [own[0] for own in _for_each(refined, searches, centred)]

"""Drawing every chain's paths, when each subject has its own model. A subject is then a lane."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import broadcast, each, member
from jaxhmm._jax.generators import subkeys
from jaxhmm.inference.mcmc.pooled_paths import TilePaths
from jaxhmm.inference.mcmc.update import Path
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, Observations, observe_like
from jaxhmm.recursions.strategy import Strategy, choose

_MOST_PADDING = 2  # steps that a bundle holds, for each real one
_SMALL_BUNDLE = 2**15  # steps, whose padding costs less than compiling another bundle


@dataclass(frozen=True)
class BySubject:
    """The subjects in bundles of like length, longest first.

    Attributes:
        bundles: The number of subjects in each, and the steps that it has room for.
    """

    bundles: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, lengths: np.ndarray) -> "BySubject":
        """So that padding at most doubles the work."""
        left, bundles = np.sort(lengths)[::-1], []
        while len(left):
            padded = left[0] * np.arange(1, len(left) + 1)
            count = (padded <= np.maximum(_MOST_PADDING * np.cumsum(left), _SMALL_BUNDLE)).sum()
            bundles.append((int(count), int(left[0])))
            left = left[count:]
        return cls(tuple(bundles))

    def strategy(self, size: int, steps: int, states: int) -> Strategy:
        return dataclasses.replace(choose(size, steps, states), width=size)

    def paths(self, strategy: Strategy, models: HMM, y: Data) -> "SubjectPaths":
        return SubjectPaths(self.bundles, strategy.width, member(models, (0, 0)), y)


def _flat(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


class SubjectPaths:
    """For `size` chains, whose data sets all have the same lengths."""

    def __init__(self, bundles: tuple[tuple[int, int], ...], size: int, like: HMM, y: Data) -> None:
        data, _ = each(functools.partial(observe_like, like), y)
        data, lengths = data._replace(restart=None, length=None), jnp.asarray(y.lengths[0])
        longest_first = jnp.argsort(-lengths)

        def steps_of(subjects: Array, room: int) -> Observations:
            """[member, subject, step]. A subject's last step fills its room."""
            within = jnp.minimum(jnp.arange(room), lengths[subjects, None] - 1)
            starts = jnp.cumsum(lengths) - lengths
            return member(data, (slice(None), starts[subjects, None] + within))

        self.size, self.places = size, jnp.argsort(longest_first)
        self.data = steps_of(jnp.arange(len(lengths)), bundles[0][1])
        self.subjects = jnp.split(longest_first, np.cumsum([count for count, _ in bundles])[:-1])
        self.tiles = []
        for subjects, (count, room) in zip(self.subjects, bundles, strict=True):
            lanes = size * count
            strategy = dataclasses.replace(choose(lanes, room, like.states), width=lanes)
            own = _flat(broadcast(steps_of(subjects, room), size))
            own = own._replace(length=jnp.tile(lengths[subjects], size))
            self.tiles.append(TilePaths(strategy, like, own))

    def draw(self, keys: Array, models: HMM, log_space: bool | None) -> tuple[Path, Array]:
        by_subject, longest = subkeys(keys, len(self.places)).T, self.data.values.shape[2]
        parts = []
        for subjects, tile in zip(self.subjects, self.tiles, strict=True):
            own_keys, own_models = _flat(member((by_subject, models), (slice(None), subjects)))
            path, found = tile.draw(own_keys, own_models, log_space)
            padding = [(0, 0), (0, longest - path.states.shape[1])]
            states = jnp.pad(path.states, padding, constant_values=-1)
            part = (path.counts, path.statistics, states, found)
            parts.append(jax.tree.map(lambda x: x.reshape(self.size, -1, *x.shape[1:]), part))
        counts, statistics, states, found = jax.tree.map(
            lambda *x: jnp.concatenate(x, 1)[:, self.places], *parts
        )
        return Path(counts, statistics, states, self.data), found.all(1)

"""The multilevel Gibbs sampler on a flat batch. Each subject of each chain is a lane."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.batching import batch_size, broadcast, each, member
from jaxhmm.compiling import compiled
from jaxhmm.generators import subkeys
from jaxhmm.inference.gibbs import Schedule
from jaxhmm.inference.tile_data import TileData
from jaxhmm.model import HMM
from jaxhmm.multilevel.updates import Problem, State, draw_parameters
from jaxhmm.numerics import poisoned
from jaxhmm.observations import Observations, observe_like
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import choose

_MOST_PADDING = 2  # steps that a bundle holds, for each real one
_SMALL_BUNDLE = 2**15  # steps, whose padding costs less than compiling another bundle


def bundles(lengths: np.ndarray) -> list[np.ndarray]:
    """The subjects, in groups of like length, so that padding at most doubles the work."""
    order, found = np.argsort(-lengths, kind="stable"), []
    while len(order):
        padded = lengths[order[0]] * np.arange(1, len(order) + 1)
        count = (
            padded <= np.maximum(_MOST_PADDING * np.cumsum(lengths[order]), _SMALL_BUNDLE)
        ).sum()
        found.append(order[:count])
        order = order[count:]
    return found


class _Paths:
    def __init__(self, like: HMM, data: Observations, lengths: np.ndarray, size: int) -> None:
        self.size, self.bundles, self.tiles = size, bundles(lengths), []
        for subjects in self.bundles:
            own, longest = lengths[subjects], int(lengths[subjects].max())
            steps = (np.cumsum(lengths) - lengths)[subjects, None] + jnp.minimum(
                jnp.arange(longest), own[:, None] - 1
            )
            cut = jax.tree.map(lambda x, steps=steps: x[:, steps], data._replace(restart=None))
            width = size * len(subjects)
            strategy = dataclasses.replace(choose(width, longest, like.states), width=width)
            length = jnp.asarray(own[:1] if own.min() == longest else np.tile(own, size), jnp.int32)
            self.tiles.append(
                TileData(Layout(strategy, longest), like, _flat(broadcast(cut, size)), length)
            )

    def draw(self, keys: Array, subjects: HMM) -> Any:
        """From [member, subject] keys and models to their counts, statistics and success."""
        parts = []
        for chosen, tile in zip(self.bundles, self.tiles, strict=True):
            lane_keys, models = _flat(member((keys, subjects), (slice(None), chosen)))
            drawn = tile.draw_path(lane_keys, models, None)
            parts.append(jax.tree.map(lambda x: x.reshape(self.size, -1, *x.shape[1:]), drawn[:3]))
        back = np.argsort(np.concatenate(self.bundles))
        return jax.tree.map(lambda *x: jnp.concatenate(x, 1)[:, back], *parts)


def _flat(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tree)


@compiled("lengths", "schedule", "keep_subjects")
def run_multilevel(
    keys: Array,
    states: State,
    problems: Problem,
    *,
    lengths: tuple[int, ...],
    schedule: Schedule,
    keep_subjects: bool = True,
) -> tuple[HMM, State]:
    """The [member, draw] group-level models and states. Invalid data give NaN."""
    size, like = batch_size(keys, states, problems), member(states.subjects, (0, 0))
    data, valid = each(functools.partial(observe_like, like), problems.y)
    paths = _Paths(like, data, np.array(lengths), size)
    keys, states = broadcast((keys, states), size)

    def summary(states: State) -> tuple[HMM, State]:
        kept = states if keep_subjects else states._replace(subjects=None)  # type: ignore[arg-type]
        return jax.vmap(lambda state: state.group_model)(states), kept

    def sweep(index: Array, carry: Any) -> Any:
        states, kept, possible = carry
        drawn = subkeys(keys, len(lengths) + 1, index)
        counts, statistics, found = paths.draw(drawn[1:].T, states.subjects)
        states = each(draw_parameters, drawn[0], states, problems, counts, statistics)
        # Every sweep is written, and the next one overwrites it unless it is a draw.
        slot = jnp.maximum(index - schedule.warmup, 0) // schedule.thin
        kept = jax.tree.map(lambda rows, x: rows.at[slot].set(x), kept, summary(states))
        return states, kept, possible & found.all(1)

    shapes = jax.eval_shape(summary, states)
    kept = jax.tree.map(lambda x: jnp.zeros((schedule.draws, *x.shape), x.dtype), shapes)
    _, kept, possible = lax.fori_loop(
        0, schedule.sweeps, sweep, (states, kept, broadcast(valid, size))
    )
    result: tuple[HMM, State] = jax.vmap(poisoned, (0, 1))(possible, kept)
    return result

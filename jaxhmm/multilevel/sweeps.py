"""The multilevel Gibbs sampler on a flat batch. Each subject of each chain is a lane."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import conjugate
from jaxhmm.batching import batch_size, broadcast, each, member
from jaxhmm.compiling import compiled
from jaxhmm.generators import subkeys
from jaxhmm.inference.exact import poisoned
from jaxhmm.inference.gibbs import Schedule
from jaxhmm.inference.tile_data import TileData
from jaxhmm.model import HMM
from jaxhmm.multilevel.groups import Group, GroupPrior, RowPrior
from jaxhmm.multilevel.links import links_of, with_links
from jaxhmm.multilevel.subjects import Population, draw_subjects, swap_labels
from jaxhmm.observations import Observations, observe_like
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import choose
from jaxhmm.sequences import Sequences

_MOST_PADDING = 2  # steps that a bundle holds, for each real one
_SMALL_BUNDLE = 2**15  # steps, whose padding costs less than compiling another bundle


class State(NamedTuple):
    subjects: HMM  # with the subject as its first axis
    groups: list[Group]  # for each parameter that varies

    @property
    def group_model(self) -> HMM:
        """The model of a subject at the group's centre, with all covariates at 0."""
        centres = [group.coefficients[:, 0] for group in self.groups]
        return with_links(member(self.subjects, 0), centres)


class Problem(NamedTuple):
    y: Sequences
    designs: list[Array]  # [subject, 1 + covariate] for each parameter that varies
    priors: list[RowPrior]
    initial_prior: Array | None  # the subjects share their initial distribution, if any


def pose(
    model: HMM,
    y: Sequences,
    covariates: tuple[Any, Any],
    prior: GroupPrior,
    estimated: bool = False,
) -> tuple[State, Problem]:
    """Every subject starts at `model`. `covariates` are those of transitions, and of emissions."""
    ones, priors = jnp.ones((len(y), 1), model.transition.dtype), prior.matched(model)
    moves, emits = (
        ones if x is None else jnp.hstack([ones, x.astype(ones.dtype)]) for x in covariates
    )
    designs, links = [moves] + [emits] * (len(priors) - 1), links_of(model)
    groups = [
        p.typical(x, design.shape[1]) for p, x, design in zip(priors, links, designs, strict=True)
    ]
    subjects = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(y), *x.shape)), model)
    initial = jnp.ones_like(model.transition[0]) if estimated else None
    return State(subjects, groups), Problem(y, designs, priors, initial)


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


def _draw_parameters(
    key: Array, state: State, problem: Problem, counts: Any, statistics: Any
) -> State:
    _, designs, priors, initial_prior = problem
    keys = subkeys(key, 2 * len(priors) + 2)
    populations = list(map(Population.of, priors, state.groups, designs))
    subjects = draw_subjects(keys, state.subjects, counts, statistics, populations)
    if initial_prior is not None:
        shared = conjugate.dirichlet(keys[-1], initial_prior + counts.initial.sum(0))
        subjects = subjects.replace(initial=jnp.broadcast_to(shared, counts.initial.shape))
    parts = zip(
        keys[len(priors) : -2], state.groups, priors, links_of(subjects), designs, strict=True
    )
    groups = [
        prior.draw(k, links, design) if links.size else old
        for k, old, prior, links, design in parts
    ]
    populations = list(map(Population.of, priors, groups, designs))
    return State(swap_labels(keys[-2], subjects, counts.initial, populations), groups)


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
        states = each(_draw_parameters, drawn[0], states, problems, counts, statistics)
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

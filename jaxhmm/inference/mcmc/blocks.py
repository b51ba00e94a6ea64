"""Running a batch of chains through a schedule, a block of sweeps at a time.

Every block is a call of one compiled program, however many sweeps and draws there are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm._jax.batching import member, member_or_shared, stacked
from jaxhmm._jax.compiling import compiled
from jaxhmm.inference.mcmc.loop import Run, Span, run_sweeps
from jaxhmm.inference.mcmc.pooled_paths import Arrangement
from jaxhmm.inference.mcmc.sampler import Sampler
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.update import State, Update
from jaxhmm.model.observations import Data, values_of
from jaxhmm.posterior.draws import Drawn

MOST_DRAWS_IN_A_BLOCK = 512

_VALUES_IN_A_BLOCK = 2**19  # that one chain keeps
_WORK_IN_A_BLOCK = 2**25  # sweeps x steps x states of one chain, so that progress shows
_SUBJECT_VALUES, _FEWEST_SUBJECT_DRAWS = 2**23, 50
_WARMUP_PAUSES = 5

_Sweeps = tuple[np.ndarray, np.ndarray]  # of the model's draws, and of the subjects'


class Chains(NamedTuple):
    """A flat batch of data sets, each with its chains.

    Attributes:
        samplers: [data set].
        y: [data set, ...].
        keys: [data set, chain, 2] words.
        states: [data set, chain].
        drawn: [data set, chain, draw], or None before the first sweep.
    """

    samplers: Sampler
    y: Data
    keys: Any
    states: State
    drawn: Drawn | None = None


@dataclass(frozen=True)
class Blocks:
    """How a batch is run.

    Attributes:
        arrangement: How the chains are put into lanes.
        on_device: Whether the draws stay on an accelerator.
    """

    arrangement: Arrangement
    on_device: bool = False

    def advanced(
        self,
        chains: Chains,
        done: Schedule | None,
        schedule: Schedule,
        progress: Callable[[float], None],
    ) -> tuple[Chains, np.ndarray]:
        """Take chains that have run `done` to the end of `schedule`, which is it doubled.

        Returns:
            The chains with the schedule's draws, and [data set] whether any of them failed.
        """
        first = 0 if done is None else done.sweeps
        stride = self._subjects_stride(chains, schedule)
        wanted = schedule.kept(), schedule.kept(stride)
        parts = []
        if done is not None and chains.drawn is not None:
            parts.append(_kept(chains.drawn, (done.kept(), done.kept(stride)), wanted))
        failed = np.zeros(len(chains.keys), bool)
        pauses = _pauses(chains.samplers, schedule)
        for span in _spans(schedule, first, pauses, self._room(chains), _most_sweeps(chains)):
            progress((span.first - first) / (schedule.sweeps - first))
            if span.first in pauses:
                chains = _with_warmup_steps(chains)
            run = self.block(chains, span)
            chains = chains._replace(states=run.state)
            failed |= (np.asarray(run.sweep) < span.stop).any(1)
            sweeps = np.arange(span.warmup + span.thin, span.stop + 1, span.thin)
            parts.append(_kept(run.kept, (sweeps, sweeps), wanted))
        xp: Any = jnp if self.on_device else np
        return chains._replace(drawn=jax.tree.map(lambda *x: xp.concatenate(x, 2), *parts)), failed

    def block(self, chains: Chains, span: Span) -> Run:
        """Its arrays have the axes [data set, chain]."""
        span = Span._make(map(np.int32, span))
        run = _block(chains._replace(drawn=None), span, blocks=self, room=self._room(chains))
        return run if self.on_device else jax.device_get(run)

    def _values_in_a_draw(self, chains: Chains) -> int:
        return sum(x.size for x in jax.tree.leaves(chains.states)) // (chains.keys.size // 2)

    def _room(self, chains: Chains) -> int:
        fitting = _VALUES_IN_A_BLOCK // self._values_in_a_draw(chains)
        return int(np.clip(fitting, 1, MOST_DRAWS_IN_A_BLOCK))

    def _subjects_stride(self, chains: Chains, schedule: Schedule) -> int:
        """Many subjects' own draws are thinned further, so that they fit in memory."""
        values = chains.keys.shape[1] * self._values_in_a_draw(chains)
        return int(-(-schedule.draws // max(_SUBJECT_VALUES // values, _FEWEST_SUBJECT_DRAWS)))


def _kept(drawn: Drawn, sweeps: _Sweeps, wanted: _Sweeps) -> Drawn:
    """Of draws made at those `sweeps`, the ones that are `wanted`."""

    def chosen(draws: Any, sweeps: np.ndarray, wanted: np.ndarray) -> Any:
        (places,) = np.nonzero(np.isin(sweeps, wanted))
        # A slice is free, but would keep a whole block in memory for the sake of a few draws.
        is_all = 0 < len(places) == len(sweeps)
        return member(draws, np.s_[:, :, slice(len(places)) if is_all else places])

    draws, groups = chosen((drawn.draws, drawn.groups), sweeps[0], wanted[0])
    return Drawn(draws, groups, chosen(drawn.subjects, sweeps[1], wanted[1]))


def _most_sweeps(chains: Chains) -> int:
    work = values_of(chains.y).shape[1] * chains.states.model.chain.tied.total
    return int(max(_WORK_IN_A_BLOCK // work, 1))


def _spans(
    schedule: Schedule, first: int, pauses: list[int], room: int, most_sweeps: int
) -> Iterator[Span]:
    thin = schedule.thin
    while first < schedule.sweeps:
        last_kept = schedule.warmup + max(first - schedule.warmup, 0) // thin * thin
        ends = [schedule.sweeps, first + most_sweeps, last_kept + room * thin]
        stop = min(ends + [x for x in pauses if x > first])
        yield Span(first, stop, last_kept, thin)
        first = stop


def _pauses(samplers: Sampler, schedule: Schedule) -> list[int]:
    """The sweeps, in the first half of the warm-up, before which `Update.in_warmup` runs."""
    if all(type(update).in_warmup is Update.in_warmup for update in samplers.updates):
        return []
    sweeps = np.arange(1, _WARMUP_PAUSES + 1) * schedule.warmup // (2 * _WARMUP_PAUSES)
    return [int(x) for x in sweeps if x > 0]


def _with_warmup_steps(chains: Chains) -> Chains:
    samplers, states = jax.device_get((chains.samplers, chains.states))
    changed = []
    for i in range(len(chains.keys)):
        state = member(states, i)
        for update in member_or_shared(samplers, i).updates:
            state = update.in_warmup(state)
        changed.append(state)
    return chains._replace(states=stacked(changed))


@compiled("blocks", "room")
def _block(chains: Chains, span: Span, *, blocks: Blocks, room: int) -> Run:
    shape = chains.keys.shape[:2]

    def for_each_chain(x: Any) -> Any:
        return x if len(x) == 1 else jnp.repeat(x, shape[1], 0)

    def flat(x: Any) -> Any:
        return jax.lax.collapse(jnp.broadcast_to(x, shape + x.shape[2:]), 0, 2)

    run = run_sweeps(
        flat(chains.keys),
        jax.tree.map(flat, chains.states),
        jax.tree.map(for_each_chain, chains.samplers),
        jax.tree.map(for_each_chain, chains.y),
        span,
        arrangement=blocks.arrangement,
        room=room,
    )
    by_data_set: Run = jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), run)
    return by_data_set

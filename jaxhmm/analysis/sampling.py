"""Running the chains until they have converged, or have had their share of time."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, member
from jaxhmm.analysis.fitted import Drawn, Settings
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import InputError
from jaxhmm.inference.mcmc.gibbs import Schedule, run_chains
from jaxhmm.inference.mcmc.subject_paths import run_multilevel
from jaxhmm.inference.mcmc.updates.offsets import Problem, State
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import unchecked
from jaxhmm.model.prior import Prior, stays_scalable
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.matching import orders_like
from jaxhmm.posterior.relabelling import relabel, reordered
from jaxhmm.recursions.arithmetic import surely_scalable

MAX_RHAT, MIN_ESS = 1.01, 400  # Vehtari et al. (2021)

_THINNINGS = (1, 3, 10, 30)
_MOST_EXTRA_WORK = 1.5e9  # chains x sweeps x values x copies, beyond which chains are not extended
_PARAMETER_WORK = 500  # drawing one model's parameters costs about as much as this many steps
_VALUES_IN_A_BLOCK = 2**21
_SUBJECT_VALUES, _FEWEST_SUBJECT_DRAWS = 2**23, 50


class Chains(abc.ABC):
    """Runs in short blocks of one compiled program, however long the chains turn out to be."""

    def __init__(self, start: Any, work_of_a_sweep: int, seed: int) -> None:
        self.current, self.work_of_a_sweep = start, work_of_a_sweep
        self._key, self._blocks = jax.random.key(seed), 0
        self._size = sum(x.size for x in jax.tree.leaves(start))
        sweeps = min(_VALUES_IN_A_BLOCK // self._size, 2**27 // work_of_a_sweep)
        self._schedule = Schedule(int(np.clip(sweeps, 1, 50)), 0, 1)

    @abc.abstractmethod
    def _advance(self, keys: Array) -> Drawn:
        """One block's sweeps, which also moves `current` on."""

    def _finished(self, drawn: Drawn) -> Drawn:
        return drawn

    def _steer(self) -> None:  # noqa: B027
        """Between the blocks of the first half of the warm-up, which need not be exact."""

    def block(self) -> Drawn:
        self._blocks += 1
        count = len(jax.tree.leaves(self.current)[0])
        return self._advance(jax.random.split(jax.random.fold_in(self._key, self._blocks), count))

    def run(self, schedule: Schedule, progress: Callable[[float], None]) -> Drawn:
        """Many subjects' own draws are thinned further, so that they fit in memory."""
        kept = schedule.warmup - 1 + schedule.thin * np.arange(1, schedule.draws + 1)
        most = max(_SUBJECT_VALUES // self._size, _FEWEST_SUBJECT_DRAWS)
        parts, size = [], self._schedule.draws
        for first in range(0, schedule.sweeps, size):
            progress(first / schedule.sweeps)
            if 0 < first <= schedule.warmup // 2:
                self._steer()
            block = self.block()
            here, fewer = (
                x[(x >= first) & (x < first + size)] - first
                for x in (kept, kept[:: -(-len(kept) // most)])
            )
            subjects = member(block.subjects, (slice(None), fewer))
            parts.append(
                member(block._replace(subjects=None), (slice(None), here))._replace(
                    subjects=subjects
                )
            )
        return self._finished(jax.tree.map(lambda *x: np.concatenate(x, 1), *parts))


class PooledChains(Chains):
    def __init__(self, start: HMM, y: Sequences, prior: Prior, seed: int) -> None:
        work = len(start.transition) * (y.values.size + _PARAMETER_WORK) * start.chain.tied.total
        super().__init__(start, work * (1 if start.effects is None else 10), seed)
        self._shared, self._scalable = as_batch((y, prior)), stays_scalable(start, prior)

    def _advance(self, keys: Array) -> Drawn:
        with surely_scalable(self._scalable):
            last = jax.device_get(
                run_chains(keys, self.current, *self._shared, schedule=self._schedule)
            )
        if np.isnan(last.acceptance).any():
            raise InputError("the data are impossible under the zeros of the prior")
        self.current, self.symmetry = member(last.draws, (slice(None), -1)), last.symmetry
        return Drawn(last.draws)

    def _finished(self, drawn: Drawn) -> Drawn:
        acceptance: Any = None
        return Drawn(
            jax.device_get(relabel(Posterior(drawn.draws, acceptance, self.symmetry)).draws)
        )


class MultilevelChains(Chains):
    """The prior is not symmetric in the states, so the draws keep their labels."""

    def __init__(self, start: State, problem: Problem, pooled: HMM, seed: int) -> None:
        self._pooled = pooled
        chains, subjects, states = start.subjects.transition.shape[:3]
        size = problem.y.values.size + _PARAMETER_WORK * subjects * len(start.groups)
        super().__init__(start, chains * size * states, seed)
        self._problems, self._lengths = as_batch(problem), tuple(problem.y.lengths.tolist())

    def _steer(self) -> None:
        """Give every subject the pooled fit's labels. A shared initial distribution stays."""
        subjects = self.current.subjects
        turned = reordered(subjects, orders_like(subjects, self._pooled))
        turned = unchecked(HMM, **vars(turned) | {"initial": subjects.initial})
        self.current = self.current._replace(subjects=turned)

    def _advance(self, keys: Array) -> Drawn:
        run = functools.partial(run_multilevel, lengths=self._lengths, schedule=self._schedule)
        with surely_scalable(True):
            draws, states = jax.device_get(run(keys, self.current, self._problems))
        self.current = member(states, (slice(None), -1))
        return Drawn(draws, states.groups, states.subjects)


def _has_converged(drawn: Drawn) -> bool:
    for x in jax.tree.leaves(drawn._replace(subjects=None)):
        if x.size:
            rhat, ess = rhat_and_ess(np.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0))
            if ((rhat > MAX_RHAT) | (ess < MIN_ESS)).any():
                return False
    return True


def sample(
    chains: Chains, settings: Settings, progress: Callable[[str], None]
) -> tuple[Drawn, Settings]:
    """Without a given `thin`, a run that falls short becomes the warm-up of a longer one."""
    done = 0

    def show(share: float) -> None:
        progress(f"Sampling{' for longer' * (done > 0)}: {share:.0%}")

    for thin in _THINNINGS if settings.thin is None else [settings.thin]:
        schedule = Schedule(settings.draws, 0 if done else settings.warmup, thin)
        if done and schedule.sweeps * chains.work_of_a_sweep > _MOST_EXTRA_WORK:
            break
        drawn, used = (
            chains.run(schedule, show),
            settings._replace(thin=thin, warmup=done or settings.warmup),
        )
        done += schedule.sweeps
        if _has_converged(drawn):
            break
    return drawn, used

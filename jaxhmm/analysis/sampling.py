"""Running the chains until they have converged, or have had their share of time."""

from collections.abc import Callable

import jax
import numpy as np

from jaxhmm.analysis.fitted import Settings
from jaxhmm.batching import as_batch, member
from jaxhmm.errors import InputError
from jaxhmm.inference.gibbs import Schedule, run_chains
from jaxhmm.model import HMM
from jaxhmm.posterior.diagnostics import diagnose
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.relabelling import relabel
from jaxhmm.prior import Prior, stays_scalable
from jaxhmm.recursions.arithmetic import surely_scalable
from jaxhmm.sequences import Sequences

MAX_RHAT, MIN_ESS = 1.01, 400  # Vehtari et al. (2021)

_THINNINGS = (1, 3, 10, 30)
_MOST_EXTRA_WORK = 1.5e9  # chains x sweeps x steps x copies, beyond which chains are not extended
_VALUES_IN_A_BLOCK = 2**22


class Chains:
    """Runs in short blocks of one compiled program, however long the chains turn out to be."""

    def __init__(self, start: HMM, y: Sequences, prior: Prior, seed: int) -> None:
        self.current, self.y, self.prior = start, y, prior
        self._key, self._blocks = jax.random.key(seed), 0
        size = sum(x.size for x in jax.tree.leaves(start))
        sweeps = min(_VALUES_IN_A_BLOCK // size, 2**26 // self.work_of_a_sweep)
        self._schedule = Schedule(int(np.clip(sweeps, 1, 100)), 0, 1)

    @property
    def work_of_a_sweep(self) -> int:
        steps = len(self.y.values) + 500  # drawing the parameters costs about that many
        return len(self.current.transition) * steps * self.current.chain.tied.total

    def block(self) -> Posterior:
        self._blocks += 1
        keys = jax.random.split(
            jax.random.fold_in(self._key, self._blocks), len(self.current.transition)
        )
        shared = as_batch((self.y, self.prior))
        with surely_scalable(stays_scalable(self.current, self.prior)):
            posterior = run_chains(keys, self.current, *shared, schedule=self._schedule)
        posterior = jax.device_get(posterior)
        if np.isnan(posterior.acceptance).any():
            raise InputError("the data are impossible under the zeros of the prior")
        self.current = member(posterior.draws, (slice(None), -1))
        return posterior

    def run(self, schedule: Schedule, progress: Callable[[float], None]) -> Posterior:
        """Relabelled draws."""
        kept = schedule.warmup - 1 + schedule.thin * np.arange(1, schedule.draws + 1)
        parts, size = [], self._schedule.draws
        for first in range(0, schedule.sweeps, size):
            progress(first / schedule.sweeps)
            block = self.block()
            here = kept[(kept >= first) & (kept < first + size)] - first
            parts.append(member(block.draws, (slice(None), here)))
        draws = jax.tree.map(lambda *x: np.concatenate(x, 1), *parts)
        return jax.device_get(relabel(Posterior(draws, block.acceptance, block.symmetry)))


def _has_converged(posterior: Posterior) -> bool:
    rhat, ess = (
        np.concatenate([x.ravel() for x in jax.tree.leaves(model)]) for model in diagnose(posterior)
    )
    return not ((rhat > MAX_RHAT) | (ess < MIN_ESS)).any()


def sample(
    chains: Chains, settings: Settings, progress: Callable[[str], None]
) -> tuple[Posterior, Settings]:
    """Without a given `thin`, a run that falls short becomes the warm-up of a longer one."""
    warmup, done = settings.warmup, 0
    for thin in _THINNINGS if settings.thin is None else [settings.thin]:
        schedule = Schedule(settings.draws, 0 if done else settings.warmup, thin)
        if done and schedule.sweeps * chains.work_of_a_sweep > _MOST_EXTRA_WORK:
            break
        stage = "Sampling for longer" if done else "Sampling"
        posterior = chains.run(schedule, lambda share, x=stage: progress(f"{x}: {share:.0%}"))  # type: ignore[misc]
        used = settings._replace(thin=thin, warmup=done or warmup)
        done += schedule.sweeps
        if _has_converged(posterior):
            break
    return posterior, used

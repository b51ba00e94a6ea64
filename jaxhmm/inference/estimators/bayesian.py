"""The posterior by Gibbs sampling: chains run until they have converged, or reach their cap."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import member_or_shared, stacked
from jaxhmm._jax.compiling import side_by_side, surely_scalable
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.mcmc.blocks import Blocks, Chains
from jaxhmm.inference.mcmc.loop import Span
from jaxhmm.inference.mcmc.sampler import pose
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.starts import Search, alike_for_chains
from jaxhmm.model.hmm import HMM
from jaxhmm.model.prior import stays_scalable
from jaxhmm.posterior.aligned_summaries import Convergence, summaries_of
from jaxhmm.posterior.symmetry import Orders


class Unfinished(NamedTuple):
    """One data set's chains, on the host.

    Attributes:
        chains: As a batch of one.
        done: The schedule that they have run.
        sizes: The first axis of each of their arrays, in the batch that they ran in.
        is_scalable: Whether they will never need log space.
    """

    chains: Chains
    done: Schedule
    sizes: Any
    is_scalable: bool


@dataclass(frozen=True)
class Bayesian(Estimator):
    """It works in the precision of the specification's model.

    Attributes:
        search: Where the chains start.
        blocks: How they are run.
        schedule: Their first stage. Each later one is twice as long, with as many draws.
        max_sweeps: No stage ends beyond this.
        convergence: Chains that meet this stop.
        relabel: Whether the draws get consistent labels before they are summarised.
    """

    search: Search
    blocks: Blocks
    schedule: Schedule
    max_sweeps: int
    convergence: Convergence
    relabel: bool = True

    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Estimate | None]:
        models, prior = batch.specifications.model, batch.specifications.prior
        is_scalable = models.transition.dtype == np.float64 and stays_scalable(models, prior)

        def posed(modes: HMM, starts: HMM) -> Chains:
            specifications = batch.specifications
            if specifications.by_subject:  # their prior is centred on the pooled fit
                specifications = specifications.with_model(modes)
            samplers, states = pose(specifications, batch.y, starts)
            return Chains(samplers, batch.y, batch.chain_keys, states)

        def search() -> tuple[HMM, HMM]:
            with surely_scalable(is_scalable):
                return self.search.for_chains(batch.specifications, batch.y, batch.start_keys)

        def compile_sampler() -> None:
            anywhere = posed(models, alike_for_chains(models, batch.chain_keys.shape[1]))
            with surely_scalable(is_scalable):
                self.blocks.block(anywhere, Span(0, 0, 0, 1))

        is_alone = len(batch.chain_keys) == 1  # and so leaves a core idle
        starts = side_by_side(search, compile_sampler)[0] if is_alone else search()
        return self._stage(posed(*starts), None, wanted, is_scalable, progress)

    def extend(
        self, unfinished: list[Unfinished], progress: Progress = silently
    ) -> list[Estimate | None]:
        def filled(size: int, *members: np.ndarray) -> np.ndarray:
            """The shapes must be as before, so that the program and its rounding are too."""
            return np.concatenate((members + members[-1:] * size)[:size])

        first = unfinished[0]
        chains = jax.tree.map(filled, first.sizes, *(x.chains for x in unfinished))
        return self._stage(chains, first.done, range(len(unfinished)), first.is_scalable, progress)

    def _stage(
        self,
        chains: Chains,
        done: Schedule | None,
        wanted: Sequence[int],
        is_scalable: bool,
        progress: Progress,
    ) -> list[Estimate | None]:
        def show(share: float) -> None:
            progress(f"Sampling{' for longer' if done else ''}: {share:.0%}")

        schedule = self.schedule if done is None else done.doubled()
        with surely_scalable(is_scalable):
            chains, failed = self.blocks.advanced(chains, done, schedule, show)
        assert chains.drawn is not None
        symmetries = jax.device_get(chains.samplers.symmetry)
        summarised = summaries_of(chains.drawn, self.relabel)
        may_go_on = schedule.doubled().sweeps <= self.max_sweeps
        on_host = functools.cache(lambda: jax.device_get(chains))

        def estimate(i: int) -> Estimate:
            allowed = Orders.allowed_by(member_or_shared(symmetries, i))
            found = summarised(i, allowed)
            converged = self.convergence.is_met(found)
            unfinished = None
            if may_go_on and not converged:
                own = stacked([member_or_shared(on_host(), i)])
                unfinished = Unfinished(own, schedule, jax.tree.map(len, chains), is_scalable)
            return Estimate(
                summaries=found.model,
                centre=found.centre,
                allowed=allowed,
                switched=found.switched,
                converged=converged,
                drawn=found.drawn,
                details=schedule,
                unfinished=unfinished,
            )

        return [None if failed[i] else estimate(i) for i in wanted]

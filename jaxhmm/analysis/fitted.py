"""What a fit to a table holds, and how its draws are worked through."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiling_quickly, side_by_side, surely_scalable
from jaxhmm.data.sequences import capacity_for
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.prior import stays_scalable
from jaxhmm.posterior.aligned_summaries import Convergence
from jaxhmm.posterior.draws import Drawn

CONVERGENCE = Convergence(max_rhat=1.01, min_ess=400)  # Vehtari et al. (2021)

_VALUES_AT_ONCE = 2**23
_MOST_AT_ONCE = 16
_MOST_VALUES_SIDE_BY_SIDE = 2**18  # with more, memory counts for more than compiling
_SMALL_WORK = 2**11  # values x states squared


class Settings(NamedTuple):
    method: str
    initial: str
    seed: int
    chains: int
    draws: int
    warmup: int
    thin: int | None  # None until the sampler has chosen it
    shared: Sequence[str] = ()
    fix: Sequence[str] = ()
    has_start: bool = False  # whose labels the states keep
    has_prior: bool = False  # of the user's own
    stays: str | None = None  # their family, for a semi-Markov model
    longest_stay: int | None = None  # its ages. None until they have been chosen


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    data: Dataset
    settings: Settings
    drawn: Drawn
    estimates: pd.DataFrame
    subjects: pd.DataFrame | None  # each subject's estimates, in a multilevel model
    log_likelihood: float | None  # of a point fit
    notices: tuple[str, ...]
    covariance: np.ndarray | None = None  # of all the entries of a point fit that has terms

    @property
    def draws(self) -> HMM:
        return self.drawn.draws

    @property
    def states(self) -> int:
        return self.draws.states

    @property
    def is_bayesian(self) -> bool:
        return self.settings.method == "gibbs"

    @property
    def model(self) -> HMM:
        """The posterior mean, or the point estimate, for the array functions."""
        return self.drawn.model


def spaced(draws: HMM, count: int) -> HMM:
    """At most `count` of [chain, draw] draws, evenly spread over the chains."""
    flat: HMM = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
    total = len(flat.transition)
    return member(flat, np.arange(min(count, total)) * total // min(count, total))


def affordable(draws: HMM, steps: int) -> HMM:
    """The draws to average over. Long data need few, since their posterior is narrow."""
    is_plain = draws.transition.ndim == 4 and not draws.terms
    count = (2**28 if is_plain else 2**26) // (steps * draws.chain.tied.total**2)
    return spaced(draws, int(np.clip(count, _MOST_AT_ONCE, 512)) // _MOST_AT_ONCE * _MOST_AT_ONCE)


def is_small(data: Dataset, model: HMM) -> bool:
    """Whether optimising a fit's code would take longer than running it as it is."""
    values = capacity_for(len(data.values)) * data.values.shape[1]
    return values * model.chain.tied.total**2 <= _SMALL_WORK and not data.columns.by_subject


def results_of(data: Dataset, *jobs: Callable[[], Any]) -> list[Any]:
    """Of jobs on the data: side by side to spare time or, if those are long, in turn."""
    is_long = data.values.size > _MOST_VALUES_SIDE_BY_SIDE
    return [job() for job in jobs] if is_long else side_by_side(*jobs)


def in_batches(
    function: Callable[..., Any], models: HMM, data: Dataset, *shared: Any
) -> Iterator[Any]:
    """`function(index, models, padded data, *shared)` for a few models at a time."""
    y, total = data.padded(), len(models.transition)
    values = len(y.values) * max(models.chain.tied.total**2, data.values.shape[1])
    most = max(_VALUES_AT_ONCE // values, 1)
    width = 1 if total == 1 else min(1 << (most.bit_length() - 1), _MOST_AT_ONCE)
    is_scalable, is_quick = stays_scalable(models), is_small(data, models)
    for first in range(0, total, width):
        index = np.minimum(first + np.arange(width), total - 1)
        with jax.enable_x64(True), surely_scalable(is_scalable), compiling_quickly(is_quick):
            result = jax.device_get(function(index, member(models, index), y, *shared))
        yield member(result, slice(total - first))
        del result  # before the next one is made

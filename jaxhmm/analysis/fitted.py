"""What a fit to a table holds, and how its draws are worked through."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm.batching import member
from jaxhmm.model import HMM
from jaxhmm.prior import stays_scalable
from jaxhmm.recursions.arithmetic import surely_scalable
from jaxhmm.tables.dataset import Dataset

LEVEL = 0.95

_VALUES_AT_ONCE = 2**23
_MOST_AT_ONCE = 16


class Settings(NamedTuple):
    method: str
    initial: str
    seed: int
    chains: int
    draws: int
    warmup: int
    thin: int | None  # None until the sampler has chosen it


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    data: Dataset
    settings: Settings
    draws: HMM  # NumPy arrays, [chain, draw, ...]; a point fit has one of each
    estimates: pd.DataFrame
    log_likelihood: float | None  # of a point fit
    notices: tuple[str, ...]

    @property
    def states(self) -> int:
        return self.draws.states

    @property
    def is_bayesian(self) -> bool:
        return self.settings.method == "gibbs"

    @property
    def model(self) -> HMM:
        """The posterior mean, or the point estimate, for the array functions."""
        mean: HMM = jax.tree.map(lambda x: x.mean((0, 1)), self.draws)
        return mean


def spaced(draws: HMM, count: int) -> HMM:
    """At most `count` of [chain, draw] draws, evenly spread over the chains."""
    flat: HMM = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), draws)
    total = len(flat.transition)
    return member(flat, np.arange(min(count, total)) * total // min(count, total))


def affordable(draws: HMM, steps: int) -> HMM:
    """The draws to average over. Long data need few, since their posterior is narrow."""
    count = 2**28 // (steps * draws.chain.tied.total**2)
    return spaced(draws, int(np.clip(count, _MOST_AT_ONCE, 512)) // _MOST_AT_ONCE * _MOST_AT_ONCE)


def in_batches(
    function: Callable[..., Any], models: HMM, values_each: int, *shared: Any
) -> Iterator[Any]:
    """`function(index, models, *shared)` for a few models at a time, with one compiled program."""
    total, most = len(models.transition), max(_VALUES_AT_ONCE // values_each, 1)
    width = 1 if total == 1 else min(1 << (most.bit_length() - 1), _MOST_AT_ONCE)
    for first in range(0, total, width):
        index = np.minimum(first + np.arange(width), total - 1)
        with jax.enable_x64(True), surely_scalable(stays_scalable(models)):
            result = jax.device_get(function(index, member(models, index), *shared))
        yield member(result, slice(total - first))

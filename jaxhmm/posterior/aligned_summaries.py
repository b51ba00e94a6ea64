"""The summaries of each data set in a batch of draws, and whether they show convergence."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.posterior.draws import Drawn, mean_of, reported
from jaxhmm.posterior.relabelling import MOST_LISTED_ORDERS, align, features, is_aligned, reordered
from jaxhmm.posterior.summaries import Summary, as_series, shaped_like, summarise
from jaxhmm.posterior.symmetry import Orders

_VALUES_AT_ONCE = 2**25
_MOSTLY = 0.9


class Summarised(NamedTuple):
    """One data set's posterior.

    Attributes:
        model: With the fields of `Summary` as its first axis.
        numbers: [field, quantity], of all that `Drawn.quantities` has.
        centre: The mean of the draws under consistent labels.
        switched: Whether any draw had other labels than the rest.
        drawn: Fetches the draws that were summarised.
    """

    model: HMM
    numbers: np.ndarray
    centre: HMM
    switched: bool
    drawn: Callable[[], Drawn]


class Convergence(NamedTuple):
    """The limits that every quantity must meet.

    Attributes:
        max_rhat: The largest R-hat.
        min_ess: The smallest effective sample size.
        has_fixed_entries: Whether a constant may be a fixed value, and not a chain that is stuck.
    """

    max_rhat: float
    min_ess: float
    has_fixed_entries: bool = False

    def is_met(self, found: Summarised) -> bool:
        summary = Summary(*found.numbers)
        falls_short = (summary.rhat > self.max_rhat) | (summary.ess < self.min_ess)
        # Only a structural zero, or the one entry that its row has, may be constant.
        for p in [] if self.has_fixed_entries else varying(found.model):
            own = Summary(*p.value)
            if (np.isnan(own.rhat) & ~np.isin(own.estimate, (0, 1))).any():
                return False
        return not falls_short.any()


def summaries_of(drawn: Drawn, relabel: bool) -> Callable[[int, Orders], Summarised]:
    """A function of a data set's place in [data set, chain, draw] draws, and its allowed orders.

    Draws on an accelerator are summarised there, except those that need relabelling.
    """
    every_order = Orders.unrestricted(drawn.draws.states)
    numbers = np.empty(0)
    aligned = np.zeros(len(drawn.draws.transition), bool)
    is_on_device = isinstance(drawn.draws.transition, Array)
    if is_on_device and drawn.groups is None and every_order.count <= MOST_LISTED_ORDERS:
        numbers, aligned = jax.device_get(_on_device(drawn.draws, every_order.listed()))
    if aligned.mean() < _MOSTLY:
        drawn = jax.device_get(drawn)
    shapes = jax.tree.map(lambda x: np.broadcast_to(0, x.shape[1:]), drawn.draws)

    def fetched(i: int) -> Drawn:
        own: Drawn = jax.device_get(member(drawn, i))
        return own

    def summarised(i: int, allowed: Orders) -> Summarised:
        if not aligned[i]:
            return _on_host(fetched(i), allowed, relabel)
        model = shaped_like(numbers[i], shapes)
        return Summarised(model, numbers[i], member(model, 0), False, functools.partial(fetched, i))

    return summarised


def _on_host(drawn: Drawn, allowed: Orders, relabel: bool) -> Summarised:
    orders = align(drawn.draws, allowed)
    switched = bool((orders != np.arange(drawn.draws.states)).any())
    aligned = reordered(drawn.draws, orders)
    # The prior of a group is not symmetric in the states, so its draws keep their labels.
    is_relabelled = relabel and drawn.groups is None
    if is_relabelled:
        drawn = Drawn(aligned)
    quantities = drawn.quantities()
    numbers = summarise(as_series(quantities))
    model, *_ = shaped_like(numbers, quantities)
    if drawn.groups is not None:
        model = jax.tree.map(lambda x, mean: np.stack([mean, *x[1:]]), model, drawn.model)
    centre = mean_of(aligned) if switched and not is_relabelled else member(model, 0)
    return Summarised(model, numbers, centre, switched, lambda: drawn)


@compiled()
def _on_device(draws: HMM, orders: Array) -> tuple[Array, Array]:
    """Each data set's summaries, and whether they hold because no draw needs relabelling."""

    def one(draws: HMM) -> tuple[Any, Array]:
        return summarise(as_series(reported(draws))), is_aligned(
            features(draws), jnp.asarray(orders)
        )

    size = sum(x[0].size for x in jax.tree.leaves(draws))
    at_once = min(max(_VALUES_AT_ONCE // size, 1), len(draws.transition))
    return jax.lax.map(one, draws, batch_size=1 << (at_once.bit_length() - 1))

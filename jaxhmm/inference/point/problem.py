"""All that stays the same during a point fit: the data, the prior, and the bounds."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.point.spikes import find_spikes, holds_spike
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.coordinates import Fixed, held_entries, settle, with_zeros_held
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.families.scale import pooled_fit, pooled_guess
from jaxhmm.model.families.scoring import Weighted, by_state
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import Data, Observations, checked_data, observe, values_of
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.prior import MatchedPrior, Prior, check_prior, match

COLLAPSED_PEAK = math.log(1e6)  # a density this far above that of all the data


class Problem(NamedTuple):
    """For one data set.

    Attributes:
        data: The observations.
        prior: None for maximum likelihood.
        held: The model with a mask in place of each array.
        floors: The emissions with each entry's lowest value.
        pooled: For each outcome, one state fitted to all its data; None if it is conjugate.
        guessed: The same, roughly. That is enough to tell a collapse, and far cheaper.
        spikes: For each outcome, what `find_spikes` gives.
    """

    data: Observations
    prior: MatchedPrior | None
    held: HMM
    floors: Any
    pooled: list[Any]
    guessed: list[Any]
    spikes: list[Array | None]

    def log_prior(self, model: HMM) -> Array | float:
        return 0.0 if self.prior is None else self.prior.log_density(model)

    def floored(self, model: HMM) -> HMM:
        def lift(x: Array, floor: Array, held: Array) -> Array:
            return jnp.where(held | (x >= floor), x, floor)

        emission = jax.tree.map(lift, model.emission, self.floors, self.held.emission)
        return model.replace(emission=emission)

    def as_start(self, model: HMM) -> HMM:
        """A probability that an earlier fit left near 0 could not grow again, so it is lifted."""
        lifted = [
            jnp.where(p.transform.has_zeros & (p.value < 1e-12), 1e-4, p.value)
            for p in parameters_of(model)
        ]
        if isinstance(model, ContinuousHMM):  # a rate has a unit, so it may rightly be tiny
            lifted[0] = model.transition
        return self.floored(settle(model, self.held, lifted))

    def on_the_datas_scale(self, model: HMM) -> HMM:
        """With the pooled fit in every state, for the families that climb by short steps."""
        pairs = zip(outcomes_of(model.emission), self.pooled, strict=True)
        arrays = jax.tree.leaves([family if own is None else own for family, own in pairs])
        shapes = [x.shape for x in jax.tree.leaves(model.emission)]
        proposed = list(map(jnp.broadcast_to, arrays, shapes))
        return model.replace(emission=settle(model.emission, self.held.emission, proposed))

    def peaked(self, model: HMM) -> list[Array]:
        """For each outcome, [state]: whether a family without floors has collapsed onto a value."""
        weights = jnp.ones((len(self.data.values), 1), model.transition.dtype)

        def peak(family: Any, data: Weighted) -> Array:
            return jnp.where(data.weights > 0, family.log_density(data.y), -jnp.inf).max(0)

        found = []
        outcomes = outcomes_of(model.emission), self.data.weighted(model.emission, weights)
        for family, data, pooled in zip(*outcomes, self.guessed, strict=True):
            if pooled is None:
                found.append(jnp.zeros(model.states, bool))
            else:
                found.append(peak(family, data) > peak(pooled, data) + COLLAPSED_PEAK)
        return found

    def _collapsed_by_outcome(self, model: HMM) -> list[Array]:
        found = []
        families = map(outcomes_of, (model.emission, self.floors, self.held.emission))
        for peaked, *outcome in zip(self.peaked(model), *families, strict=True):
            arrays = zip(*map(jax.tree.leaves, outcome), strict=True)
            on_floor = [(x <= floor) & ~held for x, floor, held in arrays]
            found.append(by_state([*on_floor, peaked]).any(1))
        return found

    def collapsed(self, model: HMM) -> Array:
        """[state]: whether its density has been stopped on its way to infinity."""
        return jnp.stack(self._collapsed_by_outcome(model)).any(0)

    def collapsed_by_chance(self, model: HMM) -> Array:
        """[state]: whether it has collapsed onto a value that is no spike of the data."""
        rightly = list(map(holds_spike, outcomes_of(model.emission), self.spikes))
        return (jnp.stack(self._collapsed_by_outcome(model)) & ~jnp.stack(rightly)).any(0)

    @property
    def can_collapse(self) -> bool:
        """Whether any of its families has a density without a bound."""
        return any(x.has_floors or not x.is_conjugate for x in outcomes_of(self.floors))

    @property
    def is_unbounded(self) -> Array:
        """Whether a state can raise the objective without end by closing in on a few values."""
        has_floors = jnp.stack([jnp.isfinite(x).any() for x in jax.tree.leaves(self.floors)]).any()
        has_location = any(p.transform.has_unit for x in self.pooled if x for p in parameters_of(x))
        return (has_floors | has_location) & (self.prior is None)


def check_problem(model: HMM, y: Data, prior: Prior | None, fixed: Fixed) -> tuple[HMM, Data, HMM]:
    """A point fit's checked start, data and masks."""
    y = checked_data(model, y)
    if prior is not None:
        check_prior(prior, model, for_mode=True)
        model = prior.with_initial(model)
    return model, y, held_entries(model, fixed)


def pose(model: HMM, y: Data, prior: Prior | None, held: HMM) -> tuple[Problem, HMM, Array]:
    """The problem, the start within the prior's zeros, and whether the input is valid."""
    model = in_one_precision(model)
    matched = None
    if prior is not None:
        matched, model = match(prior, model, y)
    data, valid = observe(model, y)
    emission = model.emission
    values = jnp.asarray(values_of(y))
    outcomes = list(zip(outcomes_of(emission), emission.columns(values), strict=True))
    problem = Problem(
        data=data,
        prior=matched,
        held=with_zeros_held(held, model),
        floors=emission.floors(values),
        pooled=[None if family.is_conjugate else pooled_fit(family, x) for family, x in outcomes],
        guessed=[None if x.is_conjugate else pooled_guess(x, own) for x, own in outcomes],
        spikes=[find_spikes(family, x) for family, x in outcomes],
    )
    return problem, model, valid

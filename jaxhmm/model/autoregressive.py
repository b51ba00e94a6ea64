"""Hamilton's autoregression, as a model of arrays."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.generators import subkeys
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.own_columns import WithOwnColumns, inserted
from jaxhmm.model.parameters import (
    Parameter,
    Parameterised,
    parameter,
    parameters_of,
    required,
    whole_number,
    with_values,
)
from jaxhmm.model.predictors.link_terms import GivenShift
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.chain import MarkovChain
from jaxhmm.model.transitions.histories import MOST_JOINT_STATES, ChainWithHistories

_LOCATIONS = ("mean", "location")


class _FirstFields(Parameterised):
    """As the last base class, it puts `coefficients` before the terms, which must come last."""

    transition: Array = parameter(Constraint.SIMPLEX, axes=2)
    emission: Emission = required()
    coefficients: Array = parameter(Constraint.REAL, axes=2)


class AutoregressiveHMM(WithOwnColumns, _FirstFields):
    """A hidden Markov model with an autoregression on the deviations from the states' means.

    y[t] - mean[state t] is the sum over the lags k of coefficient k times
    (y[t - k] - mean[state t - k]), plus the family's noise. The first `order` values of a
    sequence, and those after a missing one, are taken as given.

    Attributes:
        transition: [from, to] probabilities. Each row sums to 1.
        emission: A family with a `mean` or `location` that can be any number, such as `Gaussian`
            or `StudentT`, or `Independent` with such an outcome.
        coefficients: [lag], for all states; or [state, lag], of which the present state's apply.
            The step before comes first.
        initial: [state] probabilities at a sequence's first step. Without it, each starts in the
            stationary distribution.
        copies, effects: As in `HMM`.
        terms: Always empty.
        outcome: Which outcome of `Independent` has the autoregression, from 0.

    Raises:
        InputError: If the family has no such location, or there are more than 256 joint states.
    """

    outcome: int = eqx.field(static=True, default=0, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.emission, Emission):
            raise InputError("emission must be a family, such as jaxhmm.Gaussian(mean, sd)")
        families = outcomes_of(self.emission)
        _check_family(families[whole_number("outcome", self.outcome, 0, len(families) - 1)])
        shape = self.coefficients.shape
        by_state = self.transition.shape[:-1]
        if not shape or shape[:-1] not in (by_state, by_state[:-1]):
            raise InputError(
                f"coefficients has shape {shape}, but must be [lag], or [state, lag] with "
                f"{self.states} states"
            )
        if self.terms:
            raise InputError("an autoregression beside other terms is made by jaxhmm.fit, as ar()")
        if self.chain.tied.total > MOST_JOINT_STATES:
            raise InputError(
                f"{self.order} lags of {self.states} states make too many joint states of a step "
                f"and those before it. The limit is {MOST_JOINT_STATES}"
            )

    @property
    def order(self) -> int:
        """The number of lags."""
        return self.coefficients.shape[-1]

    @property
    def chain(self) -> MarkovChain:
        """The hidden chain alone."""
        return changed(super().chain, ChainWithHistories, order=self.order)

    @property
    def _location(self) -> tuple[int, Parameter]:
        """The outcome's location, and its place among the emission's arrays."""
        families = outcomes_of(self.emission)
        first = len(jax.tree.leaves(families[: self.outcome]))
        names = [p.name for p in parameters_of(families[self.outcome])]
        place = first + next(i for i, name in enumerate(names) if name in _LOCATIONS)
        return place, parameters_of(self.emission)[place]

    @property
    def means(self) -> Array:
        """[state]: the locations from which deviations are taken."""
        return self._location[1].value

    @property
    def slopes(self) -> Array:
        """[state, lag]: the coefficients of each state."""
        return jnp.broadcast_to(self.coefficients, (self.states, self.order))

    @property
    def column(self) -> int:
        """That of the outcome, in the data."""
        before = outcomes_of(self.emission)[: self.outcome]
        return sum(int(np.prod(family.event_shape)) for family in before)

    @property
    def columns_needed(self) -> int:
        return self.columns_of_effects + self.order

    def own_columns(self, given: int, intervals: Any) -> int:
        return self.order

    def with_own_columns(self, data: Any, intervals: Any) -> Any:
        """With the lagged outcome, which is missing wherever one of its lags is."""
        steps = len(data.values)
        present = jnp.ones(data.values.shape, bool) if data.present is None else data.present
        present = present.reshape(steps, -1)
        begins = jnp.arange(steps) == 0 if data.restart is None else data.restart
        values = data.values.reshape(steps, -1)[:, self.column].astype(self.transition.dtype)

        follows = jnp.roll(present[:, self.column], 1) & ~begins  # a value of its own sequence
        has_lags = jnp.stack([jnp.roll(follows, lag) for lag in range(self.order)]).all(0)
        lags = jnp.stack([jnp.roll(values, lag + 1) for lag in range(self.order)], 1)
        # Not by `.at[].set`: JAX 0.10 does that in place, while it still reads the rolled column.
        present &= has_lags[:, None] | (np.arange(present.shape[1]) != self.column)
        given = None if self.effects is None else data.covariates
        return data._replace(
            present=present.reshape(data.values.shape),
            covariates=inserted(given, lags, self.columns_of_effects),
        )

    def given_history(self, covariates: Array, history: Array) -> HMM:
        """The model at each step, if the [lag] steps before that one were in those states."""
        lags = covariates[:, self.columns_of_effects :].astype(self.means.dtype)
        deviations = lags - jnp.take(self.means, history)
        shifts = sum(deviations[:, lag, None] * self.slopes[:, lag] for lag in range(self.order))
        target = f"emission.{self._location[1].name}"
        term = unchecked(GivenShift, target=target, values=jnp.asarray(shifts)[..., None])
        return changed(self, terms=(term,))

    def emission_after(self, deviations: Array) -> Emission:
        """The family of a step that follows those [lag] deviations."""
        arrays = jax.tree.leaves(self.emission)
        arrays[self._location[0]] = self.means + (self.slopes * deviations).sum(1)
        return with_values(self.emission, arrays)

    def step_after(
        self, key: Array, deviations: Array, state: Array, like: Array | None = None
    ) -> tuple[Array, Array]:
        """The [lag] deviations after one more step in that state, and the step's observation."""
        family = self.emission_after(deviations)
        if like is None:
            y = family.sample(key, state[None])[0]
        else:
            y = family.sample_like(key, state[None], like[None])[0]
        latest = y.ravel()[self.column] - jnp.take(self.means, state)
        return jnp.append(latest, deviations[:-1]).astype(deviations.dtype), y

    def sample(self, key: Array, states: Array, begins: Array, like: Array | None) -> Array:
        """An observation for each step of a path. A sequence begins after deviations of 0."""

        def step(deviations: Array, inputs: Any) -> tuple[Array, Array]:
            key, state, begins, like = inputs
            return self.step_after(key, jnp.where(begins, 0, deviations), state, like)

        inputs = (subkeys(key, len(states)), states, begins, like)
        return lax.scan(step, jnp.zeros_like(self.slopes[0]), inputs)[1]


def _check_family(family: Emission) -> None:
    """A deviation is an observation less its location, so the two must be on one scale."""
    locations = [p for p in parameters_of(family) if p.name in _LOCATIONS and p.axes == 1]
    is_real = locations and not family.is_discrete and not family.event_shape
    if is_real and locations[0].transform is Constraint.REAL.value:
        with jax.ensure_compile_time_eval():
            if np.all(family.accepts(np.array([-0.5, 1e6]))):
                return
    raise InputError(
        "an autoregression is for the mean or location of an outcome that can be any number, such "
        f"as a Gaussian one, and not for {type(family).__name__}. To regress on earlier values, "
        "use lag() in a formula of jaxhmm.fit"
    )

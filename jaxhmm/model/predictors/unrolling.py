"""Running a model forward one step at a time, where its terms may read its own earlier outcomes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.batching import member
from jaxhmm._jax.generators import cumulative, pick, subkeys, uniforms
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.autoregression import at_the_last_step, given_history
from jaxhmm.model.predictors.by_step import (
    draw_by_step,
    firsts_by_step,
    for_each_step,
    moves_by_step,
)


@dataclass(frozen=True)
class Recipe:
    """How a step's covariates are made from raw variables.

    Attributes:
        designs: Their columns lie side by side.
        variables: The names of the raw variables.
        outcomes: For each of those, its column among the outcomes, or None if it is given.
    """

    designs: tuple[Design, ...]
    variables: tuple[str, ...]
    outcomes: tuple[int | None, ...]

    @property
    def longest_lag(self) -> int:
        return max((lag for x in self.designs for _, lag in x.variables), default=0)

    @property
    def has_feedback(self) -> bool:
        return any(x is not None for x in self.outcomes)

    def covariates(self, window: Array, further: Array, order: int) -> Array:
        """[1 + order, column] for the steps up to this one, from [lag, variable] values.

        A term that is missing is NaN.
        """
        window = jnp.pad(window, [(0, order), (0, 0)], constant_values=jnp.nan)
        earlier = np.arange(order, -1, -1)

        def get(name: str, lag: int) -> Array:
            return window[lag + earlier, self.variables.index(name)]

        columns = [design.matrix(get, jnp, 1 + order) for design in self.designs]
        return jnp.hstack([*columns, jnp.tile(further.astype(window.dtype), (1 + order, 1))])

    def with_outcomes(self, row: Array, y: Array) -> Array:
        """A step's [variable] values, with its outcomes in their places."""
        for variable, column in enumerate(self.outcomes):
            if column is not None:
                row = row.at[variable].set(y.ravel()[column])
        return row


class Steps(NamedTuple):
    """What is given at each step. Each array has time as its first axis.

    Attributes:
        variables: [variable] raw values.
        further: The covariates that follow the designs' columns: any interval, and any subject.
        begins: Whether a sequence begins.
        like: The observation that is stood in for, or None.
        is_kept: Whether the variables' own outcomes are kept, in place of the drawn ones.
    """

    variables: Any
    further: Any
    begins: Any
    like: Any
    is_kept: Any


class Unrolled(NamedTuple):
    """Each array has time as its first axis.

    Attributes:
        states: Those that were drawn.
        y: The observations that were drawn.
        probabilities: [state], from which the state was drawn.
        means: For each outcome, its mean under those. None if its family does not give one.
    """

    states: Any
    y: Any
    probabilities: Any
    means: list[Any]


def unroll(
    key: Array,
    model: HMM,
    recipe: Recipe,
    steps: Steps,
    before: tuple[Array, Array] | None = None,
    follows_path: bool = True,
) -> Unrolled:
    """Draw states and outcomes, step by step.

    Args:
        key: A JAX key.
        model: The model to draw from.
        recipe: Makes each step's covariates.
        steps: What is given.
        before: If the first step goes on from data: their last [copy] filter, and their last
            [lag, variable] values, with the newest first.
        follows_path: If False, each step is drawn from its own marginal distribution. That is
            exact without feedback, and makes the probabilities and means exact too.
    """
    copies = model.chain.tied
    nothing = jnp.full((recipe.longest_lag, len(recipe.variables)), jnp.nan)

    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array, Steps]) -> Any:
        shares, earlier = carry
        key, uniform, given = inputs
        window = jnp.vstack([given.variables, jnp.where(given.begins, nothing, earlier)])
        recent = recipe.covariates(window, given.further, copies.histories.shape[1])
        is_present = jnp.isfinite(recent)
        recent = jnp.where(is_present, recent, 0)  # the reference point
        covariates = recent[-1:]

        firsts = firsts_by_step(model, covariates)
        first = model.chain.over_copies()[0] if firsts is None else firsts[0]
        moves = moves_by_step(model, covariates).reshape(copies.total, copies.total)
        shares = jnp.where(given.begins, first, (shares[:, None] * moves).sum(0))
        copy = pick(cumulative(shares), uniform)
        state = copies.states_of(copy)

        def now_given(history: Array) -> HMM:
            return at_the_last_step(given_history(model, recent, history, is_present[-1]))

        histories = jnp.asarray(copies.histories)
        now = now_given(histories[copy % len(histories)])
        y = draw_by_step(key[None], now, covariates, state[None], member(given.like, None))[0]

        def means_given(history: Array) -> list[Any]:
            return list(member(for_each_step(_expectations, now_given(history), covariates), 0))

        weights = copies.by_history(shares)
        by_state = jax.vmap(means_given, out_axes=1)(histories)
        means = jax.tree.map(lambda x: jnp.tensordot(weights, x), by_state)
        probabilities = weights.sum(1)
        row = jnp.where(given.is_kept, given.variables, recipe.with_outcomes(given.variables, y))
        shares = jax.nn.one_hot(copy, copies.total, dtype=shares.dtype) if follows_path else shares
        return (shares, window.at[0].set(row)[:-1]), Unrolled(state, y, probabilities, means)

    state_key, emission_key = subkeys(key, 2)
    count = len(steps.begins)
    inputs = (subkeys(emission_key, count), uniforms(state_key, count), steps)
    return lax.scan(step, before or (jnp.zeros(copies.total), nothing), inputs)[1]


def _expectations(emission: Emission) -> list[Any]:
    return [x.expectation() if x.defines("expectation") else None for x in outcomes_of(emission)]

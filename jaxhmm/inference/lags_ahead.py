"""What an autoregression carries past the end of a sequence: its last deviations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.generators import cumulative, pick, subkeys, uniforms
from jaxhmm._jax.numerics import log_sum_exp, safe_log
from jaxhmm.data.sequences import Sequences, as_numbers
from jaxhmm.errors import InputError
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.observations import Data, chain_of


class End(NamedTuple):
    """The end of one sequence. For `Sequences`, each array has the sequence in front.

    Attributes:
        shares: The [joint state] filter.
        values: The last [lag] values of the outcome, with the latest first.
    """

    shares: Any
    values: Any

    @classmethod
    def of(cls, model: AutoregressiveHMM, y: Data, shares: Array) -> "End":
        values = y.values if isinstance(y, Sequences) else as_numbers("y", y)
        lengths = y.lengths if isinstance(y, Sequences) else np.array([len(values)])
        xp: Any = np if is_concrete(values, lengths) else jnp
        lags = np.arange(1, model.order + 1)
        outcome = xp.asarray(values).reshape(len(values), -1)[:, model.column]
        last = outcome[xp.maximum(xp.cumsum(lengths)[:, None] - lags, 0)]
        last = xp.where(lags <= lengths[:, None], last, np.nan)
        if xp is np and np.isnan(last).any():
            raise InputError(
                f"a forecast needs the last {model.order} values, but sequence "
                f"{np.isnan(last).any(1).argmax()} lacks one of them"
            )
        return cls(shares, last if isinstance(y, Sequences) else last[0])

    def deviations(self, model: AutoregressiveHMM) -> Array:
        """[joint state, lag]."""
        copies = model.chain.tied
        earlier = np.resize(copies.histories, (copies.total, model.order))
        states = np.column_stack([copies.owner, earlier[:, :-1]])
        return jnp.asarray(self.values, model.means.dtype) - model.means[states]


def mean_shifts(model: AutoregressiveHMM, end: End, steps: int, covariates: Any) -> Array:
    """[step]: the mean of what the autoregression adds to the states' own means.

    It is linear in the deviations, so their sums within each joint state are all that is carried.
    """
    owner = model.chain.tied.owner
    noise = outcomes_of(model.emission)[model.outcome].expectation() - model.means

    def step(carry: tuple[Array, Array], covariates: Any) -> tuple[Any, Array]:
        shares, sums = carry
        moves = chain_of(model, covariates)[1]
        shares = (shares[:, None] * moves).sum(0)
        sums = (sums[:, None] * moves[..., None]).sum(0)
        shifts = (model.slopes[owner] * sums).sum(1)
        sums = jnp.column_stack([shifts + shares * noise[owner], sums[:, :-1]])
        return (shares, sums), shifts.sum()

    shares = jnp.asarray(end.shares, model.means.dtype)
    start = (shares, shares[:, None] * end.deviations(model))
    return lax.scan(step, start, covariates, steps)[1]


def log_densities(
    key: Array,
    model: AutoregressiveHMM,
    end: End,
    steps: int,
    covariates: Any,
    values: Array,
    paths: int,
) -> Array:
    """[step, value]: the mean, over simulated paths, of the density of each path's next step."""
    copies = model.chain.tied

    def step(carry: tuple[Array, Array], inputs: Any) -> tuple[Any, Array]:
        joint, deviations = carry
        key, covariates = inputs
        state_key, emission_key = subkeys(key, 2)
        rows = chain_of(model, covariates)[1][joint]  # [path, joint state]
        densities = jax.vmap(lambda x: model.emission_after(x).log_density(values))(deviations)
        by_path = log_sum_exp(densities + safe_log(copies.merge(rows))[:, None])

        joint = jax.vmap(pick)(cumulative(rows), uniforms(state_key, paths))
        keys = subkeys(emission_key, paths)
        deviations, _ = jax.vmap(model.step_after)(keys, deviations, copies.states_of(joint))
        return (joint, deviations), log_sum_exp(by_path, 0) - np.log(paths).item()

    # The paths begin evenly spread over the filter, so that the first step is nearly exact.
    quantiles = (jnp.arange(paths) + 0.5) / paths
    joint = jax.vmap(pick, (None, 0))(cumulative(jnp.asarray(end.shares)), quantiles)
    start = (joint, end.deviations(model)[joint])
    return lax.scan(step, start, (subkeys(key, steps), covariates))[1]

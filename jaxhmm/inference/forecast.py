"""The steps after the data end."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.numerics import log_sum_exp, nan_unless, safe_log
from jaxhmm.data.sequences import as_numbers
from jaxhmm.errors import InputError
from jaxhmm.inference.exact import last_filters
from jaxhmm.model.families.family import Emission
from jaxhmm.model.hmm import HMM, as_hmm, in_one_precision
from jaxhmm.model.observations import Data, chain_of, check_observations
from jaxhmm.model.parameters import checked, parameters_of, whole_number
from jaxhmm.model.precision import precisely
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.chain import MarkovChain


class Forecast(eqx.Module):
    """What `forecast` returns.

    For `Sequences`, every result has one more axis in front, for the sequence.

    Attributes:
        states: [step, state]: the distribution of the state `step + 1` steps after the end.
        emission: The model's family, from which `observations` and `log_density` follow.
    """

    states: Array
    emission: Emission

    @property
    def _is_batch(self) -> bool:
        """As `vmap` returns it."""
        return any(p.value.ndim > p.axes for p in parameters_of(self.emission))

    @property
    def observations(self) -> Any:
        """[step, ...]: each symbol's probability for `Categorical`, and otherwise the mean.

        `Independent` gives a tuple with one such array for each outcome.
        """
        if self._is_batch:
            return jax.vmap(lambda one: one.observations)(self)
        return precisely(_mean, self.emission, None, self.states)

    def log_density(self, values: Any) -> Array:
        """The log probability, or density, of each of `values` at each step.

        Args:
            values: [value, ...] observations that might be made.

        Returns:
            [step, value] log-densities.
        """
        if self._is_batch:
            return jax.vmap(lambda one: one.log_density(values))(self)
        values = as_numbers("values", values)
        check_observations(self.emission, values)
        return jnp.asarray(precisely(_log_density, self.emission, values, self.states))


def _mean(emission: Emission, _: None, states: Array) -> Any:
    weights = jnp.asarray(states, jnp.result_type(states, *jax.tree.leaves(emission)))
    weights /= weights.sum(-1, keepdims=True)
    mix = functools.partial(jnp.tensordot, weights, axes=1, precision="highest")
    return jax.tree.map(mix, emission.expectation())


def _log_density(emission: Emission, values: Any, states: Array) -> Array:
    values = jnp.asarray(values)
    mixed = log_sum_exp(safe_log(states)[..., None, :] + emission.log_density(values))
    return nan_unless(emission.accepts(values).all(), mixed)


def forecast(model: HMM | MarkovChain, y: Data, steps: int, covariates: Any = None) -> Forecast:
    """The states and observations of the next `steps` steps, given `y`.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`. Each sequence is continued.
        steps: How far to look ahead.
        covariates: For a model with effects, those of the steps ahead: [step, covariate], or
            [sequence, step, covariate].

    Returns:
        The distributions of the states and of the observations at each of those steps.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    model = as_hmm(model)
    if model.terms or type(model) is not HMM:
        raise InputError("a model with formulas or intensities is forecast by Fit.forecast")
    if model.chain.is_by_step:
        raise InputError("a chain with a matrix for each step has none for the steps ahead")
    steps = whole_number("steps", steps, 1)
    last = last_filters(model, y)
    if model.effects is not None:
        shape = (steps, model.effects.shape[-1])
        if np.shape(covariates) not in (shape, (*last.shape[:-1], *shape)):
            raise InputError(f"a forecast with effects needs covariates of shape {shape}")
        covariates = checked("covariates", covariates, Constraint.REAL)
    return Forecast(states_ahead(model, last, steps, covariates), model.emission)


@compiled("steps")
def states_ahead(model: HMM, last: Array, steps: int, covariates: Array | None = None) -> Array:
    model = in_one_precision(model)
    by_step = None if covariates is None else jnp.moveaxis(covariates, -2, 0)

    def step(now: Array, covariates: Array | None) -> tuple[Array, Array]:
        following = (now[..., None] * chain_of(model, covariates)[1]).sum(-2)
        following /= following.sum(-1, keepdims=True)
        return following, following

    return model.chain.tied.merge(jnp.moveaxis(lax.scan(step, last, by_step, steps)[1], 0, -2))

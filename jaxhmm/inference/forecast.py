"""The steps after the data end."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import compiled, is_concrete
from jaxhmm._jax.generators import typed_key
from jaxhmm._jax.numerics import log_sum_exp, nan_unless, safe_log
from jaxhmm.data.sequences import Sequences, as_numbers, as_times, intervals_between
from jaxhmm.errors import InputError
from jaxhmm.inference.exact import last_filters
from jaxhmm.inference.lags_ahead import End, log_densities, mean_shifts
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.continuous import ContinuousHMM, check_steps_or_times
from jaxhmm.model.families.family import Emission
from jaxhmm.model.hmm import HMM, as_hmm, check_model, in_one_precision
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


class AutoregressiveForecast(Forecast):
    """Its observations also depend on the deviations at the end of the data.

    Attributes:
        model: The `AutoregressiveHMM`.
        end: Where each sequence ends.
        covariates: [step, covariate] for the steps ahead, or None.
    """

    model: AutoregressiveHMM
    end: End
    covariates: Any

    @property
    def observations(self) -> Any:
        """[step, ...]: the exact means. `Independent` gives a tuple with one for each outcome."""
        if self._is_batch:
            return jax.vmap(lambda one: one.observations)(self)
        return precisely(_mean_with_lags, self.model, None, self)

    def log_density(self, values: Any, key: Array | None = None, paths: int = 4096) -> Array:
        """The log-density of each of `values` at each step, as a mean over simulated paths.

        Args:
            values: [value, ...] observations that might be made.
            key: From `jax.random.key`. By default, the paths are always the same.
            paths: How many to simulate.

        Returns:
            [step, value] log-densities.
        """
        if self._is_batch:
            return jax.vmap(lambda one: one.log_density(values, key, paths))(self)
        values = as_numbers("values", values)
        check_observations(self.emission, values)
        key = jax.random.key(0) if key is None else typed_key(key)
        density = functools.partial(_density_with_lags, paths=whole_number("paths", paths, 1))
        return jnp.asarray(precisely(density, self.model, values, self, key))

    def for_each_sequence(self, function: Callable[[End, Any], Any]) -> Any:
        """`function(end, covariates)`, stacked if there are several sequences."""
        if self.states.ndim == 2:
            return function(self.end, self.covariates)
        covariates = self.covariates
        if covariates is not None:
            covariates = jnp.broadcast_to(covariates, (len(self.states), *covariates.shape[-2:]))
        return lax.map(lambda own: function(*own), (self.end, covariates))


@compiled()
def _mean_with_lags(model: Any, _: None, ahead: AutoregressiveForecast) -> Any:
    model = in_one_precision(model)
    steps = ahead.states.shape[-2]
    shifts = ahead.for_each_sequence(lambda end, x: mean_shifts(model, end, steps, x))
    means, structure = jax.tree.flatten(_mean(model.emission, None, ahead.states))
    means[model.outcome] += shifts
    return jax.tree.unflatten(structure, means)


@compiled("paths")
def _density_with_lags(
    model: Any, values: Array, ahead: AutoregressiveForecast, key: Array, *, paths: int
) -> Array:
    model = in_one_precision(model)
    steps = ahead.states.shape[-2]
    densities = ahead.for_each_sequence(
        lambda end, x: log_densities(key, model, end, steps, x, values, paths)
    )
    return jnp.asarray(nan_unless(model.emission.accepts(values).all(), densities))


def forecast(
    model: HMM | MarkovChain,
    y: Data,
    steps: int | None = None,
    covariates: Any = None,
    *,
    times: Any = None,
) -> Forecast:
    """The states and observations of the next `steps` steps, or at later `times`, given `y`.

    Args:
        model: An `HMM`, or a `MarkovChain` if `y` holds [time, state] log-likelihoods.
        y: [time, ...] observations, or `Sequences`. Each sequence is continued.
        steps: How far to look ahead.
        covariates: For a model with effects, those of the steps ahead: [step, covariate], or
            [sequence, step, covariate].
        times: For a `ContinuousHMM`, in place of `steps`: how long after a sequence's last
            observation each step ahead is. They rise, and are [step], or [sequence, step].

    Returns:
        The distributions of the states and of the observations at each of those steps.

    Raises:
        InputError: If concrete input is invalid, or the data are impossible under the model.
    """
    model = as_hmm(model)
    check_model(model)
    if model.terms:
        raise InputError("a model with formulas is forecast by Fit.forecast")
    if model.chain.is_by_step:
        raise InputError("a chain with a matrix for each step has none for the steps ahead")
    check_steps_or_times(model, "steps", steps, times)
    sequences = (len(y),) if isinstance(y, Sequences) else ()
    intervals = None if times is None else _intervals_ahead(times, sequences)
    steps = whole_number("steps", steps, 1) if intervals is None else intervals.shape[-1]
    last = last_filters(model, y)
    covariates = _covariates_ahead(model, covariates, sequences, steps)
    if isinstance(model, ContinuousHMM):
        covariates = model.with_clock(covariates, intervals)
    states = states_ahead(model, last, steps, covariates)
    if isinstance(model, AutoregressiveHMM):
        return AutoregressiveForecast(
            states, model.emission, model, End.of(model, y, last), covariates
        )
    return Forecast(states, model.emission)


def _intervals_ahead(times: Any, sequences: tuple[int, ...]) -> Any:
    times = as_times("times", times)
    if times.shape[:-1] not in ((), sequences):
        raise InputError(f"times has shape {times.shape}, but must be [step] or [sequence, step]")
    if is_concrete(times) and times.min() <= 0:
        raise InputError(
            f"times has {times.min():g}, but must be above 0: they count from the last observation"
        )
    return intervals_between(times, 0)


def _covariates_ahead(model: HMM, given: Any, sequences: tuple[int, ...], steps: int) -> Any:
    if model.effects is None:
        return None
    shape = (steps, model.effects.shape[-1])
    if np.shape(given) not in (shape, (*sequences, *shape)):
        raise InputError(f"a forecast with effects needs covariates of shape {shape}")
    return checked("covariates", given, Constraint.REAL)


@compiled("steps")
def states_ahead(model: HMM, last: Array, steps: int, covariates: Array | None = None) -> Array:
    model = in_one_precision(model)
    by_step = None if covariates is None else jnp.moveaxis(covariates, -2, 0)

    def step(now: Array, covariates: Array | None) -> tuple[Array, Array]:
        following = (now[..., None] * chain_of(model, covariates)[1]).sum(-2)
        following /= following.sum(-1, keepdims=True)
        return following, following

    return model.chain.tied.merge(jnp.moveaxis(lax.scan(step, last, by_step, steps)[1], 0, -2))

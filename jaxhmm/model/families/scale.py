"""Finding the scale of a family's parameters, from its log-density and its sampler alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled
from jaxhmm.model.families.scoring import Local, StateCoordinates, Weighted, climb
from jaxhmm.model.parameters import Parameter, parameters_of, with_values

_QUANTILES = 64  # of the data, on which the guesses are tried
_MOST_GUESSES = 4096
_STEPS = 25
_SIMULATED = 200  # observations of each state


def complete(y: Array, dtype: Any) -> Weighted:
    """[time, ...] data as those of one state. A missing step has no weight, and a seen value."""
    present = ~jnp.isnan(y).reshape(len(y), -1).any(1)
    filled = jnp.where(jnp.expand_dims(present, range(1, y.ndim)), y, y[present.argmax()])
    return Weighted(jnp.nan_to_num(filled, nan=1), present[:, None].astype(dtype))


@jax.jit
def pooled_guess(family: Any, y: Array) -> Any:
    """A family of one state that roughly suits all the data. They are NaN where missing."""
    one = member(family, slice(1))
    return _best_guess(one, complete(y, jax.tree.leaves(one)[0].dtype))


@jax.jit
def pooled_fit(family: Any, y: Array) -> Any:
    """The same, climbed to its maximum."""
    data = complete(y, jax.tree.leaves(family)[0].dtype)
    fitted = climb(pooled_guess(family, y), data, steps=_STEPS)

    # A shape that the data leave open, such as the degrees of freedom of normal data, is near 1.
    coordinates = StateCoordinates(fitted)
    local = Local.at(coordinates.current, coordinates, data)
    information = jnp.diagonal(local.information, 0, 1, 2)
    is_open = (information < 1) & ~coordinates.for_each_entry("has_unit")
    return coordinates.at(jnp.where(is_open, 0, coordinates.current))[0]


def _best_guess(family: Any, data: Weighted) -> Any:
    """The likeliest way to give each array a value such as the data's mean, sd or 1."""
    present = data.weights[:, 0] > 0
    values = data.y.reshape(len(data.y), -1)
    by_size = jnp.argsort(jnp.where(present, values[:, 0], jnp.inf))
    ranks = jnp.linspace(0, jnp.maximum(present.sum() - 1, 0), _QUANTILES).round().astype(int)
    sample = data.y[by_size[ranks]]

    parameters = parameters_of(family)
    sample_values = sample.astype(data.weights.dtype)
    guesses = _guesses(sample_values.ravel())
    count = min(len(guesses) ** len(parameters), _MOST_GUESSES)
    choices = np.unravel_index(np.arange(count), (len(guesses),) * min(len(parameters), 3))
    choices += tuple(np.random.default_rng(0).integers(len(guesses), size=(len(parameters), count)))
    arrays = []
    for p, choice in zip(parameters, choices, strict=False):
        shape = (count, *p.value.shape[1:])
        if p.transform.is_joint:
            arrays.append(jnp.broadcast_to(_joint_guess(p, sample_values), shape))
            continue
        guess = jnp.expand_dims(guesses[choice], range(1, p.value.ndim))
        if p.axes == 2 and shape[1:] == sample.shape[1:]:  # each column has its own scale
            guess = jax.vmap(_guesses, 1, 1)(sample_values)[choice]
        even = jnp.full(shape, 1 / shape[-1], guess.dtype)
        value = even if p.transform.is_row else jnp.broadcast_to(guess, shape)
        arrays.append(value if p.transform.is_row else _within(p.transform, value))

    # Each combination is one state of a large family.
    tried = with_values(family, arrays)
    totals = jnp.nan_to_num(tried.log_density(sample).sum(0), nan=-jnp.inf, posinf=-jnp.inf)
    return member(tried, totals.argmax()[None])


def _joint_guess(parameter: Parameter, sample: Array) -> Array:
    """A covariance of the data's columns starts at their variances. Others stay as they are."""
    if parameter.value.shape[1:] != 2 * sample.shape[1:]:
        return parameter.value
    variances = sample.var(0)
    return jnp.diag(jnp.where(variances > 0, variances, 1))


def _within(transform: Any, value: Array) -> Array:
    return jnp.where(jnp.isfinite(transform.to_link(value)), value, 0.5)


def _guesses(y: Array) -> Array:
    mean = y.mean()
    sd = y.std()
    logs = jnp.log(jnp.where(y > 0, y, 1))
    of_data = [mean, jnp.median(y), sd, sd**2, 1 / mean, 1 / sd, 1 / sd**2, (mean / sd) ** 2]
    of_data += [mean / sd**2, logs.mean(), logs.std(), 1.1 * y.max()]
    return jnp.append(jnp.stack(of_data), jnp.asarray([0, 0.5, 1, 5], y.dtype))


@compiled()
def link_sds(family: Any) -> Array:
    """[state, entry]: how precisely one observation measures each link (Fisher information).

    Equal states get exactly equal values, or a prior that is built on these would tell them apart.
    """

    def of_one(state: Any) -> Array:
        alone = as_batch(state)
        coordinates = StateCoordinates(alone)
        y = alone.sample(jax.random.key(0, impl="threefry2x32"), jnp.zeros(_SIMULATED, int))
        weights = jnp.full((_SIMULATED, 1), 1 / _SIMULATED, coordinates.current.dtype)
        local = Local.at(coordinates.current, coordinates, Weighted(y, weights))
        information = jnp.diagonal(local.information[0])
        return jnp.where(information > 0, information**-0.5, 1)

    return jnp.asarray(jax.lax.map(of_one, family))

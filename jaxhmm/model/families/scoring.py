"""Fisher scoring for a family that gives only its log-density.

Given their weights, the states are independent, so each takes its own step. The information is
the outer product of the observations' scores (Berndt, Hall, Hall and Hausman 1974). Unlike the
Hessian it is never negative, and it also serves a density with a kink.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.matrices import cholesky, inverse, times_matrix
from jaxhmm._jax.numerics import accurate_sum, finite_or_zero
from jaxhmm.model.parameters import parameters_of, with_values

_STEP_SIZES = (0.0, 0.02, 0.15, 0.5, 1.0, 3.0)
_LEAST_INFORMATION = 0.1  # about a log or log odds, so that a flat one does not run away


class Weighted(NamedTuple):
    """Data with their weights. They stand in for the statistics of a family that has none."""

    y: Array  # [time, ...]
    weights: Array  # [time, state], and 0 where the value is missing
    present: Array | None = None  # as `y`, for a family that marginalises a missing part

    def log_densities(self, family: Any) -> Array:
        """[time, state], and 0 where there is no weight."""
        if self.present is None:
            return jnp.where(self.weights > 0, family.log_density(self.y), 0)
        return jnp.where(self.weights > 0, family.present_log_density(self.y, self.present), 0)

    def total(self, values: Array) -> Array:
        """[state]: the weighted sum. Differences of log-densities keep more digits than they do."""
        return accurate_sum(self.weights * values)


class StateCoordinates:
    """A family's parameters as one unconstrained [state, entry] array.

    The entries are those of each array in turn. One that is held, or is its row's reference, is
    not `active`, and is 0.
    """

    def __init__(self, family: Any, held: Any = None) -> None:
        self.family = family
        self.parameters = parameters_of(family)
        zeros = [(p.value == 0) & p.transform.has_zeros for p in self.parameters]
        self.held = zeros if held is None else jax.tree.leaves(held)
        self.free = [
            p.transform.free(-np.arange(p.value.shape[-1]), mask)
            for p, mask in zip(self.parameters, self.held, strict=True)
        ]
        self.active = by_state(self.free)

    def for_each_entry(self, attribute: str) -> np.ndarray:
        """[entry]: that attribute of each entry's transform."""
        values = [getattr(p.transform, attribute) for p in self.parameters]
        return np.repeat(values, [p.value[0].size for p in self.parameters])

    def overshoot(self, step: Array) -> Array:
        """[state, 1]: how many times longer than is safe a step is, or 1."""
        longest = self.for_each_entry("longest_step").astype(step.dtype)
        return jnp.maximum((jnp.abs(step) / longest).max(1, keepdims=True), 1)

    @property
    def current(self) -> Array:
        masks = zip(self.parameters, self.held, self.free, strict=True)
        return by_state([p.transform.to_coordinates(p.value, *rest) for p, *rest in masks])

    def arrays(self, x: Any) -> list[Any]:
        """From [state, entry] to an array for each parameter."""
        ends = np.cumsum([p.value[0].size for p in self.parameters])
        return [
            x[:, end - p.value[0].size : end].reshape(p.value.shape)
            for p, end in zip(self.parameters, ends, strict=True)
        ]

    def at(self, x: Array) -> tuple[Any, Array]:
        """The family at those coordinates, and each state's log Jacobian."""
        parts = zip(
            self.parameters, self.arrays(x * self.active), self.held, self.free, strict=True
        )
        pairs = [p.transform.from_coordinates(own, p.value, *masks) for p, own, *masks in parts]
        values, log_jacobians = zip(*pairs, strict=True)
        return with_values(self.family, list(values)), by_state(list(log_jacobians)).sum(1)


def by_state(arrays: list[Array]) -> Array:
    """[state, entry], from arrays that have the state as their first axis."""
    return jnp.hstack([x.reshape(len(x), -1) for x in arrays])


def scores(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """A function's [time, ...] values, and their [time, ..., entry] derivatives.

    `x` is [..., entry], and each of its rows affects only its own values. The derivatives are
    taken forwards, so that one value which is not finite spoils no other.
    """

    def along(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(function, (x,), (jnp.broadcast_to(direction, x.shape),))

    values, derivatives = jax.vmap(along, 0, (None, -1))(jnp.eye(x.shape[-1], dtype=x.dtype))
    return values, finite_or_zero(derivatives)


class Local(NamedTuple):
    """Each state's weighted log-likelihood near one point."""

    log_densities: Array  # [time, state]
    slope: Array  # [state, entry]
    information: Array  # [state, entry, entry]

    @classmethod
    def at(cls, x: Array, coordinates: StateCoordinates, data: Weighted) -> "Local":
        values, by_step = scores(lambda x: data.log_densities(coordinates.at(x)[0]), x)
        weighted = data.weights[..., None] * by_step
        information = jnp.einsum("tki,tkj->kij", weighted, by_step, precision="highest")
        return cls(values, accurate_sum(weighted), information)

    def root(self, coordinates: StateCoordinates, ridge: Array | float) -> Array:
        """The Cholesky root of the information, with `ridge` and a little more on its diagonal."""
        diagonal = jnp.diagonal(self.information, 0, 1, 2)
        least = jnp.where(coordinates.for_each_entry("has_unit"), 0, _LEAST_INFORMATION)
        added = 1e-4 * diagonal + ridge + least.astype(diagonal.dtype)
        added = jnp.where(coordinates.active & (added > 0), added, 1)
        return cholesky(self.information + jax.vmap(jnp.diag)(added))


def climb(
    family: Any,
    data: Weighted,
    held: Any = None,
    log_prior: Callable[[Any], Array] | None = None,
    ridge: Array | float = 0.0,
    steps: int = 1,
) -> Any:
    """The family after scoring steps, none of which lowers a state's objective.

    Args:
        family: Where the climb begins.
        data: What the log-likelihood is of.
        held: The family with a mask in place of each array. By default, its zeros.
        log_prior: From a family to [state] numbers that are added to the log-likelihood.
        ridge: The prior's [state, entry] precision on the link scale.
        steps: How many to take.
    """
    coordinates = StateCoordinates(family, held)

    def prior_at(x: Array) -> Array:
        return jnp.zeros(len(x), x.dtype) if log_prior is None else log_prior(coordinates.at(x)[0])

    def step(_: Array, x: Array) -> Array:
        local = Local.at(x, coordinates, data)
        slope = local.slope + jax.grad(lambda x: prior_at(x).sum())(x)
        spread = inverse(local.root(coordinates, ridge))
        direction = finite_or_zero(times_matrix(times_matrix(slope, spread.mT), spread))
        direction /= coordinates.overshoot(direction)

        def objective(other: Array) -> Array:
            gain = data.total(data.log_densities(coordinates.at(other)[0]) - local.log_densities)
            return jnp.nan_to_num(gain + prior_at(other), nan=-jnp.inf)

        candidates = x + jnp.asarray(_STEP_SIZES, x.dtype)[:, None, None] * direction
        best = jax.vmap(objective)(candidates).argmax(0)
        return jnp.take_along_axis(candidates, best[None, :, None], 0)[0]

    return coordinates.at(jax.lax.fori_loop(0, steps, step, coordinates.current))[0]

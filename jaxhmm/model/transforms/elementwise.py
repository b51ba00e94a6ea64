"""Constraints on single numbers, and what every constraint owes."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.numerics import SMALLEST_PROBABILITY

ANGLE_SLACK = 0.05  # radians, so that pi or 2 pi may be rounded to one decimal


def namespace(*arrays: Any) -> Any:
    """NumPy, unless one of the arrays is JAX's."""
    return jnp if any(isinstance(x, Array) for x in arrays) else np


def floored(values: Array) -> Array:
    """High enough that a derivative, which is a count over a probability, stays finite."""
    floor = 1e8 * jnp.finfo(values.dtype).tiny
    return jnp.where(values < floor, floor, values)


class Transform:
    """Any real number. The other constraints override what differs.

    Attributes:
        description: The allowed values, for an error message.
        has_unit: Whether the link is in the outcome's units, and not a log or log odds.
        has_zeros: Whether a value may be exactly 0. It is then structural, and stays 0.
        is_positive: Whether no value is below 0.
        is_circular: Whether values that are a whole turn apart are the same.
        is_joint: Whether an entry's link depends on other entries, so that none can be fixed alone.
        is_row: Whether the entries along the last axis sum to 1.
        longest_step: On the link scale, for Newton's method.
    """

    description = "a finite number"
    has_unit = True
    has_zeros = False
    is_positive = False
    is_circular = False
    is_joint = False
    is_row = False
    longest_step = np.inf

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values)

    def to_link(self, value: Any) -> Any:
        return value

    def from_link(self, link: Any) -> Any:
        return link

    def neutral(self, shape: tuple[int, ...]) -> np.ndarray:
        """A value of that shape whose links are all 0."""
        return np.asarray(self.from_link(np.zeros((*shape[:-1], shape[-1] - self.is_row))))

    def slope(self, value: Any) -> Any:
        """The derivative of each entry with respect to its own link."""
        return namespace(value).ones_like(value)

    def log_jacobian(self, value: Any) -> Any:
        """Each entry's term in the log Jacobian determinant of `from_link`. Not for rows."""
        return namespace(value).log(self.slope(value))

    def shifted(self, value: Any, shift: Any) -> Any:
        """The value after a predictor's terms have added `shift` to its link."""
        return self.from_link(self.to_link(value) + shift)

    def interval_end(self, value: Any, distance: Any) -> Any:
        """About `value + distance`, by a step on the link scale, so within the constraint."""
        return self.shifted(value, distance / self.slope(value))

    def observation_sd(self, value: Any, unit: Any) -> Any:
        """Roughly how precisely one observation measures the value, if its family does not say."""
        return namespace(value).ones_like(value) * (1 if unit is None else unit)

    def mean(self, draws: Any, axis: Any) -> Any:
        return draws.mean(axis)

    def on_a_line(self, draws: Any, axis: Any) -> Any:
        """The draws along those axes, in a form whose quantiles and variance make sense."""
        return draws

    def features(self, value: Any) -> Any:
        """The numbers by whose distance two draws are compared."""
        return value

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        """`proposed`, within the constraint, with `current` where it is held or not finite."""
        return jnp.where(held | ~jnp.isfinite(proposed), current, proposed)

    def free(self, preference: Any, held: Any) -> Any:
        """The entries that get a coordinate. A row's reference has the highest `preference`."""
        return ~held

    def to_coordinates(self, value: Array, held: Array, free: Array) -> Array:
        """The links of the free entries, and 0 for the others."""
        return jnp.where(free, self.to_link(jnp.where(held, 0.5, value)), 0)

    def from_coordinates(
        self, x: Array, current: Array, held: Array, free: Array
    ) -> tuple[Array, Array]:
        """The value, with `current` where it is held, and each entry's log Jacobian."""
        value, log_jacobian = self._with_log_jacobian(x)
        return jnp.where(held, current, value), jnp.where(free, log_jacobian, 0)

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return x, jnp.zeros_like(x)


class Positive(Transform):
    """Such as an sd. Its link is the log."""

    description = "a finite number above 0"
    has_unit = False
    is_positive = True
    longest_step = 1.0

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values > 0)

    def to_link(self, value: Any) -> Any:
        return namespace(value).log(value)

    def from_link(self, link: Any) -> Any:
        return namespace(link).exp(link)

    def slope(self, value: Any) -> Any:
        return value

    def observation_sd(self, value: Any, unit: Any) -> Any:
        return value

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        return super().settled(current, held, jnp.maximum(proposed, jnp.finfo(current.dtype).tiny))

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return jnp.exp(x), x


class Nonnegative(Positive):
    """The mean of a count."""

    description = "a finite number, 0 or above"
    has_zeros = True

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values >= 0)

    def observation_sd(self, value: Any, unit: Any) -> Any:
        return value**0.5

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        return super().settled(current, held, jnp.maximum(proposed, SMALLEST_PROBABILITY))

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return floored(jnp.exp(x)), x


class UnitInterval(Transform):
    """One probability. Its link is the log odds."""

    description = "a number between 0 and 1"
    has_unit = False
    is_positive = True
    longest_step = 1.0

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values > 0) & (values < 1)

    def to_link(self, value: Any) -> Any:
        return namespace(value).log(value / (1 - value))

    def from_link(self, link: Any) -> Any:
        return namespace(link).exp(-namespace(link).logaddexp(0, -link))

    def slope(self, value: Any) -> Any:
        return value * (1 - value)

    def observation_sd(self, value: Any, unit: Any) -> Any:
        return namespace(value).full_like(value, 0.5)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        highest = 1 - jnp.finfo(current.dtype).epsneg
        return super().settled(current, held, jnp.clip(proposed, SMALLEST_PROBABILITY, highest))

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return floored(jax.nn.sigmoid(x)), jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)


class Circle(Transform):
    """An angle in radians. Its link is the angle itself, which comes back within (-pi, pi]."""

    description = "an angle in radians, from -2 pi to 2 pi"
    has_unit = False
    is_circular = True
    longest_step = 1.0

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values) <= math.tau + ANGLE_SLACK

    def from_link(self, link: Any) -> Any:
        turns = namespace(link).ceil((link - math.pi) / math.tau)
        return link - math.tau * turns

    def interval_end(self, value: Any, distance: Any) -> Any:
        """Not wrapped, so that the ends lie on either side of the value, at most a turn apart."""
        return value + namespace(distance).clip(distance, -math.pi, math.pi)

    def mean(self, draws: Any, axis: Any) -> Any:
        xp = namespace(draws)
        return xp.arctan2(xp.sin(draws).mean(axis), xp.cos(draws).mean(axis))

    def on_a_line(self, draws: Any, axis: Any) -> Any:
        axes = tuple(range(draws.ndim)) if axis is None else axis
        centre = namespace(draws).expand_dims(self.mean(draws, axes), axes)
        return centre + self.from_link(draws - centre)

    def features(self, value: Any) -> Any:
        xp = namespace(value)
        return xp.stack([xp.cos(value), xp.sin(value)], -1)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        return super().settled(current, held, self.from_link(proposed))

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return self.from_link(x), jnp.zeros_like(x)

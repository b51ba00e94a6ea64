"""The constraints on a parameter, each with its link to unconstrained numbers.

Everything that depends on a constraint is here: the link and its Jacobian, the ends of an
interval, the mean of draws, and the scale on which two values are compared. The methods that take
only values work on NumPy and JAX arrays alike.
"""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.numerics import SMALLEST_PROBABILITY, normalise, safe_log
from jaxhmm.model.conjugate import to_simplex


def _namespace(x: Any) -> Any:
    return jnp if isinstance(x, Array) else np


def _floored(values: Array) -> Array:
    """High enough that a derivative, which is a count over a probability, stays finite."""
    floor = 1e8 * jnp.finfo(values.dtype).tiny
    return jnp.where(values < floor, floor, values)


class Transform:
    """Any real number. The other constraints override what differs.

    Attributes:
        description: The allowed values, for an error message.
        has_unit: Whether the link is in the outcome's units, and not a log or log odds.
        has_zeros: Whether a value may be exactly 0. It is then structural, and stays 0.
        is_row: Whether the entries along the last axis sum to 1.
        longest_step: On the link scale, for Newton's method.
    """

    description = "a finite number"
    has_unit = True
    has_zeros = False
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
        return _namespace(value).ones_like(value)

    def shifted(self, value: Any, shift: Any) -> Any:
        """The value after a predictor's terms have added `shift` to its link."""
        return self.from_link(self.to_link(value) + shift)

    def interval_end(self, value: Any, distance: Any) -> Any:
        """About `value + distance`, by a step on the link scale, so within the constraint."""
        return self.shifted(value, distance / self.slope(value))

    def observation_sd(self, value: Any, unit: Any) -> Any:
        """Roughly how precisely one observation measures the value, if its family does not say."""
        return _namespace(value).ones_like(value) * (1 if unit is None else unit)

    def mean(self, draws: Any, axis: Any) -> Any:
        return draws.mean(axis)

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
    longest_step = 1.0

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values > 0)

    def to_link(self, value: Any) -> Any:
        return _namespace(value).log(value)

    def from_link(self, link: Any) -> Any:
        return _namespace(link).exp(link)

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
        return _floored(jnp.exp(x)), x


class UnitInterval(Transform):
    """One probability. Its link is the log odds."""

    description = "a number between 0 and 1"
    has_unit = False
    longest_step = 1.0

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (values > 0) & (values < 1)

    def to_link(self, value: Any) -> Any:
        return _namespace(value).log(value / (1 - value))

    def from_link(self, link: Any) -> Any:
        return _namespace(link).exp(-_namespace(link).logaddexp(0, -link))

    def slope(self, value: Any) -> Any:
        return value * (1 - value)

    def observation_sd(self, value: Any, unit: Any) -> Any:
        return _namespace(value).full_like(value, 0.5)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        highest = 1 - jnp.finfo(current.dtype).epsneg
        return super().settled(current, held, jnp.clip(proposed, SMALLEST_PROBABILITY, highest))

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return _floored(jax.nn.sigmoid(x)), jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x)


class Simplex(UnitInterval):
    """Rows of probabilities. A row's link is its log odds against the first entry."""

    description = "a probability"
    has_zeros = True
    is_row = True

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values >= 0)

    def to_link(self, value: Any) -> Any:
        logs = _namespace(value).log(value)
        return logs[..., 1:] - logs[..., :1]

    def from_link(self, link: Any) -> Any:
        padding = [(0, 0)] * (link.ndim - 1) + [(1, 0)]
        if isinstance(link, Array):
            return to_simplex(jnp.pad(link, padding), jnp.array(True))
        log_weights = np.pad(link, padding)
        return np.exp(log_weights - np.logaddexp.reduce(log_weights, -1, keepdims=True))

    def shifted(self, value: Any, shift: Any) -> Any:
        """`shift` has an entry for each log weight. Zeros stay zero, and no others are made."""
        rows = jax.nn.softmax(safe_log(value) + shift)
        return jnp.where(value > 0, jnp.maximum(rows, jnp.finfo(rows.dtype).tiny), 0)

    def interval_end(self, value: Any, distance: Any) -> Any:
        return UnitInterval().interval_end(value, distance)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        """The free entries share out what the held ones leave, in proportion to `proposed`.

        A row without any weight stays as it is.
        """
        weights = jnp.where(held | ~jnp.isfinite(proposed), 0, proposed)
        rows = _free_share(current, held) * normalise(weights, weights)
        rows = jnp.where((weights > 0).any(-1, keepdims=True), rows, current)
        return jnp.where(held, current, jnp.maximum(rows, SMALLEST_PROBABILITY))

    def free(self, preference: Any, held: Any) -> Any:
        reference = _namespace(held).where(held, -np.inf, preference).argmax(-1, keepdims=True)
        return ~held & (np.arange(held.shape[-1]) != reference)

    def to_coordinates(self, value: Array, held: Array, free: Array) -> Array:
        logs = jnp.log(jnp.where(held, 1, value))
        return jnp.where(free, logs - jnp.where(held | free, 0, logs).sum(-1, keepdims=True), 0)

    def from_coordinates(
        self, x: Array, current: Array, held: Array, free: Array
    ) -> tuple[Array, Array]:
        left_out = held & ~held.all(-1, keepdims=True)
        log_rows = jax.nn.log_softmax(jnp.where(left_out, -jnp.inf, x))
        share = _free_share(current, held)
        value = jnp.where(held, current, _floored(share * jnp.exp(log_rows)))
        return value, jnp.where(held, 0, log_rows) + jnp.log(jnp.where(free, share, 1))


def _free_share(rows: Array, held: Array) -> Array:
    """What the held entries of a row leave, by whichever sum keeps its digits."""
    taken = jnp.where(held, rows, 0).sum(-1, keepdims=True)
    return jnp.where(taken < 0.5, 1 - taken, jnp.where(held, 0, rows).sum(-1, keepdims=True))


class Constraint(enum.Enum):
    """The values that a parameter may take, for `jaxhmm.parameter`.

    Attributes:
        REAL: Any number.
        POSITIVE: Above 0, such as an sd.
        NONNEGATIVE: The mean of a count. An exact 0 is structural.
        UNIT_INTERVAL: One probability, above 0 and below 1.
        SIMPLEX: Probabilities that sum to 1 along the last axis. An exact 0 is structural.
    """

    REAL = Transform()
    POSITIVE = Positive()
    NONNEGATIVE = Nonnegative()
    UNIT_INTERVAL = UnitInterval()
    SIMPLEX = Simplex()


SIMPLEX: Transform = Constraint.SIMPLEX.value

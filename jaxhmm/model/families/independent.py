"""Several outcomes at each step, independent given the state."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.scoring import Weighted


def _as_outcomes(given: Any) -> tuple[Emission, ...]:
    outcomes = tuple(given) if isinstance(given, list | tuple) else ()
    if not outcomes or not all(isinstance(x, Emission) for x in outcomes):
        raise InputError("Independent takes a list of families, such as [Poisson(rate), ...]")
    return outcomes


class Independent(Emission):
    """Several outcomes, independent given the state. Observations are [time, column].

    Attributes:
        outcomes: A family for each outcome. Each takes the next column, or columns if it has
            several.
    """

    outcomes: Sequence[Emission] = eqx.field(converter=_as_outcomes)

    def _widths(self) -> list[int]:
        return [math.prod(outcome.event_shape) for outcome in self.outcomes]

    def _parts(self, rows: Any) -> list[Any]:
        ends = np.cumsum(self._widths())
        return [
            rows[:, end - width : end].reshape(len(rows), *outcome.event_shape)
            for outcome, width, end in zip(self.outcomes, self._widths(), ends, strict=True)
        ]

    def columns(self, rows: Any) -> list[Any]:
        return list(chain(*self._each(lambda x, part: x.columns(part), rows)))

    def _each(self, function: Callable[..., Any], *rows: Any) -> tuple[Any, ...]:
        """`function(outcome, its columns of each array)` for each outcome."""
        return tuple(map(function, self.outcomes, *map(self._parts, rows)))

    def log_density(self, y: Array) -> Array:
        return self.present_log_density(y, jnp.ones(y.shape, bool))

    def present_log_density(self, y: Array, present: Array) -> Array:
        first, *rest = self._each(lambda x, *data: x.present_log_density(*data), y, present)
        return jnp.asarray(sum(rest, first))

    def sample(self, key: Array, states: Array) -> Array:
        keys = jax.random.split(key, len(self.outcomes))
        return _columns([x.sample(k, states) for x, k in zip(self.outcomes, keys, strict=True)])

    def sample_like(self, key: Array, states: Array, y: Array) -> Array:
        parts = zip(
            self.outcomes, jax.random.split(key, len(self.outcomes)), self._parts(y), strict=True
        )
        return _columns([outcome.sample_like(k, states, part) for outcome, k, part in parts])

    def statistics(self, y: Array, weights: Array) -> tuple[Any, ...]:
        return self.present_statistics(y, jnp.ones(y.shape, bool), weights)

    def present_statistics(self, y: Array, present: Array, weights: Array) -> tuple[Any, ...]:
        return self._each(lambda x, *data: x.present_statistics(*data, weights), y, present)

    def maximise(self, statistics: tuple[Any, ...], held: Self) -> "Independent":
        parts = zip(self.outcomes, statistics, held.outcomes, strict=True)
        return Independent([outcome.maximise(*rest) for outcome, *rest in parts])

    def default_prior(self, y: Array) -> "IndependentPriors":
        return self.as_prior(None, y)

    def as_prior(self, given: Any, y: Array) -> "IndependentPriors":
        if isinstance(given, IndependentPriors):
            return given
        given = (None,) * len(self.outcomes) if given is None else given
        if not isinstance(given, tuple) or len(given) != len(self.outcomes):
            raise InputError(
                f"the emission prior must be a tuple with a prior (or None) for each of the "
                f"{len(self.outcomes)} outcomes"
            )
        parts = zip(self.outcomes, given, self._parts(y), strict=True)
        return IndependentPriors(tuple(outcome.as_prior(*rest) for outcome, *rest in parts))

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (sum(self._widths()),)

    def supports(self, y: Any) -> Any:
        return _columns(self._each(lambda x, part: x.supports(part), y))

    def partly_missing(self, present: Any) -> Any:
        return _columns(self._each(lambda x, part: x.partly_missing(part), present))

    def support(self, column: int) -> str:
        ends = np.cumsum([0, *self._widths()])
        index = int(np.searchsorted(ends, column, side="right")) - 1
        return self.outcomes[index].support(column - ends[index])

    def expectation(self) -> tuple[Any, ...]:
        return tuple(outcome.expectation() for outcome in self.outcomes)

    def data_rounding(self, y: np.ndarray, dtype: Any) -> float:
        return max(self._each(lambda x, part: x.data_rounding(part, dtype), y))

    def observation_sds(self) -> list[Any]:
        return [sd for outcome in self.outcomes for sd in outcome.observation_sds()]

    def rounding(self, dtype: Any) -> Any:
        errors = [outcome.rounding(dtype) for outcome in self.outcomes]
        return max(errors) if is_concrete(errors) else jnp.asarray(errors).max()

    def weighted(self, y: Array, present: Array, weights: Array) -> list[Weighted]:
        return list(chain(*self._each(lambda x, *data: x.weighted(*data, weights), y, present)))

    def guess(self, y: np.ndarray) -> "Independent":
        return Independent(self._each(lambda x, part: x.guess(part), y))

    def floors(self, y: Array) -> "Independent":
        return Independent(self._each(lambda x, part: x.floors(part), y))


def _columns(parts: Any) -> Any:
    on_host = all(isinstance(part, np.ndarray) for part in parts)
    return (np if on_host else jnp).column_stack(parts)


class IndependentPriors(EmissionPrior):
    priors: tuple[EmissionPrior, ...]

    def _each(self, function: Callable[..., Any], emission: Independent, *rest: Any) -> list[Any]:
        return list(map(function, self.priors, emission.outcomes, *rest))

    def matched(self, emission: Independent) -> "IndependentPriors":
        return IndependentPriors(tuple(self._each(lambda p, x: p.matched(x), emission)))

    def restrict(self, emission: Independent) -> Independent:
        return Independent(self._each(lambda p, x: p.restrict(x), emission))

    def smoothed(self) -> "IndependentPriors":
        return IndependentPriors(tuple(prior.smoothed() for prior in self.priors))

    def check(self, emission: Independent, *, for_mode: bool) -> None:
        self._each(lambda p, x: p.check(x, for_mode=for_mode), emission)

    def draw(self, key: Array, emission: Independent, statistics: Any) -> Independent:
        keys = jax.random.split(key, len(self.priors))
        return Independent(
            self._each(lambda p, x, k, s: p.draw(k, x, s), emission, keys, statistics)
        )

    def mode(self, emission: Independent, statistics: Any, held: Independent) -> Independent:
        return Independent(
            self._each(lambda p, *x: p.mode(*x), emission, statistics, held.outcomes)
        )

    def log_density(self, emission: Independent) -> Array:
        return jnp.stack(self._each(lambda p, x: p.log_density(x), emission)).sum()

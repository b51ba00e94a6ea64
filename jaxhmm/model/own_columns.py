"""Models that make some columns of their covariates themselves, from the data."""

import abc
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxhmm.model.hmm import HMM


class WithOwnColumns(HMM):
    """Its `columns_needed` include those that it makes, which a user never sees."""

    @abc.abstractmethod
    def own_columns(self, given: int, intervals: Any) -> int:
        """How many it makes for data with that many covariates, and those intervals or None."""

    @abc.abstractmethod
    def with_own_columns(self, data: Any, intervals: Any) -> Any:
        """The `Observations`, with those columns among their covariates."""

    @property
    def columns_of_effects(self) -> int:
        return 0 if self.effects is None else self.effects.shape[-1]


def inserted(covariates: Any, columns: Array, place: int) -> Array:
    """[..., time, column], with the new `columns` from `place` on. Leading axes are broadcast."""
    if covariates is None:
        return columns
    leading = jnp.broadcast_shapes(covariates.shape[:-1], columns.shape[:-1])
    parts = (covariates[..., :place], columns, covariates[..., place:])
    return jnp.concatenate([jnp.broadcast_to(x, (*leading, x.shape[-1])) for x in parts], -1)

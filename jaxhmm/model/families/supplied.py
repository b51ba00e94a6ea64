"""Log-likelihoods that the user worked out, in the place of observations."""

from typing import Any, NoReturn

import equinox as eqx
import numpy as np
from jax import Array

from jaxhmm._jax import rounding
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Emission


class Supplied(Emission):
    """The family behind a bare `MarkovChain`, whose data are [time, state] log-likelihoods."""

    count: int = eqx.field(static=True)

    @property
    def states(self) -> int:
        return self.count

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.count,)

    def log_density(self, y: Array) -> Array:
        return y

    def accepts(self, y: Any) -> Any:
        return y < np.inf

    def support(self, column: int) -> str:
        return "a log-likelihood: finite, or -inf"

    def data_rounding(self, y: np.ndarray, dtype: Any) -> float:
        """In nats, for the likeliest state of a typical step."""
        best = np.abs(y.max(1), dtype=float)
        best = best[np.isfinite(best)]
        return rounding.of_values(np.median(best), 1, dtype) if len(best) else 0.0

    def rounding(self, dtype: Any) -> float:
        return 0.0

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("this needs an HMM with an emission family, not a bare MarkovChain")

    sample = statistics = maximise = default_prior = expectation = _refuse

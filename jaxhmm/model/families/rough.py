"""What families share for their rough answers: first guesses, floors and scales.

Parameters are given by name, so that a subclass with further ones still gets a whole answer.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxhmm._jax import rounding
from jaxhmm.model.parameters import Module, parameters_of, with_values
from jaxhmm.model.transforms import namespace


def seen(y: np.ndarray, otherwise: float = 1.0) -> np.ndarray:
    """The values that are not missing, in float64. If there are none, `otherwise` stands in."""
    values = np.asarray(y, np.float64)
    values = values[~np.isnan(values)]
    return values if len(values) else np.array([otherwise])


def spread_of(values: np.ndarray) -> float:
    """The sd. Constant values take their size instead, or 1."""
    return float(values.std() if np.ptp(values) > 0 else abs(values[0]) or 1)


def in_float64(*arrays: Any) -> list[np.ndarray]:
    return [np.asarray(x, np.float64) for x in arrays]


def in_every_state(family: Module, **values: Any) -> Module:
    """The family in NumPy float64, with each of `values` in all its states."""
    arrays = [
        np.full(p.value.shape, values.get(p.name, p.value), np.float64)
        for p in parameters_of(family)
    ]
    return with_values(family, arrays)


def with_floors(family: Module, **floors: Any) -> Module:
    """For `Emission.floors`, with none on the other parameters."""
    arrays = [floors.get(p.name, jnp.full_like(p.value, -jnp.inf)) for p in parameters_of(family)]
    return with_values(family, arrays)


def with_usual_sds(family: Any, **sds: Any) -> list[Any]:
    """For `Emission.observation_sds`. The other parameters get what their constraint suggests."""
    return [
        sds[p.name] if p.name in sds else p.transform.observation_sd(p.value, p.unit)
        for p in parameters_of(family)
    ]


def rounding_of(value: Any, sd: Any, dtype: Any) -> Any:
    """For `Emission.rounding`, where only the family's centre can need many digits."""
    return rounding.of_values(value, sd, dtype, namespace(value, sd))

"""States that nothing tells apart, as at the saddle points of the likelihood."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Constraint, Parameter, parameters_of

_SAME = 0.01  # of an observation's sd, or in probability


def _differences(parameter: Parameter) -> Array:
    """[state, state]: the largest difference between two states' entries, in natural units."""
    value = parameter.value
    if parameter.constraint is Constraint.POSITIVE:
        value = jnp.log(value)
    elif parameter.constraint is not Constraint.REAL:
        value = 2 * jnp.sqrt(value)  # which gives a count or a share an sd near 1
    difference = jnp.abs(value[:, None] - value)
    if parameter.unit is not None:
        difference /= jnp.minimum(parameter.unit[:, None], parameter.unit)
    return difference.reshape(len(value), len(value), -1).max(-1)


def emit_alike(model: HMM) -> Array:
    """[state, state]: whether two different states have the same emissions."""
    differences = jnp.stack([_differences(p) for p in parameters_of(model.emission)])
    return (differences.max(0) < _SAME) & ~np.eye(model.states, dtype=bool)


def redundant_states(model: HMM) -> Array:
    """[state]: whether merging it with another state would change no probability of the data.

    States that emit alike still differ if they lead on to different states.
    """
    alike = emit_alike(model)
    same_kind = alike | np.eye(model.states, dtype=bool)
    to_kind = (model.transition[:, :, None] * same_kind).sum(1)  # [from, state of that kind]
    move_alike = jnp.abs(to_kind[:, None] - to_kind).max(-1) < _SAME / 10
    return (alike & move_alike).any(1)

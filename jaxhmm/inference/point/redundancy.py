"""States that nothing tells apart, as at the saddle points of the likelihood."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.numerics import safe_log
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations, evidence_of

_SAME_LOG_DENSITY = 0.05
_SAME_PROBABILITY = 0.001
_NEGLIGIBLE = 20  # nats below the likeliest state
_MOST_STEPS = 1024


def emit_alike(model: HMM, data: Observations) -> Array:
    """[state, state]: whether two different states give each observation the same density."""
    if data.is_coded(model.emission) and not model.terms:
        logs = safe_log(data.table(model.emission))
    else:
        logs = evidence_of(model, data)[:: len(data.values) // _MOST_STEPS + 1]
    logs = jnp.maximum(logs, logs.max(1, keepdims=True) - _NEGLIGIBLE)
    differ = (jnp.abs(logs[:, :, None] - logs[:, None]) > _SAME_LOG_DENSITY).any(0)
    return ~differ & ~np.eye(model.states, dtype=bool)


def redundant_states(model: HMM, data: Observations) -> Array:
    """[state]: whether merging it with another state would change no probability of the data.

    States that emit alike still differ if they lead on to different states.
    """
    alike = emit_alike(model, data)
    same_kind = alike | np.eye(model.states, dtype=bool)
    moves = model.transition / jnp.abs(model.transition).sum(1).max()  # intensities have a unit
    to_kind = (moves[:, :, None] * same_kind).sum(1)  # [from, state of that kind]
    move_alike = jnp.abs(to_kind[:, None] - to_kind).max(-1) < _SAME_PROBABILITY
    return (alike & move_alike).any(1)

"""The most probable path of states."""

from jax import Array

from jaxhmm.model.transitions.durations import Copies
from jaxhmm.recursions import tuned
from jaxhmm.recursions.trellis import Trellis


def best_states(trellis: Trellis, copies: Copies) -> Array:
    """[time] states, from a trellis over their `copies`. They are -1 for impossible data."""
    return copies.states_of(tuned.viterbi(trellis))

"""The most probable path of states."""

from jax import Array

from jaxhmm.model.transitions.durations import Copies
from jaxhmm.recursions import tuned
from jaxhmm.recursions.state_paths.best_stays import best_path_of_states
from jaxhmm.recursions.trellis import Trellis


def best_states(trellis: Trellis, copies: Copies) -> Array:
    """[time] states, from a trellis over their `copies`. They are -1 for impossible data.

    A path's probability is the sum over its ways through the copies. With one copy of each state
    there is one way, even if the copies also hold histories.
    """
    if max(copies.counts) == 1:
        return copies.states_of(tuned.viterbi(trellis))
    return best_path_of_states(trellis, copies.owner)

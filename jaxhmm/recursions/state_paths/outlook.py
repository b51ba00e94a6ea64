"""How much more the future can be worth from one copy of a state than from its last.

An early copy has more ways to go on, but only so many before the sequence ends. That rules out
candidates which no other beats at every copy, of which constant data leave one for each step.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.numerics import log_sum_exp
from jaxhmm.recursions.state_paths.grouped import Grouped


def log_product(x: Array, y: Array) -> Array:
    """x + y, where a probability of zero stays zero even beside an unbounded factor."""
    return jnp.where(x == -jnp.inf, x, x + y)


def log_advantages(grouped: Grouped, stops: Array) -> Array:
    """[time, state, copy] bounds, which may be inf, and which hold for every later path of states.

    Args:
        grouped: The trellis.
        stops: [time]: where each step's sequence ends.

    Returns:
        The most by which the log probability of that path and the later data, given the copy, can
        exceed that given the state's `last_repeating` copy.
    """
    state = np.arange(grouped.states)
    last = grouped.last_repeating

    def step_back(later: Array, step: Array) -> tuple[Array, Array]:
        following = jnp.minimum(step + 1, grouped.steps - 1)
        moves = grouped.moves_at(following)
        onward = moves.within + grouped.evidence_at(following)[:, None]
        reached = log_sum_exp(log_product(onward, later[:, None]), 2)
        by_staying = log_product(reached, -onward[state, last, last, None])

        exits = moves.entering
        by_leaving = log_product(exits, -exits[:, :, state, last, None]).max((0, 1))

        is_even = (stops[step] == step + 1) | (last[:, None] == np.arange(grouped.copies))
        now = jnp.where(is_even, 0, jnp.maximum(by_staying, by_leaving))
        return now, now

    even = jnp.zeros((grouped.states, grouped.copies), jnp.float64)
    return lax.scan(step_back, even, jnp.arange(grouped.steps), reverse=True)[1]

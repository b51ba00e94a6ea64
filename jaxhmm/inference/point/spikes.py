"""Values that recur so often that a state may rightly collapse onto one, as a sensor's floor."""

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.model.families.family import Emission

_FEWEST_TIES = 20
_PROMINENCE = 5  # times the ties of the two neighbouring values, which rounding makes as common


def find_spikes(family: Emission, values: Array) -> Array | None:
    """One outcome's commonest spikes, padded with NaN. None if its family has no floors."""
    is_possible = family.has_floors and not family.event_shape
    return _spikes(values, family.states) if is_possible else None


def _spikes(values: Array, most: int) -> Array:
    ordered = jnp.sort(values)
    is_first = ordered != jnp.roll(ordered, 1)  # each NaN is a value of its own
    rank = jnp.cumsum(is_first.at[0].set(True)) - 1
    ties = jnp.bincount(rank, length=len(values))  # of each distinct value, in rising order
    neighbours = jnp.pad(ties[1:], (0, 1)) + jnp.pad(ties[:-1], (1, 0))
    is_spike = (ties >= _FEWEST_TIES) & (ties >= _PROMINENCE * neighbours)
    counts, chosen = lax.top_k(jnp.where(is_spike, ties, 0), min(most, len(values)))
    return jnp.where(counts > 0, ordered[jnp.searchsorted(rank, chosen)], jnp.nan)


def holds_spike(outcome: Emission, spikes: Array | None) -> Array:
    """[state]: whether it is the likeliest state at one of the spikes."""
    if spikes is None:
        return jnp.zeros(outcome.states, bool)
    likeliest = jnp.where(jnp.isnan(spikes), -1, outcome.log_density(spikes).argmax(1))
    return (likeliest[:, None] == jnp.arange(outcome.states)).any(0)

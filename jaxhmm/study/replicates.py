"""Each replicate's data, keys and starts, from its number."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import threefry, uniforms
from jaxhmm.data.sequences import Sequences
from jaxhmm.inference.point.em_steps import pose
from jaxhmm.inference.point.varied_starts import varied_start
from jaxhmm.model.coordinates import held_entries
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.subject_models import simulate_group
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.model.transforms import Constraint

STICKINESS = 0.8

_MISSINGNESS = 2**31  # a stream that no chain reaches


class Shape(NamedTuple):
    length: int
    sequences: int
    chains: int
    random: tuple[str, ...]


class Replicates(NamedTuple):
    """A flat batch, with a member for each chain of each replicate."""

    keys: Array
    starts: HMM
    y: Data
    states: Array  # by replicate


@compiled("shape")
def set_up(
    key: Array,
    numbers: Array,
    truth: HMM,
    start: HMM,
    missing: Array | None,
    between: list[Array] | None,
    *,
    shape: Shape,
) -> Replicates:
    def keys_for(streams: Array) -> Array:
        words = jnp.stack(threefry(key, numbers[:, None], streams), -1)
        return jax.random.wrap_key_data(words.reshape(-1, 2), impl="threefry2x32")

    def data(key: Array, hiding_key: Array) -> tuple[Array, Data]:
        lengths, steps = (
            jnp.full(shape.sequences, shape.length, jnp.int32),
            shape.sequences * shape.length,
        )
        if between is None:
            states, y = simulate_steps(key, truth, lengths if shape.sequences > 1 else None, steps)
        else:
            states, y = simulate_group(key, truth, between, lengths, steps)
        if missing is not None:
            widths = [math.prod(x.event_shape) for x in outcomes_of(truth.emission)]
            hidden = uniforms(hiding_key, steps * len(widths)).reshape(steps, -1) < missing
            y = jnp.where(
                hidden[:, np.repeat(range(len(widths)), widths)].reshape(y.shape), jnp.nan, y
            )
        elif shape.sequences == 1:
            return states, y
        return states, Sequences.end_to_end(y, lengths)

    states, y = jax.vmap(data)(*(keys_for(jnp.full(1, x, jnp.uint32)) for x in (0, _MISSINGNESS)))
    y = jax.tree.map(lambda x: jnp.repeat(x, shape.chains, 0), y)
    chain, starts = jnp.arange(shape.chains), as_batch(start)
    if shape.random:
        starts = jax.vmap(lambda key, y: _dispersed(key, y, start, shape.random))(
            keys_for(2 * chain + 2), y
        )
    return Replicates(keys_for(2 * chain + 1), starts, y, states)


def _dispersed(key: Array, y: Data, start: HMM, parts: tuple[str, ...]) -> HMM:
    """A sticky chain with random emissions, which finds the main mode sooner than a prior draw."""
    if "transition" in parts and start.states > 1:
        stay = jnp.eye(start.states, dtype=bool)
        rows = jnp.where(stay, STICKINESS, (1 - STICKINESS) / (start.states - 1))
        start = start.replace(transition=rows.astype(start.transition.dtype))
    if "emission" not in parts:
        return start
    even, *others = parameters_of(start.emission)
    if others or even.constraint is not Constraint.SIMPLEX:
        # Rates and means have no natural scale, so they come from stretches of the data.
        problem, *_ = pose(start, y, None, held_entries(start))
        return start.replace(emission=varied_start(key, jnp.int32(0), start, problem).emission)
    noise = (
        uniforms(key, even.value.size).reshape(even.value.shape[::-1]).T.astype(even.value.dtype)
    )
    weights = jnp.where(even.value > 0, -jnp.log(noise), 0)
    return start.replace(
        emission=with_values(start.emission, [weights / weights.sum(1, keepdims=True)])
    )

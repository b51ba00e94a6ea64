"""The generator: each replicate's data and keys, from its number."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, broadcast
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import from_words, threefry, uniforms
from jaxhmm._jax.modules import unchecked
from jaxhmm.data.sequences import Padded, Sequences
from jaxhmm.inference.estimators.estimator import Batch
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import with_values
from jaxhmm.model.predictors.subject_models import simulate_group
from jaxhmm.model.prior import Prior
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.model.specification import Specification
from jaxhmm.study.batches import Batching, Piece
from jaxhmm.study.scenario import Scenario

_MISSINGNESS = 2**31  # a stream that no chain reaches


class _Shape(NamedTuple):
    length: int
    sequences: int
    chains: int


def batch_of(pieces: list[Piece], batching: Batching, seed: int) -> tuple[Batch, list[int]]:
    """A full batch, and the places in it of the pieces' replicates."""
    batches = [simulated(piece, batching, seed)[1] for piece in pieces]
    places = [
        i * batching.replicates + j
        for i, piece in enumerate(pieces)
        for j in range(len(piece.replicates))
    ]
    if batching.pieces == 1:
        return batches[0], places
    return _joined(batches + batches[-1:] * (batching.pieces - len(pieces))), places


def simulated(piece: Piece, batching: Batching, seed: int) -> tuple[Array, Batch]:
    """The true paths and the data of a full piece, which begins with the piece's replicates."""
    scenario, settings = piece.scenario, piece.scenario.settings
    truth, specification = scenario.truth, scenario.specification
    if scenario.is_plain:
        truth, specification = _widened(scenario, batching.symbols)
    chains = settings.chains if settings.method == "gibbs" else 1
    numbers = piece.replicates.start + np.arange(batching.replicates, dtype=np.uint32)
    states, y, *keys = _simulated(
        scenario.key(seed),
        numbers,
        truth,
        np.float32(settings.missing) if settings.missing else None,
        scenario.between,
        shape=_Shape(batching.capacity, settings.sequences, chains),
    )
    if scenario.is_plain:
        y = Padded.end_to_end(y, np.array([[settings.length]], np.int32))
    return states, Batch(as_batch(specification), y, *keys)


def _widened(scenario: Scenario, symbols: int) -> tuple[HMM, Specification]:
    """The truth and the specification, with structural zeros for the symbols that they lack."""
    start, prior = scenario.specification.model, scenario.specification.prior
    assert prior is not None
    (concentration,) = jax.tree.leaves(prior.emission) or [np.ones((), start.transition.dtype)]
    prior = unchecked(Prior, **vars(prior) | {"emission": concentration})
    shapes = [*(x.shape for x in jax.tree.leaves(start)), (start.states,)]

    def widened(tree: Any) -> Any:
        transition, emission, *initial = map(np.broadcast_to, jax.tree.leaves(tree), shapes)
        emission = np.pad(emission, [(0, 0), (0, symbols - emission.shape[1])])
        return with_values(tree, [transition, emission, *initial])

    return widened(scenario.truth), Specification.of(widened(start), widened(prior))


@jax.jit
def _joined(batches: list[Batch]) -> Batch:
    full = [broadcast(batch, len(batch.chain_keys)) for batch in batches]
    joined: Batch = jax.tree.map(lambda *parts: jnp.concatenate(parts), *full)
    return joined


@compiled("shape")
def _simulated(
    words: Array,
    numbers: Array,
    truth: HMM,
    missing: Array | None,
    between: list[Array] | None,
    *,
    shape: _Shape,
) -> tuple[Array, Data, Array, Array]:
    """Each replicate's path, data, and the words of its starts' and its chains' keys."""
    steps = shape.sequences * shape.length
    lengths = jnp.full(shape.sequences, shape.length, jnp.int32)

    def words_for(streams: Any) -> Array:
        streams = jnp.asarray(streams, jnp.uint32)
        return jnp.stack(threefry(from_words(words), numbers[:, None], streams), -1)

    def data(keys: Array) -> tuple[Array, Data]:
        key, hiding_key = keys
        if between is None:
            states, y = simulate_steps(key, truth, lengths if shape.sequences > 1 else None, steps)
        else:
            states, y = simulate_group(key, truth, between, lengths, steps)
        if missing is not None:
            y = _with_missing(hiding_key, y, truth, missing)
        elif shape.sequences == 1:
            return states, y
        return states, Sequences.end_to_end(y, lengths)

    states, y = jax.vmap(data)(from_words(words_for(np.array([0, _MISSINGNESS], np.uint32))))
    chain = np.arange(shape.chains)
    return states, y, words_for(2 * chain + 2), words_for(2 * chain + 1)


def _with_missing(key: Array, y: Array, truth: HMM, share: Array) -> Array:
    """Each outcome of each step is missing with that probability."""
    widths = [math.prod(x.event_shape) for x in outcomes_of(truth.emission)]
    hidden = uniforms(key, len(y) * len(widths)).reshape(len(y), -1) < share
    by_column = hidden[:, np.repeat(range(len(widths)), widths)]
    return jnp.where(by_column.reshape(y.shape), jnp.nan, y)

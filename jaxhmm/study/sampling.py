"""Simulating and fitting one batch of replicates."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.batching import as_batch, broadcast
from jaxhmm.emissions.categorical import Categorical
from jaxhmm.generators import threefry, uniforms
from jaxhmm.inference.gibbs import run_chains
from jaxhmm.model import HMM
from jaxhmm.parameters import with_values
from jaxhmm.posterior.draws import Posterior
from jaxhmm.simulation import simulate
from jaxhmm.study.plan import Plan
from jaxhmm.study.scenario import Scenario

STICKINESS = 0.8


class Piece(NamedTuple):
    """Consecutive replicates of one scenario. A batch is a list of pieces with one plan."""

    scenario: Scenario
    replicates: range


@functools.partial(jax.jit, static_argnames=("capacity", "chains", "random"))
def set_up(
    key: Array,
    replicates: Array,
    truth: HMM,
    start: HMM,
    *,
    capacity: int,
    chains: int,
    random: tuple[str, ...],
) -> tuple[Array, HMM, Array]:
    """The key, start and data of each chain of each replicate, as a flat batch."""

    def keys_for(streams: Array) -> Array:
        words = jnp.stack(threefry(key, replicates[:, None], streams), -1)
        return jax.random.wrap_key_data(words.reshape(-1, 2), impl="threefry2x32")

    y = jax.vmap(lambda key: simulate(key, truth, capacity)[1])(keys_for(jnp.arange(1)))
    chain = jnp.arange(chains)
    starts = as_batch(start)
    if random:
        starts = jax.vmap(lambda key: _dispersed(key, start, random))(keys_for(2 * chain + 2))
    return keys_for(2 * chain + 1), starts, jnp.repeat(y, chains, 0)


def _dispersed(key: Array, start: HMM, parts: tuple[str, ...]) -> HMM:
    """A sticky chain with random emissions, which finds the main mode sooner than a prior draw."""
    if "transition" in parts and start.states > 1:
        stay = jnp.eye(start.states, dtype=bool)
        rows = jnp.where(stay, STICKINESS, (1 - STICKINESS) / (start.states - 1))
        start = start.replace(transition=rows.astype(start.transition.dtype))
    if "emission" in parts:
        assert isinstance(start.emission, Categorical)
        even = start.emission.probs
        noise = uniforms(key, even.size).reshape(even.shape[::-1]).T.astype(even.dtype)
        weights = jnp.where(even > 0, -jnp.log(noise), 0)
        start = start.replace(emission=Categorical(weights / weights.sum(1, keepdims=True)))
    return start


def _inputs(piece: Piece, plan: Plan, seed: int) -> tuple[Any, ...]:
    """`run_chains`' arguments for a full piece. Symbols that the plan adds are structural zeros."""
    scenario, first = piece.scenario, piece.replicates.start
    truth, start, prior = jax.device_get((scenario.truth, scenario.start, scenario.prior))

    def widened(tree: Any) -> Any:
        shapes = [x.shape for x in jax.tree.leaves(start)]
        pairs = zip(jax.tree.leaves(tree), [*shapes, (start.states,)], strict=False)
        transition, emission, *initial = (np.broadcast_to(x, shape) for x, shape in pairs)
        emission = np.pad(emission, [(0, 0), (0, plan.symbols - emission.shape[1])])
        return with_values(tree, [transition, emission, *initial])

    keys, starts, y = set_up(
        scenario.key(seed),
        np.arange(first, first + plan.replicates, dtype=np.uint32),
        widened(truth),
        widened(start),
        capacity=plan.capacity,
        chains=scenario.settings.chains,
        random=scenario.random_start,
    )
    return keys, starts, y, as_batch(widened(prior)), np.array([scenario.settings.length], "i")


@jax.jit
def _joined(pieces: list[Any]) -> Any:
    full = [broadcast(piece, len(piece[0])) for piece in pieces]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *full)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _parted(posterior: Posterior, pieces: int, replicates: int) -> list[Posterior]:
    def part(x: Array, index: int) -> Array:
        return x.reshape(pieces, replicates, -1, *x.shape[1:])[index]

    return [jax.tree.map(functools.partial(part, index=i), posterior) for i in range(pieces)]


def sample(batch: list[Piece], plan: Plan, seed: int) -> list[Posterior]:
    """For each piece, `plan.replicates` replicates, with the leading axes [replicate, chain]."""
    inputs = [_inputs(piece, plan, seed) for piece in batch]
    inputs += inputs[-1:] * (plan.pieces - len(batch))
    arguments = inputs[0] if plan.pieces == 1 else _joined(inputs)
    posterior = run_chains(*arguments, schedule=batch[0].scenario.schedule, strategy=plan.strategy)
    return _parted(posterior, plan.pieces, plan.replicates)[: len(batch)]

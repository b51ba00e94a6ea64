"""Data under a model that has the subject as its first axis."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.generators import subkeys
from jaxhmm.data.sequences import Sequences
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations, observe_like, restarts
from jaxhmm.model.simulation import walk
from jaxhmm.recursions.trellis import Trellis


def _chain_by_step(subjects: HMM, lengths: Array, steps: int) -> tuple[Array, Array, Array]:
    """Each step's subject, the first distribution, and matrices that begin each subject afresh."""
    begins = restarts(lengths, steps)
    subject = jnp.cumsum(begins) - 1  # any padding goes with the last
    first, moves = jax.vmap(lambda model: model.chain.over_copies())(subjects)
    return subject, first[0], jnp.where(begins[:, None, None], first[subject, None], moves[subject])


def trellis_by_subject(subjects: HMM, y: Sequences) -> Trellis:
    subject, first, moves = _chain_by_step(subjects, y.lengths, len(y.values))

    def evidence_at(step: Observations, subject: Array) -> Array:
        return member(step, None).log_evidence(member(subjects.emission, subject))[0]

    data = observe_like(member(subjects, 0), y)[0]
    evidence = jax.vmap(evidence_at)(data._replace(length=None), subject)
    return Trellis(first, moves, evidence, length=data.length)


def simulate_by_subject(
    key: Array, subjects: HMM, lengths: Array, steps: int, like: Array | None = None
) -> tuple[Array, Array]:
    """States and observations, end to end. `like` is data that they stand in for."""
    state_key, emission_key = subkeys(key, 2)
    subject, first, moves = _chain_by_step(subjects, lengths, steps)
    states = walk(state_key, first, moves, jnp.arange(steps) == 0)

    def emit(key: Array, subject: Array, state: Array, like: Array | None) -> Array:
        family = member(subjects.emission, subject)
        state = state[None]
        return (
            family.sample(key, state)
            if like is None
            else family.sample_like(key, state, like[None])
        )[0]

    return states, jax.vmap(emit)(subkeys(emission_key, steps), subject, states, like)

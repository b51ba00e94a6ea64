"""The stationary distribution and the mean stays of many models, in float64."""

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import compiled, compiling_quickly
from jaxhmm.model.hmm import HMM
from jaxhmm.model.transitions.chain import MarkovChain

_VALUES_AT_ONCE = 2**14  # a fixed number, so that any number of draws runs one program

_Copies = tuple[int, ...] | None


def _of_one(transition: Array, copies: _Copies) -> tuple[Array, Array]:
    chain = MarkovChain(transition, copies=copies)
    return chain.stationary(), chain.mean_stay()


@compiled("copies")
def _of_many(transitions: Array, copies: _Copies) -> tuple[Array, Array]:
    return jax.vmap(lambda x: _of_one(x, copies))(transitions)


@compiled("copies")
def _slopes(transition: Array, copies: _Copies) -> tuple[Array, Array]:
    slopes: tuple[Array, Array] = jax.jacfwd(_of_one)(transition, copies)
    return slopes


def derived(models: HMM) -> list[np.ndarray]:
    """[..., state] long-run shares of time, and [..., state] mean stays."""
    states = models.states
    flat = np.reshape(models.transition, (-1, states, states))
    size = max(_VALUES_AT_ONCE // states**2, 1)
    tiles = np.resize(flat, (-(-len(flat) // size), size, states, states))
    with jax.enable_x64(True), compiling_quickly():
        parts = jax.device_get([_of_many(tile, copies=models.copies) for tile in tiles])
    joined = np.concatenate(parts, 1)[:, : len(flat)]
    return list(joined.reshape(2, *models.transition.shape[:-1]))


def derived_slopes(model: HMM) -> list[np.ndarray]:
    """Their [state, entry] derivatives with respect to the transition matrix's entries."""
    with jax.enable_x64(True), compiling_quickly():
        slopes = _slopes(model.transition, copies=model.copies)
    return [np.asarray(x).reshape(model.states, -1) for x in slopes]

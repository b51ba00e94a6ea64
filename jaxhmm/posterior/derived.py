"""The stationary distribution and the mean stays of many models, in float64."""

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled, compiling_quickly
from jaxhmm._jax.modules import changed
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.transforms import Constraint, Transform
from jaxhmm.model.transitions.chain import MarkovChain

_VALUES_AT_ONCE = 2**14  # a fixed number, so that any number of draws runs one program


def _chains_of(models: HMM) -> MarkovChain:
    """In NumPy, with only the arrays on which the long run depends."""
    chains: MarkovChain = changed(without_terms(jax.device_get(models)).chain, initial=None)
    return chains


def _of_one(chain: MarkovChain) -> tuple[Array, Array]:
    return chain.stationary(), chain.mean_stay()


_of_many = compiled()(jax.vmap(_of_one))
_slopes = compiled()(jax.jacfwd(_of_one))


def derived(models: HMM, is_repeated: bool = False) -> list[np.ndarray]:
    """[..., state] long-run shares of time, and [..., state] mean stays.

    If the call `is_repeated` many times, as in a study, its code is worth optimising.
    """
    leading = models.transition.shape[:-2]
    count = int(np.prod(leading))
    size = max(_VALUES_AT_ONCE // models.states**2, 1)
    tiles = -(-count // size)

    def tiled(x: Array) -> np.ndarray:
        return np.resize(np.asarray(x, float), (tiles, size, *x.shape[len(leading) :]))

    with jax.enable_x64(True), compiling_quickly(not is_repeated):
        chains = jax.tree.map(tiled, _chains_of(models))
        parts = jax.device_get([_of_many(member(chains, i)) for i in range(tiles)])
    joined = np.concatenate(parts, 1)[:, :count]
    return list(joined.reshape(2, *leading, models.states))


def transform_of_stays(model: HMM) -> Transform:
    """That on whose link a mean stay has its Wald interval."""
    is_parameter = model.stay_distribution is not None
    transform: Transform = (Constraint.ABOVE_ONE if is_parameter else Constraint.POSITIVE).value
    return transform


def derived_slopes(model: HMM) -> list[np.ndarray]:
    """Their [state, entry] derivatives, for the model's entries up to the last that matters."""
    with jax.enable_x64(True), compiling_quickly():
        slopes = jax.device_get(_slopes(_chains_of(model)))
    parameters = parameters_of(model)
    found = []
    for by_array in slopes:
        own = {p.name: p.value for p in parameters_of(by_array)}
        last = max(i for i, p in enumerate(parameters) if p.name in own)
        arrays = [own.get(p.name, np.zeros((model.states, p.value.size))) for p in parameters]
        found.append(np.hstack([x.reshape(model.states, -1) for x in arrays[: last + 1]]))
    return found

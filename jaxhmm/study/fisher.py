"""How precisely a long sequence pins down each parameter, from the Fisher information."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import subkeys
from jaxhmm.inference.exact import log_likelihood
from jaxhmm.model.coordinates import Coordinates
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.simulation import simulate_steps

_AT_ONCE = 128
_FEWEST_SEQUENCES = 4096
_SEQUENCES_A_PARAMETER = 20
_NOTHING = 1e-11  # beside the largest eigenvalue; what rounding leaves of an exact zero


@compiled("steps")
def _slopes(key: Array, coordinates: Coordinates, *, steps: int) -> tuple[Array, Array]:
    """The scores of simulated sequences, and the parameters' Jacobian."""
    model = coordinates.template
    vector = coordinates.to_vector(model)

    def score(key: Array) -> Array:
        y = simulate_steps(key, model, None, steps)[1]
        return jax.grad(lambda x: log_likelihood(coordinates.to_model(x), y))(vector)

    jacobian = jax.jacfwd(lambda x: ravel_pytree(coordinates.to_model(x))[0])(vector)
    return jax.vmap(score)(subkeys(key, _AT_ONCE)), jnp.asarray(jacobian)


def _off_the_boundary(model: HMM) -> HMM:
    """A point fit leaves probabilities so near 0 that no simulated sequence would show them."""

    def lifted(p: Parameter, is_emission: bool) -> Array:
        if not p.transform.has_zeros:
            return p.value
        value = jnp.where(p.value > 0, jnp.maximum(p.value, 1e-4 if is_emission else 1e-6), 0)
        return value / value.sum(-1, keepdims=True) if p.transform.is_row else value

    return with_values(model, [lifted(p, p.name != "transition") for p in parameters_of(model)])


def variance_per_step(model: HMM, seed: int) -> np.ndarray:
    """Length times the variance of each entry of a stationary model; inf if it is not identified.

    The information is the covariance of simulated scores. Unlike a simulated Hessian, that is
    exactly singular where the model is not identified.
    """
    with jax.enable_x64(True):
        coordinates = Coordinates(_off_the_boundary(in_one_precision(model, float)))
        stay = float(np.max(np.nan_to_num(coordinates.template.chain.mean_stay(), posinf=1)))
        steps = int(np.clip(100 * stay, 512, 2**16))
        count = max(_FEWEST_SEQUENCES, _SEQUENCES_A_PARAMETER * coordinates.size)
        keys = jax.random.split(jax.random.key(seed, impl="threefry2x32"), -(-count // _AT_ONCE))
        parts = [jax.device_get(_slopes(key, coordinates, steps=steps)) for key in keys]
    scores = np.concatenate([part[0] for part in parts])
    jacobian = parts[0][1]
    # Inverting an estimated covariance inflates it by a known factor.
    values, axes = np.linalg.eigh(scores.T @ scores / (len(scores) - coordinates.size - 1) / steps)
    known = values > _NOTHING * values.max(initial=0)
    loadings = jacobian @ axes
    variance = (loadings[:, known] ** 2 / values[known]).sum(1)
    adrift = np.abs(loadings[:, ~known]).sum(1) > 1e-4 * np.abs(loadings).sum(1)
    return np.where(adrift, np.inf, variance)

"""Effective samples a second: Gibbs, and NumPyro's NUTS on jaxhmm's own fast gradient."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpyro.infer import NUTS

import jaxhmm as jh
from experiments.workloads import model_of

STEPS, SEEDS = 8000, 5
GIBBS, NUTS_RUN = {"warmup": 1000, "draws": 3000}, {"warmup": 500, "draws": 1000}


def _gibbs(key: jax.Array, y: jax.Array, model: jh.HMM) -> jh.HMM:
    return jh.gibbs(key, model, y, **GIBBS).draws


def _nuts(key: jax.Array, y: jax.Array, model: jh.HMM) -> jh.HMM:
    log_density, coordinates = jh.log_posterior(model, y)
    kernel = NUTS(potential_fn=lambda x: -log_density(x))

    def step(state: Any, _: None) -> tuple[Any, jax.Array]:
        state = kernel.sample(state, (), {})
        return state, state.z

    first = kernel.init(key, NUTS_RUN["warmup"], coordinates.to_vector(model), (), {})
    vectors = jax.lax.scan(step, first, length=sum(NUTS_RUN.values()))[1]
    return jax.vmap(coordinates.to_model)(vectors[NUTS_RUN["warmup"] :])


def effective_samples() -> Iterator[dict[str, Any]]:
    """One chain from the truth, warm-up included in the time. ESS is the smallest parameter's."""
    model = model_of()
    cases = [
        (key, jh.simulate(data_key, model, STEPS)[1])
        for key, data_key in jax.random.split(jax.random.key(0), (SEEDS, 2))
    ]
    means = []
    for name, sampler in (("jaxhmm Gibbs", _gibbs), ("NumPyro NUTS", _nuts)):
        program = jax.jit(functools.partial(sampler, model=model)).lower(*cases[0]).compile()
        for seed, case in enumerate(cases):
            started = time.perf_counter()
            draws = jax.device_get(program(*case))
            taken = time.perf_counter() - started
            ess = jh.diagnose(jh.Posterior(draws, None, None)).ess
            least = min(ess.transition.min(), ess.emission.probs.min())
            means.append(draws.transition.mean(0))
            np.testing.assert_allclose(means[-1], means[seed], atol=0.002)
            yield {
                "sampler": name,
                "seed": seed,
                "seconds": taken,
                "ess": least,
                "ess_per_second": least / taken,
            }

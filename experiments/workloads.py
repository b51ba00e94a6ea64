"""The models and data that the benchmarks share, and their clock."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxhmm as jh

TRANSITION = [[0.87, 0.06, 0.07], [0.03, 0.92, 0.05], [0.07, 0.01, 0.92]]
EMISSION = [[0.68, 0.24, 0.06, 0.02], [0.02, 0.22, 0.75, 0.01], [0.03, 0.03, 0.01, 0.93]]


def model_of(states: int = 3, outcome: int | str = 4) -> jh.HMM:
    """The thesis' model with 4 symbols, or a random sticky one.

    `outcome` is a number of symbols, "poisson" or "gaussian".
    """
    if (states, outcome) == (3, 4):
        return jh.HMM(TRANSITION, jh.Categorical(EMISSION), [0.4, 0.3, 0.3])
    rng = np.random.default_rng(0)
    transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.full(states, 5), states)
    levels = 2 + 5.0 * np.arange(states)
    if outcome == "poisson":
        family: jh.Emission = jh.Poisson(levels)
    elif outcome == "gaussian":
        family = jh.Gaussian(levels, np.full(states, 2.0))
    else:
        family = jh.Categorical(rng.dirichlet(np.ones(outcome), states))
    return jh.HMM(transition, family, np.full(states, 1 / states))


def data_from(model: jh.HMM, sequences: int, steps: int) -> tuple[jax.Array, jax.Array]:
    """A key for each sequence, and the sequences."""
    keys = jax.random.split(jax.random.key(0), (2, sequences))
    return keys[0], jax.vmap(lambda key: jh.simulate(key, model, steps)[1])(keys[1])


def seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - started


def cores() -> int:
    """Linux only. Use `taskset` to choose them."""
    return len(os.sched_getaffinity(0))


def hardware() -> str:
    name = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next((x.split(": ")[1] for x in lines if "model name" in x), platform.machine())
    return f"{name}, {cores()} core(s), JAX {jax.__version__}"

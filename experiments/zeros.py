"""What zeros cost: the time of a model that has some, over that of one as large that has none.

Each model is given data from itself. With copies, the size is their number. Most of the run is
compiling, so `--jobs`, `--precisions` and `--chains` can narrow it.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxhmm as jh
from experiments.workloads import hardware
from jaxhmm._jax.compiling import side_by_side

ROUNDS = 3
LEAST_SECONDS = 0.02  # that one timing lasts
SWEEPS = 10


def _em_step(model: jh.HMM, y: Any) -> jh.HMM:
    return jh.m_step(model, y, jh.e_step(model, y))


JOBS: dict[str, Callable[[Any, jh.HMM, Any], Any]] = {
    "likelihood": lambda _, model, y: jh.log_likelihood(model, y),
    "gradient": lambda _, model, y: jax.grad(jh.log_likelihood)(model, y),
    "smoothing": lambda _, model, y: jh.smoothed(model, y),
    "viterbi": lambda _, model, y: jh.viterbi(model, y),
    "em": lambda _, model, y: _em_step(model, y),
    "gibbs": lambda key, model, y: jh.gibbs(key, model, y, draws=SWEEPS, warmup=0).draws,
}


def _without_zeros(states: int, family: str) -> jh.HMM:
    transition = 0.85 * np.eye(states) + 0.15 / states
    initial = np.full(states, 1 / states)
    if family == "gaussian":
        return jh.HMM(transition, jh.Gaussian(2.0 * np.arange(states), np.ones(states)), initial)
    favourite = np.arange(states)[:, None] % 4 == np.arange(4)
    return jh.HMM(transition, jh.Categorical(np.where(favourite, 0.7, 0.1)), initial)


def models_of(size: int, steps: int, family: str) -> dict[str, jh.HMM]:
    """The first has no zeros."""
    plain = _without_zeros(size, family)
    first_state = np.eye(size)[0]
    onward = np.eye(size, k=1) * 2 * size / steps
    left_to_right = onward + np.diag(1 - onward.sum(1))
    return {
        "no zeros": plain,
        "copies": _without_zeros(2, family).replace(copies=[size - size // 2, size // 2]),
        "left to right": plain.replace(transition=left_to_right, initial=first_state),
        "initial zero": plain.replace(initial=first_state),
    }


def _cpu_seconds(call: Callable[[], Any]) -> float:
    started = time.process_time()
    calls = 0
    while (taken := time.process_time() - started) < LEAST_SECONDS:
        jax.block_until_ready(call())
        calls += 1
    return taken / calls


def compiled_calls(job: str, cases: list[tuple[Any, jh.HMM, Any]]) -> list[Callable[[], Any]]:
    """One for each case's keys, model and data."""
    run = jax.jit(jax.vmap(JOBS[job], (0, None, 0)))
    calls: list[Callable[[], Any]] = [functools.partial(run, *case) for case in cases]
    for call in calls:
        jax.block_until_ready(call())
    return calls


def seconds_of(calls: list[Callable[[], Any]]) -> np.ndarray:
    """They take turns, so that a busy spell on a shared machine hits them all."""
    return np.min([[_cpu_seconds(call) for call in calls] for _ in range(ROUNDS)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--precisions", nargs="+", type=int, choices=(32, 64), default=[32, 64])
    parser.add_argument("--chains", nargs="+", type=int, default=[64, 1])
    parser.add_argument("--states", type=int, default=4)
    parser.add_argument("--values", type=int, default=2**17, help="steps of all chains together")
    parser.add_argument("--family", choices=("categorical", "gaussian"), default="categorical")
    options = parser.parse_args()

    print(hardware())
    for bits, chains in itertools.product(options.precisions, options.chains):
        steps = options.values // chains
        with jax.enable_x64(bits == 64):
            keys = jax.random.split(jax.random.key(0), chains)
            models = models_of(options.states, steps, options.family)
            simulate = jax.jit(jax.vmap(jh.simulate, (0, None, None)), static_argnums=2)
            cases = [(keys, x, simulate(keys, x, steps)[1]) for x in models.values()]
            title = f"float{bits}, {chains} x {steps}"
            print(f"\n{title:22}" + "".join(f"{name:>15}" for name in models))
            compiling = [functools.partial(compiled_calls, job, cases) for job in options.jobs]
            for job, calls in zip(options.jobs, side_by_side(*compiling), strict=True):
                plain, *others = seconds_of(calls)
                ratios = "".join(f"{taken / plain:15.1f}" for taken in others)
                print(f"{job:22}{1000 * plain:12.2f} ms{ratios}", flush=True)


if __name__ == "__main__":
    main()

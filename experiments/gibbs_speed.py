"""Whole Gibbs sweeps beside dynamax: 3 states, 4 symbols, 8000 steps, 512 replicates.

On one core it times `jax.vmap(jh.gibbs)`, and on more the study runner, from simulation
to summary. jaxhmm does more than the peer: it keeps the stationary start exact.
"""

import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxhmm as jh
from experiments import dynamax_peer
from experiments.workloads import (
    EMISSION,
    TRANSITION,
    cores,
    data_from,
    hardware,
    model_of,
    seconds,
)

REPLICATES, STEPS, ROUNDS = 512, 8000, 3
PEER_SWEEPS, SWEEPS, STUDY_SWEEPS = 8, 200, 4000

DESIGN = f"""
replicates = {REPLICATES}
length = {STEPS}
sweeps = {STUDY_SWEEPS}
start = "truth"
truth.transition = {TRANSITION}
truth.emission = {EMISSION}
"""


def study() -> None:
    with tempfile.TemporaryDirectory() as folder:
        design = Path(folder, "design.toml")
        design.write_text(DESIGN)
        summary = jh.run_study(design, Path(folder, "out")).summary
    assert (abs(summary["coverage"] - 0.95) < 0.02).all()


def checked(draws: jh.HMM) -> None:
    np.testing.assert_allclose(np.asarray(draws.transition[:, -1]).mean(0), TRANSITION, atol=0.004)


def contenders(threads: int) -> dict[str, tuple[int, Callable[[], Any]]]:
    """The sweeps and the call of each. The first is the peer."""
    model = model_of()
    keys, ys = data_from(model, REPLICATES, STEPS)
    peer = jax.jit(jax.vmap(lambda key, y: dynamax_peer.gibbs(key, model, y, PEER_SWEEPS)))
    stationary = model.replace(initial=None)
    ours = jax.vmap(lambda key, y: jh.gibbs(key, stationary, y, draws=SWEEPS, warmup=0).draws)
    inside_jit = jax.jit(ours)

    def peer_in_threads() -> None:
        parts = [(keys[i::threads], ys[i::threads]) for i in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda part: checked(peer(*part)), parts))

    calls = {"dynamax": (PEER_SWEEPS, lambda: checked(peer(keys, ys)))}
    if threads > 1:
        calls["dynamax, a thread for each core"] = (PEER_SWEEPS, peer_in_threads)
        return calls | {"study runner": (STUDY_SWEEPS, study)}
    calls["jax.vmap(jh.gibbs)"] = (SWEEPS, lambda: checked(ours(keys, ys)))
    return calls | {"jax.jit(jax.vmap(jh.gibbs))": (SWEEPS, lambda: checked(inside_jit(keys, ys)))}


def main() -> None:
    calls = contenders(cores())
    # The contenders take turns, so that a busy spell on a shared machine hits them all.
    first, *rounds = [[seconds(call) for _, call in calls.values()] for _ in range(1 + ROUNDS)]
    print(hardware())
    rates = []
    for i, (name, (sweeps, _)) in enumerate(calls.items()):
        taken = statistics.median(times[i] for times in rounds)
        rates.append(REPLICATES * STEPS * sweeps / taken)
        print(
            f"{name:34} {rates[-1]:.2e} steps/s  {rates[-1] / rates[0]:5.1f} x dynamax  "
            f"compiling {max(first[i] - taken, 0):.1f} s"
        )


if __name__ == "__main__":
    main()

"""The table of `jaxhmm benchmark`."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.benchmark.jobs import Job, jobs_for
from jaxhmm.model.description import model_from
from jaxhmm.model.simulation import simulate
from jaxhmm.study.runner import run_study

_TRANSITION = [[0.87, 0.06, 0.07], [0.03, 0.92, 0.05], [0.07, 0.01, 0.92]]
_INITIAL = [0.4, 0.3, 0.3]
_EMISSIONS = {
    "categorical": [[0.68, 0.24, 0.06, 0.02], [0.02, 0.22, 0.75, 0.01], [0.03, 0.03, 0.01, 0.93]],
    "Gaussian": {"family": "gaussian", "mean": [2, 7, 12], "sd": [2, 2, 2]},
}
_TURNS = 5


class Row(NamedTuple):
    """One job's line.

    Attributes:
        job: Its name.
        steps_a_second: Sequences x length x sweeps, over the seconds of a call.
        first_call: Seconds, with compiling.
        error: The distance from the right answer.
        limit: On that error.
        is_repeatable: Whether every call gave the very same numbers.
    """

    job: str
    steps_a_second: float
    first_call: float
    error: float
    limit: float
    is_repeatable: bool = True

    @property
    def verdict(self) -> str:
        if not self.error <= self.limit:
            return "WRONG"
        return "right" if self.is_repeatable else "VARIES"


def batch_shape() -> tuple[int, int]:
    """Sequences and steps that keep the device busy."""
    return (128, 2000) if on_cpu() else (2048, 8000)


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - started


def measured(job: Job, steps: int) -> Row:
    """A call goes over that many `steps` in each of its passes."""
    first, compiling = _timed(job.call)
    seconds = []
    is_repeatable = True
    for _ in range(_TURNS):
        result, taken = _timed(job.call)
        seconds.append(taken)
        is_repeatable &= jax.tree.all(jax.tree.map(np.array_equal, first, result))
    rate = steps * job.passes / statistics.median(seconds)
    return Row(job.name, rate, compiling, job.error(first), job.limit, is_repeatable)


def _study() -> Row:
    """The thesis study, or a part of it on a CPU. Its error is its coverage's distance from 95%."""
    part: dict[str, Any] = {"only": {"symbols": 4, "length": 2000}, "replicates": 128}
    with tempfile.TemporaryDirectory() as folder:
        result, seconds = _timed(lambda: run_study("thesis", folder, **part if on_cpu() else {}))
    rows = result.summary.query("block == 'transition'")
    sweeps = result.design.scenarios[0].schedule.sweeps
    steps = (rows["replicates"] * rows["length"]).sum() * sweeps
    name = "thesis study, one scenario" if on_cpu() else "thesis study"
    return Row(name, steps / seconds, seconds, abs(rows["coverage"].mean() - 0.95), 0.03)


def rows() -> Iterator[Row]:
    sequences, length = batch_shape()
    data_keys, chain_keys = jax.random.split(jax.random.key(0), (2, sequences))
    for name, emission in _EMISSIONS.items():
        model = model_from({"transition": _TRANSITION, "emission": emission, "initial": _INITIAL})
        _, ys = jax.vmap(simulate, (0, None, None))(data_keys, model, length)
        for job in jobs_for(model, ys, chain_keys):
            yield measured(job._replace(name=f"{name} {job.name}"), ys.size)
    yield _study()

"""The main jobs on a batch of sequences, each with the error of its answer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import compiled
from jaxhmm.benchmark.oracle import Oracle
from jaxhmm.inference.exact import log_likelihood, viterbi
from jaxhmm.inference.mcmc.gibbs import gibbs
from jaxhmm.inference.point.em_steps import e_step
from jaxhmm.model.hmm import HMM

_CHECKED = 16  # sequences
_SWEEPS = 50
_ROUNDING = 1e-4  # that float32 may leave, as a share of the answer


class Job(NamedTuple):
    """One call, and how it is judged.

    Attributes:
        name: For the table.
        call: It is compiled the first time.
        error: From its result to its distance from the right one.
        limit: On that error.
        passes: How often a call goes over the data.
    """

    name: str
    call: Callable[[], Any]
    error: Callable[[Any], float]
    limit: float = _ROUNDING
    passes: int = 1


def jobs_for(model: HMM, ys: Array, keys: Array) -> list[Job]:
    """From the true model, its [sequence, time] data, and a key for each sequence."""
    # Some from every part of the batch, so that no tile goes unchecked.
    chosen = np.linspace(0, len(ys) - 1, _CHECKED).astype(int)
    oracle = Oracle.of(model, np.asarray(ys)[chosen])
    likelihoods, moves = oracle.likelihood_and_moves()

    def on_each(function: Callable[..., Any]) -> Callable[[], Any]:
        batched = compiled()(jax.vmap(function, (None, 0)))
        return lambda: batched(model, ys)

    def against(wanted: np.ndarray, part: Callable[[Any], Any]) -> Callable[[Any], float]:
        def error(result: Any) -> float:
            found = part(jax.tree.map(lambda x: np.asarray(x)[chosen], result))
            return float(np.abs(found / wanted - 1).max())

        return error

    def sample() -> HMM:
        def chain(key: Array, y: Array) -> HMM:
            return gibbs(key, model, y, draws=_SWEEPS, warmup=0).draws

        return jax.vmap(chain)(keys, ys)

    def distance_from_the_truth(draws: HMM) -> float:
        return float(np.abs(np.asarray(draws.transition).mean((0, 1)) - model.transition).max())

    slope_error = against(moves / oracle.transition, lambda x: x.transition)
    path_error = against(oracle.highest_log_probability(), oracle.log_probability)
    return [
        Job("likelihood", on_each(log_likelihood), against(likelihoods, np.asarray)),
        Job("gradient", on_each(jax.grad(log_likelihood)), slope_error),
        Job("Viterbi", on_each(viterbi), path_error),
        Job("E step", on_each(e_step), against(moves, lambda x: x.transition)),
        Job("Gibbs", sample, distance_from_the_truth, limit=0.01, passes=_SWEEPS),
    ]

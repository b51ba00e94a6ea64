"""Each library's way to do each job, with one answer that can be compared."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from dynamax.hidden_markov_model import inference as serial
from dynamax.hidden_markov_model import parallel_inference as parallel
from hmmlearn import hmm

import jaxhmm as jh
from experiments import dynamax_peer as dynamax
from experiments.workloads import data_from, model_of

JOBS = ("likelihood", "gradient", "viterbi", "em step", "gibbs")

_MOST_PARALLEL_VALUES = 2e7  # dynamax's parallel scan holds several [chain, time, state, state]
_LONGEST_PARALLEL_SAMPLE = 10**5  # at 1e6 steps, it is still compiling after five minutes


class Cell(NamedTuple):
    chains: int
    steps: int
    states: int = 3
    outcome: int | str = 4  # the number of symbols, "poisson" or "gaussian"


class Prepared(NamedTuple):
    call: Callable[[], Any]
    answer: Callable[[Any], np.ndarray]
    sweeps: int
    compile_seconds: float
    peak_bytes: int


def _compiled(function: Any, answer: Any, *arguments: Any, sweeps: int = 1) -> Prepared:
    """Every JAX library runs under the same plain `jax.jit`."""
    started = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    taken, memory = time.perf_counter() - started, program.memory_analysis()
    peak = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return Prepared(lambda: program(*arguments), answer, sweeps, taken, peak)


def _our_likelihood(model: jh.HMM, ys: Any) -> Any:
    return jax.vmap(jh.log_likelihood, (None, 0))(model, ys).sum()


def _our_em_step(model: jh.HMM, ys: Any) -> jh.HMM:
    expected = jax.vmap(jh.e_step, (None, 0))(model, ys)
    total = jax.tree.map(lambda x: x.sum(0), expected)
    if not isinstance(model.emission, jh.Categorical):
        total = total._replace(weights=expected.weights.reshape(ys.size, -1))
    return jh.m_step(model, ys.ravel(), total)


def _hmmlearn(job: str, model: jh.HMM, ys: Any) -> Prepared:
    transition, emission, *sd, initial = (np.asarray(x, float) for x in jax.tree.leaves(model))
    column, lengths = np.asarray(ys).reshape(-1, 1), [ys.shape[1]] * len(ys)
    options = {"n_iter": 1, "init_params": "", "implementation": "scaling"}
    if isinstance(model.emission, jh.Poisson):
        peer, values = hmm.PoissonHMM(model.states, **options), {"lambdas_": emission[:, None]}
    elif isinstance(model.emission, jh.Gaussian):
        peer = hmm.GaussianHMM(model.states, **options)
        values = {"means_": emission[:, None], "_covars_": sd[0][:, None] ** 2}
    else:
        peer = hmm.CategoricalHMM(model.states, n_features=emission.shape[1], **options)
        values = {"emissionprob_": emission}

    def call() -> Any:
        vars(peer).update(values, startprob_=initial, transmat_=transition)
        if job == "likelihood":
            return peer.score(column, lengths)
        if job == "viterbi":
            return peer.predict(column, lengths).reshape(ys.shape)
        return peer.fit(column, lengths).transmat_

    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Prepared(call, np.asarray, 1, 0.0, peak)


def contenders(job: str, cell: Cell) -> dict[str, Callable[[], Prepared]]:
    """jaxhmm first. A library that cannot do the job is left out."""
    model = model_of(cell.states, cell.outcome)
    keys, ys = data_from(model, cell.chains, cell.steps)
    modules = {"dynamax": serial}
    compiles = job != "gibbs" or cell.steps <= _LONGEST_PARALLEL_SAMPLE
    if job != "viterbi" and compiles and ys.size * cell.states**2 <= _MOST_PARALLEL_VALUES:
        modules["dynamax parallel"] = parallel

    if job == "gibbs":
        columns = cell.states + getattr(model.emission, "symbols", 0)
        work = cell.states * cell.chains * (cell.steps + 20 * columns)
        sweeps = int(np.clip(6e6 / work, 1, 200))

        def sampler(run: Any, count: int) -> Callable[[], Prepared]:
            def stickiness(draws: jh.HMM) -> np.ndarray:
                return np.asarray(draws.transition)[:, :sweeps].trace(0, 2, 3).mean() / cell.states

            return lambda: _compiled(
                jax.vmap(run, (0, None, 0)), stickiness, keys, model, ys, sweeps=count
            )

        ours = 10 * sweeps
        peers = {
            name: sampler(lambda *x, module=module: dynamax.gibbs(*x, sweeps, module), sweeps)
            for name, module in modules.items()
        }
        return {
            "jaxhmm": sampler(lambda *x: jh.gibbs(*x, draws=ours, warmup=0).draws, ours)
        } | peers

    def transition(result: jh.HMM) -> np.ndarray:
        return np.asarray(result.transition)

    def expected_moves(slope: jh.HMM) -> np.ndarray:
        return np.asarray(slope.transition * model.transition) / ys.size

    ours, theirs, answer = {
        "likelihood": (_our_likelihood, dynamax.likelihood, np.asarray),
        "gradient": (jax.grad(_our_likelihood), jax.grad(dynamax.likelihood), expected_moves),
        "viterbi": (
            jax.vmap(jh.viterbi, (None, 0)),
            lambda *x: dynamax.viterbi(*x[:2]),
            np.asarray,
        ),
        "em step": (_our_em_step, dynamax.em_step, transition),
    }[job]
    found = {"jaxhmm": lambda: _compiled(ours, answer, model, ys)}
    for name, module in modules.items():
        found[name] = lambda module=module: _compiled(
            lambda *x: theirs(*x, module), answer, model, ys
        )
    if job != "gradient":
        found["hmmlearn"] = lambda: _hmmlearn(job, model, ys)
    return found


def disagreement(job: str, ours: np.ndarray, theirs: np.ndarray) -> float:
    """Relative for a likelihood, the share of steps for a path, and otherwise absolute."""
    if job == "likelihood":
        return float(abs(theirs / ours - 1))
    return float((ours != theirs).mean() if job == "viterbi" else np.abs(ours - theirs).max())

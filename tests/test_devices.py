"""What a GPU would run, run on CPU devices."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm._jax import indexing
from jaxhmm._jax.batching import as_batch
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.inference.mcmc import laplace
from jaxhmm.inference.mcmc.gibbs import Schedule, run_chains
from jaxhmm.inference.mcmc.pooled_paths import Pooled
from jaxhmm.model import conjugate, simulation
from jaxhmm.model.specification import Specification
from jaxhmm.posterior import aligned_summaries
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.recursions import strategy
from jaxhmm.recursions.strategy import Strategy, bytes_for, for_gpu
from jaxhmm.study import batches, cluster
from jaxhmm.study import page as report
from jaxhmm.study.backlog import Backlog
from jaxhmm.study.design import load_design
from jaxhmm.study.store import Share, Store
from tests.calibration import dirichlet_rows
from tests.studied import compared_with_truth
from tests.support import TRANSITION, keys, thesis_model

DESIGN = """
replicates = 12
sweeps = 200
truth.transition = [[0.9, 0.1], [0.2, 0.8]]
[factors]
symbols = [2, 3]
length = [100, 250]
[levels.symbols.2]
truth.emission = [[0.9, 0.1], [0.1, 0.9]]
[levels.symbols.3]
truth.emission = [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]
prior.emission = 2
"""


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(batches, "on_cpu", lambda: False)
    monkeypatch.setattr(batches, "device_bytes", lambda: 2**34)


@pytest.mark.parametrize("size", [1, 2048, 100_000])
@pytest.mark.parametrize("steps", [1, 250, 8000, 10**7])
@pytest.mark.parametrize("states", [2, 64])
def test_a_gpu_strategy_fits_its_memory_and_wastes_no_chunk(size, steps, states):
    width, chunks, _ = vars(for_gpu(size, steps, states, 2**34)).values()
    assert 1 <= width <= size
    assert width == 1 or width * bytes_for(steps, states) <= 2**34
    assert 1 <= chunks <= max(steps // 32, 1)
    assert chunks > 1 or steps < 64 or width * states**2 > 2**19


def test_the_thesis_is_two_programs_and_batches_shrink_with_memory(as_on_a_gpu, monkeypatch):
    scenarios = load_design("thesis").scenarios
    found = batches.make_batchings(scenarios)
    assert {(x.symbols, x.capacity, x.replicates, x.pieces) for x in found} == {
        (10, 8000, 64, 40),
        (10, 2000, 64, 40),
    }
    assert sum(x.truth.layout.steps for x in scenarios) == 0.75 * sum(x.capacity for x in found)
    monkeypatch.setattr(batches, "device_bytes", lambda: 2**29)
    assert all(x.replicates * x.pieces < 250 for x in batches.make_batchings(scenarios))


def test_few_replicates_need_few_batches_and_shards_need_no_more(as_on_a_gpu, tmp_path):
    design = load_design("thesis")
    store = Store(tmp_path, design, batches.make_batchings(design.scenarios))

    def work(replicates, shards):
        shares = [Share(i, shards) for i in range(shards)]
        return [
            x for own in shares for x in Backlog(store, design.scenarios, replicates, own).batches
        ]

    assert [len(work(*x)) for x in ((10, 1), (500, 1), (500, 20))] == [2, 5, 5]
    assert len({piece for batch in work(500, 20) for piece in batch}) == 25 * 8


@pytest.mark.slow
def test_scenarios_that_share_a_batch_are_scored_as_on_a_cpu(as_on_a_gpu, monkeypatch, tmp_path):
    (tmp_path / "design.toml").write_text(DESIGN)
    monkeypatch.setattr(report, "report", lambda *arguments: "")
    monkeypatch.setattr(batches, "_GPU_CHAINS", 8)
    monkeypatch.setattr(batches, "_GPU_CHAINS_IN_A_PIECE", 8)
    monkeypatch.setattr(batches, "_GPU_SCENARIOS", 3)
    monkeypatch.setattr(batches, "_GPU_LENGTH_RATIO", 3)
    shared = jh.run_study(tmp_path / "design.toml", tmp_path / "gpu").parameters
    shared = shared.query("block != 'derived'")
    monkeypatch.setattr(batches, "on_cpu", lambda: True)
    only = {"symbols": [2]}  # the one whose symbols were padded
    apart = jh.run_study(tmp_path / "design.toml", tmp_path / "cpu", only=only).parameters
    apart = apart.query("block != 'derived'")
    assert len(shared) == 2 * (8 + 10)
    # The data sets are the same, so only the chains' own noise differs.
    for name in ("estimate", "interval_width"):
        np.testing.assert_allclose(shared[name][:16], apart[name], atol=0.04)
    assert shared.query("length == 250")["bias"].abs().max() < 0.1


def test_scores_on_the_device_are_those_on_the_host(monkeypatch):
    scenario, rng = load_design("thesis").scenarios[5], np.random.default_rng(0)
    truth = jax.device_get(scenario.truth.model.replace(initial=None))
    draws = jax.tree.map(
        lambda x: dirichlet_rows(rng, 300 * x, 2400).astype("f").reshape(12, 2, 100, *x.shape),
        truth,
    )
    draws.transition[:, :, 1::7] = draws.transition[:, :, 0:99:7]  # rejected proposals
    orders = np.tile([0, 1, 2], (12, 2, 100, 1))
    orders[1], orders[2, 1, 70:] = [2, 0, 1], [1, 0, 2]
    drawn, allowed = Drawn(reordered(draws, orders)), Orders.unrestricted(3)

    def summaries(drawn):
        summarised = aligned_summaries.summaries_of(drawn, relabel=True)
        return [summarised(i, allowed) for i in range(12)]

    on_host, fetched, align = summaries(drawn), [], aligned_summaries.align
    monkeypatch.setattr(aligned_summaries, "align", lambda *x: fetched.append(x) or align(*x))
    for found, wanted in zip(summaries(jax.device_put(drawn)), on_host, strict=True):
        np.testing.assert_allclose(found.numbers, wanted.numbers, rtol=2e-3)
        assert found.switched == wanted.switched
    assert len(fetched) == 1

    estimates = [
        Estimate(x.model, x.centre, allowed, x.switched, True, x.drawn, None) for x in on_host
    ]
    compared = [compared_with_truth(x, scenario) for x in estimates]
    assert np.flatnonzero([x.flags["switched"] for x in compared]).tolist() == [1, 2]
    assert np.flatnonzero([x.switched for x in estimates]).tolist() == [2]
    with jax.enable_x64(True):
        found = np.array([x.table().numbers[1, :18] for x in compared])
    assert np.abs(found - found[0]).max() < 0.015


def chains_as_on_a_gpu(model, y, prior, schedule, lanes):
    """A function of the chains' keys."""
    batch = as_batch((Specification.of(model, prior), y))
    options = {"schedule": schedule, "arrangement": Pooled(lanes)}
    return lambda key: run_chains(jax.random.key_data(key), *batch, **options)[0]


@pytest.mark.slow
def test_a_block_that_needs_log_space_is_run_again():
    model = jh.HMM(np.eye(2), jh.Categorical([[0.9, 0.1], [0.1, 0.9]]), [0.5, 0.5])
    y, prior = np.repeat([0, 1], [200, 400]), jh.Prior(emission=1e6 * model.emission.probs)
    prior = jh.Prior(emission=prior.emission, initial=1)
    posterior = chains_as_on_a_gpu(model, y, prior, Schedule(300, 0, 1), Strategy(2, 2, 4))(keys(2))
    # The path is in state 1 throughout, so the initial distribution is Dirichlet(1, 2).
    assert posterior.draws.initial[..., 1].mean() == pytest.approx(2 / 3, abs=0.04)


def control_flow(jaxpr, depth=0):
    """Each branch and each loop of an open length, with the number of loops around it."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("cond", "while"):
            yield name, depth
        if name == "cond":
            continue
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                yield from control_flow(inner, depth + (name in ("scan", "while")))


@pytest.fixture
def with_a_gpus_loops(monkeypatch):
    for module in (conjugate, laplace, simulation, strategy):
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.usefixtures("with_a_gpus_loops")
def test_the_usual_sweep_has_no_branch_and_no_open_loop_also_with_subjects():
    problem = (thesis_model(), np.zeros(500, int), jh.Prior())
    pooled = chains_as_on_a_gpu(*problem, Schedule(120, 30, 1), Strategy(7, 4, 8))
    subjects = jh.Sequences([np.arange(40) % 4] * 3)
    for jaxpr in (
        jax.make_jaxpr(pooled)(keys(7)),
        jax.make_jaxpr(lambda x: jh.multilevel_gibbs(x, thesis_model(), subjects))(keys(1)[0]),
    ):
        assert list(control_flow(jaxpr)) == [("while", 0), ("cond", 1)]  # over blocks of sweeps


@pytest.mark.parametrize("moves", [TRANSITION, np.stack([TRANSITION, TRANSITION[::-1]] * 50)])
def test_a_path_that_is_drawn_all_at_once_is_the_same(moves, monkeypatch):
    arguments = (keys(1)[0], np.array([0.2, 0.3, 0.5]), moves, np.arange(100) % 30 == 0)
    by_step = jax.jit(simulation.walk)(*arguments)
    monkeypatch.setattr(simulation, "on_cpu", lambda: False)
    at_once = jax.jit(lambda *x: simulation.walk(*x))
    assert "length=100" not in str(at_once.trace(*arguments).jaxpr)
    np.testing.assert_array_equal(at_once(*arguments), by_step)


def test_derivatives_and_em_add_up_floats_in_a_fixed_order(monkeypatch):
    model = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Categorical(np.ones((2, 40)) / 40), copies=[2, 1])
    y = np.arange(77) % 40

    def program():
        jax.clear_caches()
        work = jax.jit(lambda x: (jax.hessian(jh.log_likelihood)(x, y), jh.e_step(x, y)))
        return str(work.trace(model).jaxpr)

    floats = re.compile(r"f32\[[\d,]*\] = scatter-add")
    assert floats.search(program())
    monkeypatch.setattr(indexing, "on_cpu", lambda: False)
    assert not floats.search(program())
    jax.clear_caches()

    table, index = np.float32([[1, -np.inf], [3, 4], [5, 6]]), np.array([2, 0, 2])
    np.testing.assert_array_equal(jax.jit(indexing.rows_by_index)(table, index), table[index])
    np.testing.assert_array_equal(
        jax.jit(indexing.columns_by_index)(table.T, index), table[index].T
    )
    np.testing.assert_array_equal(
        indexing.sum_by_index(table, index, 3), [[3, 4], [0, 0], [6, -np.inf]]
    )


def test_local_shards_take_the_gpus_in_turn_and_share_their_memory():
    found = [list(x.values()) for x in cluster._local_gpus(3, 1, ["4", "7"])]
    assert found == [["4", "0.375"], ["7", "0.375"], ["4", "0.375"]]
    with pytest.raises(jh.InputError, match="--gpus is 1, but JAX finds 0"):
        cluster._local_gpus(3, 1, [])


@pytest.mark.slow
def test_the_command_uses_every_device_and_keeps_its_programs(tmp_path):
    (tmp_path / "design.toml").write_text(DESIGN)
    script = """
from jaxhmm import cli
cli._keep_compiled_programs()
from jaxhmm.study import page as report
from jaxhmm.inference.mcmc.blocks import _block
from jaxhmm.inference.mcmc import blocks
report.report = lambda *arguments: ""
def block(*arguments, **options):
    run = _block(*arguments, **options)
    print("device", run.sweep.device.id, flush=True)
    return run
blocks._block = block
cli.main()
"""

    def run(out, devices):
        variables = {
            "JAX_NUM_CPU_DEVICES": devices,
            "XDG_CACHE_HOME": str(tmp_path),
            "JAX_LOG_COMPILES": "1",
        }
        options = [
            "study",
            "run",
            "design.toml",
            "--out",
            out,
            "--only",
            "symbols=2",
            "--replicates",
            "100",
        ]
        environment = {k: x for k, x in os.environ.items() if "CACHE" not in k} | variables
        done = subprocess.run(
            [sys.executable, "-c", script, *options],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return done, pd.read_csv(tmp_path / out / "parameters.csv")

    (several, spread), (again, same) = run("first", "2"), run("second", "2")
    assert set(re.findall(r"device (\d)", several.stdout)) == {"0", "1"}
    assert "cache hit for 'jit__block'" in again.stderr
    pd.testing.assert_frame_equal(spread, same)

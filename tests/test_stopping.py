"""Chains that go on until they have converged."""

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm._jax.batching import member
from jaxhmm.study import backlog, batches, runner
from jaxhmm.study import page as report
from jaxhmm.study.batches import Piece
from jaxhmm.study.design import load_design
from jaxhmm.study.manifest import fingerprint
from jaxhmm.study.replicates import batch_of
from jaxhmm.study.store import Store
from tests.support import assert_trees_close

TRUTH = jh.HMM([[0.9, 0.1], [0.15, 0.85]], jh.Categorical([[0.7, 0.25, 0.05], [0.1, 0.3, 0.6]]))
DESIGN = {"truth": TRUTH, "length": 200, "replicates": 100, "draws": 150, "min_ess": 60}
DESIGN |= {"max_sweeps": 1600, "start": "truth"}


@pytest.fixture(scope="module", autouse=True)
def small_batches_and_no_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "report", lambda *arguments: "")
        patch.setattr(batches, "_CPU_CHAINS", 16)
        yield


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A study, and the stage and size of each of its batches."""
    folder, tasks = tmp_path_factory.mktemp("whole"), []

    def compute(store, task, compute=runner._compute):
        tasks.append((task.stage, len(task.replicates)))
        return compute(store, task)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "_compute", compute)
        jh.run_study(DESIGN, folder)
    return folder, pd.DataFrame(tasks, columns=["stage", "size"])


def stored(folder):
    store = Store.existing(folder)
    return store.read(store.design.scenarios[0])


def test_only_replicates_that_fall_short_go_on_and_they_fill_their_batches(whole):
    folder, tasks = whole
    by_stage = tasks.groupby("stage")["size"]
    assert by_stage.sum().index.tolist() == [0, 1, 2, 3]  # 200, 400, 800 and 1600 sweeps
    assert by_stage.sum().is_monotonic_decreasing
    assert by_stage.sum()[3] < 90
    assert (by_stage.apply(lambda sizes: (sizes < 16).sum()) <= 1).all()

    scores = stored(folder)
    falls_short = ((scores.ess < 60) | (scores.rhat > 1.05)).any(1)
    np.testing.assert_array_equal(scores.not_converged, falls_short)
    assert falls_short.sum() < by_stage.sum()[3]


@pytest.mark.slow
def test_the_results_do_not_depend_on_neighbours_shards_or_resuming(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "_MOST_UNSAVED", 1)  # so no chains wait for company
    jh.run_study(DESIGN, tmp_path, replicates=5, threads=1)
    for shard in ("2/2", "1/2"):
        jh.run_study(DESIGN, tmp_path, shard=shard, threads=3)
    for name, values in stored(tmp_path).by_parameter.items():
        np.testing.assert_array_equal(values, stored(whole[0]).by_parameter[name])
    np.testing.assert_array_equal(*(stored(x).measures["kappa"] for x in (tmp_path, whole[0])))
    assert jh.replay(tmp_path, int(stored(tmp_path).not_converged.argmax())).matches_stored


def test_an_extended_chain_has_the_draws_of_one_that_was_that_long_from_the_start():
    def draws(**options):
        (scenario,) = load_design(DESIGN | options).scenarios
        (batching,) = batches.make_batchings([scenario])
        batch = batch_of([Piece(scenario, range(1))], batching, 0).batch
        return scenario.fittings[0].estimator(batching.strategy).alone(batch).drawn().draws

    extended = draws(min_ess=1e9)
    assert extended.transition.shape[:2] == (1, 150)
    assert_trees_close(extended, draws(draws=None, sweeps=1600, warmup=400, thin=8), rtol=0)
    assert (member(extended, (0, -1)).transition != draws(max_sweeps=799).transition[0, -1]).all()


def test_given_sweeps_stay_fixed_and_so_do_those_of_format_1():
    design = {"truth": TRUTH, "length": 9}
    (now,), (then,) = load_design(design).scenarios, load_design(design, 1).scenarios
    (given,) = load_design(design | {"sweeps": 4000}).scenarios
    assert now.schedule == then.schedule == given.schedule
    assert (now.max_sweeps, then.max_sweeps, given.max_sweeps) == (128_000, None, None)
    assert (now.settings.starts, then.settings.starts) == (8, 0)
    assert fingerprint(then, 0) == fingerprint(given, 0) != fingerprint(now, 0)
    for name in ("thesis", "followup"):
        assert {x.max_sweeps for x in load_design(name).scenarios} == {None}
    with pytest.raises(jh.InputError, match="but not both"):
        load_design(design | {"sweeps": 100, "draws": 50})


@pytest.mark.slow
def test_a_design_with_the_settings_of_fit_gives_the_posterior_that_fit_gives(tmp_path):
    design = {"truth": jh.HMM(TRUTH.transition, jh.Poisson([3, 9])), "length": 120}
    design |= {"chains": 4, "draws": 1000, "warmup": 500, "starts": 256, "precision": "float64"}
    jh.run_study(design | {"max_rhat": 1.01, "min_ess": 400, "replicates": 1}, tmp_path)
    again = jh.replay(tmp_path, 0)
    fit = jh.fit(again.y, 2, family="poisson").estimates[:6]
    assert again.draws.transition.shape[:2] == (4, 1000)
    for column in ("estimate", "lower", "upper", "sd"):
        assert (np.abs(again.table[column][:6] - fit[column]) < 0.3 * fit["sd"]).all()

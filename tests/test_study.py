import dataclasses
import errno
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import xarray

import jaxhmm as jh
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.study import page as report
from jaxhmm.study import replicates
from jaxhmm.study.batches import Batching, Piece, make_batchings
from jaxhmm.study.design import load_design
from jaxhmm.study.tables.definitions import MEASURES
from jaxhmm.study.tables.parameters import block_rows, parameter_rows
from tests.studied import scores_of
from tests.support import OUTSIDE_DATA, command, needs_outside_data, without_cache

# The start has the truth's labels reversed. All scenarios share one compiled program.
DESIGN = """
replicates = 40
sweeps = 300
chains = 2
min_ess = 10
max_rhat = 1.2
length = 300
[factors]
case = ["usual", "=1+1", "impossible", "strict"]
[truth]
transition = [[0.9, 0.1], [0.2, 0.8]]
emission = [[0.8, 0.198, 0.002], [0.1, 0.9, 0]]
[start]
transition = [[0.8, 0.2], [0.2, 0.8]]
emission = [[0.1, 0.8, 0.1], [0.8, 0.1, 0.1]]
[levels.case.usual]
[levels.case."=1+1"]
relabel = false
[levels.case.impossible]
start.emission = [[0.8, 0.2, 0], [0.2, 0.8, 0]]
[levels.case.strict]
min_ess = 1e6
"""


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    path = tmp_path_factory.mktemp("design") / "small.toml"
    path.write_text(DESIGN)
    return path


@pytest.fixture(scope="module")
def finished(design):
    return design.parent / "out", jh.run_study(design, design.parent / "out")


@pytest.fixture(autouse=True)
def without_reports(finished, monkeypatch):
    """They take longer than these studies do. `finished` has one."""
    monkeypatch.setattr(report, "report", lambda *arguments: "")


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out")


def contents(folder):
    return {
        p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.parent.name != ".locks"
    }


def test_switched_unconverged_and_failed_replicates_are_counted(finished):
    rows = finished[1].summary.query("block == 'emission'").set_index("case")
    assert rows.loc["usual", "switched"] > 30
    assert rows.loc["usual", "mislabelled"] == rows.loc["usual", "failed"] == 0
    assert rows.loc["usual", "rmse"] < 0.08 < 0.4 < rows.loc["=1+1", "rmse"]
    assert rows.loc["=1+1", "mislabelled"] == rows.loc["=1+1", "switched"] > 30
    assert 3 < rows.loc["impossible", "failed"] < 30
    assert (rows["replicates"] + rows["failed"] == 40).all()
    assert rows.loc["usual", "not_converged"] < 20 < rows.loc["strict", "not_converged"] == 40
    assert rows.loc["strict", "rmse"] == rows.loc["usual", "rmse"]


def test_the_tables_have_every_measure_and_keep_names_as_text(finished):
    for name in ("summary.csv", "parameters.csv"):
        table = pd.read_csv(finished[0] / name)
        assert {"block", "replicates", *MEASURES, *(f"{m}_mcse" for m in MEASURES)} <= set(table)
        assert list(table["case"].unique()) == ["usual", "'=1+1", "impossible", "strict"]
    assert finished[1].summary[list(MEASURES)].notna().all().all()


def test_a_grown_study_equals_one_run_at_once(design, finished, tmp_path):
    jh.run_study(design, tmp_path, replicates=7, only={"case": ["strict"]}, threads=1)
    first = contents(tmp_path / "replicates")
    grown = jh.run_study(design, tmp_path)
    assert first.items() <= contents(tmp_path).items()
    pd.testing.assert_frame_equal(grown.parameters, finished[1].parameters, rtol=1e-9)
    pd.testing.assert_frame_equal(grown.summary, finished[1].summary, rtol=1e-9)


def test_a_replicate_has_its_data_and_keys_wherever_it_stands_in_a_batch(design):
    scenario = load_design(design).scenarios[0]

    def replicate_seven(first, size, capacity, chains):
        own = dataclasses.replace(
            scenario, settings=scenario.settings.model_copy(update={"chains": chains})
        )
        batching = Batching(size, 1, capacity, scenario.symbols, Strategy(1))
        batch = replicates.batch_of([Piece(own, range(first, 8))], batching, 0).batch
        row, y = 7 - first, batch.y.values[:, :50]
        return batch.chain_keys[row, 0], batch.start_keys[row, 0], y[row], y[row - 1]

    *few, neighbour = replicate_seven(6, 2, 50, 1)
    for x, y in zip(few, replicate_seven(0, 20, 80, 3), strict=False):
        np.testing.assert_array_equal(x, y)
    assert (neighbour != few[2]).any()


def test_measures_follow_their_definitions():
    rng = np.random.default_rng(0)
    names = [f"transition[{i},{j}]" for i, j in np.ndindex(2, 2)]
    names += [f"emission[{i},{j}]" for i, j in np.ndindex(2, 3)]
    truth = np.array([0.9, 0.1, 0.2, 0.8, 0.8, 0.198, 0.002, 0.1, 0.9, 0])
    estimate = truth + rng.normal(np.linspace(-0.03, 0.03, 10), 0.02, (400, 10))
    half = rng.uniform(0.02, 0.08, estimate.shape)

    scores = scores_of(names, truth, estimate, estimate - half, estimate + half, half / 2)
    block, _ = block_rows(scores)
    parameters = parameter_rows(scores)
    error = (estimate - truth)[:, :4]
    wanted = {
        "bias": np.abs(error.mean(0)).mean(),
        "relative_bias": np.abs((error / truth[:4]).mean(0)).mean(),
        "rmse": np.sqrt((error**2).mean()),
        "relative_rmse": np.sqrt(((error / truth[:4]) ** 2).mean()),
        "coverage": (np.abs(error) <= half[:, :4]).mean(),
        "bias_eliminated_coverage": (np.abs(error - error.mean(0)) <= half[:, :4]).mean(),
        "interval_width": 2 * half[:, :4].mean(),
        "empirical_se": np.sqrt(error.var(0, ddof=1).mean()),
        "model_se": np.sqrt((half[:, :4] ** 2).mean()) / 2,
    }
    resampled = [
        block_rows(scores.of_replicates(rng.integers(400, size=400)))[0] for _ in range(200)
    ]
    for name, value in wanted.items():
        assert block[name] == pytest.approx(value)
        assert block[f"{name}_mcse"] == pytest.approx(np.std([x[name] for x in resampled]), rel=0.2)
    assert parameters[1]["bias"] == pytest.approx(error[:, 1].mean())
    assert parameters[1]["bias_mcse"] == pytest.approx(error[:, 1].std(ddof=1) / 20)
    assert np.isnan(parameters[9]["relative_bias"])
    assert parameters[9]["rejected"] == (np.abs(estimate[:, 9]) > half[:, 9]).mean()
    assert parameters[1]["median_bias"] == pytest.approx(np.median(error[:, 1]))
    assert parameters[1]["median_bias_mcse"] == pytest.approx(1.253 * 0.02 / 20, rel=0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"seed": 1}, "its seed is 0, not 1"), ({"chains": 3}, "its setting for chains differs")],
)
def test_a_folder_with_another_study_is_left_as_it_is(design, folder, change, message):
    before = contents(folder)
    with pytest.raises(jh.InputError, match=message):
        jh.run_study(design, folder, **change)
    with pytest.raises(jh.InputError, match="its factors or their levels differ"):
        jh.run_study("thesis", folder)
    assert contents(folder) == before


def test_foreign_newer_and_busy_folders_are_refused(design, folder):
    with (
        filelock.FileLock(folder / ".locks" / "1-of-2"),
        pytest.raises(jh.InputError, match="another run"),
    ):
        jh.run_study(design, folder)
    manifest = json.loads((folder / "study.json").read_text())
    (folder / "study.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(jh.InputError, match="a newer jaxhmm"):
        jh.run_study(design, folder)
    (folder / "study.json").unlink()
    with pytest.raises(jh.InputError, match=r"already holds summary\.csv"):
        jh.run_study(design, folder)


def same_results(found, wanted):
    pd.testing.assert_frame_equal(found.summary, wanted.summary, rtol=1e-9)
    pd.testing.assert_frame_equal(found.parameters, wanted.parameters, rtol=1e-9)


@pytest.mark.parametrize("damage", ["cut", "flipped", "foreign"])
def test_a_damaged_shard_is_set_aside_and_computed_again(design, finished, folder, damage, caplog):
    shard, *_, other = sorted(folder.rglob("00000000-*.nc"))
    content = shard.read_bytes()
    with xarray.open_dataset(shard) as stored:
        place = content.index(stored["estimate"].to_numpy().tobytes()[:16])
    flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
    shard.write_bytes(
        {"cut": content[:3000], "flipped": flipped, "foreign": other.read_bytes()}[damage]
    )
    with pytest.raises(jh.InputError, match=f"{shard.name} is damaged"):
        jh.report_study(folder)
    same_results(jh.run_study(design, folder), finished[1])
    assert shard.name in caplog.text
    assert shard.with_suffix(".damaged").exists()


def test_a_full_disk_loses_nothing(design, finished, tmp_path, monkeypatch, capsys):
    room, write = iter(range(4)), Path.write_bytes

    def filling_up(path, content):
        if next(room, None) is None:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling_up)
        assert command(patch, "study", "run", design, "--out", tmp_path) == 1
    assert "No space left" in capsys.readouterr().err
    assert len(list(tmp_path.rglob("*.nc"))) == 3
    assert not list(tmp_path.rglob("*.partial"))
    same_results(jh.run_study(design, tmp_path), finished[1])


@pytest.mark.slow
def test_a_killed_run_resumes(design, finished, tmp_path):
    arguments = ["-m", "jaxhmm", "study", "run", design, "--out", tmp_path, "--threads", "1"]
    with subprocess.Popen([sys.executable, *arguments], env=without_cache()) as run:
        while run.poll() is None and not list(tmp_path.rglob("*.nc")):
            time.sleep(0.01)
        run.kill()
    assert not (tmp_path / "summary.csv").exists()
    same_results(jh.run_study(design, tmp_path), finished[1])


def test_shards_merge_to_the_result_of_one_machine(design, finished, tmp_path):
    for shard, place in (("1/3", "a"), ("2/3", "a"), ("3/3", "b")):
        part = jh.run_study(design, tmp_path / place, shard=shard)
    assert 0 < part.summary["replicates"].sum() < finished[1].summary["replicates"].sum() / 2
    jh.run_study(design, tmp_path / "c", replicates=5)  # which overlaps the others
    same_results(jh.merge_studies([tmp_path / x for x in "cab"], tmp_path / "all"), finished[1])
    jh.run_study(design, tmp_path / "d", replicates=1, seed=1, only={"case": "usual"})
    with pytest.raises(jh.InputError, match="its seed is 1"):
        jh.merge_studies([tmp_path / "a", tmp_path / "d"], tmp_path / "mixed")
    with pytest.raises(jh.InputError, match="I from 1 to N"):
        jh.run_study(design, tmp_path / "a", shard="4/3")


@pytest.mark.slow
def test_submitit_finishes_a_study_in_shards(design, finished, folder):
    for shard in folder.glob("replicates/0003/*.nc"):
        shard.unlink()
    (folder / "summary.csv").unlink()
    jobs = jh.submit_study(design, folder, shards=2, cluster="local", cpus=1)
    assert [job.result() for job in jobs] == [None, None]
    assert (folder / "summary.csv").read_text() == (finished[0] / "summary.csv").read_text()


def test_a_replicate_is_replayed_with_the_draws_behind_its_scores(finished, monkeypatch, tmp_path):
    found = jh.replay(finished[0], 37, {"case": "usual"})
    assert found.matches_stored
    assert found.y.shape == found.states.shape == (300,)
    assert found.flags["switched"]
    np.testing.assert_allclose(
        found.draws.transition.mean((0, 1)).ravel(), found.table["estimate"][:4], rtol=1e-4
    )
    options = ["--replicate", 3, "--out", tmp_path / "draws.nc"]
    assert command(monkeypatch, "study", "replay", finished[0], *options) == 2
    assert (
        command(monkeypatch, "study", "replay", finished[0], *options, "--only", "case=usual") == 0
    )
    assert xarray.load_datatree(tmp_path / "draws.nc")["posterior"]["transition"].shape == (
        2,
        225,
        2,
        2,
    )


def test_the_report_stands_alone(finished):
    page = (finished[0] / "report.html").read_text()
    assert page.count('<img src="data:image/svg+xml') >= 8
    assert not re.search(r'(src|href)="(?!data:|#)|<script', page)
    assert all(x in page for x in ("Zip plots", "Bias-eliminated", "Mislabelled", "case==1+1"))


def test_the_command_prints_a_table_and_its_errors(design, folder, monkeypatch, capsys):
    assert command(monkeypatch, "study", "run", design, "--out", folder, "--only", "case==1+1") == 0
    printed = capsys.readouterr().out
    assert all(
        word in printed for word in ("RMSE", "=1+1", "Mislabelled:", "Failed:", "report.html")
    )
    assert "Switched" not in printed  # harmless relabelling is no headline
    assert command(monkeypatch, "study", "run", design, "--out", folder, "--only", "case") == 2
    assert "FACTOR=VALUE" in capsys.readouterr().err
    assert command(monkeypatch, "study", "run", "thesys", "--out", folder) == 2
    assert "did you mean thesis" in capsys.readouterr().err


def test_the_printed_template_is_a_design(tmp_path):
    with (tmp_path / "mine.toml").open("w") as file:
        subprocess.run(
            [sys.executable, "-m", "jaxhmm", "study", "template"], stdout=file, check=True
        )
    plans = [make_batchings(load_design(x).scenarios) for x in (tmp_path / "mine.toml", "thesis")]
    assert len(plans[0]) == 25
    assert plans[0] == plans[1]


@needs_outside_data
@pytest.mark.slow
def test_thesis_scenarios_agree_with_a_separate_sampler(tmp_path):
    only = {"symbols": [3], "length": [1000, 2000]}
    found = jh.run_study("thesis", tmp_path, replicates=256, only=only).summary
    wanted = pd.read_csv(OUTSIDE_DATA / "reference" / "thesis-results.csv")
    both = found.merge(wanted, on=["symbols", "length", "block"], suffixes=("", "_other"))
    assert len(both) == 4
    for name in ("rmse", "coverage"):
        error = np.hypot(both[f"{name}_mcse"], both[f"{name}_mcse_other"])
        assert (abs(both[name] - both[f"{name}_other"]) < 3.5 * error).all()
    np.testing.assert_allclose(both["interval_width"], both["interval_width_other"], rtol=0.02)
    assert both["switched"].iloc[0] > 50

"""Other people's machines: encodings, pipes, caches, file systems, memory and Slurm."""

import errno
import io
import os
import shutil
import subprocess
import sys
import threading
import warnings
import zlib
from pathlib import Path

import jax
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.files import cache, staging
from jaxhmm.files.writing import write_csv
from jaxhmm.study import page as report
from jaxhmm.study import runner
from jaxhmm.study.store import Store
from tests.support import command, without_cache

STORED = Path(__file__).parent / "stored" / "format-1"
DESIGN = STORED / "design.toml"
EXHAUSTED = "RESOURCE_EXHAUSTED: Out of memory allocating 8000000000 bytes."

PRINTING = """
import sys
from pathlib import Path
from jaxhmm import cli

@cli.app.command()
def say(lines: int):
    for _ in range(lines):
        print("p\\u0142acz")
        print("p\\u0142acz", file=sys.stderr)
    assert "jax" not in sys.modules
    Path("written").touch()

cli.main()
"""


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_any_label_prints_and_a_closed_pipe_stops_nothing(tmp_path, encoding):
    with subprocess.Popen(
        [sys.executable, "-c", PRINTING, "say", "20000"],
        cwd=tmp_path,
        env=without_cache()
        | {"PYTHONIOENCODING": encoding, "PYTHONPATH": str(Path(jh.__file__).parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as run:
        assert run.stdout.readline().strip() == rb"p\u0142acz"
        run.stdout.close()
    assert run.returncode == 0
    assert (tmp_path / "written").exists()


def test_csv_on_a_windows_pipe_is_utf8_with_plain_line_ends(monkeypatch):
    monkeypatch.setattr(os, "linesep", "\r\n")
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    write_csv(stdout, pd.DataFrame({"y": ["płacz"]}))
    assert stdout.buffer.getvalue() == "y\npłacz\n".encode()


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: x for k, x in os.environ.items() if "CACHE" not in k})
    return os.environ


def test_only_our_own_cache_is_trimmed(tmp_path, environment, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    for age in range(4):
        (tmp_path / f"{age}-cache").write_bytes(bytes(10))
        os.utime(tmp_path / f"{age}-cache", (1e9 - age, 1e9 - age))
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    cache.use_cache(tmp_path / "ours")
    assert len(list(tmp_path.iterdir())) == 4
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in environment
    del environment["JAX_COMPILATION_CACHE_DIR"]
    cache.use_cache(tmp_path)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["0-cache", "1-cache"]
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in environment  # which would need file locks


CUT_SHORT = """
import os
from pathlib import Path
from jaxhmm import cli
cli._keep_compiled_programs()
import jax, numpy

def run():
    jax.clear_caches()
    jax.jit(jax.numpy.sin)(numpy.ones(3))

run()
(entry,) = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
for kept in (0, 100):
    entry.write_bytes(entry.read_bytes()[:kept])
    run()
    assert entry.stat().st_size > 100
"""


def test_a_cache_entry_that_was_cut_short_heals(tmp_path, environment):
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    done = subprocess.run([sys.executable, "-c", CUT_SHORT], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"compilation cache" not in done.stderr


def test_a_whole_cache_entry_is_kept_and_its_warning_shown(tmp_path, environment):
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    (tmp_path / "jit_f-0-cache").write_bytes(zlib.compress(b"whole"))
    with pytest.warns(UserWarning, match="Error reading"):
        cache.remove_damaged_entries_when_met()
        warnings.warn("Error reading persistent compilation cache entry for 'jit_f'", stacklevel=1)
    assert (tmp_path / "jit_f-0-cache").exists()


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A stored study with no replicates, whose scores are looked up instead of computed."""
    stored = Store.existing(STORED / "study")

    def looked_up(_, task):
        scores = stored.read(task.scenario)
        return [scores.of_replicates([replicate.number]) for replicate in task.replicates]

    monkeypatch.setattr(runner, "_compute", looked_up)
    monkeypatch.setattr(report, "report", lambda *arguments: "")
    (tmp_path / "study").mkdir()
    shutil.copy(STORED / "study" / "study.json", tmp_path / "study")
    return tmp_path / "study"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_will_do(study, tmp_path, monkeypatch, caplog, code):
    def flock(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    (study / ".locks").mkdir()
    for marker in ("door", "0-of-1"):
        (study / ".locks" / marker).write_text("4242\ndead-node\n")
    jh.run_study(DESIGN, study, shard="1/2")
    assert "has no locks" in caplog.text
    assert not (study / "summary.csv").exists()
    assert set(jh.run_study(DESIGN, study, shard="2/2").summary["replicates"]) == {3}
    assert (study / "summary.csv").exists()
    with staging.writing_to(tmp_path / "fit"):
        assert not any((tmp_path / "fit").iterdir())


def test_a_study_clears_only_its_own_unfinished_files(study):
    place = study / "replicates" / "0000"
    place.mkdir(parents=True)
    own = [study / ".notes.partial", study / ".draft.tex.0123abcd.partial", place / ".x.partial"]
    left = [
        study / ".summary.csv.0123abcd.partial",
        place / ".00000000-00000002.nc.0123abcd.partial",
    ]
    (study / ".locks").mkdir()
    for path in [*own, *left, study / ".locks" / "copy-of-door"]:
        path.touch()
    jh.run_study(DESIGN, study)
    assert set(study.rglob("*.partial")) == set(own)


@pytest.mark.parametrize("name", ["study.json", "summary.csv", "replicates/0000/../0001/x.nc"])
def test_a_replay_is_not_written_over_the_study(study, monkeypatch, capsys, name):
    arguments = ["study", "replay", study, "--replicate", 0, "--out", study / name, "--overwrite"]
    assert command(monkeypatch, *arguments) == 2
    assert "a study's own files" in capsys.readouterr().err


def test_a_study_goes_on_with_fewer_batches_when_memory_runs_out(study, monkeypatch, caplog):
    together, crowded = threading.Barrier(2, timeout=60), iter([True, True])

    def compute(*arguments, looked_up=runner._compute):
        if next(crowded, False):
            together.wait()
            raise jax.errors.JaxRuntimeError(EXHAUSTED)
        return looked_up(*arguments)

    monkeypatch.setattr(runner, "_compute", compute)
    found = jh.run_study(DESIGN, study, threads=3)
    assert "--threads 1" in caplog.text
    wanted = pd.read_csv(STORED / "study" / "parameters.csv")
    assert found.parameters["estimate"].tolist() == pytest.approx(wanted["estimate"].tolist())


def test_a_lack_of_memory_is_a_message(study, monkeypatch):
    def exhausted(*arguments):
        raise jax.errors.JaxRuntimeError(EXHAUSTED)

    monkeypatch.setattr(runner, "_compute", exhausted)
    message = command(monkeypatch, "study", "run", DESIGN, "--out", study, "--threads", 4)
    assert "not enough memory for even one batch of kind" in message
    monkeypatch.setattr(Store, "existing", exhausted)
    assert "not enough memory" in command(monkeypatch, "study", "report", study)


@pytest.mark.skipif(sys.platform == "win32", reason="Slurm does not run on Windows")
@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ([], 4),
        (["--cpus", 6], 6),
        (["--slurm", "cpus-per-task=8"], 8),
        (["--cpus", 8, "--slurm", "cpus_per_task=8"], 8),
        (["--cpus", 4, "--slurm", "cpus-per-task=8"], None),
        (["--slurm", "cpus-per-task=2", "--slurm", "cpus-per-task=8"], None),
    ],
)
def test_sbatch_and_srun_get_the_same_cpus(tmp_path, monkeypatch, options, cpus):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" "{tmp_path}/script"\necho "job 7"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    arguments = ["study", "submit", DESIGN, "--out", tmp_path / "out", "--shards", 2, *options]
    assert command(monkeypatch, *arguments) == (0 if cpus else 2)
    if cpus:
        lines = (tmp_path / "script").read_text().splitlines()
        sbatch, srun = (line for line in lines if "--cpus-per-task" in line)
        assert sbatch == f"#SBATCH --cpus-per-task={cpus}"
        assert srun.startswith("srun ")
        assert f"--cpus-per-task={cpus}" in srun.split()

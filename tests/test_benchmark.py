"""`jaxhmm benchmark`."""

import itertools

import numpy as np
import pytest

from jaxhmm.benchmark import timing
from jaxhmm.benchmark.jobs import Job
from jaxhmm.benchmark.oracle import Oracle
from tests.support import EMISSION, TRANSITION, command, enumerate_paths, thesis_model


def test_its_oracle_agrees_with_enumeration():
    y, initial = np.array([[0, 2, 2, 3, 1]]), np.array([0.5, 0.3, 0.2])
    oracle = Oracle.of(thesis_model(initial), y)
    paths, joint = enumerate_paths(initial, TRANSITION, EMISSION.T[y[0]])
    likelihood, moves = oracle.likelihood_and_moves()
    assert likelihood == pytest.approx(np.log(joint.sum()), rel=1e-6)
    counts = ((paths[:, :-1] == 0) & (paths[:, 1:] == 1)).sum(1)
    assert moves[0, 0, 1] == pytest.approx(counts @ joint / joint.sum(), rel=1e-5)
    best = oracle.log_probability(paths[None, joint.argmax()])
    np.testing.assert_allclose([best, oracle.highest_log_probability()], np.log(joint.max()), 1e-6)


@pytest.mark.parametrize(
    ("call", "verdict"),
    [(lambda: 0, "right"), (lambda: 1, "WRONG"), (lambda: np.nan, "WRONG"), (None, "VARIES")],
)
def test_an_answer_that_is_wrong_or_varies_is_called_that(call, verdict):
    job = Job("a job", call or itertools.count().__next__, float)
    assert timing.measured(job, 1).verdict == verdict


@pytest.mark.slow
def test_the_command_finds_every_answer_right(monkeypatch, capsys):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    assert command(monkeypatch, "benchmark") == 0
    assert capsys.readouterr().out.count("| right ") == 11

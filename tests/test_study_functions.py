"""The user's own generator, estimator and measures."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.study import page as report
from jaxhmm.study.digests import label_of
from jaxhmm.study.functions import Failure, UsersFunction
from tests.support import command

TRUTH = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Gaussian([0, 4], [1, 1]))
DESIGN = {"truth": TRUTH, "length": 60, "replicates": 20}


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(report, "report", lambda *arguments: "")


def generator(key, levels):
    states, y = jh.simulate(key, TRUTH, 60)
    return states, y + levels["shift"]


def by_threshold(key, y):
    """With the states in the wrong order."""
    high = y > y.max() / 2 + y.min() / 2
    means = jnp.stack([y.mean(where=high), y.mean(where=~high)])
    return jh.HMM([[0.8, 0.2], [0.1, 0.9]], jh.Gaussian(means, jnp.ones(2)))


def in_numpy(key, y):
    if np.asarray(y)[0] > 2:
        raise ValueError("a high start")
    return jh.HMM(TRUTH.transition, jh.Gaussian([np.min(y), np.max(y)], [1, 1]))


def first_mean(replicate):
    return replicate.estimate.emission.mean[0]


def test_functions_in_jax_are_scored_like_any_others_and_a_change_is_noticed(tmp_path):
    design = DESIGN | {"generator": generator, "estimator": by_threshold}
    design |= {"measures": {"first": first_mean}, "factors": {"shift": [0, 10]}}
    result = jh.run_study(design, tmp_path)
    means = result.parameters.query("parameter == 'emission.mean[0]'")
    np.testing.assert_allclose(means["estimate"], [0, 10], atol=0.3)
    assert means["no_interval"].tolist() == [1, 1]
    measures = result.measures.set_index(["measure", "shift"])["value"]
    np.testing.assert_allclose(measures["first"], means["estimate"], rtol=1e-5)
    assert (measures["accuracy"] > 0.95).all()
    assert result.differences.empty  # their data differ
    assert jh.replay(tmp_path, 3, {"shift": 10}, design).matches_stored

    assert jh.report_study(tmp_path).measures.equals(result.measures)
    with pytest.raises(jh.InputError, match="never runs code"):
        jh.replay(tmp_path, 3, {"shift": 10})
    with pytest.raises(jh.InputError, match="its function for measures differs"):
        jh.run_study(design | {"measures": {"first": lambda x: x.y.sum()}}, tmp_path)


@pytest.mark.slow
def test_an_exception_in_a_worker_is_that_replicates_failure(tmp_path):
    design = DESIGN | {"estimator": in_numpy, "measures": {"high": lambda x: float(x.y[0] > 2)}}
    result = jh.run_study(design, tmp_path)
    (failure,) = result.failures.to_dict("records")
    assert failure["reason"] == "ValueError: a high start"
    assert 0 < failure["replicates"] == result.summary["failed"][0] < 20
    assert jh.replay(tmp_path, failure["first"], design=design).y[0] > 2
    high = result.measures.set_index("measure").loc["high"]
    assert (high["value"], high["replicates"]) == (0, 20 - failure["replicates"])


@pytest.mark.slow
def test_a_function_that_draws_with_numpy_is_not_traced():
    def noisy(x):
        return x + np.random.default_rng().normal()

    results = UsersFunction(noisy, {}).on_each([(np.float32(0),)] * 4, 4)
    assert not any(isinstance(x, Failure) for x in results)
    assert len(set(map(float, results))) == 4


def test_a_label_follows_the_code_and_all_that_it_uses():
    def made(value, helper=first_mean):
        return lambda x: helper(x) + value

    same = label_of(made(1))
    assert label_of(made(1)) == label_of(jax.jit(made(1))) == same
    others = [made(2), made(np.ones(2)), made(np.zeros(2)), made(1, in_numpy), lambda x: x]
    others += [functools.partial(made, 1), functools.partial(made, 2)]
    assert len({same, *map(label_of, others)}) == 1 + len(others)


def test_a_label_follows_the_users_other_files_wrappers_and_classes(tmp_path):
    def label(shift):
        helpers = types.ModuleType("helpers")
        helpers.__file__ = str(tmp_path / "helpers.py")
        exec(f"def shift(): return {shift}", vars(helpers))
        imported = helpers.shift

        @functools.wraps(first_mean)
        def wrapper(x):
            return shift

        class Options:
            size = range(shift)

        functions = (lambda: helpers.shift(), lambda: imported(), wrapper, lambda: Options.size)
        return list(map(label_of, functions))

    assert label(1) == label(1)
    assert not set(label(1)) & set(label(2))


@pytest.mark.slow
def test_a_fallback_for_exceptions_is_not_compiled_in_the_functions_place():
    def careful(x):
        try:
            return float(2 * x)
        except Exception:
            return x * np.nan

    assert UsersFunction(careful, {}).on_each([(np.float32(3),)], 1) == [6]


def test_a_jax_function_takes_arguments_of_different_shapes():
    arguments = [(np.ones(size, np.float32),) for size in (2, 3, 2)]
    assert UsersFunction(lambda x: x.sum(), {}).on_each(arguments, 4) == [2, 3, 2]


def test_a_design_file_never_runs_code(tmp_path, monkeypatch, capsys):
    text = 'length = 9\nestimator = "os.getcwd"\n[truth]\ntransition = [[1]]\nemission = [[1]]\n'
    (tmp_path / "design.toml").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert command(monkeypatch, "study", "run", "design.toml", "--out", "out") == 2
    assert "never runs code" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()

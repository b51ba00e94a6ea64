import jax
import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.analysis.candidates import candidates_of, compares_copies
from jaxhmm.cli.fit_command import _copies
from tests.support import command


def regular_stays(steps):
    """Sums of three geometric stays."""
    truth = jh.HMM([[0.5, 0.5], [0.4, 0.6]], jh.Gaussian([0, 3], [1, 1]), copies=[3, 3])
    return pd.DataFrame({"y": np.asarray(jh.simulate(jax.random.key(0), truth, steps)[1])})


@pytest.mark.parametrize(
    ("texts", "copies"),
    [
        ([], None),
        (["3"], 3),
        (["3,1,1"], [3, 1, 1]),
        (["1-3"], [[1], [2], [3]]),
        (["1", "3,1"], [[1], [3, 1]]),
    ],
)
def test_commas_separate_states_and_repeats_give_alternatives(texts, copies):
    assert _copies(texts) == copies
    assert compares_copies(copies) == (texts in (["1-3"], ["1", "3,1"]))


def test_each_number_of_states_gets_the_copies_that_suit_it():
    found = candidates_of([1, 2, 3], [[2], 1, [2, 2], [3, 1, 1]])
    assert [x.key for x in found] == [(1, 1), (2, 1), (2, 2), (3, 1), (3, (3, 1, 1)), (3, 2)]
    assert found[4].file_name == "fit-3-copies-3-1-1.nc"
    assert [x.key for x in candidates_of([2], range(1, 3))] == [(2, 1), (2, 2)]
    assert [x.file_name for x in candidates_of([2, 3], 4)] == ["fit-2.nc", "fit-3.nc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copies": [1, 2, 3]}, "To compare numbers of copies, repeat --copies"),
        ({"copies": [[1], [3, 1, 1]]}, "are for 3 states, but the fit has 2"),
        ({"copies": [[3, 1]], "states": [2, 3]}, "none of the copies to compare are for 3"),
        ({"copies": [[1], [0]]}, r"copies\[0\] is 0"),
        ({"copies": range(1, 10**9)}, "must be from 1 to 256"),
        ({"copies": range(1, 3), "stays": "poisson"}, "--copies and --stays"),
        ({"copies": range(1, 3), "continuous": True}, "--copies counts stays in steps"),
    ],
)
def test_alternatives_that_cannot_be_meant_are_refused_before_reading(options, message):
    with pytest.raises(jh.InputError, match=message):
        jh.fit("no such file.csv", outcome="y", **{"states": 2} | options)


@pytest.mark.slow
def test_the_data_choose_their_copies(tmp_path, monkeypatch, capsys):
    regular_stays(500).to_csv(tmp_path / "y.csv", index=False)
    options = ["--states", 2, "--outcome", "y:gaussian", "--method", "em", "--copies", 1, 3]
    assert command(monkeypatch, "fit", tmp_path / "y.csv", *options, "--out", tmp_path / "out") == 0
    assert "standard error of the best: 2 states and 3 copies" in capsys.readouterr().out

    table = pd.read_csv(tmp_path / "out" / "comparison.csv")
    assert table["copies"].tolist() == [1, 3]
    assert (table[["aic", "bic", "icl", "held_out_loss"]].idxmin() == 1).all()
    assert jh.load(tmp_path / "out").model.copies == (3, 3)
    plain = jh.load(tmp_path / "out" / "fit-2-copies-1.nc")
    assert plain.log_likelihood == pytest.approx(table["log_likelihood"][0])

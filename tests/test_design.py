import numpy as np
import pytest
from scipy.stats import entropy

import jaxhmm as jh
from jaxhmm import InputError
from jaxhmm.model.names import entries_of
from jaxhmm.study.batches import make_batchings
from jaxhmm.study.builtin import builtin_text
from jaxhmm.study.design import load_design
from jaxhmm.study.manifest import fingerprint
from tests.support import assert_trees_close

THESIS = builtin_text("thesis")


@pytest.fixture
def load(tmp_path):
    def from_text(text, **overrides):
        (tmp_path / "design.toml").write_bytes(text.encode())
        return load_design(tmp_path / "design.toml", **overrides)

    return from_text


def test_the_thesis_design():
    design = load_design("thesis")
    assert design.factors == {"symbols": [3, 4, 6, 8, 10], "length": [1000, 2000, 4000, 6000, 8000]}
    assert (design.replicates, len(design.scenarios)) == (500, 25)
    for scenario in design.scenarios:
        assert (scenario.schedule.draws, scenario.schedule.sweeps) == (3000, 4000)
        assert scenario.fittings[0].specification.model.emission.probs.shape == (
            3,
            scenario.levels["symbols"],
        )
        assert scenario.fittings[0].specification.model.initial is None
    assert len(set(make_batchings(design.scenarios))) == 5  # so the lengths share a program


def test_only_selects_levels_within_a_factor_and_across_factors():
    design = load_design("thesis")
    chosen = design.select({"symbols": ["3", " 10"], "length": ["1e3"]})
    assert [tuple(s.levels.values()) for s in chosen] == [(3, 1000), (10, 1000)]
    with pytest.raises(InputError, match="did you mean length"):
        design.select({"lenght": [1000]})
    with pytest.raises(InputError, match="999 is not a level of length"):
        design.select({"length": [999]})


def test_a_file_from_windows_is_the_same_design(load):
    saved = load("\ufeff" + THESIS.replace("\n", "\r\n"))
    assert [s.settings for s in saved.scenarios] == [s.settings for s in load(THESIS).scenarios]


def test_any_setting_can_be_a_factor_and_only_the_truth_decides_the_data(load):
    factors = '[factors]\nprior.transition = [0.5, 2]\ninitial = ["fixed", "estimated"]\n'
    design = load(THESIS.replace("[factors]\n", factors))
    same_data = design.select({"symbols": [4], "length": [2000]})
    assert [float(s.fittings[0].specification.prior.transition) for s in same_data] == [
        0.5,
        0.5,
        2,
        2,
    ]
    assert [s.fittings[0].specification.prior.initial is None for s in same_data] == [
        True,
        False,
    ] * 2
    np.testing.assert_allclose(
        same_data[0].fittings[0].specification.model.initial, [0.4, 0.3, 0.3]
    )
    thesis = load_design("thesis").scenarios
    assert all((s.key(1) == thesis[6].key(1)).all() for s in same_data)
    assert (thesis[6].key(1) != thesis[6].key(2)).all()
    assert (thesis[6].key(1) != thesis[7].key(1)).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sweeps =", "sweps =", r"unknown key sweps \(did you mean sweeps\?\)"),
        ("replicates =", "Replicates =", "did you mean replicates"),
        ("[prior]", "[priors]", "unknown key priors.transition .did you mean prior.transition"),
        ("[prior]", "[prior]\nchains = 2", "chains belongs above the first"),
        ("start.emission", "start.emision", "unknown key levels.symbols.3.start.emision"),
        ("length = [", "lenght = [", "factors.lenght is not a setting .did you mean length"),
        ("[levels.symbols.4]", "[levels.symbols.5]", "5 is not a level of symbols"),
        ("[levels.symbols.4]", "[levels.symbol.4]", "levels.symbol names no factor"),
        ("[3, 4, 6,", "[3, 4, 5, 6,", r"truth.emission is missing \(in symbols=5, length=1000\)"),
        ("[3, 4, 6,", "[3, 4, 4, 6,", "lists a level twice"),
        ("[0.02, 0.22, 0.75", "[0.02, 0.12, 0.75", "truth.emission row 1 sums to 0.9.*symbols=4"),
        ("[0.02, 0.22, 0.75", '[0.02, "x", 0.75', r"truth.emission\[1\]\[1\] is 'x'"),
        ("[0.02, 0.22, 0.75, 0.01]", "[0.25, 0.75]", "truth.emission must be .* equal length"),
        ("  [0.20, 0.20, 0.20, 0.40],\n", "", r"start.emission has shape \(2, 4\)"),
        ("transition = 1.0", "transition = -1", "prior.transition is -1"),
        ("transition = 1.0", "transition = [[1, 1]]", r"transition prior has shape \(1, 2\)"),
        ("warmup = 1000", "warmup = 4000", "leave 0 draws"),
        ("sweeps = 4000", "sweeps = 400000000", "above the limit"),
        ("chains = 1", "chains = true", "chains is True, but should be a valid integer"),
        ('"stationary"', '"stationery"', "initial is 'stationery', but should be 'stationary'"),
        ("[1000, 2000,", "[0, 2000,", "length is 0, but should be greater"),
        ("[1000, 2000,", f"{list(range(1, 999))}"[:-1] + ",", "scenarios, above the limit"),
        ("[factors]", "[factors]\nblock = [1]", "block cannot be the name of a factor"),
        ("[levels.symbols.4]", "[levels.symbols.4]\nlength = 5", "length is set by two factors"),
        ("thin = 1", "thin = ", r"line \d+"),
    ],
)
def test_a_mistake_in_a_design_is_named(load, old, new, message):
    assert old in THESIS
    with pytest.raises(InputError, match=message):
        load(THESIS.replace(old, new, 1))


def test_a_design_in_python_is_the_design_of_its_file(load):
    text = """
    length = 50
    truth.transition = [[0.9, 0.1], [0.2, 0.8]]
    truth.emission = [{probs = [[0.3, 0.7], [1, 0]]}, {family = "poisson", rate = [1, 4.1]}]
    prior.emission = [2, {shape = 1, rate = 0.1}]
    factors.missing = [0, 0.1]
    """
    outcomes = [jh.Categorical([[0.3, 0.7], [1, 0]]), jh.Poisson([1, 4.1])]
    given = {
        "length": np.int64(50),
        "truth": jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Independent(outcomes)),
        "prior": {"emission": (2, jh.Gamma(1, 0.1))},
        "factors": {"missing": np.array([0, 0.1])},
    }
    for ours, theirs in zip(load_design(given).scenarios, load(text).scenarios, strict=True):
        assert (ours.key(0) == theirs.key(0)).all()
        assert fingerprint(ours, 0) == fingerprint(theirs, 0)
        assert_trees_close(*((x.truth.model, x.fittings[0].specification) for x in (ours, theirs)))
    assert [x.in_a_study for x in entries_of(ours.truth.model) if x.block == "emission"][-2:] == [
        f"emission.outcomes[1].rate[{i}]" for i in (0, 1)
    ]


def test_patterns_hold_the_information_of_a_symbol_fixed():
    truth = {"transition": {"stay": 0.9}, "emission": {"information": 0.3}}
    factors = {"states": [2, 5], "symbols": [3, 7]}
    for scenario in load_design({"length": 9, "truth": truth, "factors": factors}).scenarios:
        transition, rows = scenario.truth.model.transition, scenario.truth.model.emission.probs
        assert rows.shape == tuple(scenario.levels.values())
        np.testing.assert_allclose(np.diag(transition), 0.9)
        shared = entropy(rows.mean(0)) - entropy(rows, axis=1).mean()
        assert shared / np.log(len(rows)) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth.emission": {"family": "poison", "rate": [1, 2]}}, "did you mean poisson"),
        (
            {"truth.emission": {"family": "poisson", "rates": [1, 2]}},
            "unknown key truth.emission.rates",
        ),
        (
            {"truth.emission": {"family": "poisson", "rate": [1, -2]}},
            r"truth.emission.rate\[1\] is -2",
        ),
        ({"truth.emission": {"information": 0.9}, "symbols": 3}, "3 symbols can carry only"),
        ({"prior": {"transition": 0.5}, "method": "em"}, "no mode"),
        (
            {
                "factors": {"truth.transition.stay": [0.5], "x": [1]},
                "levels": {"x": {1: {"truth.transition": [[1]]}}},
            },
            "set by two factors",
        ),
        ({"multilevel": True, "prior.transition": 5}, "the only prior"),
        ({"multilevel": True}, "at least 2 subjects"),
        ({"sequences": 10**7}, "above the limit"),
    ],
)
def test_a_mistake_in_a_model_is_named(change, message):
    truth = {"truth.transition": [[0.9, 0.1], [0.2, 0.8]], "truth.emission": [[0.5, 0.5]] * 2}
    with pytest.raises(InputError, match=message):
        load_design({"length": 9} | truth | change)

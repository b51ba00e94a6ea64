import numpy as np
import pytest

from jaxhmm import InputError
from jaxhmm.study.builtin import builtin_text
from jaxhmm.study.design import load_design
from jaxhmm.study.plan import make_plans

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
        assert scenario.start.emission.probs.shape == (3, scenario.levels["symbols"])
        assert scenario.start.initial is None
    assert len(set(make_plans(design.scenarios))) == 5  # so the lengths share a program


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
    assert [float(s.prior.transition) for s in same_data] == [0.5, 0.5, 2, 2]
    assert [s.prior.initial is None for s in same_data] == [True, False] * 2
    np.testing.assert_allclose(same_data[0].start.initial, [0.4, 0.3, 0.3])
    thesis = load_design("thesis").scenarios
    assert all(s.key(1) == thesis[6].key(1) for s in same_data)
    assert thesis[6].key(1) != thesis[6].key(2)
    assert thesis[6].key(1) != thesis[7].key(1)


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

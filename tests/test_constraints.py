"""Shared and fixed parameters, known states, and what a model file gives a fit."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.inference.general.labels import symmetry_of
from jaxhmm.model.link_prior import LinkPrior
from jaxhmm.posterior.symmetry import Orders
from tests.formulated import at_random, formulated

_RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": _RNG.normal(size=60) + np.arange(60) // 30 * 5,
        "x": _RNG.normal(size=60),
        "z": _RNG.normal(size=60),
        "c": _RNG.choice(["low", "mid", "top"], 60),
        "seen": [1, *[None] * 58, 2],
    }
)


def free(form):
    return form.constraints.coordinates(form.model).size


def test_fixed_entries_keep_their_values_and_the_rest_of_a_row_stays_free():
    fix = ["y.mean[2]=1.5", "transition[1,2] = 0.25", "transition[3,1]=0", "c.probs[1,top]=0"]
    form = formulated(TABLE, 3, ["y:gaussian", "c"], fix=fix, shared="Y.SD")
    model = at_random(form)
    gaussian, categorical = model.emission.outcomes
    assert (gaussian.mean[1], model.transition[0, 1]) == (1.5, 0.25)
    assert model.transition[2, 0] == categorical.probs[0, 2] == 0
    assert np.ptp(gaussian.sd) == 0
    np.testing.assert_allclose(model.transition.sum(1), 1)
    assert free(form) == (6 - 2) + 2 + 1 + (6 - 1)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"formula": "y ~ x + shared(z)"}, 12 + 3 + 1),
        ({"formula": "y.sd ~ x", "shared": "y.sd"}, 10 + 1),
        ({"formula": "y ~ x", "fix": "y.mean[1]=0"}, 11 + 2),
        ({"formula": "transition ~ x + shared(z)", "fix": "transition[1,3]=0"}, 11 + 5 + 1),
        ({"fix": {"transition[3,3]": 1}}, 10 + 2),
        ({"fix": "initial[1]=1"}, 12),
    ],
)
def test_the_free_parameters_are_counted(options, count):
    assert free(formulated(TABLE, 3, "y:gaussian", **options)) == count


def test_the_states_of_an_ordinal_outcome_share_their_thresholds():
    form = formulated(TABLE, 3, "c:ordinal", categories=["low", "mid", "top"])
    assert free(form) == 6 + 3 + 1
    assert np.ptp(at_random(form).emission.thresholds, axis=0).max() == 0


def test_only_zeros_leave_a_model_its_closed_forms():
    assert not formulated(TABLE, 3, "y:gaussian", fix="transition[3,3]=1", known="seen").is_general
    assert formulated(TABLE, 3, "y:gaussian", fix="transition[3,3]=0.9").is_general


def test_a_chain_that_cannot_return_has_an_estimated_start_by_default():
    assert formulated(TABLE, 2, "y:gaussian").settings.initial == "stationary"
    assert (
        formulated(TABLE, 2, "y:gaussian", fix="transition[2,1]=0").settings.initial == "estimated"
    )


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({"fix": "y.mean=0"}, ((0, 1, 2),)),
        ({"fix": "y.mean[2]=0"}, ((0, 2), (1,))),
        ({"fix": ["y.mean[1]=0", "y.mean[2]=1"]}, ((0,), (1,), (2,))),
        ({"fix": "transition[3,3]=0.5"}, ((0, 1), (2,))),
        ({"shared": "y.sd", "known": "seen"}, ((0,), (1,), (2,))),
    ],
)
def test_states_that_the_constraints_tell_apart_may_not_swap(options, classes):
    form = formulated(TABLE, 3, "y:gaussian", **options)
    with jax.enable_x64(True):
        prior = LinkPrior.of(jh.Prior(), form.model, form.data.sequences(), form.constraints, 1)
        symmetry = symmetry_of(form.model, form.constraints, prior.matched, form.data.known)
    allowed = Orders.allowed_by(symmetry)
    assert (allowed.classes, len(allowed.block_orders)) == (classes, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": "y.mean"}, "write NAME=VALUE"),
        ({"fix": "y.maen=0"}, "did you mean .*mean"),
        ({"fix": "y.mean=zero"}, "'zero' is not a number"),
        ({"fix": "y.sd=0"}, r"y\.sd=0: it must be a finite number above 0"),
        ({"fix": "y.mean[0]=0"}, "The states are 1 to 3"),
        ({"fix": "transition[2]=0"}, r"as in transition\[2,1\]"),
        ({"fix": "transition[1,2]=1.5"}, "must be a probability"),
        ({"fix": ["transition[1,2]=0.6", "transition[1,3]=0.6"]}, r"sum to 1\.2"),
        ({"fix": [f"initial[{i}]=0.2" for i in (1, 2, 3)]}, r"sum to 0\.6"),
        ({"fix": ["y.mean=0", "y.mean[2]=1"]}, r"\[2\]=1 contradicts --fix y\.mean=0"),
        ({"fix": ["y.sd[1]=1", "y.sd[2]=2"], "shared": "y.sd"}, "since the states share it"),
        ({"fix": "y.mean=0", "formula": "y ~ x"}, "a parameter that --fix holds"),
        ({"fix": "transition[1,2]=0.1", "formula": "transition ~ x"}, "would change a probab"),
        ({"fix": "initial[1]=1", "initial": "stationary"}, 'needs initial="estimated"'),
        ({"fix": ["transition[1,1]=1", "transition[2,2]=1"], "initial": "stationary"}, "unique"),
        ({"fix": "transition[1,2]=0.5", "prior": jh.Prior(np.eye(3) + np.eye(3, k=-1))}, "zero"),
        ({"shared": "transition"}, "only an outcome's parameter"),
        ({"shared": "w.sd"}, r"--shared w\.sd"),
        ({"prior": jh.GroupPrior()}, "needs subjects"),
    ],
)
def test_contradictions_and_mistakes_are_named(options, message):
    with pytest.raises(jh.InputError, match=message):
        jh.fit(TABLE, 3, outcome="y:gaussian", **options)


def test_a_known_state_must_be_one_of_the_states():
    with pytest.raises(jh.InputError, match="seen is 2 at step 60 of sequence 1"):
        jh.fit(TABLE, 1, outcome="y:gaussian", known="seen")


@pytest.mark.slow
@pytest.mark.parametrize("shared", [None, "y.sd"])
def test_data_that_contradict_the_zeros_are_refused_at_their_step(shared):
    with pytest.raises(jh.InputError, match="step 60 of sequence 1, where seen says state 2"):
        options = {"known": "seen", "fix": "transition[1,2]=0", "shared": shared, "method": "em"}
        jh.fit(TABLE, 2, outcome="y:gaussian", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('formulas = "y ~ x"', r"unknown key formulas \(did you mean formula"),
        ("transition = [[0.5, 0.5], [0.5, 0.5]]", "emissions that differ"),
        ("[emission]\nmean = [1, 2, 3]", r"emission\.mean has shape \(3,\)"),
        ("[emission]\nmaen = [1, 2]", "gaussian has no parameter maen"),
        ("[emission]\nmean = [1, 2]\nsd = [1, -1]", "above 0"),
        ('[emission]\nfamily = "poisson"\nrate = [1, 2]', "y is gaussian here, not poisson"),
        ("[prior]\ntransitions = 2", r"unknown key prior\.transitions"),
        ("[prior.emission]\nmean = 0", r"prior\.emission\.weight is missing"),
    ],
)
def test_a_model_files_mistakes_name_the_file(text, message, tmp_path):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(jh.InputError, match=rf"model\.toml: .*{message}"):
        jh.fit(TABLE, 2, outcome="y:gaussian", model=tmp_path / "model.toml")


@pytest.mark.slow
def test_a_model_file_gives_options_a_start_whose_labels_stay_and_a_prior(tmp_path):
    text = """
        shared = ["y.sd"]
        transition = [[0.9, 0.1], [0.1, 0.9]]
        [[emission]]
        name = "y"
        family = "gaussian"
        mean = [4, 1]
        sd = 1
        [prior]
        transition = [[1e6, 1e6], [2, 2]]
    """
    (tmp_path / "model.toml").write_text(text)
    fit = jh.fit(TABLE, model=tmp_path / "model.toml", method="gradient", fix="y.mean[2]=0")
    assert fit.parameters == 4
    np.testing.assert_allclose(fit.model.emission.mean, [TABLE["y"][30:].mean(), 0], atol=0.1)
    np.testing.assert_allclose(fit.model.transition[0], 0.5, atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")
@pytest.mark.parametrize("shared", [None, "y.sd"])
@pytest.mark.parametrize("method", ["em", "gibbs"])
def test_known_states_and_an_absorbing_state_set_the_labels(method, shared):
    falling = TABLE.assign(y=-TABLE["y"])
    for options in ({"known": "seen"}, {"fix": "transition[2,2]=1"}):
        fit = jh.fit(falling, 2, outcome="y:gaussian", method=method, shared=shared, **options)
        assert fit.decode()["viterbi"].tolist() == [1] * 30 + [2] * 30

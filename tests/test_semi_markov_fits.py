"""Semi-Markov models of tables: their forms, their recursion by age, and their fits."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.first_stays import sequences_begin_new_stays
from jaxhmm.analysis.fitted import Settings
from jaxhmm.analysis.fixing import as_texts
from jaxhmm.analysis.formulation import Formulation, Request
from jaxhmm.analysis.given import ModelFile, Priors
from jaxhmm.analysis.longest_stay import TailError, longest_needed
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read
from jaxhmm.model.age_trellis import age_trellis_of
from jaxhmm.model.observations import observe_like, trellis_of
from jaxhmm.model.predictors.by_step import shifted_arrays
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.recursions import by_age, reference
from tests.formulated import at_random
from tests.support import command

TURNS = [[0, 1], [1, 0]]


def formulated(table, states, stays="poisson", longest=None, initial="", **options):
    constraints = [as_texts(options.pop(name, None)) for name in ("shared", "fix")]
    settings = Settings("gibbs", initial, 0, 4, 100, 100, 1, *constraints)
    settings = settings._replace(stays=stays, longest_stay=longest)
    request = Request(settings, None, Priors.of(None), options.pop("start", None), None)
    data = read(table, Columns.parse("y:gaussian", has_stays=True, **options))
    with jax.enable_x64(True):
        return Formulation(data, states, request)


def table_from(stays, steps, seed=0):
    truth = jh.SemiMarkovHMM(TURNS, jh.Gaussian([0, 3], [1, 1]), stays)
    return pd.DataFrame({"y": np.asarray(jh.simulate(jax.random.key(seed), truth, steps)[1])})


def noise():
    """Two short sequences, with a missing value and a known state."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": [1] * 5 + [2] * 4, "x": rng.normal(size=9)})
    table["y"] = np.where(table.index == 2, np.nan, rng.normal(size=9))
    return table.assign(state=np.where(table.index == 6, 2, np.nan))


@compiled()
def likelihoods(model, y):
    """With their gradients: by age, and from the dense matrices."""
    data = observe_like(model, y)[0]
    return (
        jax.value_and_grad(lambda x: by_age.log_likelihood(age_trellis_of(x, data)))(model),
        jax.value_and_grad(lambda x: reference.log_likelihood(trellis_of(x, data)))(model),
    )


def by_enumeration(model, data):
    """A stay ends with the hazard of SciPy's distribution at each step's parameters."""
    covariates = np.asarray(data.sequences().covariates)
    with jax.enable_x64(True):
        arrays = jax.device_get(shifted_arrays(model, model.all_terms, covariates))
    count = arrays["stays.mean"] - 1
    size = np.broadcast_to(model.stays.size, count.shape)
    lengths = stats.nbinom(size, size / (size + count), loc=1)
    hazards = np.stack([lengths.pmf(age) / lengths.sf(age - 1) for age in range(1, 6)])
    emits = np.nan_to_num(
        stats.norm.pdf(data.values, model.emission.mean, model.emission.sd), nan=1
    )
    emits *= (data.known[:, None] < 0) | (data.known[:, None] == np.arange(model.states))

    def joint(path, first):
        total = arrays["initial"][first, path[0]] * emits[first, path[0]]
        age = 0
        for t, (state, following) in enumerate(itertools.pairwise(path), first + 1):
            hazard = hazards[age, t, state]
            leaves = hazard * arrays["transition"][t, state, following]
            total *= (1 - hazard if following == state else leaves) * emits[t, following]
            age = (age + 1) * (following == state)
        return total

    return sum(
        np.log(sum(joint(x, first) for x in itertools.product(range(model.states), repeat=length)))
        for first, length in zip(data.starts, data.lengths, strict=True)
    )


def test_the_recursion_by_age_agrees_with_enumeration_under_formulas():
    formulas = ["stays ~ x + (1 | id)", "transition ~ x + (1 | id)", "initial ~ x"]
    form = formulated(
        noise(), 3, "negative_binomial", 5, formula=formulas, sequence="id", known="state"
    )
    model = at_random(form)
    wanted = by_enumeration(model, form.data)
    with jax.enable_x64(True):
        found, dense = likelihoods(model, form.data.padded())
        relabelled = reordered(model, np.array([2, 1, 0]))  # it keeps the known state
        (same, _), _ = likelihoods(relabelled, form.data.padded())
    assert list(map(float, [found[0], dense[0], same])) == pytest.approx([wanted] * 3, rel=1e-10)
    np.testing.assert_allclose(found[1].stays.size, dense[1].stays.size, rtol=1e-8)
    np.testing.assert_allclose(found[1].effects, dense[1].effects, atol=1e-10)
    for offsets in (x for x in relabelled.terms_on("transition") if hasattr(x, "sd")):
        assert ((offsets.values != 0).any(-1) == (offsets.sd > 0)).all()


@pytest.mark.slow
def test_subjects_with_a_stationary_start_have_the_likelihood_of_their_own_hazards():
    form = formulated(noise(), 2, longest=3, sequence="id", multilevel=True)
    model = at_random(form)
    assert model.initial is None
    assert len(model.terms_on("stays.mean")) == 1
    with jax.enable_x64(True):
        found, dense = likelihoods(model, form.data.padded())
        covariates = np.asarray(form.data.sequences().covariates)
        moves = model.moves_from(model.transition, covariates)
        own = jh.PoissonStays(model.stays_by_step(covariates).mean[-1], longest=3)
        wanted = jh.SemiMarkovHMM(TURNS, model.emission, own).chain.moves()
    assert float(found[0]) == pytest.approx(float(dense[0]), rel=1e-12)
    np.testing.assert_allclose(moves[-1], wanted)


def test_the_first_ages_follow_the_data():
    y = np.random.default_rng(0).normal(size=400)
    slow = pd.DataFrame({"y": y + 3 * (np.arange(400) // 25 % 2)})
    assert formulated(pd.DataFrame({"y": y}), 2).settings.longest_stay <= 24
    assert formulated(slow, 2).settings.longest_stay == 64
    assert formulated(slow, 1).settings.stays is None


def test_a_stay_beyond_its_distribution_calls_for_more_ages():
    y = np.repeat([0.0, 5, 0, 5, 0], [3, 3, 3, 30, 3]) + np.linspace(0, 0.1, 42)
    data = formulated(pd.DataFrame({"y": y}), 2).data
    with jax.enable_x64(True):
        stays = jh.PoissonStays([3, 3], longest=16)
        model = jax.device_get(jh.SemiMarkovHMM(TURNS, jh.Gaussian([0, 5], [0.1, 0.1]), stays))
        error = TailError.of(model, data)
    assert error.bound < 1e-6
    assert error.log_likelihood > 1
    assert longest_needed(model, data, error) == 24
    assert "Try --longest-stay 32" in error.notices(model)[0]


@pytest.mark.parametrize("begins_anew", [False, True])
def test_the_data_say_whether_sequences_begin_with_a_new_stay(begins_anew):
    rng = np.random.default_rng(0)
    runs = [np.repeat(np.arange(30) % 2, 1 + rng.poisson([5, 8] * 15)) for _ in range(20)]
    firsts = np.zeros(20, int) if begins_anew else rng.integers(50, 100, 20)
    states = np.concatenate([x[i : i + 12] for x, i in zip(runs, firsts, strict=True)])
    table = pd.DataFrame({"y": rng.normal(3 * states), "id": np.arange(240) // 12})
    form = formulated(table, 2, sequence="id")
    assert form.settings.initial == "stationary"
    with jax.enable_x64(True):
        stays = jh.PoissonStays([6, 9], longest=20)
        model = jax.device_get(jh.SemiMarkovHMM(TURNS, jh.Gaussian([0, 3], [1, 1]), stays))
        assert sequences_begin_new_stays(model, form.data) == begins_anew


def test_a_lone_state_among_others_is_fitted_without_the_options_for_stays():
    form = formulated(
        noise(), 1, "negative_binomial", formula="stays.mean ~ x", shared="stays.size"
    )
    assert (form.model.stay_distribution, form.model.terms) == (None, ())


@pytest.mark.slow
def test_optimise_gives_long_stays_the_ages_that_they_need():
    y = np.repeat(np.arange(8) % 2, [14, 12, 15, 13, 14, 16, 12, 15]) * 5 + np.cos(np.arange(111))
    start = jh.SemiMarkovHMM(TURNS, jh.Gaussian([0, 5], [1, 1]), jh.PoissonStays([5, 5], longest=4))
    assert jh.optimise(start, y).model.approximation_error(len(y)) < 1e-3


def test_a_plain_start_and_a_model_file_give_the_stays(tmp_path):
    plain = jh.HMM([[0.75, 0.25], [0.1, 0.9]], jh.Gaussian([0, 1], [1, 1]))
    start = formulated(noise(), 2, start=plain).start
    np.testing.assert_allclose(start["stays.mean"], [4, 10], rtol=1e-6)
    np.testing.assert_allclose(start["transition"], TURNS)

    (tmp_path / "model.toml").write_text(
        'stays = { family = "poisson", mean = [6, 9], longest = 20 }'
    )
    file = ModelFile.read(tmp_path / "model.toml")
    names = ["states", "stays", "longest_stay", "formula", "shared", "fix"]
    options = file.options(dict.fromkeys(names))
    assert [options[name] for name in names[:3]] == [2, "poisson", 20]
    assert file.has_start


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stays": "geometric"}, "must be one of 'poisson', 'negative_binomial'"),
        ({"continuous": True, "time": "t"}, "--stays counts stays in steps"),
        ({"copies": 2}, "--copies and --stays"),
        ({"states": 1}, "needs at least 2 states"),
        ({"stays": None, "longest_stay": 20}, "--longest-stay needs --stays"),
        ({"longest_stay": 10**6}, "--longest-stay is 1000000, but must be .* 2 to 512"),
        ({"stays": None, "formula": "stays.mean ~ x"}, "stays.mean needs --stays poisson or"),
        ({"shared": "stays.size"}, "stays.size needs --stays negative_binomial"),
        ({"fix": "stays.size=1"}, "stays.size needs --stays negative_binomial"),
        ({"fix": "stays.mean=1"}, "must be a finite number above 1"),
        ({"fix": "transition[1,1]=0.9"}, "with --stays the diagonal is 0"),
        ({"formula": "transition ~ x"}, "two states can only take turns"),
        ({"formula": "transition ~ shared(x)", "states": 3}, "would cancel out"),
    ],
)
def test_options_that_do_not_suit_stays_are_refused_by_name(options, message):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["y", "x"])
    usual = {"states": 2, "outcome": "y:gaussian", "stays": "poisson"}
    with pytest.raises(jh.InputError, match=message):
        jh.fit(table.assign(t=np.arange(60)), **usual | options)


def assert_covers(rows, truth):
    assert (np.abs(rows["estimate"] - truth) < 3 * rows["sd"]).all(), rows


@pytest.mark.slow
def test_the_command_recovers_poisson_stays_by_em_and_saves_them(tmp_path, monkeypatch):
    table_from(jh.PoissonStays([2.5, 4]), 250).to_csv(tmp_path / "y.csv", index=False)
    options = ["--states", 2, "--outcome", "y:gaussian", "--stays", "poisson", "--method", "em"]
    assert command(monkeypatch, "fit", tmp_path / "y.csv", *options, "--out", tmp_path / "out") == 0
    fit = jh.load(tmp_path / "out")
    assert_covers(pd.read_csv(tmp_path / "out" / "stay_parameters.csv"), [2.5, 4])
    assert_covers(fit.stationary, [2.5 / 6.5, 4 / 6.5])
    assert (fit.parameters, fit.notices) == (6, ())
    assert fit.score()["log_likelihood"][0] == pytest.approx(fit.log_likelihood)
    assert fit.as_json()["stays"]["family"] == "poisson"
    assert not fit.check()["fails"].any()


@pytest.mark.slow
def test_gibbs_and_gradients_agree_on_negative_binomial_stays():
    table = table_from(jh.NegativeBinomialStays([3, 4], [4, 4]), 400)
    options = {"family": "gaussian", "stays": "negative_binomial", "shared": "stays.size"}
    options["prior"] = jh.Prior(stays=jh.LinkNormal([1, 1], [2, 1]))
    drawn = jh.fit(table, 2, longest_stay=16, **options).stay_parameters
    mode = jh.fit(table, 2, longest_stay=16, method="gradient", **options).stay_parameters
    assert_covers(drawn, [3, 4, 4, 4])
    assert ((drawn["lower"] < mode["estimate"]) & (mode["estimate"] < drawn["upper"])).all()
    np.testing.assert_allclose(drawn["sd"][:2], mode["sd"][:2], rtol=0.2)

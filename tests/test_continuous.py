"""Models in continuous time."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import expm, expm_frechet, logm

import jaxhmm as jh
from jaxhmm.model.transitions.exponential import transitions_over
from tests.formulated import at_random, formulated
from tests.support import command, enumerate_paths, marginals

pytestmark = pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")

RATES = {
    "two states": [[0, 0.3], [1.2, 0]],
    "two, one absorbing": [[0, 0.7], [0, 0]],
    "repeated eigenvalues": [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
    "a cycle": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "stiff": [[0, 1, 0.001], [0.5, 0, 0], [0.002, 0.001, 0]],
}
INTERVALS = np.array([1e-6, 0.03, 1, 2.5, 40, 1e6])
OPTIONS = {"outcome": "y:gaussian", "sequence": "id", "time": "day", "continuous": True}


def generator(rates):
    rates = np.array(rates, float)
    return rates - np.diag(rates.sum(1))


@pytest.mark.parametrize("name", RATES)
def test_the_exponential_and_its_gradient_are_scipys(name):
    q = generator(RATES[name])
    weights = np.random.default_rng(0).normal(size=(len(INTERVALS), *q.shape))

    @jax.jit
    def both(q):
        moves, pull = jax.vjp(lambda q: transitions_over(q, jnp.asarray(INTERVALS)), q)
        return moves, jax.vmap(lambda mask: pull(weights * mask[:, None, None])[0])(jnp.eye(6))

    with jax.enable_x64(True):
        moves, slopes = jax.device_get(both(q))
    np.testing.assert_allclose(moves, [expm(q * t) for t in INTERVALS], rtol=1e-7, atol=1e-14)
    assert (moves[:, np.linalg.matrix_power(np.eye(len(q)) + (q > 0), 3) == 0] == 0).all()
    for t, weight, slope in zip(INTERVALS, weights, slopes, strict=True):
        for i, j in np.argwhere(q > 0):
            change = generator(np.eye(q.size)[i * len(q) + j].reshape(q.shape))
            wanted = (weight * expm_frechet(q * t, change * t)[1]).sum()
            assert slope[i, j] == pytest.approx(wanted, rel=1e-5, abs=1e-9 * t)


@pytest.mark.parametrize("by_step", [False, True])
def test_float32_holds_the_gradient_for_rates_and_intervals_over_a_million_stays(by_step):
    q = generator([[0, 1, 0.2], [0.5, 0, 0], [0.3, 2, 0]])
    intervals = np.tile(INTERVALS, 100)  # so many that they are taken in parts
    weights = np.random.default_rng(0).normal(size=(len(intervals), 3, 3))

    def total(q, intervals):
        q = jnp.broadcast_to(q, weights.shape) if by_step else q
        return (weights * transitions_over(q, intervals)).sum()

    by_rate, by_interval = jax.jit(jax.grad(total, (0, 1)))(q, intervals)
    change = generator([[0, 1, 0], [0, 0, 0], [0, 0, 0]])
    wanted = [expm_frechet(q * t, change * t)[1] for t in INTERVALS] * 100
    assert by_rate[0, 1] == pytest.approx((weights * wanted).sum(), rel=1e-4)
    wanted = [expm(q * t) @ q for t in INTERVALS] * 100
    np.testing.assert_allclose(by_interval, (weights * wanted).sum((1, 2)), atol=1e-5)


def test_the_likelihood_is_the_sum_over_paths_with_a_formula_and_a_zero():
    table = pd.DataFrame(
        {
            "id": [1, 1, 1, 2, 2, 2],
            "day": [0, 0.4, 7, 3, 3.1, 5],
            "x": [0, 1, 0, 1, 1, 0],
            "y": [0.2, 1.5, -1, 2, np.nan, 0.7],
        }
    )
    options = {k: x for k, x in OPTIONS.items() if k != "outcome"}
    form = formulated(
        table, 3, "y:gaussian", formula="intensity ~ x", fix="intensity[1,3]=0", **options
    )
    model = at_random(form)
    assert model.intensity[0, 2] == 0

    likelihoods = stats.norm.pdf(table[["y"]], model.emission.mean, model.emission.sd)
    paths, joint = enumerate_paths(np.ones(3), np.ones((3, 3)), np.nan_to_num(likelihoods, nan=1))
    for t, row in table.iterrows():
        if t in (0, 3):
            joint *= model.initial[paths[:, t]]
            continue
        rates = np.maximum(model.intensity, 0) * np.exp(model.effects[..., 0] * row["x"])
        moves = expm(generator(rates) * (row["day"] - table["day"][t - 1]))
        joint *= moves[paths[:, t - 1], paths[:, t]]
    with jax.enable_x64(True):
        y = form.data.sequences()
        assert jh.log_likelihood(model, y) == pytest.approx(np.log(joint.sum()), abs=1e-9)
        np.testing.assert_allclose(jh.smoothed(model, y), marginals(paths, joint, 3), atol=1e-9)


Q = generator([[0, 0.05], [0.1, 0]])


def visits(seed, regular=False):
    rng = np.random.default_rng(seed)
    rows = []
    for subject in range(30):
        state = rng.integers(2)
        day = 0.0
        for interval in np.full(15, 2.0) if regular else rng.exponential(4, 15):
            state = rng.choice(2, p=expm(Q * interval)[state])
            day += interval
            rows.append((subject, day, 3 * state + rng.normal()))
    return pd.DataFrame(rows, columns=["id", "day", "y"])


@pytest.fixture(scope="module")
def fit():
    return jh.fit(visits(0), 2, method="em", **OPTIONS)


@pytest.mark.slow
def test_on_a_regular_grid_it_is_the_discrete_fit(fit):
    table = visits(1, regular=True)
    continuous = jh.fit(table, 2, method="gradient", **OPTIONS)
    discrete = jh.fit(table, 2, method="em", **OPTIONS | {"continuous": False})
    assert continuous.log_likelihood == pytest.approx(discrete.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(
        continuous.model.intensity, logm(discrete.model.transition) / 2, rtol=2e-3
    )
    columns = ["estimate", "sd", "lower", "upper"]
    over_a_step = continuous.predict(None, "transition", interval=2)
    np.testing.assert_allclose(over_a_step[columns], discrete.transition[columns], rtol=3e-3)


def test_the_tables_are_in_the_unit_of_the_times(fit):
    assert (np.abs(fit.intensity["estimate"] - Q.ravel()) < 3 * fit.intensity["sd"]).all()
    np.testing.assert_allclose(fit.stay["estimate"], -1 / np.diagonal(fit.model.intensity))
    assert fit.parameters == 7

    table = visits(0)
    in_seconds = jh.fit(table.assign(day=table["day"] * 86_400), 2, method="em", **OPTIONS)
    np.testing.assert_allclose(86_400 * in_seconds.intensity["sd"], fit.intensity["sd"], rtol=1e-3)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(table["day"], "D")
    dated = jh.fit(table.assign(day=dates), 2, method="em", **OPTIONS)
    np.testing.assert_allclose(dated.model.intensity, fit.model.intensity, rtol=1e-3)
    assert "Intensities, per day" in str(dated)
    with pytest.raises(jh.InputError, match="times were of another kind"):
        fit.score(table.assign(day=dates))


def test_a_forecast_and_a_simulation_take_times(fit):
    found = fit.forecast(times=[0.5, 20])
    last = fit.decode().groupby("id")[["filtered_1", "filtered_2"]].last().to_numpy()
    wanted = np.stack([last @ expm(fit.model.intensity * t) for t in (0.5, 20)], 1)
    np.testing.assert_allclose(found[["p_state_1", "p_state_2"]], wanted.reshape(-1, 2), atol=1e-9)

    simulated = fit.simulate(times=[0, 0.1, 10], sequences=4000)
    assert simulated["day"][:3].tolist() == pytest.approx([0, 0.1, 10])
    first, second, third = (simulated["true_state"].to_numpy().reshape(-1, 3) - 1).T
    assert (first != second).mean() < 0.02
    leaves = expm(fit.model.intensity * 9.9)[0, 1]
    assert third[second == 0].mean() == pytest.approx(leaves, abs=0.04)
    for call in (lambda: fit.forecast(3), lambda: fit.simulate(5), lambda: fit.transition):
        with pytest.raises(jh.InputError, match="in continuous time"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"continuous": False}, "give --continuous"),
        ({"time": None}, "--continuous needs a long table with --time"),
        ({"copies": 2}, "--copies counts stays in steps"),
        ({"formula": "y ~ lag(y)"}, r"lag\(\) and ar\(\) count steps"),
        ({"formula": "transition ~ day"}, "the moves are named intensity"),
        ({"fix": "transition[1,2]=0.1"}, "the moves are named intensity"),
        ({"fix": "intensity[1,2]=0", "continuous": False, "time": None}, "named transition"),
        ({"fix": "intensity[1,1]=2"}, "the diagonal follows"),
        ({"prior": jh.Prior(2.0)}, "no Dirichlet prior"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(jh.InputError, match=message):
        jh.fit(visits(0), 2, **OPTIONS | options)


@pytest.mark.slow
def test_gibbs_with_a_covariate_and_subjects_is_saved_and_reported(tmp_path, monkeypatch, capsys):
    table = visits(2).assign(x=np.random.default_rng(0).normal(size=450))
    fit = jh.fit(table, 2, formula="intensity ~ x + (1 | id)", **OPTIONS)
    assert not fit.notices
    assert (np.abs(fit.intensity["estimate"] - Q.ravel()) < 3 * fit.intensity["sd"]).all()
    assert (fit.effects["estimate"].abs() < 3 * fit.effects["sd"]).all()
    assert (
        fit.score(table.assign(id=table["id"] + 100))["log_likelihood"].sum()
        < fit.score()["log_likelihood"].sum()
    )
    fit.write(tmp_path)
    assert str(jh.load(tmp_path)) == str(fit)
    assert len(pd.read_csv(tmp_path / "intensity.csv")) == 4
    assert set(fit.subjects["block"]) == {"intensity"}
    assert command(monkeypatch, "forecast", tmp_path, "--times", "1,5") == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["time_ahead"][:2].tolist() == [1, 5]


@pytest.mark.slow
def test_wald_intervals_cover():
    tables = [
        jh.fit(visits(seed), 2, method="gradient", **OPTIONS).intensity for seed in range(100)
    ]
    covered = [((x["lower"] < Q.ravel()) & (x["upper"] > Q.ravel()))[[1, 2]] for x in tables]
    assert 0.9 < np.mean(covered) < 0.99

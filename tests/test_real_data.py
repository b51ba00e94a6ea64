"""Fits to public data sets, against values from other software. Run with -s for the table."""

import json
import time

import jax
import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from tests.support import OUTSIDE_DATA, keys, needs_outside_data

pytestmark = needs_outside_data

CHANNELS = ["p_vocalizing", "p_looking", "t_vocalizing", "t_looking"]


def reference(name, case):
    values = json.loads((OUTSIDE_DATA / "reference" / "real-data.json").read_text())
    return values[name]["models"][case]


def table(name):
    return pd.read_csv(OUTSIDE_DATA / "data" / f"{name}.csv")


def even(*shape):
    return np.full(shape, 1 / shape[-1])


def nonverbal(holes=False):
    values = table("nonverbal")[CHANNELS].to_numpy(float) - 1
    for channel in range(4 * holes):
        values[2 * channel :: 10, channel] = np.nan
    return jh.Sequences(np.split(values, 10))


def load(name, case, states):
    """The data, and a family whose values say nothing about them."""
    rows, ones = table(name), np.ones(states)
    if name == "earthquakes":
        return rows["count"].to_numpy(), jh.Poisson(ones)
    if case.startswith("binary"):
        return (rows["eruption"] == "long").to_numpy(int), jh.Categorical(even(states, 2))
    if name == "geyser":
        return rows["waiting"].to_numpy(), jh.Gaussian(ones, ones)
    if name == "speed":
        blocks = jh.Sequences(block["rt"] for _, block in rows.groupby("block"))
        return blocks if "blocks" in case else rows["rt"].to_numpy(), jh.Gaussian(ones, ones)
    if name == "biofam":
        return jh.Sequences(rows.loc[:, "a15":"a30"].to_numpy()), jh.Categorical(even(states, 8))
    if name == "lambda_phage":
        return rows["base"].map("ACGT".index).to_numpy(), jh.Categorical(even(states, 4))
    return nonverbal(), jh.Independent([jh.Categorical(even(states, n)) for n in (3, 2, 3, 2)])


CASES = [
    ("earthquakes", "K2_stationary"),
    ("earthquakes", "K2_estimated"),
    ("earthquakes", "K3_stationary"),
    ("earthquakes", "K3_estimated"),
    ("earthquakes", "K4_estimated"),
    ("geyser", "binary_K2_stationary"),
    ("geyser", "binary_K2_estimated"),
    ("geyser", "binary_K3_stationary"),
    ("geyser", "waiting_K2_stationary"),
    ("geyser", "waiting_K2_estimated"),
    ("geyser", "waiting_K3_stationary"),
    ("geyser", "waiting_K3_estimated"),
    ("speed", "K2_one_sequence"),
    ("speed", "K2_three_blocks"),
    ("biofam", "K5_best"),
    ("lambda_phage", "K2_estimated"),
    ("nonverbal", "pooled_K2"),
    ("nonverbal", "pooled_K3"),
    ("nonverbal", "pooled_K4"),
]


def blank_model(name, case):
    wanted = reference(name, case)["model"]
    states = wanted["n_states"]
    y, family = load(name, case, states)
    initial = None if wanted["initial"] == "stationary" else even(states)
    return jh.HMM(even(states, states), family, initial), y


USUAL = {"K3_stationary", "K2_three_blocks"}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pytest.param(name, case, marks=() if case in USUAL else pytest.mark.slow)
        for name, case in CASES
    ],
)
def test_default_starts_reach_the_best_known_value(name, case):
    started = time.perf_counter()
    fit = jh.em(jax.random.key(0), *blank_model(name, case))
    best = reference(name, case)["computed"]["loglik"]
    print(
        f"\n| {name} | {case} | {best:.4f} | {fit.log_likelihood:.4f} | {fit.starts_at_best} "
        f"| {time.perf_counter() - started:.0f} |"
    )
    assert fit.log_likelihood >= best - 1e-3
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-8


@pytest.mark.parametrize("initial", ["uniform_initial", "stationary"])
@pytest.mark.parametrize(("name", "case"), [("earthquakes", "K2"), ("geyser", "binary_K2")])
@pytest.mark.slow
def test_gibbs_matches_an_importance_sampler(name, case, initial):
    y, _ = load(name, case, 2)
    first = None if initial == "stationary" else even(2)
    if name == "earthquakes":
        model = jh.HMM([[0.9, 0.1], [0.1, 0.9]], jh.Poisson([15, 25]), first)
        prior = jh.Prior(emission=jh.Gamma(1, 0.05))
    else:
        model = jh.HMM([[0.1, 0.9], [0.8, 0.2]], jh.Categorical([[0.8, 0.2], [0.1, 0.9]]), first)
        prior = None
    run = jax.vmap(lambda key: jh.gibbs(key, model, y, draws=4000, warmup=200, prior=prior))
    draws = jax.device_get(run(keys(64)).draws)
    level = draws.emission.rate if name == "earthquakes" else draws.emission.probs[..., 1]
    leaving = np.stack([draws.transition[..., 0, 1], draws.transition[..., 1, 0]], -1)
    order = np.argsort(level)  # the reference orders its draws in this way
    found = np.concatenate([np.take_along_axis(x, order, -1) for x in (leaving, level)], -1)

    wanted = reference(name, f"{case}_bayes_{initial}")["computed"]["posterior"]
    for (label, exact), x in zip(wanted.items(), np.moveaxis(found, -1, 0), strict=True):
        print(f"\n| {name} | {initial} | {label} | {exact['mean']:.4f} | {x.mean():.4f} |", end="")
        error = np.hypot(x.mean(1).std(ddof=1) / 8, exact["mcse"])
        assert abs(x.mean() - exact["mean"]) < 4 * error
        assert x.std() == pytest.approx(exact["sd"], rel=0.03)
        quantiles = np.quantile(x, [0.025, 0.5, 0.975])
        np.testing.assert_allclose(quantiles, exact["q025_q50_q975"], atol=0.1 * exact["sd"])


def test_each_missing_outcome_is_marginalised_alone():
    fitted = reference("nonverbal", "pooled_K2")["computed"]["params"]
    wanted = reference("nonverbal", "pooled_K2_with_missing")["computed"]
    channels = fitted["emission"]
    channels = channels.values() if isinstance(channels, dict) else channels
    family = jh.Independent([jh.Categorical(probs) for probs in channels])
    model, y = jh.HMM(fitted["transition"], family, fitted["initial"]), nonverbal(holes=True)
    assert jh.log_likelihood(model, y) == pytest.approx(wanted["loglik"], rel=1e-6)
    path = jh.viterbi(model, y)
    assert jh.path_log_probability(model, y, path) == pytest.approx(
        wanted["viterbi_logprob"], rel=1e-6
    )


def test_mixed_outcomes_match_depmix():
    published = reference("speed", "K2_mixed_channels_fixed")["published"][0]
    given, rows = published["params"], table("speed")
    rows["corr"] = rows["corr"] == "cor"
    y = jh.Sequences(block[["rt", "corr"]].to_numpy(float) for _, block in rows.groupby("block"))
    with jax.enable_x64(True):
        families = [
            jh.Gaussian(given["mean"], given["sd"]),
            jh.Categorical(given["p_corr_inc_cor"]),
        ]
        model = jh.HMM(given["transition"], jh.Independent(families), given["initial"])
        assert float(jh.log_likelihood(model, y)) == pytest.approx(published["loglik"], abs=1e-6)

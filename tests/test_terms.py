"""Models with formulas: their likelihood, their labels and their simulation."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import jaxhmm as jh
from jaxhmm.analysis.feedback import recipe_of, steps_of
from jaxhmm.model.predictors.unrolling import unroll
from jaxhmm.posterior.relabelling import reordered
from tests.formulated import at_random, formulated
from tests.support import enumerate_paths, exact_stationary, keys, marginals

_RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "visit": [1, 1, 1, 2, 2, 3, 3],
        "id": list("aaabbaa"),
        "x": _RNG.normal(5, 2, 7),
        "y": [0.3, 1.2, np.nan, -0.5, 2.0, 0.7, 1.1],
        "c": list("uvwuuwv"),
    }
)
OUTCOMES = ["y:gaussian", "c"]
EVERYWHERE = ["transition ~ x + (1 | id)", "y ~ x + (1 | id)", "y.sd ~ x", "c ~ x"]
BEGINS = TABLE["visit"].diff() != 0


def by_hand(model, data):
    """Each path's joint probability with the data, from NumPy and SciPy alone."""
    states = model.states
    x = (TABLE["x"].to_numpy() - TABLE["x"].mean())[:, None, None]
    subject = (TABLE["id"] == "b").to_numpy(int)
    shifts = {}
    for term in model.all_terms:
        design = next(own for own in data.columns.designs if own.target == term.target)
        if hasattr(term, "sd"):
            shift = np.moveaxis(term.values, -1, 0)[subject]
        else:
            raw = x + TABLE["x"].mean() - design.centre[0]
            shift = raw / design.scale[0] * term.coefficients[..., 0]
        shifts[term.target] = shifts.get(term.target, 0) + shift

    gaussian, categorical = model.emission.outcomes
    mean = gaussian.mean + shifts["emission.outcomes[0].mean"][..., 0]
    sd = gaussian.sd * np.exp(shifts["emission.outcomes[0].sd"][..., 0])
    probs = softmax(np.log(categorical.probs) + shifts["emission.outcomes[1].probs"], -1)
    likelihoods = np.nan_to_num(stats.norm.pdf(TABLE[["y"]], mean, sd), nan=1)
    likelihoods *= probs[np.arange(7), :, data.values[:, 1].astype(int)]

    moves = softmax(np.log(model.transition) + shifts["transition"], -1)
    if model.initial is None:
        own = np.moveaxis(model.terms[0].values, -1, 0)[subject]
        firsts = exact_stationary(softmax(np.log(model.transition) + own, -1))
    else:
        firsts = softmax(np.log(model.initial) + shifts["initial"][..., 0], -1)
    paths, joint = enumerate_paths(np.ones(states), np.ones((states, states)), likelihoods)
    for t, begins in enumerate(BEGINS):
        joint *= firsts[t, paths[:, t]] if begins else moves[t, paths[:, t - 1], paths[:, t]]
    return paths, joint


@pytest.mark.parametrize(
    "options", [{"formula": [*EVERYWHERE, "initial ~ x"]}, {"initial": "stationary"}]
)
def test_the_likelihood_is_the_sum_over_paths_under_each_steps_parameters(options):
    form = formulated(TABLE, 3, OUTCOMES, sequence="visit", **{"formula": EVERYWHERE} | options)
    model = at_random(form)
    paths, joint = by_hand(model, form.data)
    y = form.data.sequences()
    with jax.enable_x64(True):
        assert jh.log_likelihood(model, y) == pytest.approx(np.log(joint.sum()), abs=1e-9)
        np.testing.assert_allclose(jh.smoothed(model, y), marginals(paths, joint, 3), atol=1e-9)

        order = np.array([2, 0, 1])
        moved = reordered(model, order)
        assert jh.log_likelihood(moved, y) == pytest.approx(np.log(joint.sum()), abs=1e-9)
    np.testing.assert_array_equal(
        moved.emission.outcomes[0].mean, model.emission.outcomes[0].mean[order]
    )


def test_copies_take_each_steps_matrix():
    x = np.array([[0.0], [1.0], [-2.0], [0.5], [1.5]])
    effects = np.array([[0, 0.8], [-0.6, 0]])[..., None]
    transition = np.array([[0.7, 0.3], [0.4, 0.6]])
    model = jh.HMM(transition, jh.Poisson([1.0, 4.0]), [0.3, 0.7], (2, 1), effects)
    y = np.array([0, 2, 5, 3, 1])

    likelihoods = stats.poisson.pmf(y[:, None], [1, 1, 4])
    forward = np.array([0.3, 0, 0.7]) * likelihoods[0]
    for t in range(1, 5):
        (a, b), (c, d) = softmax(np.log(transition) + effects[..., 0] * x[t], 1)
        forward = forward @ np.array([[a, b, 0], [0, a, b], [c, 0, d]]) * likelihoods[t]
    found = jh.log_likelihood(model, jh.Sequences([y], covariates=[x]))
    assert found == pytest.approx(np.log(forward.sum()), rel=1e-5)


def test_a_simulated_lag_reads_the_simulated_outcome_of_its_own_sequence():
    steps = 6000
    table = {"id": np.arange(steps) // 3, "y": _RNG.normal(size=steps)}
    form = formulated(table, 2, "y:gaussian", sequence="id", formula="y ~ lag(y)")
    model = at_random(form)
    (design,) = form.data.columns.designs
    with jax.enable_x64(True):
        run = jax.jit(unroll, static_argnums=2)
        drawn = run(keys(1)[0], model, recipe_of(form.data), steps_of(form.data, False))
    states, y = np.asarray(drawn.states), np.asarray(drawn.y)

    lagged = np.where(np.arange(steps) % 3, (np.roll(y, 1) - design.centre) / design.scale, 0)
    mean = model.emission.mean[states] + model.terms[0].coefficients[states, 0, 0] * lagged
    assert stats.kstest((y - mean) / model.emission.sd[states], "norm").pvalue > 0.001
    assert (
        stats.kstest((y - model.emission.mean[states]) / model.emission.sd[states], "norm").pvalue
        < 1e-6
    )
    assert (states[::3] == 0).mean() == pytest.approx(model.initial[0], abs=0.04)

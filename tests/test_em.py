import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from tests.support import (
    assert_trees_close,
    enumerate_paths,
    exact_stationary,
    keys,
    random_rows,
    thesis_model,
)

KEY = keys(1)[0]


def test_expected_log_likelihood_matches_enumeration():
    rng, y = np.random.default_rng(0), np.array([0, 3, 2, 2, 1])
    old = jax.device_get(thesis_model())
    new = jax.device_get(jh.HMM(random_rows(rng, 3, 3), jh.Categorical(random_rows(rng, 3, 4))))
    weights, joint = (
        enumerate_paths(exact_stationary(m.transition), m.transition, m.emission.probs.T[y])[1]
        for m in (old, new)
    )
    found = jh.expected_log_likelihood(new, y, jh.e_step(old, y))
    assert found == pytest.approx(np.average(np.log(joint), weights=weights), rel=1e-5)


@pytest.mark.slow
def test_em_is_monotone_under_vmap_and_keeps_zeros_and_a_stationary_start():
    """Many short sequences, where ignoring the first states would lower the likelihood."""
    rng, count = np.random.default_rng(1), 32
    cycle = np.roll(np.eye(3), 1, 1)
    transitions = [0.9 * random_rows(rng, 3, 3, zeros=0.4) + 0.1 * cycle for _ in range(count)]
    probs = [random_rows(rng, 3, 4, zeros=0.2) for _ in range(count)]

    def fit(key, model):
        _, y = jh.simulate(key, model, [1, 2, 3] * 10)
        result = jh.em(key, model, y, starts=1, max_iterations=30)
        return result, jh.log_likelihood(result.model, y)

    with jax.enable_x64(True):
        models = jh.HMM(transitions, jh.Categorical(probs))
        fits, scores = jax.device_get(jax.jit(jax.vmap(fit))(keys(count), models))
    assert np.nanmin(np.diff(fits.history)) > -1e-10
    assert (fits.log_likelihood > fits.history[:, 0] + 0.1).all()
    np.testing.assert_allclose(fits.log_likelihood, scores, rtol=1e-10)
    for fitted, start in zip(jax.tree.leaves(fits.model), (transitions, probs), strict=True):
        np.testing.assert_array_equal(fitted == 0, np.array(start) == 0)
        np.testing.assert_allclose(fitted.sum(-1), 1, atol=1e-12)


def test_the_stationary_m_step_reaches_the_maximum():
    model = jh.HMM([[0.5, 0.5], [0.5, 0.5]], jh.Categorical(np.eye(2)))
    y = jh.Sequences([[0]] * 60 + [[1, 1, 1, 0], [0, 1, 1], [1, 0, 0]])
    fit = jh.em(KEY, model, y, starts=1)
    a, b = np.meshgrid(*[np.linspace(0.001, 0.999, 999)] * 2)
    first = 61 * np.log(b / (a + b)) + 2 * np.log(a / (a + b))
    total = first + np.log(1 - a) + np.log(a) + 2 * np.log(b) + 3 * np.log(1 - b)
    assert 0 <= fit.log_likelihood - total.max() < 1e-3


def test_fixed_entries_are_held_and_the_rest_are_at_their_maximum():
    truth = jh.HMM(thesis_model().transition, jh.Gaussian([0, 3, 6], [1, 1, 1]), [0.2, 0.3, 0.5])
    start = truth.replace(emission=jh.Gaussian([0.5, 2, 7], [2, 2, 2]))
    _, y = jh.simulate(KEY, truth, 300)
    fixed = {
        "initial": True,
        "transition": np.eye(3, k=1, dtype=bool),
        "emission.mean": [True, False, False],
        "emission.sd": [False, False, True],
    }
    fit = jh.em(KEY, start, y, starts=8, fixed=fixed, tolerance=1e-9)
    held = fit.model.emission.mean[0], fit.model.emission.sd[2], fit.model.transition[0, 1]
    np.testing.assert_allclose(
        [*held, *fit.model.initial], [0.5, 2, 0.06, 0.2, 0.3, 0.5], rtol=1e-6
    )
    with jax.enable_x64(True):
        coordinates = jh.Coordinates(fit.model, fixed)
        slope = jax.grad(lambda x: jh.log_likelihood(coordinates.to_model(x), y))
        assert coordinates.size == 8
        assert jnp.abs(jax.jit(slope)(coordinates.to_vector(fit.model))).max() < 1e-3


def test_many_starts_escape_a_symmetric_model_and_the_cap_is_reported():
    _, y = jh.simulate(KEY, thesis_model(), 500)
    blank = jh.HMM(np.full((3, 3), 1 / 3), jh.Categorical(np.full((3, 4), 0.25)), np.full(3, 1 / 3))
    fit = jh.em(KEY, blank, y)
    assert fit.start_objectives[0] < fit.log_likelihood - 100
    assert fit.log_likelihood > jh.log_likelihood(thesis_model(), y)
    assert 20 < fit.starts_at_best < 256
    assert f"{fit.starts_at_best} of 256 starts" in repr(fit)

    with pytest.warns(jh.FitWarning, match="had not converged after 2 iterations"):
        capped = jh.em(KEY, thesis_model([0.4, 0.3, 0.3]), y, starts=1, max_iterations=2)
    assert not capped.converged and len(capped.history) == 3
    by_hand = thesis_model([0.4, 0.3, 0.3])
    for _ in range(2):
        by_hand = jh.m_step(by_hand, y, jh.e_step(by_hand, y))
    assert_trees_close(capped.model, by_hand, atol=1e-5)

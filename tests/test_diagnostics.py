import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import jaxhmm as jh
from jaxhmm.posterior.diagnostics import rhat_and_ess
from tests.calibration import dirichlet_rows


@pytest.mark.parametrize(("chains", "count"), [(4, 500), (2, 101), (3, 9), (2, 4)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rhat_and_ess_are_those_of_arviz(chains, count, dtype):
    noise = np.random.default_rng(count).normal(size=(8, chains, count))
    draws = np.stack(
        [lfilter([1], [1, -r], x) for r, x in zip(np.linspace(-0.5, 0.99, 8), noise, strict=True)]
    )
    draws[1] = draws[1].round(1)
    draws[2, 0] += 2
    draws[3, 0] *= 4
    draws = draws.astype(dtype)
    rhat, ess = rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, array_stats.rhat(draws), rtol=1e-4)
    np.testing.assert_allclose(ess, array_stats.ess(draws), rtol=2e-3)


def test_one_drifting_chain_is_caught_by_the_split():
    noise = np.random.default_rng(0).normal(size=1000)
    rhat, _ = rhat_and_ess(np.stack([noise, noise + np.linspace(0, 3, 1000), 0 * noise])[:, None])
    assert rhat[0] < 1.01 < 1.2 < rhat[1]
    assert np.isnan(rhat[2])


def test_diagnose_has_the_shape_of_the_model():
    rows = dirichlet_rows(np.random.default_rng(0), np.ones((2, 2)), 3000).reshape(5, 3, 200, 2, 2)
    posterior = jh.Posterior(jh.HMM(rows, jh.Categorical(rows)), None, None)
    pooled, apart = jh.diagnose(posterior), jh.diagnose(posterior, chains=False)
    assert pooled.rhat.emission.probs.shape == (5, 2, 2)
    assert apart.ess.transition.shape == (5, 3, 2, 2)
    assert pooled.ess.transition.mean() == pytest.approx(600, rel=0.15)

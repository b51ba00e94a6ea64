import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxhmm._jax import generators
from jaxhmm.model import conjugate
from tests.support import keys


@pytest.mark.parametrize(
    ("key", "counter", "answer"),
    [  # the known answers of Random123
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(key, counter, answer):
    key = jax.random.wrap_key_data(np.uint32(key))
    assert tuple(map(int, generators.threefry(key, *np.uint32(counter)))) == answer


def test_xoshiro_known_answers():
    stream, words = jnp.uint32([1, 2, 3, 4]), []
    for _ in range(7):
        stream, word = generators.xoshiro(stream)
        words.append(int(word))
    assert words == [5, 12295, 25178119, 27286542, 39879690, 1140358681, 3276312097]


def test_extreme_uniforms_never_pick_an_impossible_cell():
    extremes = generators.to_uniform(jnp.uint32([0, 0xFFFFFFFF]))
    ends = generators.cumulative(jnp.array([0, 1e-20, 0.3, 0, 0.7, 1e-20, 0]))
    assert generators.pick(ends, extremes).tolist() == [2, 4]


@pytest.mark.parametrize("with_loop", [True, False])
def test_gamma_draws_follow_their_distribution(with_loop, monkeypatch):
    monkeypatch.setattr(conjugate, "on_cpu", lambda: with_loop)
    shapes = np.float32([0.02, 0.5, 1, 1.5, 7, 3000, 3e7])
    count = 50_000 + with_loop  # another shape, so another trace
    logs = jax.vmap(conjugate.log_gamma, (0, None))(keys(count), jnp.asarray(shapes))
    levels = special.gammainc(shapes.astype(float), np.exp(np.asarray(logs, float)))
    assert min(stats.kstest(column, "uniform").pvalue for column in levels.T) > 1e-3
    assert np.abs(np.corrcoef(levels.T) - np.eye(7)).max() < 0.02


def test_tiny_concentrations_give_no_nan_and_no_new_zero():
    concentration = jnp.array([[1e-3, 1e-3, 0, 1e-3], [2e-38, 2e-38, 2e-38, 0]])
    rows = np.asarray(jax.vmap(conjugate.dirichlet, (0, None))(keys(20_000), concentration))
    np.testing.assert_array_equal(rows > 0, np.broadcast_to(concentration > 0, rows.shape))
    np.testing.assert_allclose(rows.sum(-1), 1, atol=1e-6)
    np.testing.assert_allclose(rows[:, 0].mean(0), [1 / 3, 1 / 3, 0, 1 / 3], atol=0.015)

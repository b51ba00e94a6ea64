"""Long chunks, whose transfer matrices come from their ends, against the plain scans."""

import jax
import numpy as np
import pytest

from jaxhmm.recursions import forgetting, reference, tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis

STEPS = 4 * 2048
QUICK = [[0.9, 0.1], [0.2, 0.8]]
SLOW = [[0.9999, 0.0001], [0.0001, 0.9999]]
ONE_WAY = [[0.999, 0.001], [0.0, 1.0]]


def in_chunks():
    return jax.jit(
        lambda x: (tuned.log_likelihood(x, Strategy(1, 4)), tuned.smoothed(x, Strategy(1, 4)))
    )


_in_chunks = in_chunks()
_plain = jax.jit(lambda x: (reference.log_likelihood(x), reference.smoothed(x)))


def largest_error(function, moves, length):
    """The evidence is so weak that only the moves make the chain forget."""
    evidence = 0.03 * np.random.default_rng(0).normal(size=(STEPS, 2))
    restart = np.isin(np.arange(STEPS), [0, 2048, 4200])
    trellis = Trellis(
        np.array([0.6, 0.4]), np.array(moves), evidence, None, restart, np.int32(length)
    )
    with jax.enable_x64(True):
        (total, smoothed), (exact, wanted) = jax.device_get((function(trellis), _plain(trellis)))
    return max(abs(total - exact), abs(smoothed - wanted)[:length].max())


@pytest.mark.parametrize("moves", [QUICK, SLOW, ONE_WAY])
@pytest.mark.parametrize("length", [STEPS, 7000, 6144 + 300, 4096 + 100, 50])
def test_any_chain_and_any_padding_give_the_exact_answer(moves, length):
    assert largest_error(_in_chunks, moves, length) < 1e-9


@pytest.mark.slow
def test_a_slow_chain_would_be_wrong_without_the_check_of_the_rank(monkeypatch):
    monkeypatch.setattr(forgetting, "_ROUNDING", 1e30)
    jax.clear_caches()
    error = largest_error(in_chunks(), SLOW, STEPS)
    jax.clear_caches()
    assert error > 1e-3


def test_an_impossible_step_in_the_middle_of_a_chunk_ends_all_later_filters():
    evidence = np.zeros((STEPS, 2), np.float32)
    evidence[1000] = -np.inf
    trellis = Trellis(np.float32([0.5, 0.5]), np.float32(QUICK), evidence)
    logs = tuned.log_filtered(trellis, Strategy(1, 4))
    np.testing.assert_array_equal(np.isnan(logs).any(1), np.arange(STEPS) >= 1000)

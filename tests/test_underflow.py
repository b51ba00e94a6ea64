"""Models with zeros take the scaled kernels where that loses nothing, and only there."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxhmm.model.transitions.durations import Copies
from jaxhmm.recursions import tuned
from jaxhmm.recursions.arithmetic import SCALED
from jaxhmm.recursions.bounds import loses_nothing
from jaxhmm.recursions.lanes import Lanes
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from tests.support import enumerate_paths, keys, path_p_value, random_rows

STEPS = 250
STRATEGIES = [Strategy(16), Strategy(16, 4)]
FIRST_STATE = np.array([1.0, 0, 0])
LEFT_TO_RIGHT = np.array([[0.98, 0.02, 0], [0, 0.98, 0.02], [0, 0, 1]])


@functools.partial(jax.jit, static_argnums=1)
def is_scaled(batch, strategy):
    layout = Layout(strategy, batch.steps)
    parameters = (*map(layout.spread, batch[:2]), layout.spread_steps(batch.evidence))
    return loses_nothing(Lanes.build(SCALED, layout, layout.prepare(None, 0, None), parameters))


@functools.partial(jax.jit, static_argnums=1)
def solved(batch, strategy):
    def one(trellis):
        return tuned.gradient(trellis, strategy), tuned.log_filtered(trellis, strategy)

    return jax.vmap(one)(batch)


def as_batch(members):
    return jax.tree.map(lambda *x: np.stack(x).astype(np.float32), *members)


def favouring(states, nats):
    """[time, state] evidence that favours each step's state by that much."""
    return nats * (np.eye(3)[states] - 1)


def in_log_space(initial, transition, evidence):
    """The log-likelihood, log filters, smoothed states and log derivative in the moves."""
    with np.errstate(divide="ignore"):
        initial, transition = np.log(np.float64(initial)), np.log(np.float64(transition))
    forward, backward = [initial + evidence[0]], [np.zeros(len(initial))]
    for earlier, later in zip(evidence[1:], evidence[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + transition, 0) + earlier)
        backward.append(np.logaddexp.reduce(transition + later + backward[-1], 1))
    forward, backward = np.array(forward), np.array(backward[::-1])
    total = logsumexp(forward[-1])
    moves = logsumexp(forward[:-1, :, None] + (evidence + backward)[1:, None], 0) - total
    log_filters = forward - logsumexp(forward, 1, keepdims=True)
    return total, log_filters, np.exp(forward + backward - total), moves


def assert_right(batch, strategy):
    slope, found_filters = jax.device_get(solved(batch, strategy))
    for i, member in enumerate(zip(*batch[:3], strict=True)):
        total, log_filters, smoothed, log_moves = in_log_space(*member)
        assert slope.log_likelihood[i] == pytest.approx(total, rel=1e-5, abs=1e-4)
        np.testing.assert_allclose(found_filters[i], log_filters, rtol=1e-5, atol=2e-4)
        np.testing.assert_allclose(slope.evidence[i], smoothed, atol=2e-4)
        # At a zero, the derivative can be beyond float32.
        found = np.log(np.clip(slope.transition[i], 1e-3, 1e30))
        np.testing.assert_allclose(found, np.clip(log_moves, *np.log([1e-3, 1e30])), atol=2e-3)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ordinary_data_need_no_log_space(strategy):
    rng = np.random.default_rng(0)
    with_copies = np.asarray(Copies((2, 1)).expand(np.array([[0.8, 0.2], [0.1, 0.9]])))
    members = []
    for transition in [LEFT_TO_RIGHT, with_copies, random_rows(rng, 3, 3), np.eye(3)] * 4:
        states = [0]
        while len(states) < STEPS:
            row = np.float64(transition[states[-1]])
            states.append(rng.choice(3, p=row / row.sum()))
        y = rng.normal(3.0 * np.array(states))
        members.append(Trellis(FIRST_STATE, transition, -((y[:, None] - [0, 3, 6]) ** 2) / 2))
    assert is_scaled(as_batch(members), strategy).all()
    assert_right(as_batch(members), strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("transition", "favoured"),
    [
        (np.eye(3), np.repeat([0, 1], [80, 170])),
        (np.eye(3), np.repeat([0, 1, 0], [70, 90, 90])),  # it leads for a while, and loses again
        (np.eye(3), np.repeat([0, 1, 0], [135, 50, 65])),  # a move that is zero would pay
        (LEFT_TO_RIGHT, np.repeat([2, 0], [80, 170])),
    ],
)
def test_results_are_right_on_both_sides_of_the_bound(strategy, transition, favoured):
    initial = np.array([0.5, 0.5, 0])
    batch = as_batch(
        Trellis(initial, transition, favouring(favoured, nats)) for nats in np.geomspace(0.1, 4, 16)
    )
    scaled = is_scaled(batch, strategy)
    assert scaled[0] and not scaled[-1]
    assert_right(batch, strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_result_depends_on_a_neighbour(strategy):
    rng = np.random.default_rng(1)
    ordinary = Trellis(FIRST_STATE, LEFT_TO_RIGHT, rng.normal(size=(STEPS, 3)))
    lost = ordinary._replace(evidence=favouring(np.repeat([2, 0], [80, 170]), 4))
    dense = ordinary._replace(initial=np.full(3, 1 / 3), transition=random_rows(rng, 3, 3) + 0.1)
    mixed = solved(as_batch([ordinary, lost, dense] + [ordinary] * 13), strategy)
    for i, member in enumerate([ordinary, lost, dense]):
        alone = solved(as_batch([member] * 16), strategy)
        for x, y in zip(jax.tree.leaves(mixed), jax.tree.leaves(alone), strict=True):
            np.testing.assert_array_equal(x[i], y[i])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_bound_refuses_what_is_impossible_or_invalid(strategy):
    fine = Trellis(FIRST_STATE, LEFT_TO_RIGHT, np.zeros((STEPS, 3)))
    members = [fine._replace(transition=LEFT_TO_RIGHT - 1e-3 * np.eye(3, k=-2))]
    for step in (0, 100, STEPS - 1):
        for value in (-np.inf, np.nan):
            evidence = np.where(np.arange(STEPS)[:, None] == step, value, fine.evidence)
            members.append(fine._replace(evidence=evidence))
    scaled = is_scaled(as_batch(members + [fine] * 9), strategy)
    assert scaled.tolist() == [False] * 7 + [True] * 9


@pytest.mark.parametrize("nats", [5, 200])
def test_path_draws_are_exact_on_both_sides_of_the_bound(nats):
    """The first observation favours a state that the chain cannot begin in."""
    rng = np.random.default_rng(2)
    evidence = rng.normal(size=(4, 3))
    evidence[0, 2] += nats
    transition = np.array([[0.5, 0.3, 0.2], [0, 0.6, 0.4], [0, 0, 1]])
    trellis = Trellis(np.array([0.6, 0.4, 0]), transition, evidence)
    assert is_scaled(as_batch([trellis]), Strategy(1))[0] == (nats == 5)
    drawn = np.asarray(jax.vmap(tuned.sample_path, (0, None))(keys(30_000), trellis))
    _, joint = enumerate_paths(trellis.initial, transition, np.exp(evidence))
    assert path_p_value(drawn, joint, 3) > 1e-4

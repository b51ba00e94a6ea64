import itertools

import jax
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.model.observations import observe
from jaxhmm.model.prior import match
from jaxhmm.posterior.relabelling import align, reordered
from jaxhmm.posterior.symmetry import Orders, Symmetry
from tests.calibration import dirichlet_rows
from tests.support import assert_trees_close, random_rows, thesis_model


def symmetry(model, prior=None, y=np.zeros(1)):  # noqa: B008
    @jax.jit
    def of(model, prior, y):
        matched, start = match(prior, model, y)
        return Symmetry.of(start, matched, observe(start, y)[0].known)

    return jax.device_get(of(model, prior or jh.Prior(), y))


def posterior_of(draws, model, prior=None):
    chains = draws.transition.shape[:-3]
    marks = jax.tree.map(lambda x: np.broadcast_to(x, chains + x.shape), symmetry(model, prior))
    return jh.Posterior(draws, np.ones(chains), marks)


def noisy(rng, model, chains, count):
    def around(rows):
        return dirichlet_rows(rng, 400 * np.asarray(rows), chains * count).astype("f")

    return jax.tree.map(lambda x: around(x).reshape(chains, count, *x.shape), model)


def scrambled(rng, draws, orders):
    """Most of the first chain keeps its labels."""
    chosen = np.array(orders)[rng.integers(len(orders), size=draws.transition.shape[:2])]
    chosen[0, : 3 * chosen.shape[1] // 5] = np.arange(draws.states)
    return reordered(draws, chosen)


def test_reordering_moves_both_axes_of_the_transition_matrix():
    model, order = jax.device_get(thesis_model([0.5, 0.3, 0.2])), [2, 0, 1]
    moved = reordered(model, np.array(order))
    wanted = [model.transition[order][:, order], model.emission.probs[order], model.initial[order]]
    assert_trees_close(moved, wanted)


@pytest.mark.parametrize("states", [2, 3, 5, 14])
def test_scrambled_draws_are_restored_within_and_across_chains(states):
    rng = np.random.default_rng(states)
    model = jh.HMM(random_rows(rng, states, states), jh.Categorical(random_rows(rng, states, 12)))
    draws = noisy(rng, model, 3, 100)
    mixed = scrambled(rng, draws, [rng.permutation(states) for _ in range(50)])
    assert_trees_close(jh.relabel(posterior_of(mixed, model)).draws, draws)


def test_a_long_cycle_is_restored_by_rotations_only():
    rng, states = np.random.default_rng(0), 12
    cycle = 0.8 * np.eye(states) + 0.2 * np.roll(np.eye(states), 1, 1)
    model = jh.HMM(cycle, jh.Categorical(random_rows(rng, states, 6)))
    assert Orders.allowed_by(symmetry(model)).count == states
    draws = noisy(rng, model, 2, 50)
    mixed = scrambled(rng, draws, [np.roll(np.arange(states), k) for k in range(states)])
    assert_trees_close(jh.relabel(posterior_of(mixed, model)).draws, draws)


def test_states_that_differ_in_one_parameter_only_are_told_apart():
    rng, shape = np.random.default_rng(0), (2, 300, 2)
    family = jh.Gaussian(1e4 + rng.normal(0, 50, shape), rng.normal([1, 2], 0.05, shape))
    draws = jax.device_get(
        jh.HMM(dirichlet_rows(rng, np.ones((2, 2)), 600).reshape(*shape, 2), family)
    )
    model = jax.tree.map(lambda x: x[0, 0], draws)
    mixed = scrambled(rng, draws, [[0, 1], [1, 0]])
    assert_trees_close(jh.relabel(posterior_of(mixed, model)).draws, draws)


def test_separate_data_sets_and_forbidden_swaps_are_left_alone():
    model = thesis_model()
    draws = noisy(np.random.default_rng(0), model, 2, 20)
    swapped = reordered(draws, np.repeat([[[0, 1, 2]], [[1, 0, 2]]], 20, 1))
    assert_trees_close(jh.relabel(posterior_of(swapped, model), chains=False).draws, swapped)
    anchored = jh.Prior(emission=1 + np.eye(3, 4))
    assert_trees_close(jh.relabel(posterior_of(swapped, model, anchored)).draws, swapped)


@pytest.mark.parametrize(
    ("model", "options", "count"),
    [
        (thesis_model(), {}, 6),
        (thesis_model(), {"prior": jh.Prior(transition=1 + 5 * np.eye(3))}, 6),
        (thesis_model([0.4, 0.3, 0.3]), {}, 2),
        (thesis_model([0.4, 0.3, 0.3]), {"prior": jh.Prior(initial=1)}, 6),
        (thesis_model(), {"y": jh.Sequences([[0, 1]], states=[[-1, 2]])}, 2),
        (thesis_model().replace(copies=[1, 2, 3]), {}, 1),
        (thesis_model().replace(transition=np.triu(np.ones((3, 3))) / [[3], [2], [1]]), {}, 1),
    ],
)
def test_what_tells_states_apart_restricts_the_orders(model, options, count):
    assert Orders.allowed_by(symmetry(model, **options)).count == count


def test_the_allowed_orders_are_those_that_brute_force_finds():
    rng = np.random.default_rng(0)
    for _ in range(100):
        pairs = np.kron(rng.random((3, 3)) < 0.3, rng.random((2, 2)) < 0.7)
        marks = rng.random((6, 1)) < 0.1
        wanted = {
            order
            for order in itertools.permutations(range(6))
            if (marks[order, :] == marks).all() and (pairs[order, :][:, order] == pairs).all()
        }
        listed = Orders.allowed_by(Symmetry(marks, pairs)).listed()
        assert sorted(map(tuple, listed)) == sorted(wanted)


def test_a_wide_state_does_not_hide_the_difference_between_two_narrow_ones():
    rng = np.random.default_rng(0)
    transition = rng.dirichlet([100] * 3, (2, 500, 3))
    draws = jh.HMM(transition, jh.Poisson(rng.normal([1, 8, 1e6], [0.07, 0.16, 300], (2, 500, 3))))
    draws = jax.device_get(draws)
    assert (align(draws, Orders.unrestricted(3)) == np.arange(3)).all()

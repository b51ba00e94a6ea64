"""The parts of `optimise`'s L-BFGS."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.inference.point.scales import Scales
from jaxhmm.inference.point.secants import Secants

SIZE = 6
ROUGH = np.linspace(0.5, 2, SIZE)


def pairs_of_a_quadratic(count):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(SIZE, SIZE))
    moves = rng.normal(size=(count, SIZE))
    return moves, moves @ (root @ root.T + np.eye(SIZE)), rng.normal(size=SIZE)


def remembered(moves, changes):
    memory = Secants.none(jnp.zeros(SIZE))
    add = jax.jit(Secants.with_pair)
    for move, change in zip(moves, changes, strict=True):
        memory = add(memory, move, change)
    return memory


def solved(memory, slope):
    return memory.solve(slope, lambda x: ROUGH.astype(x.dtype) * x)


@pytest.mark.parametrize("count", [1, 4, 33])
def test_the_step_is_that_of_the_bfgs_formula_on_the_latest_pairs(count):
    moves, changes, slope = pairs_of_a_quadratic(count)
    inverse = np.diag(ROUGH) * (moves[-1] @ changes[-1]) / (ROUGH @ changes[-1] ** 2)
    for move, change in zip(moves[-30:], changes[-30:], strict=True):
        shear = np.eye(SIZE) - np.outer(move, change) / (move @ change)
        inverse = shear @ inverse @ shear.T + np.outer(move, move) / (move @ change)
    found = jax.jit(solved)(remembered(moves, changes), slope)
    np.testing.assert_allclose(found, inverse @ slope, atol=1e-5)


def test_a_step_does_not_depend_on_how_much_a_neighbour_remembers():
    moves, changes, slope = pairs_of_a_quadratic(5)
    memories = [remembered(moves[:count], changes[:count]) for count in (0, 2, 5)]
    batch = jax.tree.map(lambda *x: jnp.stack(x), *memories)
    together = jax.jit(jax.vmap(solved, (0, None)))(batch, slope)
    alone = [jax.jit(solved)(memory, slope) for memory in memories]
    np.testing.assert_allclose(together, alone, rtol=1e-5)


@pytest.mark.parametrize(
    "family",
    [
        jh.Gaussian([0.0, 3], [0.1, 4]),
        jh.GammaFamily([1.0, 5], [1.5, 2]),
        jh.VonMises([3.0, 0], [0.7, 6]),
    ],
    ids=["gaussian", "gamma", "von_mises"],
)
def test_the_scales_nearly_invert_the_information_of_known_states(family):
    states = np.repeat([0, 1], [6000, 2000])

    @jax.jit
    def preconditioned(model):
        y = family.sample(jax.random.key(0), jnp.asarray(states))
        coordinates = jh.Coordinates(model)

        def by_step(x):
            return coordinates.to_model(x).emission.log_density(y)[np.arange(8000), states]

        scores = jax.jacfwd(by_step)(coordinates.to_vector(model))
        scales = Scales.of(coordinates, jnp.array([0.75, 0.25]))
        return jax.vmap(scales.times)(scores.T @ scores / 8000)[4:, 4:]

    ratios = np.linalg.eigvals(preconditioned(jh.HMM([[0.9, 0.1], [0.3, 0.7]], family))).real
    assert ratios.min() > 0.7 and ratios.max() < 1.4


def test_scales_are_the_same_where_held_entries_have_no_coordinate():
    model = jh.HMM([[0.9, 0.1], [0.3, 0.7]], jh.GammaFamily([1.0, 5], [1.5, 2]))

    def times_ones(model):
        coordinates = jh.Coordinates(model, {"emission.mean": np.array([True, False])})
        scales = Scales.of(coordinates, jnp.array([0.75, 0.25]))
        return scales.times(1.0 * coordinates.active), coordinates.active

    traced, is_active = jax.jit(times_ones)(model)
    np.testing.assert_allclose(times_ones(model)[0], traced[is_active], rtol=1e-5)

"""The constraints on angles, rising numbers and covariance matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.model.parameters import parameters_of
from tests.families import GENERAL

CIRCLE = jh.Constraint.CIRCLE.value
ORDERED = jh.Constraint.ORDERED.value
COVARIANCE = jh.Constraint.COVARIANCE.value

each_transform = pytest.mark.parametrize(
    ("transform", "shape"),
    [(CIRCLE, (2,)), (ORDERED, (2, 4)), (COVARIANCE, (2, 3, 3))],
    ids=["circle", "ordered", "covariance"],
)


def random_value(transform, shape, seed=0):
    return transform.from_link(np.random.default_rng(seed).normal(0, 0.5, shape))


@each_transform
def test_links_lead_back_to_the_value_in_numpy_and_in_jax(transform, shape):
    value = random_value(transform, (5, *shape))
    links = transform.to_link(value)
    assert isinstance(links, np.ndarray) and links.shape == value.shape
    assert transform.allows(value).all()
    np.testing.assert_allclose(transform.from_link(links), value, atol=1e-12)
    np.testing.assert_allclose(transform.to_link(transform.neutral(shape)), 0)

    in_jax = jax.jit(lambda x: (transform.to_link(x), transform.shifted(x, 0.3)))(value)
    np.testing.assert_allclose(in_jax, (links, transform.shifted(value, 0.3)), 1e-4, 1e-5)


@each_transform
def test_the_jacobian_and_the_slopes_are_those_of_autodiff(transform, shape):
    value = random_value(transform, shape)
    held = np.zeros(shape, bool)
    held[1] = True
    free = transform.free(value, held)

    @jax.jit
    def at_value(value):
        x = transform.to_coordinates(value, held, free)
        jacobian = jax.jacfwd(lambda x: transform.from_coordinates(x, value, held, free)[0])(x)
        return jacobian, *transform.from_coordinates(x, value, held, free)

    jacobian, again, log_jacobian = jax.device_get(at_value(value))
    np.testing.assert_allclose(again, value, 1e-5, 1e-6)
    assert not jacobian[1].any()
    square = jacobian[free][:, free]
    assert log_jacobian.sum() == pytest.approx(np.linalg.slogdet(square)[1], abs=1e-4)
    assert log_jacobian.sum() == pytest.approx(transform.log_jacobian(value)[0].sum(), abs=1e-4)
    np.testing.assert_allclose(transform.slope(value)[free], np.diagonal(square), rtol=1e-4)


@each_transform
def test_an_interval_holds_its_estimate_and_begins_as_a_walds(transform, shape):
    value = random_value(transform, shape)
    assert (transform.interval_end(value, np.full(shape, -2.0)) < value).all()
    assert (transform.interval_end(value, np.full(shape, 2.0)) > value).all()
    np.testing.assert_allclose(
        transform.interval_end(value, np.full(shape, 1e-6)) - value, 1e-6, 1e-4
    )


def test_a_proposal_is_settled_within_the_constraint():
    current = np.array([[0, 1, 2], [0, 1, 2], [0, 1, 2]], np.float32)
    proposed = np.array([[5, 7, 8], [0, 3, 2], [0, 4, 5]], np.float32)
    held = np.arange(9).reshape(3, 3) >= 6
    settled = jax.jit(ORDERED.settled)(current, held, proposed)
    np.testing.assert_allclose(settled, [[0, 2, 3], [0, 1, 2], [0, 1, 2]], rtol=1e-6)

    current = np.stack([np.eye(2)] * 2)
    proposed = np.array([[[2, 1], [1, 2]], [[1, 2], [2, 1]]], float)
    settled = jax.jit(COVARIANCE.settled)(current, current > 9, proposed)
    np.testing.assert_allclose(settled, [proposed[0], current[1]], rtol=1e-6)


def test_units_shift_only_the_diagonal_of_a_covariances_links():
    value = random_value(COVARIANCE, (3, 3))
    units = np.array([1e-6, 1, 1e6])
    change = COVARIANCE.to_link(value * np.outer(units, units)) - COVARIANCE.to_link(value)
    np.testing.assert_allclose(change, np.diag(np.log(units)), atol=1e-12)


def test_angles_wrap_and_are_averaged_on_the_circle():
    wrapped = CIRCLE.from_link(np.array([-np.pi, np.pi, 1e-20, 7.0]))
    np.testing.assert_allclose(wrapped, [np.pi, np.pi, 1e-20, 7 - 2 * np.pi])

    line = np.random.default_rng(0).normal([3.1, 0], 0.3, (4, 50, 2))
    draws = CIRCLE.from_link(line)
    np.testing.assert_allclose(
        CIRCLE.mean(draws, (0, 1)), stats.circmean(line, np.pi, -np.pi, (0, 1))
    )
    np.testing.assert_allclose(CIRCLE.on_a_line(draws, (0, 1)).std((0, 1)), line.std((0, 1)))
    np.testing.assert_allclose(*CIRCLE.features(np.array([-np.pi, np.pi])), atol=1e-12)
    assert jh.Constraint.POSITIVE.value.on_a_line(draws, 0) is draws


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (jh.VonMises, ([0, 180], [1, 1]), r"mean\[1\] is 180, but must be an angle in radians"),
        (jh.Ordinal, ([0], [[0, 2, 2]]), r"thresholds\[0, 2\] is 2, but .* above the one before"),
        (jh.MultivariateGaussian, ([[0, 0]], [[[1, 2], [2, 1]]]), r"\[0, 1, 1\] .* positive def"),
        (jh.MultivariateGaussian, ([[0, 0]], [[[1, 0.5], [0, 1]]]), r"\[0, 0, 1\] .* symmetric"),
        (jh.MultivariateGaussian, ([[0, 0]], [np.eye(3)]), r"needs \(1, 2, 2\)"),
    ],
)
def test_a_parameter_that_breaks_its_constraint_is_named(kind, arguments, message):
    with pytest.raises(jh.InputError, match=message):
        kind(*arguments)


@pytest.mark.parametrize(
    ("name", "count"), [("von_mises", 4), ("ordinal", 6), ("multivariate_gaussian", 10)]
)
def test_the_link_normal_prior_is_normal_in_the_free_links(name, count):
    family = GENERAL[name][0]

    @jax.jit
    def densities(family):
        prior = jh.LinkNormal(jnp.array(0.5), jnp.array(2.0)).matched(family)
        return prior.entry_log_densities(family), prior.log_density(family)

    entries, total = jax.device_get(densities(family))
    assert total == pytest.approx(sum(x.sum() for x in entries), rel=1e-5)
    for p, terms in zip(parameters_of(jax.device_get(family)), entries, strict=True):
        free = p.transform.free(p.value, np.zeros(p.value.shape, bool))
        wanted = stats.norm.logpdf(p.transform.to_link(p.value), 0.5, 2)
        if p.transform is CIRCLE:
            wanted = -np.log(2 * np.pi)
        np.testing.assert_allclose(terms + p.transform.log_jacobian(p.value), free * wanted, 1e-5)
        count -= free.sum()
    assert count == 0

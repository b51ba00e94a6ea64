"""Densities and their gradients, where the textbook formulas lose their digits or overflow."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxhmm as jh
from jaxhmm.model.parameters import parameters_of, with_values

POSITIVE = [1e-30, 1e-3, 1, 1e3, 1e12]
COUNTS = [0, 1, 7, 1e3, 1e9]
ANGLES = [-np.pi, 0, 1e-6, 1, 6]
DATA = {
    jh.StudentT: [-1e12, 0, 1e-9, 1],
    jh.Weibull: POSITIVE,
    jh.Lognormal: POSITIVE,
    jh.ZeroInflatedGamma: [0, *POSITIVE],
    jh.Beta: [1e-30, 1e-3, 0.5, 0.999999],
    jh.ZeroInflatedNegativeBinomial: COUNTS,
    jh.VonMises: ANGLES,
    jh.WrappedCauchy: ANGLES,
    jh.Ordinal: [0, 1, 2],
    jh.MultivariateGaussian: [[0, 0], [1, -1], [1e9, 1e-9]],
}


def at_links(kind, links, y, float64=True):
    """The [time, state] log-densities, and for each array the gradient of their sum in its link."""

    def total(links, y):
        values = [p.transform.from_link(x) for p, x in zip(parameters, links, strict=True)]
        densities = with_values(blank, values).log_density(y)
        return densities.sum(), densities

    with jax.enable_x64(float64):
        blank = kind.blank(1, 2)
        parameters = parameters_of(blank)
        links = [np.asarray(x, float) for x in links]
        gradient, densities = jax.jit(jax.grad(total, has_aux=True))(links, np.asarray(y, float))
        return jax.device_get((densities, gradient))


@pytest.mark.parametrize("float64", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", DATA)
def test_densities_and_gradients_are_finite_at_extreme_links(kind, float64):
    largest = 700 if float64 else 85
    if kind is jh.MultivariateGaussian:  # the derivative in a covariance itself would overflow
        largest = 100 if float64 else 5
    choices = largest * np.array([-1, -0.4, -0.06, 0, 0.06, 0.4, 1])
    rng = np.random.default_rng(0)
    shapes = [
        p.value.shape[1:] for p in parameters_of(kind.blank(1, 3 if kind is jh.Ordinal else 2))
    ]
    links = [rng.choice(choices, (2000, *shape)) for shape in shapes]
    densities, gradient = at_links(kind, links, DATA[kind], float64)
    assert all(np.isfinite(x).all() for x in (densities, *gradient))


@pytest.mark.parametrize("float64", [False, True])
def test_a_negative_binomial_tends_to_a_poisson(float64):
    mean, size = np.array(list(itertools.product([0.3, 20], [1e8, 1e15, 1e30]))).T
    y = np.array([0, 1, 5, 19, 60])[:, None]
    densities, (by_mean, by_size) = at_links(
        jh.NegativeBinomial, np.log([mean, size]), y[:, 0], float64
    )

    first_order = ((y - mean) ** 2 - y) / (2 * size)
    tolerance = 1e-11 if float64 else 2e-5
    np.testing.assert_allclose(densities, stats.poisson.logpmf(y, mean) + first_order, tolerance)
    np.testing.assert_allclose(by_mean, ((y - mean) / (1 + mean / size)).sum(0), 10 * tolerance)
    np.testing.assert_allclose(
        by_size, -first_order.sum(0), rtol=1e-4, atol=0 if float64 else 1e-25
    )

    family = with_values(jh.NegativeBinomial.blank(1, 0), [mean, size])
    np.testing.assert_allclose(family.bracket(y[:, 0])[1], stats.poisson.cdf(y, mean), atol=1e-6)


@pytest.mark.parametrize("float64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_negative_binomial_keeps_its_digits_at_large_counts(float64):
    size = np.array([0.01, 3, 1e3, 1e5, 1e6, 1e7])
    mean = np.full(6, 1e6)
    y = np.array([990_000, 999_000, 1_000_000, 1_000_500, 1_005_000])[:, None]
    densities, (_, by_size) = at_links(jh.NegativeBinomial, np.log([mean, size]), y[:, 0], float64)

    wanted = np.log(stats.nbinom.pmf(y, size, size / (size + mean)))
    np.testing.assert_allclose(densities, wanted, rtol=1e-10 if float64 else 5e-4)
    slope = special.digamma(y + size) - special.digamma(size) - np.log1p(mean / size)
    slope += (mean - y) / (mean + size)
    np.testing.assert_allclose(by_size, size * slope.sum(0), rtol=1e-6 if float64 else 1e-3)


def test_a_von_mises_runs_from_uniform_to_normal():
    concentration = np.array([1e-12, 0.5, 49.9, 50.1, 1e3, 1e18])
    y = 1e-9
    densities, (by_mean, by_concentration) = at_links(
        jh.VonMises, [np.zeros(6), np.log(concentration)], [y]
    )
    squares = concentration * y**2 / 2
    wanted = -squares - np.log(2 * np.pi * special.i0e(concentration))
    np.testing.assert_allclose(densities[0], wanted, rtol=1e-12)
    np.testing.assert_allclose(by_mean, concentration * y, rtol=1e-12)
    slope = concentration * (1 - special.i1e(concentration) / special.i0e(concentration))
    slope[-1] = 0.5  # its limit, since SciPy's ratio has been rounded to 1
    np.testing.assert_allclose(by_concentration, slope - squares, atol=1e-10, rtol=1e-9)


def test_a_wrapped_cauchy_runs_from_uniform_to_cauchy():
    densities, (by_mean, _) = at_links(jh.WrappedCauchy, [[0, 0], [-40, 20]], [1e-9])
    width = special.expit(-20)
    wanted = [-np.log(2 * np.pi), stats.cauchy.logpdf(1e-9, scale=width)]
    np.testing.assert_allclose(densities[0], wanted, rtol=1e-6)
    np.testing.assert_allclose(by_mean, [0, 2e-9 / (width**2 + 1e-18)], rtol=1e-6, atol=1e-20)


@pytest.mark.parametrize(
    ("kind", "links"),
    [
        (jh.StudentT, [0.5, np.log(1e-9), 70]),
        (jh.GammaFamily, [np.log(0.5), np.log(1e-9)]),
        (jh.Beta, [0, np.log(0.25e18)]),
    ],
)
def test_the_limit_is_normal(kind, links):
    z = np.array([-1.0, 0.5, 2.0])
    densities, gradient = at_links(kind, np.array(links)[:, None], 0.5 + 1e-9 * z)
    np.testing.assert_allclose(densities[:, 0], stats.norm.logpdf(z) - np.log(1e-9), atol=1e-5)
    by_log_sd = -2 * gradient[1] if kind is jh.Beta else gradient[1]
    np.testing.assert_allclose(by_log_sd, (z**2 - 1).sum(), atol=1e-5)


def test_a_rare_ordinal_category_keeps_its_digits():
    densities, (by_location, _) = at_links(jh.Ordinal, [[-300, 300], [[0, 0], [0, 0]]], [1])
    np.testing.assert_allclose(densities[0], -300 + np.log([1 - 1 / np.e, np.e - 1]), rtol=1e-12)
    np.testing.assert_allclose(by_location, [1, -1])

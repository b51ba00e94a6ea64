"""Every family, with SciPy's density. Those that the manual defines are among them.

`CASES` and `SLOW_CASES` also have a prior that NumPy draws from, for the checks of whole fits.
"""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jaxhmm as jh
from tests.calibration import dirichlet_rows
from tests.manual import definitions_in

_DOCS = definitions_in("guides/write-a-family.md") | definitions_in("families.md")
Gumbel, Exponential = _DOCS["Gumbel"], _DOCS["Exponential"]
PROBS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


class Geometric(jh.Emission):
    """A bare family that is discrete, and has a probability."""

    stop: jax.Array = jh.parameter(jh.Constraint.UNIT_INTERVAL)

    def log_density(self, y):
        return jnp.log(self.stop) + y[:, None] * jnp.log1p(-self.stop)

    def sample(self, key, states):
        return jax.random.geometric(key, self.stop[states]) - 1


class Case(NamedTuple):
    family: jh.Emission
    scipy_log_density: object  # of y with a state axis
    prior: object
    prior_draws: object  # of a NumPy generator and a count
    outcome: object  # for a table whose columns are a, b, c, ...


def gaussian_draws(rng, count):
    sd = np.sqrt(2 / rng.gamma(3, size=(count, 2)))
    return jh.Gaussian(rng.normal([-1, 1], sd / np.sqrt(0.5)), sd)


CASES = {
    "categorical": Case(
        jh.Categorical(PROBS),
        lambda y: np.log(PROBS.T[y[:, 0].astype(int)]),
        jh.Dirichlet(1 + PROBS),
        lambda rng, count: jh.Categorical(dirichlet_rows(rng, 1 + PROBS, count)),
        "a",
    ),
    "multinomial": Case(
        jh.Multinomial(PROBS, trials=4),
        lambda y: stats.multinomial.logpmf(y, y.sum(-1), PROBS),
        jh.Dirichlet(1 + PROBS),
        lambda rng, count: jh.Multinomial(dirichlet_rows(rng, 1 + PROBS, count), trials=4),
        "a+b+c:multinomial",
    ),
    "poisson": Case(
        jh.Poisson([2, 19]),
        lambda y: stats.poisson.logpmf(y, [2, 19]),
        jh.Gamma([1, 3], 0.7),
        lambda rng, count: jh.Poisson(rng.gamma([1, 3], 1 / 0.7, (count, 2))),
        "a:poisson",
    ),
    "gaussian": Case(
        jh.Gaussian([-1, 2], [1, 0.5]),
        lambda y: stats.norm.logpdf(y, [-1, 2], [1, 0.5]),
        jh.NormalInverseGamma([-1, 1], 0.5, 3, 2),
        gaussian_draws,
        "a:gaussian",
    ),
    "exponential": Case(
        Exponential([5, 0.2]),
        lambda y: stats.expon.logpdf(y, scale=[0.2, 5]),
        _DOCS["RatePrior"]([4, 2], 2),
        lambda rng, count: Exponential(rng.gamma([4, 2], 1 / 2, (count, 2))),
        "a:exponential",
    ),
    "gumbel": Case(
        Gumbel([-1, 4], [0.7, 1.5]),
        lambda y: stats.gumbel_r.logpdf(y, [-1, 4], [0.7, 1.5]),
        jh.LinkNormal([[-1, 0], [1, 0.3]], [1.5, 0.4]),
        lambda rng, count: Gumbel(
            rng.normal([-1, 1], 1.5, (count, 2)), rng.lognormal([0, 0.3], 0.4, (count, 2))
        ),
        "a:gumbel",
    ),
}
_GEOMETRIC = Case(
    Geometric([0.7, 0.1]),
    lambda y: stats.geom.logpmf(y + 1, [0.7, 0.1]),
    jh.LinkNormal([0], [1]),
    lambda rng, count: Geometric(special.expit(rng.normal(size=(count, 2)))),
    None,
)
_PARTS = [CASES["gaussian"], CASES["multinomial"], CASES["categorical"], _GEOMETRIC]
_COLUMNS = (0, slice(1, 4), 4, 5)
CASES["independent"] = Case(
    jh.Independent([part.family for part in _PARTS]),
    lambda y: sum(p.scipy_log_density(y[..., i]) for p, i in zip(_PARTS, _COLUMNS, strict=True)),
    tuple(part.prior for part in _PARTS),
    lambda rng, count: jh.Independent([part.prior_draws(rng, count) for part in _PARTS]),
    ["a:gaussian", "b+c+d:multinomial", "e", "f:geometric"],
)


# The families without a conjugate prior. Each has an object with the methods of a SciPy
# distribution, whose parameters have the state as their last axis.

MEAN = np.array([2.0, 30.0])
SD = np.array([3.0, 4.0])
SIZE = np.array([0.7, 50.0])
SHARE = np.array([0.2, 0.6])
DIRECTION = np.array([-0.5, 3.0])
THRESHOLDS = np.array([[0, 3, 5], [0, 0.1, 0.3]])
CENTRES = np.array([[0.0, 10.0], [2.0, 13.0]])
COVARIANCES = np.array([[[2, 0.5], [0.5, 1]], [[1, -0.9], [-0.9, 3]]])


def counts(distribution):
    return SimpleNamespace(logpdf=distribution.logpmf, cdf=distribution.cdf, mean=distribution.mean)


def inflated(plain):
    def logpdf(y):
        own_zeros = plain.cdf(0)
        at_zero = np.log(SHARE + (1 - SHARE) * own_zeros)
        return np.where(y == 0, at_zero, np.log1p(-SHARE) + plain.logpdf(y))

    return SimpleNamespace(
        logpdf=logpdf,
        cdf=lambda y: SHARE + (1 - SHARE) * plain.cdf(y),
        mean=lambda: (1 - SHARE) * plain.mean(),
    )


def turned(around_zero):
    """About `DIRECTION`, from a distribution whose support is one turn."""
    start = around_zero.support()[0] if around_zero.dist.name == "wrapcauchy" else -np.pi

    def turns_to(y):
        whole, rest = np.divmod(y - DIRECTION - start, 2 * np.pi)
        return whole + around_zero.cdf(rest + start)

    return SimpleNamespace(
        logpdf=lambda y: around_zero.logpdf((y - DIRECTION) % (2 * np.pi)),
        cdf=lambda y: turns_to(y) - turns_to(-np.pi),
        mean=lambda: DIRECTION,
    )


def cumulative_logit(location):
    below = np.pad(special.expit(THRESHOLDS.T - location), [(1, 1), (0, 0)], constant_values=(0, 1))
    probs = np.diff(below, axis=0)
    return SimpleNamespace(
        logpdf=lambda y: np.log(probs[y[:, 0].astype(int)]),
        cdf=lambda y: below[y[:, 0].astype(int) + 1],
        mean=lambda: probs.T,
    )


def jointly_normal():
    by_state = list(map(stats.multivariate_normal, CENTRES, COVARIANCES))
    return SimpleNamespace(
        logpdf=lambda y: np.column_stack([x.logpdf(y[:, 0]) for x in by_state]),
        cdf=stats.norm(CENTRES, np.sqrt(np.diagonal(COVARIANCES, 0, 1, 2))).cdf,
        mean=lambda: CENTRES,
    )


_GAMMA = stats.gamma((MEAN / SD) ** 2, scale=SD**2 / MEAN)
_WEIBULL = stats.weibull_min([0.7, 3], scale=MEAN)
_LOGNORMAL = stats.lognorm([1, 0.3], scale=np.exp([-1, 2]))
_BETA = stats.beta(SHARE * [4, 50], (1 - SHARE) * [4, 50])
_NEGATIVE_BINOMIAL = counts(stats.nbinom(SIZE, SIZE / (SIZE + MEAN)))
GENERAL = {
    "student_t": (jh.StudentT([0, 9], SD, SIZE + 1), stats.t(SIZE + 1, [0, 9], SD)),
    "gamma": (jh.GammaFamily(MEAN, SD), _GAMMA),
    "weibull": (jh.Weibull(MEAN, [0.7, 3]), _WEIBULL),
    "lognormal": (jh.Lognormal([-1, 2], [1, 0.3]), _LOGNORMAL),
    "beta": (jh.Beta(SHARE, [4, 50]), _BETA),
    "negative_binomial": (jh.NegativeBinomial(MEAN, SIZE), _NEGATIVE_BINOMIAL),
    "von_mises": (jh.VonMises(DIRECTION, [0.7, 20]), turned(stats.vonmises([0.7, 20]))),
    "wrapped_cauchy": (jh.WrappedCauchy(DIRECTION, SHARE), turned(stats.wrapcauchy(SHARE))),
    "ordinal": (jh.Ordinal([0.8, 1], THRESHOLDS), cumulative_logit([0.8, 1])),
    "multivariate_gaussian": (jh.MultivariateGaussian(CENTRES, COVARIANCES), jointly_normal()),
    "zero_inflated_poisson": (
        jh.ZeroInflatedPoisson(MEAN, SHARE),
        inflated(counts(stats.poisson(MEAN))),
    ),
    "zero_inflated_negative_binomial": (
        jh.ZeroInflatedNegativeBinomial(MEAN, SIZE, SHARE),
        inflated(_NEGATIVE_BINOMIAL),
    ),
    "zero_inflated_gamma": (jh.ZeroInflatedGamma(MEAN, SD, SHARE), inflated(_GAMMA)),
    "zero_inflated_weibull": (jh.ZeroInflatedWeibull(MEAN, [0.7, 3], SHARE), inflated(_WEIBULL)),
    "zero_inflated_lognormal": (
        jh.ZeroInflatedLognormal([-1, 2], [1, 0.3], SHARE),
        inflated(_LOGNORMAL),
    ),
    "zero_inflated_beta": (jh.ZeroInflatedBeta(SHARE, [4, 50], SHARE), inflated(_BETA)),
}


def von_mises_draws(rng, count):
    return jh.VonMises(rng.uniform(-np.pi, np.pi, (count, 2)), rng.lognormal(1, 0.5, (count, 2)))


def ordinal_draws(rng, count):
    increments = np.pad(rng.lognormal(-1, 1, (count, 2, 2)), [(0, 0), (0, 0), (1, 0)])
    return jh.Ordinal(rng.normal(1, 1, (count, 2)), increments.cumsum(-1))


def multivariate_draws(rng, count):
    root = np.tril(np.ones((count, 2, 2, 2)))
    root[..., 1, 0] = rng.normal(0, 0.5, (count, 2))
    root *= rng.lognormal(0, 0.5, (count, 2, 2, 1))
    return jh.MultivariateGaussian(rng.normal(0, 3, (count, 2, 2)), root @ root.swapaxes(-1, -2))


def inflated_gamma_draws(rng, count):
    mean, sd, odds = rng.lognormal([1.5, 1, -1], [1, 0.5, 1], (2, count, 3)).T
    return jh.ZeroInflatedGamma(mean, sd, odds / (1 + odds))


def _slow_case(name, prior, prior_draws):
    family, distribution = GENERAL[name]
    return Case(family, distribution.logpdf, prior, prior_draws, None)


# One for each new kind of constraint, and one that is inflated.
SLOW_CASES = {
    "von_mises": _slow_case("von_mises", jh.LinkNormal([0, 1], 0.5), von_mises_draws),
    "ordinal": _slow_case("ordinal", jh.LinkNormal([1, 0, -1, -1], 1), ordinal_draws),
    "multivariate_gaussian": _slow_case(
        "multivariate_gaussian", jh.LinkNormal(0, [3, 3, 0.5, 0.5, 0.5, 0.5]), multivariate_draws
    ),
    "zero_inflated_gamma": _slow_case(
        "zero_inflated_gamma", jh.LinkNormal([1.5, 1, -1], [1, 0.5, 1]), inflated_gamma_draws
    ),
}

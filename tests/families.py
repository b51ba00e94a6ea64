"""Every family, with SciPy's density and a prior that NumPy draws from.

Those that the manual defines are among them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jaxhmm as jh
from tests.calibration import dirichlet_rows
from tests.manual import run_examples

_DOCS = run_examples("families.md", only=(0, 2))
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

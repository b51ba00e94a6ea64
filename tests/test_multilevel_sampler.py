"""Geweke's joint-distribution test for the multilevel sampler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import stats

import jaxhmm as jh
from jaxhmm.batching import as_batch, member
from jaxhmm.inference.gibbs import Schedule
from jaxhmm.multilevel import subjects, sweeps
from jaxhmm.multilevel.by_subject import simulate_by_subject
from jaxhmm.multilevel.groups import Group
from jaxhmm.multilevel.links import links_of, with_links
from tests.calibration import LIMIT, largest_z
from tests.support import keys

LENGTHS = (1, 2, 5)
COVARIATE = np.array([[-1.0], [0.0], [1.0]])


def largest_drift(model, count):
    """The prior is drawn with SciPy, so that it shares no code with the sampler."""
    rng, prior = np.random.default_rng(0), jh.GroupPrior(other_weight=1, other_degrees=5)
    y = jh.Sequences([np.zeros((n, *model.emission.event_shape)) for n in LENGTHS])
    _, problem = jax.device_get(jax.jit(sweeps.pose)(model, y, (COVARIATE, COVARIATE), prior))
    groups, links = [], []
    for (centre, weight, degrees, sd, _), design in zip(
        problem.priors, problem.designs, strict=True
    ):
        states, size = centre.shape
        wishart = stats.invwishart(float(degrees), degrees * np.eye(size), seed=rng)
        covariance = wishart.rvs(count * states).reshape(count, states, size, size)
        covariance *= sd[:, None] * sd[..., None]
        root = np.linalg.cholesky(covariance).swapaxes(-1, -2)
        coefficients = rng.normal(size=(count, states, 2, size)) @ root / np.sqrt(weight)
        coefficients[:, :, 0] += centre
        rows = design @ coefficients + rng.normal(size=(count, states, 3, size)) @ root
        groups.append(Group(coefficients.astype("f"), covariance.astype("f")))
        links.append(rows.swapaxes(1, 2).astype("f"))

    def measures(state, values):
        x = jnp.tanh(ravel_pytree((links_of(state.subjects), state.groups))[0] / 2)
        seen = jnp.tanh(values.reshape(sum(LENGTHS), -1) / 2)
        return jnp.append(jnp.outer(x, jnp.r_[1, seen[0], seen[3:].mean(0)]), x**2)

    @jax.jit
    def changes(links, groups):
        before = sweeps.State(with_links(model, links), groups)
        simulate = jax.vmap(simulate_by_subject, (0, 0, None, None))
        values = simulate(keys(count, 1), before.subjects, y.lengths, sum(LENGTHS))[1].astype("f")
        problems = as_batch(problem)._replace(y=jh.Sequences.end_to_end(values, y.lengths[None]))
        options = {"lengths": LENGTHS, "schedule": Schedule(1, 3, 1)}
        run = sweeps.run_multilevel.__wrapped__
        after = member(run(keys(count), before, problems, **options)[1], (slice(None), 0))
        return jax.vmap(measures)(after, values) - jax.vmap(measures)(before, values)

    return largest_z(changes(links, groups))


TWO_SYMBOLS = jh.HMM(np.full((2, 2), 0.5), jh.Categorical(np.full((2, 2), 0.5)))


def test_the_sampler_keeps_the_joint_distribution_for_mixed_outcomes():
    outcomes = [
        jh.Categorical(np.full((2, 3), 1 / 3)),
        jh.Poisson([1, 3]),
        jh.Gaussian([-1, 1], [1, 1]),
    ]
    assert largest_drift(TWO_SYMBOLS.replace(emission=jh.Independent(outcomes)), 12_000) < LIMIT


def test_the_test_fails_without_the_stationary_term(monkeypatch):
    monkeypatch.setattr(subjects, "accepted_rows", lambda old, new, margin, firsts: margin > 0)
    assert largest_drift(TWO_SYMBOLS, 60_000) > 1.5 * LIMIT


@pytest.mark.parametrize("lengths", [[5] * 4, [10**5, 3, 3, 1], list(range(1, 3000))])
def test_bundles_hold_every_subject_with_little_padding(lengths):
    lengths = np.array(lengths)
    found = sweeps.bundles(lengths)
    assert sorted(np.concatenate(found)) == list(range(len(lengths)))
    assert sum(len(x) * lengths[x].max() for x in found) <= 2 * lengths.sum() + 2**15
    assert len(found) <= 2

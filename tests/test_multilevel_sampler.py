"""Geweke's joint-distribution test for the multilevel sampler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import stats

import jaxhmm as jh
from jaxhmm._jax.batching import as_batch, member
from jaxhmm.inference.mcmc import half_t, likelihoods
from jaxhmm.inference.mcmc.loop import Span, run_sweeps
from jaxhmm.inference.mcmc.sampler import pose
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.inference.mcmc.update import State
from jaxhmm.inference.mcmc.updates.offsets import Offsets
from jaxhmm.model.predictors.subject_models import simulate_by_subject
from jaxhmm.model.predictors.subject_offsets import Group, links_of, with_links
from jaxhmm.model.specification import Specification
from tests.calibration import LIMIT, largest_z
from tests.families import Gumbel
from tests.support import keys

LENGTHS = (1, 2, 5)
COVARIATE = np.array([[-1.0], [0.0], [1.0]])
CONJUGATE = jh.GroupPrior(weight=1, other_weight=1, other_degrees=5)
HALF_T = jh.GroupPrior(scale=0.4, centre_sd=0.7)


def conjugate_groups(rng, prior, count):
    rows, size = prior.centre.shape
    wishart = stats.invwishart(float(prior.degrees), prior.degrees * np.eye(size), seed=rng)
    covariance = wishart.rvs(count * rows).reshape(count, rows, size, size)
    covariance *= prior.sd[:, None] * prior.sd[..., None]
    root = np.linalg.cholesky(covariance).swapaxes(-1, -2)
    return rng.normal(size=(count, rows, 2, size)) @ root / np.sqrt(prior.weight), covariance


def half_t_groups(rng, prior, count):
    """As Huang and Wand define their prior."""
    (rows, size), degrees = prior.centre.shape, 4
    wishart = stats.invwishart(degrees + size - 1, 2 * degrees * np.eye(size), seed=rng)
    covariance = wishart.rvs(count * rows).reshape(count, rows, size, size)
    root = np.sqrt(rng.gamma(0.5, prior.scale**2, (count, rows, size)))
    covariance *= root[..., None] * root[..., None, :]
    sd = np.sqrt(covariance[:, 0, 0, 0])
    assert stats.kstest(sd * rng.choice([-1, 1], count), "t", (4, 0, prior.scale)).pvalue > 1e-4
    return prior.centre_sd * rng.normal(size=(count, rows, 2, size)), covariance


def largest_drift(model, prior, count):
    """The prior is drawn with SciPy, so that it shares no code with the sampler."""
    rng = np.random.default_rng(0)
    y = jh.Sequences([np.zeros((n, *model.emission.event_shape)) for n in LENGTHS])
    by_block = dict.fromkeys(["transition", "emission"], COVARIATE)
    specification = Specification.of(model, jh.Prior()).with_subjects(3, by_block, prior)
    samplers, _ = jax.device_get(pose(*as_batch((specification, y, as_batch(model)))))
    offsets = [x for x in member(samplers, 0).updates if isinstance(x, Offsets)]
    groups, links = {}, []
    for name, own, design in (
        row for x in offsets for row in zip(x.names, x.priors, x.designs, strict=True)
    ):
        coefficients, covariance = (half_t_groups if prior is HALF_T else conjugate_groups)(
            rng, own, count
        )
        coefficients[:, :, 0] += own.centre
        root = np.linalg.cholesky(covariance).swapaxes(-1, -2)
        noise = rng.normal(size=(count, len(own.centre), 3, root.shape[-1]))
        groups[name] = Group(coefficients.astype("f"), covariance.astype("f"))
        links.append((design @ coefficients + noise @ root).swapaxes(1, 2).astype("f"))

    def measures(state, values):
        log_sds = [jnp.log(jnp.diagonal(x.covariance, 0, 1, 2)) / 2 for x in state.groups.values()]
        x = jnp.tanh(ravel_pytree((links_of(state.model), state.groups, log_sds))[0] / 2)
        seen = jnp.tanh(values.reshape(sum(LENGTHS), -1) / 2)
        return jnp.append(jnp.outer(x, jnp.r_[1, seen[0], seen[3:].mean(0)]), x**2)

    @jax.jit
    def changes(links, groups):
        before = State(with_links(model, links), groups)
        simulate = jax.vmap(simulate_by_subject, (0, 0, None, None))
        values = simulate(keys(count, 1), before.model, y.lengths, sum(LENGTHS))[1].astype("f")
        data = jh.Sequences.end_to_end(values, y.lengths[None])
        words, arrangement = jax.random.key_data(keys(count)), BySubject.of(np.array(LENGTHS))
        shared = jax.tree.map(jnp.asarray, samplers)
        run = run_sweeps(
            words, before, shared, data, Span(0, 4, 3, 1), arrangement=arrangement, room=1
        )
        after = run.state
        return jax.vmap(measures)(after, values) - jax.vmap(measures)(before, values)

    return largest_z(changes(links, groups))


TWO_SYMBOLS = jh.HMM(np.full((2, 2), 0.5), jh.Categorical(np.full((2, 2), 0.5)))


@pytest.mark.slow
@pytest.mark.parametrize("prior", [HALF_T, CONJUGATE])
def test_the_sampler_keeps_the_joint_distribution_for_mixed_outcomes(prior):
    outcomes = [
        jh.Categorical(np.full((2, 3), 1 / 3)),
        jh.Poisson([1, 3]),
        jh.Gaussian([-1, 1], [1, 1]),
    ]
    model = TWO_SYMBOLS.replace(emission=jh.Independent(outcomes))
    assert largest_drift(model, prior, 12_000) < LIMIT


@pytest.mark.slow
def test_the_sampler_keeps_the_joint_distribution_for_a_bare_family():
    model = TWO_SYMBOLS.replace(emission=Gumbel([-1, 1], [1, 1]))
    assert largest_drift(model, HALF_T, 12_000) < LIMIT


@pytest.mark.slow
def test_the_test_fails_without_the_stationary_term(monkeypatch):
    monkeypatch.setattr(likelihoods, "accepted_rows", lambda old, new, margin, firsts: margin > 0)
    assert largest_drift(TWO_SYMBOLS, CONJUGATE, 60_000) > 1.5 * LIMIT


@pytest.mark.slow
def test_the_test_fails_if_the_non_centred_move_is_always_taken(monkeypatch):
    class Trusting(half_t.Proposal):
        def step(self, key, current, target):
            return self.draw(key)[0], jnp.ones(len(current))

    monkeypatch.setattr(half_t, "Proposal", Trusting)
    assert largest_drift(TWO_SYMBOLS, HALF_T, 12_000) > 1.5 * LIMIT


@pytest.mark.parametrize("lengths", [[5] * 4, [10**5, 3, 3, 1], list(range(1, 3000))])
def test_bundles_hold_every_subject_with_little_padding(lengths):
    lengths = np.array(lengths)
    counts, rooms = np.transpose(BySubject.of(lengths).bundles)
    assert (np.repeat(rooms, counts) >= np.sort(lengths)[::-1]).all()
    assert counts @ rooms <= 2 * lengths.sum() + 2**15
    assert len(counts) <= 2

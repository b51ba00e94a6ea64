"""The joint-distribution test of the general update, with every kind of term and constraint."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxhmm as jh
from jaxhmm._jax.compiling import surely_scalable
from jaxhmm.data.sequences import Sequences
from jaxhmm.inference.general.objective import Target
from jaxhmm.inference.general.subjects import Places, Standardised
from jaxhmm.inference.mcmc.update import Path, State
from jaxhmm.inference.mcmc.updates import marginal
from jaxhmm.model.link_prior import LinkPrior
from jaxhmm.model.observations import observe_like
from jaxhmm.model.parameters import with_values
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.model.specification import Part
from tests.calibration import LIMIT, dirichlet_rows, largest_z
from tests.formulated import formulated
from tests.support import keys

COUNT = 24_000
SLOPE_SD = 0.5
BETWEEN_SCALE = 0.4
TABLE = {
    "id": [1, 1, 1, 2, 2, 2],
    "x": [0.3, -1.0, 0.8, 1.5, 0.1, -0.7],
    "y": [1.0, 2.0, 0.5, 3.0, 1.5, 0.7],
}
PRIOR = jh.Prior(2.0, jh.LinkNormal([0.2, -0.3], 0.4), initial=3.0, effects=SLOPE_SD)


def prior_draws(like):
    """By NumPy, in the order of the model's arrays."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.normal(size=(COUNT, *shape))

    between = BETWEEN_SCALE * np.abs(rng.standard_t(4, (COUNT, 2, 1)))
    arrays = {
        "transition": dirichlet_rows(rng, np.full((2, 2), 2.0), COUNT),
        "mean": np.exp(0.2 + 0.4 * normal(2)),
        "shared sd": np.exp(-0.3 + 0.4 * normal(1)).repeat(2, 1),
        "initial": dirichlet_rows(rng, np.full(2, 3.0), COUNT),
        "shared effect on moves": SLOPE_SD * normal(1, 1, 1) * (1 - np.eye(2))[..., None],
    }
    for term in like.terms:
        if hasattr(term, "sd"):
            arrays |= {"offsets": between[..., None] * normal(2, 1, 2), "between": between}
        else:
            has_effect = np.array([term.target != "initial", True])[:, None, None]
            arrays[f"effect on {term.target}"] = SLOPE_SD * normal(2, 1, 1) * has_effect
    return with_values(like, list(arrays.values()))


def arbitrary_map(places):
    """Any approximation to the subjects' likelihoods must leave the update exact."""
    rng = np.random.default_rng(1)
    roots = rng.normal(size=(2, 2, 2))
    cross = 0.3 * rng.normal(size=(2, 2, len(places.common)))
    around = np.zeros(len(places.common))
    return Standardised(places, around, np.full(2, 2.0), roots @ roots.mT, cross, roots[..., 0])


def position_of(model, update):
    """The map is linear in the standardised offsets, so it is inverted by one linear solve."""
    places = update.standardised.places
    x = update.target.coordinates.to_vector(model)

    def offsets(standard):
        vector = jnp.append(x[places.common], standard)
        return update.standardised.coordinates(vector)[0][places.offsets].ravel()

    zero = jnp.zeros(places.offsets.size)
    standard = jnp.linalg.solve(
        jax.jacfwd(offsets)(zero), x[places.offsets].ravel() - offsets(zero)
    )
    return jnp.append(x[places.common], standard)


def drift_function():
    """From a weight on the Jacobian, which should be 1, to the largest z-score of a change."""
    formulas = ["transition ~ shared(x)", "y ~ x + (1 | id)", "initial ~ x"]
    form = formulated(TABLE, 2, "y:gamma", sequence="id", formula=formulas, shared="y.sd")
    like = form.data.sequences()
    coordinates = form.constraints.coordinates(form.model)
    places = Places.of(coordinates)
    covariance = 0.15 * np.eye(len(places.common))
    prior = LinkPrior.of(PRIOR, form.model, like, form.constraints, BETWEEN_SCALE)
    update = marginal.MarginalUpdate(
        part=Part("all", range(0)),
        target=Target(coordinates, np.zeros(coordinates.size), prior, 1.0),
        standardised=arbitrary_map(places),
        covariance=covariance,
        is_angle=np.zeros(len(covariance), bool),
        strategy=None,
    )

    def measures(model, y):
        values = jnp.tanh(ravel_pytree(model)[0] / 2)
        data = jnp.tanh(jnp.stack([20, y[0], y[3], y.mean(), y[1] - y[2]]) / 2)
        return jnp.append(jnp.outer(values, data), values**2)

    def change(update, key, model):
        data_key, chain_key = jax.random.split(key)
        y = simulate_steps(data_key, model, like.lengths, 6, None, like.covariates)[1]
        data = observe_like(model, Sequences.end_to_end(y, like.lengths, like.covariates))[0]
        tuning = marginal.Tuning.first(position_of(model, update), covariance, warmup=0)
        state, moved = jax.lax.scan(
            lambda state, key: update.step(key, state, Path(None, [], None, data)),
            State(model, {}, tuning._replace(log_step_size=np.log(0.5))),
            jax.random.split(chain_key, 4),
        )
        return measures(state.model, y) - measures(model, y), moved.mean()

    changes = jax.jit(jax.vmap(change, (None, 0, 0)))

    def drift(jacobian):
        weighted = dataclasses.replace(update, target=update.target._replace(jacobian=jacobian))
        with surely_scalable(True):
            found, moved = changes(weighted, keys(COUNT, 1), prior_draws(form.model))
        assert 0.2 < moved.mean() < 0.9 or jacobian != 1  # so that the Metropolis step matters
        return largest_z(found)

    return drift


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


_drift_function = functools.cache(drift_function)


def test_the_general_update_keeps_the_joint_distribution():
    assert _drift_function()(1.0) < LIMIT


def test_the_check_fails_if_the_jacobian_has_three_quarters_of_its_weight():
    assert _drift_function()(0.75) > 2 * LIMIT


@pytest.mark.slow
def test_the_check_fails_if_the_metropolis_step_forgets_the_momentum(monkeypatch):
    monkeypatch.setattr(marginal, "kinetic_energy", lambda momentum: 0.0)
    assert drift_function()(1.0) > 2 * LIMIT


@pytest.mark.slow
def test_a_gpus_fixed_number_of_leaps_keeps_it_too(monkeypatch):
    monkeypatch.setattr(marginal, "on_cpu", lambda: False)
    monkeypatch.setattr(marginal, "_MOST_LEAPS_ON_A_GPU", 4)  # which some trajectories exceed
    assert drift_function()(1.0) < LIMIT

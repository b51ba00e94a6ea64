import jax
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm._jax.batching import as_batch
from jaxhmm.data.sequences import Padded
from jaxhmm.inference.mcmc.gibbs import Schedule, run_chains
from jaxhmm.inference.mcmc.pooled_paths import Pooled
from jaxhmm.model.specification import Specification
from jaxhmm.recursions.strategy import Strategy
from tests.support import EMISSION, TRANSITION, assert_trees_close, keys, thesis_model

MODEL = thesis_model()


def data(count, length):
    return jax.vmap(lambda key: jh.simulate(key, MODEL, length)[1])(keys(count, 1))


@pytest.mark.slow
def test_nested_vmaps_give_each_chain_what_it_gets_in_a_flat_batch():
    ys, chain_keys = data(4, 60), keys(12).reshape(4, 3)

    def run(key, model, y):
        return jh.gibbs(key, model, y, draws=5, warmup=2)

    nested = jax.vmap(jax.vmap(run, (0, None, None)), (0, None, 0))(chain_keys, MODEL, ys)
    assert nested.draws.emission.probs.shape == (4, 3, 5, 3, 4)

    # The neighbours now include a model that needs log space, and data that are invalid.
    models = jax.tree.map(lambda x: np.repeat(x[None], 12, 0), jax.device_get(MODEL))
    models.transition[0, 0] = [0.9, 0.1, 0]
    flat_ys = np.repeat(np.asarray(ys), 3, 0)
    flat_ys[1, 7] = 4
    flat = jax.device_get(jax.jit(jax.vmap(run))(chain_keys.ravel(), models, flat_ys))
    assert (flat.draws.transition[0, :, 0, 2] == 0).all()
    assert np.isnan(flat.draws.transition[1]).all()
    assert np.isnan(flat.acceptance).tolist() == [i == 1 for i in range(12)]
    same = jax.tree.map(lambda x: x.reshape(12, *x.shape[2:])[2:], nested.draws)
    assert_trees_close(jax.tree.map(lambda x: x[2:], flat.draws), same, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:Every sequence has one step")
def test_thinning_keeps_every_nth_sweep_and_a_key_fixes_the_draws():
    y, (key, other) = [2], keys(2)
    every = jh.gibbs(key, MODEL, y, draws=14, warmup=0).draws
    thinned = jh.gibbs(key, MODEL, y, draws=4, warmup=2, thin=3).draws
    assert_trees_close(thinned, jax.tree.map(lambda x: x[4::3], every), rtol=1e-5)
    assert_trees_close(jh.gibbs(key, MODEL, y, draws=14, warmup=0).draws, every, rtol=0)
    assert not np.allclose(
        jh.gibbs(other, MODEL, y, draws=14, warmup=0).draws.transition, every.transition
    )


def test_zeros_of_the_start_and_of_the_prior_stay_and_no_others_appear():
    start = jh.HMM(
        [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.3, 0.3, 0.4]],
        jh.Categorical([[0.5, 0.5, 0, 0], [0.25] * 4, [0.25] * 4]),
        [0.5, 0.5, 0],
    )
    concentration = np.full((3, 3), 1e-3)
    concentration[2, 1] = 0
    prior = jh.Prior(concentration, 1e-3, initial=1e-3)
    draws = jh.gibbs(keys(1)[0], start, data(1, 60)[0], draws=500, warmup=0, prior=prior).draws
    wanted = [start.transition * concentration, start.emission.probs, start.initial]
    for drawn, pattern in zip(jax.tree.leaves(draws), wanted, strict=True):
        assert ((drawn > 0) == (pattern > 0)).all()
        np.testing.assert_allclose(drawn.sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize(
    "strategy", [Strategy(4, 16), pytest.param(Strategy(4, 8, 4), marks=pytest.mark.slow)]
)
def test_chains_cut_in_time_find_the_truth_and_ignore_the_buffer_past_the_length(strategy):
    y = np.array(data(1, 6000))
    y[:, 5000:] = 0
    posterior, acceptance, _ = run_chains(
        jax.random.key_data(keys(4)),
        as_batch(Specification.of(MODEL, jh.Prior())),
        Padded.end_to_end(y, np.int32([[5000]])),
        schedule=Schedule(400, 50, 1),
        arrangement=Pooled(strategy),
    )
    for drawn, truth in zip(jax.tree.leaves(posterior.draws), (TRANSITION, EMISSION), strict=True):
        assert np.abs((drawn.mean((0, 1)) - truth) / drawn.std((0, 1))).max() < 4
        assert drawn.std((0, 1)).max() < 0.02
    assert 0.9 < acceptance.mean() < 1

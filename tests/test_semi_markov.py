"""The semi-Markov model against enumeration of its paths of states, with the exact stays."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm._jax.batching import stacked
from jaxhmm.model.description import model_from
from jaxhmm.model.transitions.ages import Ageing
from jaxhmm.model.transitions.stay_error import error_of_one_stay
from jaxhmm.posterior.derived import derived
from jaxhmm.posterior.relabelling import reordered
from tests.support import exact_stationary, keys, marginals, path_p_value

EMBEDDED = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])
PROBS = np.array([[0.7, 0.3], [0.2, 0.8], [0.5, 0.5]])
TURNS = [[0, 1], [1, 0]]
Y = np.array([0, 0, 1, 1, 0, 1])


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def exact_stays(stays):
    """SciPy's distribution of the lengths, for each state."""
    count = np.asarray(stays.mean, float) - 1
    if isinstance(stays, jh.PoissonStays):
        return stats.poisson(count, loc=1)
    size = np.asarray(stays.size, float)
    return stats.nbinom(size, size / (size + count), loc=1)


def path_probabilities(model, steps):
    """Every path of states, and its probability as a product over its stays."""
    lengths = np.arange(2000)[:, None]
    exactly = exact_stays(model.stays).pmf(lengths)
    at_least = exact_stays(model.stays).sf(lengths - 1)
    embedded = np.asarray(model.transition)
    if model.initial is None:  # the first stay is seen from some point within it
        start = exact_stationary(embedded)
        start /= start @ np.asarray(model.stays.mean)
        first_ends, first_lasts = at_least, np.cumsum(at_least[::-1], 0)[::-1]
    else:
        start = np.asarray(model.initial)
        first_ends, first_lasts = exactly, at_least

    def probability(path):
        (state, length), *others = [(x, len(list(run))) for x, run in itertools.groupby(path)]
        total = start[state] * (first_ends if others else first_lasts)[length, state]
        for i, (following, length) in enumerate(others, 1):
            lasting = at_least if i == len(others) else exactly
            total *= embedded[state, following] * lasting[length, following]
            state = following
        return total

    paths = np.array(list(itertools.product(range(model.states), repeat=steps)))
    return paths, np.array(list(map(probability, paths)))


def joint_probabilities(model, y):
    paths, probabilities = path_probabilities(model, len(y))
    return paths, probabilities * np.asarray(model.emission.probs)[paths, y].prod(1)


def stationary_poisson():
    stays = jh.PoissonStays([1.15, 1.2, 1.3], longest=6)
    return jh.SemiMarkovHMM(EMBEDDED, jh.Categorical(PROBS), stays)


def started_negative_binomial():
    """It has as many ages as `Y` has steps, and so is exact."""
    stays = jh.NegativeBinomialStays([2.0, 4.0, 9.0], [0.4, 3.0, 20.0], longest=len(Y))
    return jh.SemiMarkovHMM(EMBEDDED, jh.Categorical(PROBS), stays, [0.2, 0.5, 0.3])


def test_the_recursions_agree_with_enumeration():
    model = stationary_poisson()
    paths, joint = joint_probabilities(model, Y)
    np.testing.assert_allclose(jh.log_likelihood(model, Y), np.log(joint.sum()), rtol=1e-6)
    np.testing.assert_allclose(jh.smoothed(model, Y), marginals(paths, joint, 3), atol=1e-6)
    np.testing.assert_array_equal(jh.viterbi(model, Y), paths[joint.argmax()])


def test_the_gradient_agrees_with_enumeration():
    model = started_negative_binomial()
    slope = jax.jit(jax.grad(jh.log_likelihood))(model, Y).stays
    for name, state in itertools.product(("mean", "size"), range(3)):

        def at(step, name=name, state=state):
            moved = getattr(model.stays, name).at[state].add(step)
            nearby = eqx.tree_at(lambda x: getattr(x.stays, name), model, moved)
            return np.log(joint_probabilities(nearby, Y)[1].sum())

        assert getattr(slope, name)[state] == pytest.approx((at(1e-5) - at(-1e-5)) / 2e-5, abs=1e-7)


def test_drawn_paths_have_the_exact_distributions():
    model = stationary_poisson()
    simulated = jax.vmap(lambda key: jh.simulate(key, model, 4)[0])(keys(20_000))
    assert path_p_value(simulated, path_probabilities(model, 4)[1], 3) > 1e-3
    sampled = jax.vmap(lambda key: jh.sample_states(key, model, Y[:4]))(keys(20_000, 1))
    assert path_p_value(sampled, joint_probabilities(model, Y[:4])[1], 3) > 1e-3


def test_a_forecast_agrees_with_enumeration():
    model = stationary_poisson()
    paths, probabilities = path_probabilities(model, 6)
    joint = probabilities * PROBS[paths[:, :4], Y[:4]].prod(1)
    ahead = jh.forecast(model, Y[:4], 2).states
    np.testing.assert_allclose(ahead, marginals(paths, joint, 3)[4:], atol=1e-6)


def test_a_chain_takes_log_likelihoods():
    model = started_negative_binomial()
    found = jh.log_likelihood(model.chain, np.log(PROBS.T[Y]))
    np.testing.assert_allclose(found, np.log(joint_probabilities(model, Y)[1].sum()), rtol=1e-12)
    paths, probabilities = path_probabilities(model, len(Y))
    np.testing.assert_allclose(model.chain.log_probability(paths[100]), np.log(probabilities[100]))


SHORT_OF_AGES = [
    (jh.PoissonStays, [[2.0, 3.0]], 2),
    (jh.PoissonStays, [[2.0, 3.0]], 6),
    (jh.PoissonStays, [[1.001, 200.0]], 12),
    (jh.NegativeBinomialStays, [[2.0, 4.0], [0.3, 5.0]], 5),
    (jh.NegativeBinomialStays, [[3.0, 20.0], [1e9, 0.8]], 12),
]


@pytest.mark.parametrize(("kind", "arrays", "longest"), SHORT_OF_AGES)
def test_the_tail_keeps_the_mean_and_all_shorter_stays(kind, arrays, longest):
    stays = kind(*arrays, longest=longest)
    chain = jh.SemiMarkovHMM(TURNS, jh.Categorical(PROBS[:2]), stays).chain
    lengths = np.arange(1, 10_000)
    found = np.asarray(jax.jit(lambda x: x.stay_probability(lengths))(chain))
    exact = exact_stays(stays).pmf(lengths[:, None])
    np.testing.assert_allclose(found[: longest - 1], exact[: longest - 1], rtol=1e-6)
    np.testing.assert_allclose(found.sum(0), 1)
    np.testing.assert_allclose(lengths @ found, stays.mean)
    distance = np.abs(found - exact).sum(0) / 2
    np.testing.assert_allclose(error_of_one_stay(stays).whole, distance, atol=1e-7)


@pytest.mark.parametrize("initial", [None, [0.3, 0.7]])
@pytest.mark.parametrize(("kind", "arrays", "longest"), SHORT_OF_AGES[::3] + SHORT_OF_AGES[1:2])
def test_the_bound_holds_and_is_not_idle(kind, arrays, longest, initial):
    stays = kind(*arrays, longest=longest)
    model = jh.SemiMarkovHMM(TURNS, jh.Categorical(PROBS[:2]), stays, initial)
    paths, exact = path_probabilities(model, 10)

    first, moves = map(np.asarray, jax.jit(lambda x: x.over_copies())(model.chain))
    on_path = paths[..., None] == model.chain.tied.owner
    forward = first * on_path[:, 0]
    for step in range(1, 10):
        forward = forward @ moves * on_path[:, step]
    distance = np.abs(forward.sum(1) - exact).sum() / 2
    assert distance <= model.approximation_error(10) < 30 * distance


def test_the_ages_are_chosen_and_limited():
    stays = jh.NegativeBinomialStays([6, 10], [2, 2])
    assert 0 < np.max(error_of_one_stay(stays)) <= 1e-8
    assert jh.NegativeBinomialStays([6, 100], [1, 1]).longest == 4  # geometric, and so exact
    assert started_negative_binomial().approximation_error([6, 3]) == 0
    with pytest.raises(jh.InputError, match=r"only 512 ages each.*longest=512"):
        jh.PoissonStays([6, 1e6])
    with pytest.raises(jh.InputError, match="longest is 513"):
        jh.PoissonStays([6, 10], longest=513)
    with pytest.raises(jh.InputError, match="longest sets an array's shape"):
        jax.jit(jh.PoissonStays)(jnp.array([6.0, 10.0]))


def test_float32_holds_rare_and_long_stays():
    def log_hazards_and_slopes():
        stays = jh.NegativeBinomialStays([3, 60, 1.5], [1e6, 30, 0.2], longest=32)
        logs = jax.jit(lambda x: jax.jvp(lambda x: jnp.log(Ageing.of(x).ends), (x,), (x,)))
        return np.array(logs(stays))

    with jax.enable_x64(False):
        single = log_hazards_and_slopes()
    np.testing.assert_allclose(single, log_hazards_and_slopes(), rtol=1e-2, atol=1e-3)


def test_a_batch_has_its_own_shares_stays_and_labels():
    model = jax.device_get(stationary_poisson())
    order = np.array([2, 0, 1])
    both = stacked([model, reordered(model, order)])
    shares, stays = derived(both)
    steps = exact_stationary(EMBEDDED) * model.stays.mean
    np.testing.assert_allclose(shares, [steps / steps.sum(), steps[order] / steps.sum()])
    np.testing.assert_allclose(stays, [model.stays.mean, model.stays.mean[order]])
    first, second = jax.vmap(lambda x, path: x.chain.log_probability(path))(
        both, np.stack([order[Y], Y])
    )
    np.testing.assert_allclose(first, second)


def test_a_table_describes_one():
    table = {"emission": PROBS[:2].tolist(), "stays": {"family": "poisson", "mean": [6, 10]}}
    assert model_from(table).stays.as_table() == table["stays"] | {"longest": 28}
    for stays, message in [
        ("poisson", "truth.stays must be a table"),
        ({"family": "geometric"}, "truth.stays.family is 'geometric'"),
        (
            {"family": "poisson", "mean": [1, 2]},
            r"truth.stays.mean\[0\] is 1, but must be .* above 1",
        ),
        ({"family": "negative_binomial", "mean": [2, 2]}, "truth.stays.size is missing"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            model_from(table | {"stays": stays}, "truth")


def test_what_does_not_suit_it_is_refused_by_name():
    model = stationary_poisson()
    key = jax.random.key(0)
    plain = jh.HMM(EMBEDDED, jh.Categorical(PROBS))
    for call, message in [
        (lambda: model.replace(transition=np.full((3, 3), 1 / 3)), r"transition\[0, 0\] is 0.33"),
        (lambda: model.replace(stays=jh.PoissonStays([2, 3])), r"stays.mean has shape \(2,\)"),
        (lambda: model.replace(stays="poisson"), "stays must be jaxhmm.PoissonStays"),
        (lambda: model.replace(copies=[2, 2, 2]), "copies and stays"),
        (lambda: jh.em(key, model, Y), "SemiMarkovHMM's stays have no M step"),
        (lambda: jh.e_step(model, Y), "SemiMarkovHMM's stays have no M step"),
        (lambda: jh.gibbs(key, model, Y), "gibbs has no conjugate update"),
        (lambda: jh.multilevel_gibbs(key, model, jh.Sequences([Y, Y])), "multilevel_gibbs has no"),
        (lambda: jh.optimise(plain, Y, prior=jh.Prior(stays=jh.LinkNormal(0, 1))), "semi-Markov"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            call()

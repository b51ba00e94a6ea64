"""Enumeration tests the reference scans, and both test the tuned kernels."""

import re

import jax
import numpy as np
import pytest

from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.counting import PathCounter
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.packing import Packing
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from tests.support import by_xla_alone, enumerate_paths, keys, marginals, path_p_value, random_rows

SERIAL, CHUNKED, UNROLLED = Strategy(16), Strategy(4, 4), Strategy(8, 3, 4)


def random_trellises(seed, count, steps, states, codes, restarts):
    """A flat batch. Every other member has zeros, and so cannot be scaled on all data."""
    rng, members = np.random.default_rng(seed), []
    for i in range(count):
        zeros = 0.3 * (i % 2)
        evidence = random_rows(rng, states, codes).T if codes else rng.normal(0, 2, (steps, states))
        restart = np.append(True, rng.random(steps - 1) < 0.2) if restarts else None
        chain = random_rows(rng, 1, states, zeros)[0], random_rows(rng, states, states, zeros)
        members.append(
            Trellis(*chain, evidence, rng.integers(codes, size=steps) if codes else None, restart)
        )
    return jax.tree.map(lambda *x: np.stack(x), *members)


def likelihoods(trellis):
    return np.exp(trellis.evidence) if trellis.codes is None else trellis.evidence[trellis.codes]


def solve(module, batch, *strategy):
    names = ("log_likelihood", "log_filtered", "smoothed", "viterbi")
    run = jax.vmap(lambda x: {name: getattr(module, name)(x, *strategy) for name in names})
    return jax.device_get(jax.jit(run)(batch))


def path_score(trellis, path):
    restart = np.arange(len(path)) == 0 if trellis.restart is None else trellis.restart
    moves = np.where(restart, trellis.initial[path], trellis.transition[np.roll(path, 1), path])
    return np.log(moves * likelihoods(trellis)[np.arange(len(path)), path]).sum()


@pytest.mark.parametrize(
    ("module", "steps", "states", "codes", "restarts"),
    [
        (reference, 6, 3, 4, False),
        (reference, 5, 4, 0, True),
        (tuned, 6, 3, 4, True),
        (tuned, 1, 2, 0, False),
        (tuned, 3, 1, 1, False),
    ],
)
def test_recursions_match_enumeration(module, steps, states, codes, restarts):
    batch = random_trellises(0, 40, steps, states, codes, restarts)
    found = solve(module, batch)
    for i in range(40):
        one = jax.tree.map(lambda x, i=i: x[i], batch)
        chain, evidence = (one.initial, one.transition), likelihoods(one)
        paths, joint = enumerate_paths(*chain, evidence, one.restart)
        assert found["log_likelihood"][i] == pytest.approx(np.log(joint.sum()), abs=1e-5)
        np.testing.assert_allclose(found["smoothed"][i], marginals(paths, joint, states), atol=1e-5)
        assert path_score(one, found["viterbi"][i]) == pytest.approx(np.log(joint.max()), abs=1e-5)
        for t in range(steps):
            so_far = marginals(*enumerate_paths(*chain, evidence[: t + 1], one.restart), states)
            np.testing.assert_allclose(np.exp(found["log_filtered"][i, t]), so_far[-1], atol=1e-5)


@pytest.mark.parametrize(
    ("strategy", "steps", "states", "codes", "restarts"),
    [
        (SERIAL, 96, 5, 20, False),
        (Strategy(1), 50, 18, 0, True),
        (CHUNKED, 150, 3, 4, False),  # its last chunk is all padding
        (UNROLLED, 191, 2, 0, True),
    ],
)
def test_kernels_match_the_reference(strategy, steps, states, codes, restarts):
    batch = random_trellises(1, 10, steps, states, codes, restarts)
    found, wanted = solve(tuned, batch, strategy), solve(reference, batch)
    np.testing.assert_allclose(
        found["log_likelihood"], wanted["log_likelihood"], rtol=1e-5, atol=1e-4
    )
    np.testing.assert_allclose(found["smoothed"], wanted["smoothed"], atol=1e-4)
    np.testing.assert_allclose(*(np.exp(x["log_filtered"]) for x in (found, wanted)), atol=1e-4)
    for i in range(10):
        one = jax.tree.map(lambda x, i=i: x[i], batch)
        scores = [path_score(one, x["viterbi"][i]) for x in (found, wanted)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)

    def total(arrays, rest):
        return reference.log_likelihood(Trellis(*arrays, *rest))

    slopes = jax.jit(jax.vmap(lambda x: tuned.gradient(x, strategy)))(batch)[1:]
    plain = jax.jit(jax.vmap(jax.grad(total)))(batch[:3], batch[3:])
    for array, x, y in zip(batch, slopes, plain, strict=False):
        np.testing.assert_allclose(x[array != 0], y[array != 0], rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("sample", "states"),
    [(reference.sample_path, 3), (tuned.sample_path, 3), (tuned.sample_path, 5)],
)
def test_path_draws_match_enumeration(sample, states):
    batch = random_trellises(2, 4, 4, states, 3, restarts=True)
    run = jax.jit(jax.vmap(jax.vmap(sample, (0, None)), (None, 0)))
    for i, drawn in enumerate(np.asarray(run(keys(40_000), batch))):
        one = jax.tree.map(lambda x, i=i: x[i], batch)
        _, joint = enumerate_paths(one.initial, one.transition, likelihoods(one), one.restart)
        assert path_p_value(drawn, joint, states) > 1e-4

        # Drawing each step from its own marginal is the classic mistake.
        apart = np.random.default_rng(0).permuted(drawn, axis=0)
        assert one.restart.all() or path_p_value(apart, joint, states) < 1e-4


@pytest.mark.parametrize(("strategy", "states"), [(Strategy(16, 4), 3), (UNROLLED, 5)])
def test_path_draws_are_exact_across_the_joints_of_chunks(strategy, states):
    """The data pin every state, except at both ends and around two joints."""
    rng, steps = np.random.default_rng(3), 90
    free = [0, 31, 32, 63, 64, 89][: 9 - states]
    pinned = rng.integers(states, size=steps)
    evidence = np.where(np.eye(states)[pinned] == 1, 0, -np.inf)
    evidence[free] = rng.normal(size=(len(free), states))
    trellis = Trellis(random_rows(rng, 1, states)[0], random_rows(rng, states, states), evidence)
    drawn = np.asarray(
        jax.vmap(lambda key: tuned.sample_path(key, trellis, strategy))(keys(30_000))
    )

    choices, _ = enumerate_paths(trellis.initial, trellis.transition, evidence[free])
    paths = np.tile(pinned, (len(choices), 1))
    paths[:, free] = choices
    assert (np.delete(drawn, free, 1) == np.delete(pinned, free)).all()
    joint = np.exp([path_score(trellis, path) for path in paths])
    assert path_p_value(drawn[:, free], joint, states) > 1e-4


@pytest.mark.parametrize(
    ("strategy", "states", "alphabet"),
    [(Strategy(2), 3, 4), (Strategy(2, 3), 7, 10), (Strategy(2, 2), 4, 300), (Strategy(2), 20, 3)],
)
def test_counts_are_those_of_the_path(strategy, states, alphabet):
    rng, capacity, length = np.random.default_rng(4), 170, 131
    path, codes = rng.integers(states, size=(2, 200)), rng.integers(alphabet, size=(2, capacity))
    restart = rng.random((2, capacity)) < 0.1
    restart[:, 0] = True
    layout, packing = Layout(strategy, capacity), Packing(states)

    def packed(states):
        fields = states.reshape(-1, packing.fields, layout.lanes).astype(np.uint32)
        return sum(fields[:, i] << packing.bits * i for i in range(packing.fields))

    @jax.jit
    def count(length):
        before, here = (layout.spread_steps(x[:, :capacity]) for x in (np.roll(path, 1, 1), path))
        counter = PathCounter(
            layout, layout.prepare(codes, alphabet, restart, length), states, alphabet
        )
        last = here[-1:].astype(np.uint32)
        return counter(jax.numpy.concatenate([packed(before), last]))

    wanted = [np.zeros((2, *shape), int) for shape in ([states], [states] * 2, [alphabet, states])]
    for lane, t in np.ndindex(2, length):
        state = path[lane, t]
        wanted[0][lane, state] += restart[lane, t]
        wanted[1][lane, path[lane, t - 1], state] += not restart[lane, t]
        wanted[2][lane, codes[lane, t], state] += 1
    for found, exact in zip(count(np.array([length])), wanted, strict=True):
        np.testing.assert_array_equal(found, exact)


@pytest.mark.parametrize("strategy", [Strategy(1), Strategy(16)])
def test_no_loop_copies_a_whole_buffer_at_each_step(strategy):
    """XLA sometimes does, and the time is then quadratic in the length."""
    one = jax.tree.map(lambda x: x[0], random_trellises(5, 1, 1024, 3, 0, False))
    kernels = (tuned.log_filtered, tuned.smoothed, tuned.gradient, tuned.viterbi)

    def everything(key, trellis):
        return [f(trellis, strategy) for f in kernels], tuned.sample_path(key, trellis, strategy)

    with by_xla_alone():
        text = jax.jit(everything).lower(keys(1)[0], one).compile().as_text()
    bodies = set(re.findall(r"body=(%[\w.\-]+)", text))
    assert len(bodies) > 8
    for computation in text.split("\n\n"):
        if computation.split(" ")[0] in bodies and " conditional(" not in computation:
            assert not re.findall(r"= \w+\[(?:1024|65),[\d,]*\]\S* copy\(", computation)

"""With copies, decoding gives the best path of states, summed over its ways through the copies."""

import functools
import itertools
import re

import jax
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.model.transitions.decoding import best_states
from jaxhmm.model.transitions.durations import Copies
from jaxhmm.model.transitions.histories import CopiesWithHistories
from jaxhmm.recursions import reference
from jaxhmm.recursions.state_paths import candidates
from jaxhmm.recursions.trellis import Trellis
from tests.support import random_rows


def tied_moves(rng, counts):
    """Among the copies of negative binomial stays."""
    owner = Copies(counts).owner
    transition = random_rows(rng, len(counts), len(counts)) + np.eye(len(counts))
    transition /= transition.sum(1, keepdims=True)
    moves = np.diag(transition[owner, owner])
    for copy, state in enumerate(owner):
        if copy + 1 < sum(counts[: state + 1]):
            moves[copy, copy + 1] = 1 - transition[state, state]
        else:
            others = np.delete(np.arange(len(counts)), state)
            moves[copy, np.searchsorted(owner, others)] = transition[state, others]
    return moves


def ageing_moves(rng, counts):
    """Among copies that are the ages of a stay, with any hazards. The last age repeats."""
    owner = Copies(counts).owner
    moves = np.zeros((len(owner), len(owner)))
    for copy, state in enumerate(owner):
        following = np.searchsorted(owner, np.arange(len(counts)))
        following[state] = min(copy + 1, sum(counts[: state + 1]) - 1)
        moves[copy, following] = random_rows(rng, 1, len(counts))[0]
    return moves


def with_histories(copies, moves):
    count = len(copies.histories)
    copy, history = np.divmod(np.arange(copies.total), count)
    following = (copies.owner + copies.states * history) % count
    return np.where(following[:, None] == history, moves[copy][:, copy], 0)


def random_trellis(rng, copies, draw_moves, steps):
    """With a matrix for each step, several sequences, padding, gaps and known states."""
    count = len(copies.histories)
    plain = Copies(copies.counts)

    def first_distribution():
        shares = rng.random(plain.total)
        if rng.random() < 0.3:  # a given start, not a stationary one
            shares *= np.diff(plain.owner, prepend=-1)
        return np.kron(shares / shares.sum(), np.eye(count)[0])

    moves = np.array([with_histories(copies, draw_moves(rng, copies.counts)) for _ in range(steps)])
    if rng.random() < 0.3:  # a sequence that begins with a distribution of its own
        moves[rng.integers(steps)] = first_distribution()
    evidence = rng.normal(0, 0.7, (steps, copies.states, count))[:, plain.owner].reshape(steps, -1)
    evidence[rng.random(steps) < 0.2] = 0
    known = np.where(rng.random(steps) < 0.1, rng.integers(copies.states, size=steps), -1)
    evidence[(known[:, None] >= 0) & (known[:, None] != copies.owner)] = -np.inf
    restart = np.append(True, rng.random(steps - 1) < 0.1)
    length = steps - rng.choice([0, 0, 0, 1, 3])
    return Trellis(first_distribution(), moves, evidence, None, restart, length)


def probabilities(trellis, owner, paths):
    """Of [path, step] states, each with the data."""
    joint = np.ones((len(paths), 1))
    for step in range(trellis.length):
        if trellis.restart[step]:
            joint = joint.sum(1, keepdims=True) * trellis.initial
        else:
            joint = joint @ trellis.transition[step]
        joint *= np.exp(trellis.evidence[step]) * (paths[:, step, None] == owner)
    return joint.sum(1)


@pytest.mark.parametrize(
    ("copies", "steps"), [(Copies((3, 1, 2)), 7), (CopiesWithHistories((2, 3), 2), 10)]
)
def test_the_path_is_the_best_of_all(copies, steps, monkeypatch):
    monkeypatch.setattr(candidates, "_PAGE", 2)  # so that even these are pruned on the way
    rng = np.random.default_rng(0)
    members = [random_trellis(rng, copies, x, steps) for x in [tied_moves, ageing_moves] * 60]
    batch = jax.tree.map(lambda *x: np.stack(x), *members)

    def both(trellis):
        return best_states(trellis, copies), copies.states_of(reference.viterbi(trellis))

    found = np.stack(jax.jit(jax.vmap(both))(batch), 1)
    every_path = np.array(list(itertools.product(range(copies.states), repeat=steps)))
    is_worse_by_copies = []
    for member, paths in zip(members, found, strict=True):
        best = probabilities(member, copies.owner, every_path).max()
        by_states, by_copies = probabilities(member, copies.owner, paths)
        assert by_states == pytest.approx(best, rel=1e-5, abs=0)
        assert (paths[0] == -1).all() if best == 0 else (paths[0] >= 0).all()
        is_worse_by_copies.append(by_copies < 0.99 * best)
    assert any(is_worse_by_copies[::2]) and any(is_worse_by_copies[1::2])


def best_by_stays(chain, evidence, path):
    """The log probabilities of the best path and of a given one, from the law of whole stays."""
    steps = len(evidence)
    transition = np.float64(chain.transition)
    leaving = 1 - np.diag(transition)
    counts = np.array(chain.copies)
    lengths = np.arange(steps + 1)[:, None]
    whole = stats.nbinom.logpmf(lengths - counts, counts, leaving)
    last = stats.nbinom.logsf(lengths - counts - 1, counts, leaving)
    with np.errstate(divide="ignore"):
        following = np.log((transition - np.diag(np.diag(transition))) / leaving[:, None])
    summed = np.vstack([np.zeros(len(counts)), evidence.cumsum(0)])

    def best_among(is_allowed):
        refused = np.vstack([np.zeros(len(counts)), (~is_allowed).cumsum(0)])
        entered = np.full((steps + 1, len(counts)), -np.inf)
        entered[0] = np.log(chain.initial)
        for stop in range(1, steps + 1):
            stay = (last if stop == steps else whole)[stop:0:-1] + summed[stop] - summed[:stop]
            ended = np.where(refused[stop] == refused[:stop], entered[:stop] + stay, -np.inf).max(0)
            entered[stop] = (ended[:, None] + following).max(0)
        return ended.max()

    on_path = np.asarray(path)[:, None] == np.arange(len(counts))
    return best_among(np.ones_like(on_path)), best_among(on_path)


@functools.cache
def long_decoder():
    """Compiled for a chain with copies (3, 4) and 2000 steps."""
    chain = jh.MarkovChain(np.full((2, 2), 0.5), [0.5, 0.5], [3, 4])
    return jax.jit(jh.viterbi).lower(chain, np.zeros((2000, 2))).compile()


@pytest.mark.parametrize(("stickiness", "gap"), [(0.8, 0), (0.8, 300), (0.999, 0), (0.999, 1500)])
def test_long_stays_and_long_gaps_are_exact(stickiness, gap):
    """In a gap, every time of entry is the best for some way of going on."""
    rng = np.random.default_rng(1)
    transition = np.where(np.eye(2), stickiness, 1 - stickiness)
    chain = jh.MarkovChain(transition, [0.5, 0.5], [3, 4])
    evidence = rng.normal(0, 0.3, (2000, 2)) + 0.4 * np.eye(2)[np.repeat([0, 1], 1000)]
    evidence[1000 - gap // 2 : 1000 + gap // 2] = 0
    best, found = best_by_stays(chain, evidence, long_decoder()(chain, evidence))
    assert found == pytest.approx(best, abs=1e-4)


def test_the_best_way_through_the_copies_is_not_the_best_path_of_states():
    """All ways are equally likely. A stay of 24 steps has 253, and two of 10 steps have 36 * 36."""
    chain = jh.MarkovChain(np.full((2, 2), 0.5), [0.5, 0.5], [3, 4])
    evidence = np.full((2000, 2), [0, -np.inf])
    evidence[10:14, 1] = -0.1
    evidence[24:] = [-np.inf, 0]
    assert long_decoder()(chain, evidence)[:24].tolist() == [0] * 10 + [1] * 4 + [0] * 10
    trellis = Trellis(*chain.over_copies(), chain.tied.repeat(evidence))
    assert not chain.tied.states_of(reference.viterbi(trellis))[:24].any()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_invalid_or_impossible_data_have_no_path(value):
    chain = jh.MarkovChain(np.full((2, 2), 0.5), [0.5, 0.5], [3, 4])
    evidence = np.zeros((2000, 2))
    evidence[700] = [value, -np.inf]
    assert (long_decoder()(chain, evidence) == -1).all()


def test_few_candidates_are_needed_outside_a_gap(monkeypatch):
    """With room for about 60, and no path rather than a worse one when that is too few."""
    monkeypatch.setattr(candidates, "_SPARE", 48 - 3000)
    leaving = np.array([0.001, 0.001, 0.02])[:, None, None]
    chains = jh.MarkovChain(np.where(np.eye(2), 1 - leaving, leaving), np.full((3, 2), 0.5), [3, 4])
    constant = np.full((3000, 2), [0, -1.0])
    noisy = np.random.default_rng(2).normal(constant)
    paths = jax.vmap(jh.viterbi)(chains, np.stack([constant, noisy, 0 * constant]))
    assert (paths[:2] == 0).all() and (paths[2] == -1).all()


def test_no_loop_copies_the_candidates_or_their_origins():
    """The time would then be quadratic in the length."""
    text = long_decoder().as_text()
    bodies = set(re.findall(r"body=(%[\w.\-]+)", text))
    assert len(bodies) > 8
    for computation in text.split("\n\n"):
        if computation.split(" ")[0] in bodies:
            assert not re.findall(r"= [fs]64\[\d{3}[\d,]*\]\S* copy\(", computation)


def test_a_semi_markov_model_sums_over_the_age_of_its_first_stay():
    stays = jh.PoissonStays([4.0, 2.0], longest=5)
    model = jh.SemiMarkovHMM(1 - np.eye(2), jh.Categorical([[0.6, 0.4], [0.3, 0.7]]), stays)
    every_path = np.array(list(itertools.product(range(2), repeat=7)))
    first, moves = jax.device_get(jax.jit(lambda x: x.chain.over_copies())(model))
    owner = model.chain.tied.owner
    found = np.asarray(jax.vmap(jh.viterbi, (None, 0))(model, every_path))
    for y, path in zip(every_path, found, strict=True):
        evidence = np.log(model.emission.probs)[owner].T[y]
        trellis = Trellis(first, [moves] * 7, evidence, None, np.arange(7) == 0, 7)
        joint = probabilities(trellis, owner, np.vstack([path, every_path]))
        assert joint[0] == pytest.approx(joint.max(), rel=1e-5)

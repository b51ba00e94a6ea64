"""Guesses at which state each step is in. An M step turns one into a start, for any model."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

from jaxhmm.inference.general.objective import Origins, Weights
from jaxhmm.inference.point.label_search import orders_to_try
from jaxhmm.model.transitions.durations import Copies

_MOST_LABELS = 20  # with fewer distinct values, their order may mean nothing


def _ranks(x: np.ndarray) -> np.ndarray:
    """From 0 to 1, with equal values alike. A missing value is in the middle."""
    seen = np.sort(x[~np.isnan(x)])
    ranks = np.searchsorted(seen, x, "left") + np.searchsorted(seen, x, "right")
    return np.where(np.isnan(x), 0.5, ranks / max(2 * len(seen), 1))


class Guesser:
    """States tend to differ in an outcome's level, spread or change, or to come in stretches.

    Args:
        values: [time, column] outcomes, with NaN where they are missing.
        states: How many there are.
        rng: The source of the guesses' variety.
    """

    def __init__(self, values: np.ndarray, states: int, rng: np.random.Generator) -> None:
        self.states = states
        self.rng = rng
        self.steps = len(values)
        self.features = []
        self.labels = []
        for column in values.T:
            level = _ranks(column)
            change = np.diff(column, prepend=np.nan)
            others = (np.abs(level - 0.5), change, np.abs(change))
            self.features.append([ndtri(x) for x in (level, *map(_ranks, others))])
            distinct, codes = np.unique(column, return_inverse=True)
            self.labels.append(codes if len(distinct) <= _MOST_LABELS else None)

    def _feature(self) -> np.ndarray:
        column = self.rng.integers(len(self.features))
        if (codes := self.labels[column]) is not None and self.rng.random() < 0.5:
            return np.asarray(self.rng.standard_normal(_MOST_LABELS)[codes])
        return np.asarray(self.features[column][self.rng.choice(4, p=[0.5, 0.2, 0.15, 0.15])])

    def _score(self) -> np.ndarray:
        """[time]: a number by which the steps are sorted into states."""
        rng = self.rng
        kind = rng.choice(["one", "two", "noise"], p=[0.6, 0.25, 0.15])
        score = rng.standard_normal(self.steps) if kind == "noise" else self._feature()
        if kind == "two":
            score = score + rng.standard_normal() * self._feature()
        longest = max(self.steps / (2 * self.states), 1)
        window = 1 if rng.random() < 0.4 else round(longest ** rng.random())
        return np.asarray(uniform_filter1d(score, window) + 1e-6 * rng.random(self.steps))

    def _blurred(self, shares: np.ndarray) -> np.ndarray:
        """No state is ruled out anywhere, so that none begins with a probability of 0."""
        blur = 10 ** self.rng.uniform(-3, -0.7)
        return np.asarray((1 - blur) * shares + blur * shares.mean(0) + 1e-6)

    def fresh(self) -> np.ndarray:
        """[time, state] shares, from cutting the steps at random quantiles of a score."""
        cuts = np.cumsum(self.rng.dirichlet(np.full(self.states, 2.0)))[:-1]
        states = self.rng.permutation(self.states)[np.searchsorted(cuts, _ranks(self._score()))]
        return self._blurred(np.eye(self.states)[states])

    def reseeded(self, shares: np.ndarray) -> np.ndarray:
        """With one state given up, and put to use on a part of another.

        A local maximum usually has most states right, and one that is wasted.
        """
        wasted, split = self.rng.choice(self.states, 2, replace=False)
        shares = shares.copy()
        shares[:, self.rng.choice(np.delete(np.arange(self.states), wasted))] += shares[:, wasted]
        score = self._score() * self.rng.choice([-1, 1])
        within = _ranks(np.where(shares[:, split] > 0.5, score, np.nan))
        is_taken = within < self.rng.uniform(0.05, 0.5)
        shares[:, wasted] = np.where(is_taken, shares[:, split], 0)
        shares[is_taken, split] = 0
        return self._blurred(shares)

    def relabelled(self, shares: np.ndarray) -> list[np.ndarray]:
        """With the states in other orders: all those of a few states, or each swap of two."""
        return [self._blurred(shares[:, order]) for order in orders_to_try(self.states)[1:]]


def _by_age(shares: np.ndarray, copies: Copies, possible: Weights) -> Weights:
    """For an `AgeTrellis`: the ages that stays would have if each step were drawn on its own."""
    lasted = [shares]  # for at least one step, two steps, and so on
    for _ in range(copies.counts[0] - 1):
        lasted.append(shares * np.roll(lasted[-1], 1, 1))
    ages = -np.diff(np.stack(lasted, -1), append=0).reshape(*shares.shape[:2], copies.total)
    states = (ages + 1e-9) * possible.states
    states /= np.maximum(states.sum(-1, keepdims=True), 1e-300)

    before = np.roll(states, 1, 1)
    after = states.reshape(*shares.shape, -1).sum(-1)
    older = before * after[..., copies.owner]
    if possible.transition.ndim == 3:
        new = before[..., None] * after[..., None, :]
    else:
        older = older.sum(1)
        new = before.swapaxes(1, 2) @ after
    moves = np.concatenate([older[..., None], new], -1)
    initial = possible.initial / copies.counts[0]
    initial = np.broadcast_to(initial, (len(shares), *initial.shape))
    return Weights(initial, moves * possible.transition, states)


def as_weights(shares: np.ndarray, copies: Copies, possible: Weights) -> Weights:
    """The E step that [point, time, state] shares stand in for.

    `possible` has one point's masks, which are false where zeros, known states or padding rule a
    state or a move out.
    """
    padding = [(0, 0), (0, len(possible.states) - shares.shape[1]), (0, 0)]
    shares = np.pad(shares, padding)
    if (
        not isinstance(possible.transition, Origins)
        and possible.transition.shape[-1] < copies.total
    ):
        return _by_age(shares, copies, possible)
    states = shares[..., copies.owner] * possible.states
    for lag, earlier in enumerate(copies.histories.T, 1):
        states *= np.roll(shares, lag, 1)[..., np.resize(earlier, copies.total)] + 1e-9
    states /= np.maximum(states.sum(-1, keepdims=True), 1e-300)
    initial = np.broadcast_to(possible.initial, states[:, 0].shape).astype(float)
    if isinstance(possible.transition, Origins):
        template = np.zeros((len(states), len(possible.transition.x)))
        logs = np.log(np.maximum(states, 1e-300))
        return Weights(initial, Origins(logs, template, np.ones(len(states), bool)), states)
    before = np.roll(states, 1, 1)
    if possible.transition.ndim == 3:
        moves = before[..., None] * states[..., None, :]
    else:
        moves = before.swapaxes(1, 2) @ states
    return Weights(initial, moves * possible.transition, states)

"""The textbook recursions in NumPy float64, for a batch of sequences. They share no kernel."""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from jaxhmm.model.families.categorical import Categorical
from jaxhmm.model.families.gaussian import Gaussian
from jaxhmm.model.hmm import HMM


class Oracle(NamedTuple):
    """For one model and [sequence, time] observations.

    Attributes:
        initial: [state] probabilities.
        transition: [from, to] probabilities.
        densities: [time, sequence, state].
    """

    initial: np.ndarray
    transition: np.ndarray
    densities: np.ndarray

    @classmethod
    def of(cls, model: HMM, y: np.ndarray) -> "Oracle":
        """For a categorical or a Gaussian outcome."""
        family = model.emission
        if isinstance(family, Categorical):
            densities = np.asarray(family.probs, float).T[y.T]
        else:
            assert isinstance(family, Gaussian)
            densities = norm.pdf(y.T[..., None].astype(float), family.mean, family.sd)
        return cls(np.asarray(model.initial, float), np.asarray(model.transition, float), densities)

    def likelihood_and_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """[sequence] log-likelihoods, and [sequence, from, to] expected counts of moves."""
        filters = np.empty_like(self.densities)
        scales = np.empty((*filters.shape[:2], 1))
        predicted = self.initial
        for step, density in enumerate(self.densities):
            scales[step] = (predicted * density).sum(1, keepdims=True)
            filters[step] = predicted * density / scales[step]
            predicted = filters[step] @ self.transition

        moves = np.zeros((filters.shape[1], *self.transition.shape))
        future = np.ones_like(filters[0])
        for step in range(len(filters) - 1, 0, -1):
            ahead = future * self.densities[step] / scales[step]
            moves += filters[step - 1][:, :, None] * self.transition * ahead[:, None]
            future = ahead @ self.transition.T
        return np.log(scales).sum((0, 2)), moves

    def highest_log_probability(self) -> np.ndarray:
        """[sequence]: that of the data together with their best path."""
        best = np.log(self.initial * self.densities[0])
        for density in self.densities[1:]:
            best = (best[:, :, None] + np.log(self.transition)).max(1) + np.log(density)
        return np.asarray(best.max(1))

    def log_probability(self, paths: np.ndarray) -> np.ndarray:
        """[sequence]: that of the data together with the [sequence, time] paths."""
        emitted = np.take_along_axis(self.densities, paths.T[..., None], 2)
        moved = self.transition[paths[:, :-1], paths[:, 1:]]
        first = self.initial[paths[:, 0]]
        return np.asarray(np.log(first) + np.log(moved).sum(1) + np.log(emitted).sum((0, 2)))

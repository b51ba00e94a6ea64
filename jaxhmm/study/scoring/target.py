"""The truth as estimates are compared with it.

It enters only here, to choose one order of the states for a whole replicate.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.posterior.relabelling import best_orders
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study.scoring.names import short
from jaxhmm.study.scoring.quantities import Quantities, Quantity
from jaxhmm.study.truth.truth import Truth


@dataclass(frozen=True, eq=False)
class Target:
    """One replicate's true model, which is the scenario's own unless it comes from a prior."""

    truth: Truth
    model: HMM

    @functools.cached_property
    def _own(self) -> Quantities:
        columns = self.truth.columns
        return Quantities(self.model, columns.designs, self.truth, range(len(columns.outcomes)))

    @property
    def names(self) -> dict[str, str]:
        return self._own.names

    def stated(self) -> list[Quantity]:
        """Its arrays, its effects and its sds between subjects."""
        own = self._own
        covariances = self.truth.subjects.covariances() if self.truth.subjects else {}
        between = own.between(covariances, np.arange(self.model.states))
        return [*own.arrays(), *own.effects(), *between]

    @functools.cached_property
    def values(self) -> dict[str, np.ndarray]:
        """By a study's name for each array, with those that follow from them."""
        every = [*self.stated(), *self._own.derived()]
        return {x.name: np.where(np.isfinite(x.values), x.values, np.nan) for x in every}

    def value_of(self, name: str, fitted: Sequence[str]) -> np.ndarray | float:
        """Also for what the truth has without saying so, and otherwise NaN.

        Args:
            name: Of one of the fit's arrays.
            fitted: Those of all of them.
        """
        if name in self.values:
            return self.values[name]
        if name == "initial":
            return self.values["stationary"]
        for array in map(short, self.names.values()):
            effects = [x for x in self.values if x.startswith(f"effects.{array}.")]
            # A further term has no effect, provided that the fit has all the true ones.
            is_further = name.startswith(f"effects.{array}.") and set(effects) <= set(fitted)
            if is_further or name == f"between.{array}":
                return 0.0
        return np.nan

    @functools.cached_property
    def _sds(self) -> dict[str, float]:
        """For each array of the emissions, how precisely one observation measures it."""
        with jax.enable_x64(True):
            sds = self.model.emission.observation_sds()
        names = [self.names[f"emission.{p.name}"] for p in parameters_of(self.model.emission)]
        return {
            name: float(np.mean(np.asarray(sd))) or 0.5 for name, sd in zip(names, sds, strict=True)
        }

    def nearest_orders(self, centre: Quantities, choices: Sequence[Orders]) -> list[np.ndarray]:
        """Among each of the `choices`, the order that brings one estimate closest to the truth.

        A difference of two sds of an observation counts as much as one of 1 in a probability. A
        shift in all the states at once does not count.
        """
        states = self.model.states
        arrays = {x.name: x for x in centre.arrays()}
        pairs = [
            (
                x.transform.features(x.values),
                x.transform.features(self.values[name]),
                self._sds[name],
            )
            for name, x in arrays.items()
            if name in self._sds
        ]
        pairs = pairs or self._by_their_means(centre)
        effects = {x.name: x.values for x in centre.effects()}
        for design in centre.designs:
            array = centre.names[design.target]
            for term, scale in zip(design.names, design.scale, strict=True):
                name = f"effects.{short(array)}.{term}"
                if array in self._sds and name in effects and name in self.values:
                    pairs.append((effects[name], self.values[name], self._sds[array] / scale))

        has_same_moves = "transition" in arrays and not isinstance(self.model, ContinuousHMM)
        found = [arrays["transition"].values if has_same_moves else np.zeros((states, states))]
        target = [self.model.transition]
        for estimate, true, sd in pairs:
            estimate, true = (
                np.nan_to_num(np.asarray(x, float)).reshape(states, -1) for x in (estimate, true)
            )
            found.append((estimate - estimate.mean(0)) / (2 * sd))
            target.append((true - true.mean(0)) / (2 * sd))
        return [best_orders(np.hstack(found)[None], np.hstack(target), x)[0] for x in choices]

    def _by_their_means(self, centre: Quantities) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """For families that have no parameter in common."""
        found = []
        for family, place in zip(outcomes_of(centre.models.emission), centre.places, strict=True):
            with jax.enable_x64(True):
                means = [
                    np.asarray(x.expectation())
                    for x in (family, outcomes_of(self.model.emission)[place])
                ]
            if means[0].ndim < means[1].ndim:  # symbols that were taken as numbers
                means[1] = means[1] @ np.arange(means[1].shape[1])
            found.append((means[0], means[1], float(np.ptp(means[1])) / 4 or 1.0))
        return found

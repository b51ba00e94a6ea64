"""The columns that formulas read, step by step: their lags, and where their terms can act."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.targets import MOVE_TARGETS, outcome_of
from jaxhmm.model.formulas.expressions import Get
from jaxhmm.model.formulas.parsing import parse_formula


@dataclass(frozen=True, eq=False)
class Variables:
    """Raw values in sequences that lie end to end.

    Attributes:
        columns: Its `covariates` name the columns of `values`.
        values: [step, covariate] numbers or codes, with NaN where they are missing.
        lengths: [sequence] numbers of steps.
    """

    columns: Columns
    values: np.ndarray
    lengths: np.ndarray

    @cached_property
    def position(self) -> np.ndarray:
        """[step]: its place in its sequence, from 0."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.arange(len(self.values)) - np.repeat(starts, self.lengths)

    def place_of(self, name: str) -> int:
        return [x.name for x in self.columns.covariates].index(name)

    def seen_by(self, target: str) -> np.ndarray:
        """[step, covariate] values as the terms of a target see them."""
        return self._gaps_filled if target in MOVE_TARGETS else self.values

    def getter(self, target: str) -> Get:
        """For `Design.matrix`."""
        values = self.seen_by(target)

        def get(name: str, lag: int) -> np.ndarray:
            earlier = np.roll(values[:, self.place_of(name)], lag)
            return np.where(self.position >= lag, earlier, np.nan)

        return get

    def reached(self, target: str) -> np.ndarray:
        """[step]: whether a target's terms bear on it. No move leads into a first step."""
        if target in MOVE_TARGETS:
            return self.position > 0
        return self.position == 0 if target == "initial" else np.ones(len(self.values), bool)

    def present(self, target: str, text: str) -> np.ndarray:
        """[step]: whether a formula bears on it, and has all its variables there."""
        get = self.getter(target)
        found = self.reached(target)
        for variable in parse_formula(text).variables:
            found = found & ~np.isnan(get(*variable))
        return found

    def acting(self, observed: np.ndarray) -> dict[str, np.ndarray]:
        """For each target, the [step] at which its terms enter the likelihood.

        Args:
            observed: [step, outcome], whether it has a value.
        """
        outcomes = self.columns.outcomes
        found = {x.target: self.present(x.target, x.text) for x in self.columns.by_target()}
        owners = {x: i for x in found if (i := outcome_of(x, outcomes)) is not None}
        counts = observed.copy()
        for target, owner in owners.items():
            counts[:, owner] &= found[target]
        return found | {target: counts[:, owner] for target, owner in owners.items()}

    def in_use(self, acting: dict[str, np.ndarray]) -> np.ndarray:
        """[step, covariate] values that some acting term reads, and NaN elsewhere."""
        used = np.full(self.values.shape, np.nan)
        for target, text, _ in self.columns.by_target():
            for name, lag in parse_formula(text).variables:
                steps = np.flatnonzero(acting[target]) - lag
                place = self.place_of(name)
                used[steps, place] = self.seen_by(target)[steps, place]
        return used

    @cached_property
    def _gaps_filled(self) -> np.ndarray:
        """A step in a gap takes the row that ends the gap. An outcome stays missing."""
        filled = self.values.copy()
        steps = np.arange(len(filled))
        ends = np.repeat(np.cumsum(self.lengths), self.lengths)
        for i, covariate in enumerate(self.columns.covariates):
            if not self.columns.is_response(covariate.name):
                given = np.where(np.isnan(filled[:, i]), len(steps), steps)
                following = np.minimum.accumulate(given[::-1])[::-1]
                filled[:, i] = filled[np.where(following < ends, following, steps), i]
        return filled

"""What a study keeps of its replicates."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhmm.posterior.summaries import Summary

BY_PARAMETER = ("truth", *Summary._fields)
FLAGS = ("switched", "switched_midway", "mislabelled", "not_converged", "failed")

SECONDS = "seconds"  # the one measure that differs from run to run
RANK = "rank of "  # begins the name of a measure that only calibration reads
OUR_MEASURES = re.compile(
    rf"{SECONDS}|accuracy|kappa|calibration_p|(chosen_)?(aic|bic|icl)_\d+"
    rf"|(subjects_(rmse|coverage)_|{RANK}).*"
)


@dataclass(frozen=True, eq=False)
class Scores:
    """Each array has the replicate as its first axis, and can be read as an attribute too.

    Attributes:
        numbers: Those of the replicates.
        parameters: The names of the truth's and the fit's.
        by_parameter: [replicate, parameter] for each of `BY_PARAMETER`. What only the truth has
            lacks an estimate, and what only the fit has lacks a truth.
        flags: Masks, for each of `FLAGS`.
        measures: Any other numbers, by name. NaN is left out of their means.
        reasons: Why the replicate failed, or why one of its measures did. Empty if none did.
    """

    numbers: np.ndarray
    parameters: tuple[str, ...]
    by_parameter: Mapping[str, np.ndarray]
    flags: Mapping[str, np.ndarray]
    measures: Mapping[str, np.ndarray]
    reasons: np.ndarray

    def __getattr__(self, name: str) -> np.ndarray:
        if name in BY_PARAMETER:
            return self.by_parameter[name]
        if name in FLAGS:
            return self.flags[name]
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def of_one(
        cls,
        number: int,
        parameters: Sequence[str],
        table: np.ndarray,
        flags: Mapping[str, Any],
        measures: Mapping[str, float],
        reason: str = "",
    ) -> "Scores":
        """From a [field of `BY_PARAMETER`, parameter] table. Flags that are left out are false."""
        return cls(
            numbers=np.array([number]),
            parameters=tuple(parameters),
            by_parameter=dict(zip(BY_PARAMETER, table[:, None], strict=True)),
            flags={name: np.array([bool(flags.get(name))]) for name in FLAGS},
            measures={name: np.array([x], float) for name, x in measures.items()},
            reasons=np.array([reason], object),
        )

    def with_more(self, measures: Mapping[str, float], reason: str) -> "Scores":
        """Of one replicate, with further measures, and the reason if one of those failed."""
        more = {name: np.array([x]) for name, x in measures.items()}
        reasons = np.array([reason], object)
        return dataclasses.replace(self, measures={**self.measures, **more}, reasons=reasons)

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        """One after another, with NaN for a name that some of them lack."""
        widest_first = sorted(parts, key=lambda x: -len(x.parameters))
        parameters = tuple(dict.fromkeys(name for x in widest_first for name in x.parameters))
        measures = dict.fromkeys(name for x in parts for name in x.measures)
        parts = [x.of_parameters(parameters) for x in parts]
        return cls(
            numbers=np.concatenate([x.numbers for x in parts]),
            parameters=parameters,
            by_parameter={
                name: np.concatenate([x.by_parameter[name] for x in parts]) for name in BY_PARAMETER
            },
            flags={name: np.concatenate([x.flags[name] for x in parts]) for name in FLAGS},
            measures={
                name: np.concatenate([x.measures.get(name, np.full(len(x), np.nan)) for x in parts])
                for name in measures
            },
            reasons=np.concatenate([x.reasons for x in parts]),
        )

    def of_replicates(self, chosen: Any) -> "Scores":
        """`chosen` is a mask, a slice or places."""

        def of(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: x[chosen] for name, x in arrays.items()}

        return Scores(
            numbers=self.numbers[chosen],
            parameters=self.parameters,
            by_parameter=of(self.by_parameter),
            flags=of(self.flags),
            measures=of(self.measures),
            reasons=self.reasons[chosen],
        )

    def of_parameters(self, names: Sequence[str]) -> "Scores":
        if tuple(names) == self.parameters:
            return self
        place_of = {name: i for i, name in enumerate(self.parameters)}
        places = np.array([place_of.get(name, -1) for name in names], int)
        by_parameter = {
            field: np.pad(x, [(0, 0), (0, 1)], constant_values=np.nan)[:, places]
            for field, x in self.by_parameter.items()
        }
        return dataclasses.replace(self, parameters=tuple(names), by_parameter=by_parameter)

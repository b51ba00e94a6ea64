"""A table's outcomes as sequences, with the way back to its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.sequences import Padded, Sequences
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import restored
from jaxhmm.data.tables.labels import Label
from jaxhmm.data.tables.numbers import as_numbers, range_of
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.table import Table
from jaxhmm.data.tables.times import Timeline, in_time_order
from jaxhmm.data.tables.tracks import Track
from jaxhmm.data.tables.variables import Variables
from jaxhmm.errors import InputError, counted, listed
from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.hmm import HMM

MOST_STEPS = 20_000_000


@dataclass(frozen=True, eq=False)
class Dataset:
    columns: Columns
    values: np.ndarray  # [step, column], with the sequences end to end and NaN where missing
    lengths: np.ndarray
    names: list[Label]  # of the sequences
    rows: pd.DataFrame  # the input; a wide table has one row for each of its cells here
    steps: np.ndarray  # of each row
    remarks: tuple[str, ...] = ()
    # Standardised: [step, column] of the designs side by side, or [subject, term] by subject.
    covariates: np.ndarray | None = None
    doubts: tuple[str, ...] = ()  # notices about wild values
    sources: tuple[Path, ...] = ()  # the files that were read, which no output may replace
    variables: np.ndarray | None = None  # [step, covariate] numbers or codes; NaN where missing
    known: np.ndarray | None = None  # [step] states from 0, and -1 where unknown
    subject_names: list[Label] = field(default_factory=list)
    subject_of_sequence: np.ndarray | None = None  # [sequence] places among those names
    intervals: np.ndarray | None = None  # [step] time since the step before, in continuous time

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.columns.outcomes

    @property
    def sequence_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def position_of_step(self) -> np.ndarray:
        """[step]: its place in its sequence, from 0."""
        return np.asarray(np.arange(len(self.values)) - self.starts[self.sequence_of_step])

    @property
    def covariates_by_step(self) -> np.ndarray | None:
        return None if self.columns.by_subject else self.covariates

    @property
    def observed(self) -> np.ndarray:
        """[step, outcome]: whether it has a value."""
        return np.column_stack([~np.isnan(x).all(1) for x in self.by_outcome()])

    def positions(self, track: Track) -> np.ndarray:
        """[step, 2] coordinates, with NaN where they are missing."""
        table = Table(self.rows)
        positions = np.full((len(self.values), 2), np.nan)
        for i, name in enumerate((track.x, track.y)):
            cells = table.cells(name)
            positions[self.steps, i] = as_numbers(cells, self.columns.missing, self.columns.decimal)
        return positions

    def by_outcome(self) -> list[np.ndarray]:
        """Each outcome's [step, column] part of the values."""
        ends = np.cumsum([len(outcome.columns) for outcome in self.outcomes])
        return np.split(self.values, ends[:-1], axis=1)

    def blank_model(self, states: int, initial: str, copies: Any) -> HMM:
        even: Any = np.full((states, states), 1 / states)
        parts = [outcome.blank(states) for outcome in self.outcomes]
        terms = sum(len(x.names) for x in self.columns.designs if x.target == "transition")
        emission = parts[0] if len(parts) == 1 else Independent(parts)
        effects: Any = np.zeros((states, states, terms)) if terms else None
        return HMM(even, emission, even[0] if initial == "estimated" else None, copies, effects)

    def timeline(self) -> Timeline | None:
        """The rows' times, if they can be read so that they give these steps."""
        if not self.columns.time:
            return None
        cells = Table(self.rows).cells(self.columns.time)
        try:
            line = in_time_order(cells, self.sequence_of_step[self.steps], self.columns)
        except InputError:
            return None
        return line if np.array_equal(line.steps, self.steps) else None

    def times(self) -> tuple[str, np.ndarray | None]:
        """A name for the time axis, and each step's time if that is known."""
        line = self.timeline()
        if line is None or len(line.formats) > 1:
            return "step", None
        name = str(self.columns.time)
        times = line.times
        if times.dtype.kind == "m":
            seconds = times.dt.total_seconds()
            unit, size = ("hours", 3600) if seconds.max() > 3600 else ("seconds", 1)
            name = f"{name} ({unit})"
            times = seconds / size
        elif isinstance(times.dtype, pd.DatetimeTZDtype):
            name = f"{name} (UTC)"
            times = times.dt.tz_convert(None)
        elif line.formats == ("",) and times.dtype.kind != "M":  # ordered categories
            return "step", None
        by_step = times.set_axis(self.steps).reindex(range(len(self.values)))
        return name, by_step.interpolate().to_numpy()

    def sequences(self, hidden: np.ndarray | None = None) -> Sequences:
        """For the array functions. The `hidden` steps become missing.

        After the designs' columns, the covariates hold any intervals, and last any subjects.
        """
        values = self.values if hidden is None else np.where(hidden[:, None], np.nan, self.values)
        values = values[:, 0] if values.shape[1] == 1 else values
        parts = [x for x in (self.covariates_by_step, self.intervals) if x is not None]
        if self.subject_of_sequence is not None:
            parts.append(self.subject_of_sequence[self.sequence_of_step])
        covariates = np.column_stack(parts) if parts else None
        known = self.known
        if known is not None and hidden is not None:
            known = np.where(hidden, -1, known)
        return Sequences.end_to_end(values, self.lengths, covariates, known)

    def padded(self, hidden: np.ndarray | None = None) -> Padded:
        """The same with room to spare, so that tables of about one size share their programs."""
        return Padded.of(self.sequences(hidden), more_sequences=not self.columns.by_subject)

    def joined(self, by_step: dict[str, np.ndarray]) -> pd.DataFrame:
        return with_columns(self.rows, {name: x[self.steps] for name, x in by_step.items()})

    def describe(self) -> list[str]:
        shortest, longest = self.lengths.min(), self.lengths.max()
        first = f"{counted(len(self.lengths), 'sequence')} of "
        first += (
            counted(longest, "step")
            if shortest == longest
            else f"{shortest:,} to {longest:,} steps"
        )
        lines = [first + (f", {len(self.values):,} in all." if len(self.lengths) > 1 else ".")]
        for outcome, values in zip(self.outcomes, self.by_outcome(), strict=True):
            absent = np.isnan(values[:, 0])
            if outcome.kind.reads is Reads.LABEL:
                counts = np.bincount(
                    values[~absent, 0].astype(int), minlength=len(outcome.categories)
                )
                pairs = [f"{x} ({n:,})" for x, n in zip(outcome.categories, counts, strict=True)]
                what = f"{counted(len(pairs), 'category', 'categories')}: {listed(pairs, 20)}"
            else:
                what = range_of(values[~absent])
                if len(outcome.columns) > 1:
                    each = zip(outcome.columns, values[~absent].T, strict=True)
                    what = ", ".join(f"{name} {range_of(x)}" for name, x in each)
            lines.append(f"{outcome.name} ({outcome.family}): {what}; {absent.sum():,} missing.")
        lines += self._covariate_lines()
        if self.subject_names:
            lines.append(f"{self.columns.subject}: {counted(len(self.subject_names), 'subject')}.")
        if self.known is not None:
            count = counted((self.known >= 0).sum(), "step")
            lines.append(f"{self.columns.known}: the state is known at {count}.")
        return [*lines, *self.remarks]

    def _covariate_lines(self) -> list[str]:
        columns = self.columns
        if self.covariates is None or not columns.covariates:
            return []
        if self.variables is not None:
            variables = Variables(columns, self.variables, self.lengths)
            used = variables.in_use(variables.acting(self.observed))
        else:
            used = restored(columns.covariates, self.covariates)
            if not columns.by_subject:  # no move leads into a first step
                used[self.starts] = np.nan
        lines = []
        for x, values in zip(columns.covariates, used.T, strict=True):
            what = range_of(values[~np.isnan(values)])
            if x.categories:
                what = f"categories {listed(x.categories)}"
            if not columns.is_outcome(x.name):
                lines.append(f"{x.name} (covariate): {what}.")
        return lines


def with_columns(rows: pd.DataFrame, added: Mapping[str, Any]) -> pd.DataFrame:
    """A copy with more columns. A name that is taken gets `hmm_` in front."""
    result = rows.copy()
    for name, values in added.items():
        while name in result.columns:
            name = f"hmm_{name}"
        result[name] = values
    return result

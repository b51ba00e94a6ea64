"""One covariate's values by step, with the way back to the cells that they came from."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.outliers import wild_value_notice
from jaxhmm.data.tables.table import Cells, matches
from jaxhmm.model.families.family import Reads


@dataclass(frozen=True, eq=False)
class Source:
    """A column that has been read.

    Attributes:
        covariate: With its categories, if it has any.
        cells: The whole column, in the data's own table or in that of the subjects.
        rows: [step] places among the cells. A step in a gap has the row that ends the gap.
        values: [step] numbers or codes of those cells, with NaN where they are empty.
        is_by_sequence: Whether it holds throughout a sequence, and so in its gaps too.
    """

    covariate: Covariate
    cells: Cells
    rows: np.ndarray
    values: np.ndarray
    is_by_sequence: bool = False

    @classmethod
    def read(cls, data: Dataset, covariate: Covariate, cells: Cells, rows: np.ndarray) -> "Source":
        """From the [step] rows of a column. Its other rows may hold anything."""
        columns = data.columns
        distinct, index = np.unique(rows, return_inverse=True)
        chosen = _chosen(cells, distinct)
        covariate = covariate.learn(chosen, columns.missing)
        values = covariate.read(chosen, columns.missing, columns.decimal)
        if np.isinf(values).any():
            chosen.refuse(np.isinf(values), "but a covariate must be finite")
        return cls(covariate, cells, rows, values[index])

    @classmethod
    def of_outcome(cls, data: Dataset, covariate: Covariate, rows: np.ndarray) -> "Source":
        """An outcome under lag(), as it was read."""
        names = [name for outcome in data.outcomes for name in outcome.columns]
        owners = [outcome for outcome in data.outcomes for _ in outcome.columns]
        place = matches(covariate.name, names)[0]
        owner = owners[place]
        categories = owner.categories if owner.kind.reads is Reads.LABEL else ()
        covariate = dataclasses.replace(covariate, categories=categories)
        return cls.without_cells(covariate, rows, data.values[:, place])

    @classmethod
    def without_cells(cls, covariate: Covariate, rows: np.ndarray, values: np.ndarray) -> "Source":
        """For values that may be missing anywhere, so that no cell is ever refused."""
        return cls(covariate, Cells(covariate.name, pd.Series(), str), rows, values)

    def first_given(self, data: Dataset) -> np.ndarray:
        """[sequence]: its first step with a value, or its first step if none has one."""
        return np.lexsort((np.isnan(self.values), data.sequence_of_step))[data.starts]

    def change_within(self, data: Dataset) -> tuple[int, int] | None:
        """Two steps of one sequence with different values, if there are any."""
        first = self.first_given(data)[data.sequence_of_step]
        differs = ~np.isnan(self.values) & (self.values != self.values[first])
        return (int(first[differs.argmax()]), int(differs.argmax())) if differs.any() else None

    def by_sequence(self, data: Dataset) -> "Source":
        """With each sequence's first value at all its steps."""
        first = self.first_given(data)[data.sequence_of_step]
        return Source(self.covariate, self.cells, self.rows[first], self.values[first], True)

    def require(self, steps: np.ndarray) -> None:
        """Refuse an empty cell at any of these steps."""
        if (empty := np.isnan(self.values[steps])).any():
            wrong = np.arange(len(self.cells.values)) == self.rows[steps][empty.argmax()]
            self.cells.refuse(wrong, "but a covariate cannot be missing")

    def doubts(self, steps: np.ndarray) -> list[str]:
        """A notice about wild values at these steps, if there are any. A cell counts once."""
        if self.covariate.categories or not len(steps):
            return []
        rows, first = np.unique(self.rows[steps], return_index=True)
        notice = wild_value_notice(_chosen(self.cells, rows), self.values[steps][first])
        return [notice] if notice else []


def _chosen(cells: Cells, rows: np.ndarray) -> Cells:
    return cells._replace(
        values=cells.values.iloc[rows].reset_index(drop=True), place=lambda i: cells.place(rows[i])
    )

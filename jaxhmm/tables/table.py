"""A table's cells, with the place that each has in the user's file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError, listed, suggestion


class Cells(NamedTuple):
    """One column, or a wide table's columns row by row."""

    name: str
    values: pd.Series
    place: Callable[[int], str]
    separator: str | None = None

    def refuse(self, wrong: np.ndarray, complaint: str) -> NoReturn:
        """Name the first wrong cell."""
        index = int(np.argmax(wrong))
        cell = self.values.iloc[index]
        shown = "empty" if pd.isna(cell) is True or cell == "" else repr(str(cell)[:60])
        raise InputError(f"{self.name} is {shown} at {self.place(index)}, {complaint}")


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns of that name or, if there are none, of that name in another letter case."""
    exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
    folded = name.strip().casefold()
    return exact or [i for i, cell in enumerate(header) if cell.strip().casefold() == folded]


def find_column(name: str, header: Sequence[str]) -> int:
    found = matches(name, header)
    if not found:
        raise InputError(
            f"there is no column {name!r}{suggestion(name, header)}. "
            f"The columns are: {listed([cell for cell in header if cell], 30)}"
        )
    if len(found) > 1:
        raise InputError(f"columns {listed([i + 1 for i in found])} are all named {name!r}")
    return found[0]


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    lines: np.ndarray | None = None  # of each row, if it came from a file
    unit: str = "row"
    separator: str | None = None

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def place(self, row: int) -> str:
        return f"{self.unit} {(self.frame.index if self.lines is None else self.lines)[row]}"

    def cells(self, name: str) -> Cells:
        column = self.frame.iloc[:, find_column(name, self.header)]
        return Cells(name, column.reset_index(drop=True), self.place, self.separator)

    def span(self, first: str, last: str) -> range:
        start, end = (find_column(name, self.header) for name in (first, last))
        if end < start:
            raise InputError(f"--wide needs its first column first, but {last} is left of {first}")
        return range(start, end + 1)

    def cells_across(self, columns: range, name: str) -> Cells:
        def place(index: int) -> str:
            row, column = divmod(index, len(columns))
            return f"{self.place(row)}, column {self.header[columns[column]]}"

        values = pd.Series(self.frame.iloc[:, list(columns)].to_numpy().ravel())
        return Cells(name, values, place, self.separator)

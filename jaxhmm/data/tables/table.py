"""A table's cells, with the place that each has in the user's file."""

import unicodedata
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


def tidied(text: str) -> str:
    """Without stray spaces, or the apostrophe that keeps a spreadsheet from running it."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text


def matches(name: str, header: Sequence[str]) -> list[int]:
    """The columns of that name or, if there are none, of that name in another letter case."""
    wanted = tidied(name)
    cells = list(map(tidied, header))
    exact = [i for i, cell in enumerate(cells) if cell == wanted]
    return exact or [i for i, cell in enumerate(cells) if cell.casefold() == wanted.casefold()]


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
    remarks: tuple[str, ...] = ()

    @property
    def header(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def place(self, row: int) -> str:
        return f"{self.unit} {(self.frame.index if self.lines is None else self.lines)[row]}"

    def cells(self, name: str) -> Cells:
        column = self.frame.iloc[:, find_column(name, self.header)]
        return Cells(name, column.reset_index(drop=True), self.place, self.separator)

    def cells_across(self, columns: Sequence[int], name: str) -> Cells:
        def place(index: int) -> str:
            row, column = divmod(index, len(columns))
            return f"{self.place(row)}, column {self.header[columns[column]]}"

        block = self.frame.iloc[:, list(columns)]
        values = pd.Series(block.to_numpy().ravel())
        first = block.dtypes.iloc[0]
        if isinstance(first, pd.CategoricalDtype) and all(x == first for x in block.dtypes):
            values = values.astype(first)
        return Cells(name, values, place, self.separator)

"""What a column usually holds, against which an odd row stands out."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.tables.numbers import BLANK, PERHAPS_BLANK, is_number
from jaxhmm.data.tables.table import Table, matches

_SAMPLED = 300  # rows that show what a column holds
_COLUMNS_SEEN = 60  # besides those in use and the last
_NUMERALS = "0123456789+-.,:/ "


def _text(cell: Any) -> str:
    text = "" if pd.isna(cell) is True else str(cell).strip()
    return "" if text in BLANK or text.casefold() in PERHAPS_BLANK else text


def _number(text: str) -> float:
    """Leniently, since this only gathers evidence. NaN if it is no number."""
    if not is_number(text):
        return np.nan
    marks = [i for i, character in enumerate(text) if character in ".,"]
    if len(marks) > 1 and text[marks[0]] == text[marks[-1]]:
        marks = []  # all between thousands
    cut = marks[-1] if marks else len(text)
    whole = "".join(x for x in text[:cut].replace("\u2212", "-") if x.isalnum() or x in "+-")
    return float(f"{whole}.{text[cut + 1 :]}" if marks else whole)


class Profile:
    """One column. Whatever needs a pass over all its rows is worked out only on demand.

    The methods' `rows` are the positions of the ordinary rows, by which the column is judged.
    """

    def __init__(self, name: str, values: pd.Series) -> None:
        self.name = name
        self.values = values
        self.is_first = False
        self.is_index = False
        self.is_in_use = False
        self.is_outcome = False
        self._cells = values.array
        self._texts: dict[int, str] = {}

    def text(self, row: Any) -> str:
        """Empty for a missing value."""
        if row not in self._texts:
            self._texts[row] = _text(self._cells[row])
        return self._texts[row]

    def number(self, row: Any) -> float:
        return _number(self.text(row))

    def has_number(self, row: int) -> bool:
        return is_number(self.text(row))

    def rounding(self, row: int) -> float:
        """Half a unit of the last digit that a number shows."""
        shown = self.number(row)
        decimals = len(np.format_float_positional(shown).partition(".")[2])
        return 0.5 * 10.0**-decimals + 1e-9 * abs(shown)

    @cached_property
    def _is_typed(self) -> bool:
        return self.values.dtype.kind in "biufmM"

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[Any]]:
        try:
            index, cells = pd.factorize(self.values, use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # such as lists in the cells
            index, cells = pd.factorize(self.values.map(str), use_na_sentinel=False)
        return index, cells.tolist()

    @cached_property
    def words(self) -> list[str]:
        """The distinct cells that are text, and more than numerals."""
        if self._is_typed:
            return []
        return [x for x in self._distinct[1] if isinstance(x, str) and x.strip(_NUMERALS)]

    @cached_property
    def numbers(self) -> np.ndarray:
        """[row], with NaN where there is no number."""
        if self.values.dtype.kind in "iuf":
            return self.values.to_numpy(float, na_value=np.nan)
        index, cells = self._distinct
        numbers = np.array(pd.to_numeric(pd.Series(cells).map(str), errors="coerce"), float)
        for i in np.flatnonzero(np.isnan(numbers)):
            numbers[i] = _number(_text(cells[i]))
        return np.asarray(numbers[index])

    @property
    def is_odd(self) -> np.ndarray:
        """[row]: empty, or a word in a column that is mostly numbers."""
        odd = self.values.isna().to_numpy()
        if self._is_typed:
            return odd
        sample = self.sample(np.arange(len(odd)))
        is_numeric = sum(map(is_number, sample)) > len(sample) / 2
        return odd | self.values.isin(["", *(self.words if is_numeric else BLANK)]).to_numpy()

    def sample(self, rows: np.ndarray) -> list[str]:
        return [self.text(row) for row in rows[:: len(rows) // _SAMPLED + 1].tolist()]

    def holds_numbers(self, rows: np.ndarray) -> bool:
        """Whether the filled cells among a sample of `rows` are numbers, dates or clock times."""
        filled = [text for text in self.sample(rows) if text]
        return bool(filled) and all(is_number(x) or not x.strip(_NUMERALS + "TZ") for x in filled)

    def is_complete(self, rows: np.ndarray) -> bool:
        return all(self.sample(rows))

    def is_unique(self, rows: np.ndarray) -> bool:
        sample = self.sample(rows)
        return all(sample) and len(set(sample)) == len(sample) > 2

    def is_grouping(self, rows: np.ndarray) -> bool:
        """Whether it names groups of rows, each of which stands together, as subjects do."""
        first = [self.text(row) for row in rows[:_SAMPLED].tolist()]
        if self.is_outcome or not all(first) or len(set(first)) > len(first) / 2:
            return False
        return all(_each_in_one_run(texts) for texts in (first, self.sample(rows)))

    def is_key(self, rows: np.ndarray) -> bool:
        """Whether it names or numbers the rows. A measurement may well be missing in the last."""
        if self.is_outcome:
            return False
        if not all(map(is_number, self.sample(rows))) or self.is_grouping(rows):
            return True
        return bool(np.mean(np.diff(self.numbers[rows]) >= 0) > 0.75)

    def first_runs(self, count: int) -> list[np.ndarray]:
        """The rows of the first few runs of one value."""
        index = self._distinct[0]
        starts = np.flatnonzero(np.diff(index)) + 1
        return np.split(np.arange(len(index)), starts[:count])[:count]


def _each_in_one_run(texts: list[str]) -> bool:
    changes = sum(text != texts[i] for i, text in enumerate(texts[1:]))
    return changes == len(set(texts)) - 1


def profiles(table: Table, wanted: Sequence[str]) -> list[Profile]:
    """Of the table's columns from left to right, after any index that holds text."""
    frame = table.frame
    header = table.header
    used = [matches(name, header) for name in wanted]
    in_use = {i for found in used for i in found}
    columns = []
    for level in range(frame.index.nlevels):
        labels = frame.index.get_level_values(level)
        if labels.dtype.kind == "O":
            columns.append(Profile("", labels.to_series()))
            columns[-1].is_index = columns[-1].is_first = True
    for i in sorted({*range(min(len(header), _COLUMNS_SEEN)), *in_use, len(header) - 1}):
        column = Profile(header[i], frame.iloc[:, i])
        column.is_first = i == 0
        column.is_in_use = i in in_use
        column.is_outcome = i in used[0]
        columns.append(column)
    return columns

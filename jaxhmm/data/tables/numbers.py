"""Cells as numbers, with either decimal mark."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxhmm.data.tables.table import Cells

BLANK = ("", "NA", "NaN", "nan", "#N/A", "<NA>")
# Missing among numbers, but among words they may be categories.
PERHAPS_BLANK = ("na", "n/a", "n.a.", "nan", "null", "missing", ".", "-", "?")


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '\u00a0\u202f]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?", re.A)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def digits_for(size: float, spread: float, least: int) -> int:
    """Significant digits for a number of this size, so that `least` of them are of its spread."""
    if not 0 < spread < abs(size):
        return least if spread else 15
    return min(least + int(np.log10(abs(size) / spread)), 15)


def range_of(values: np.ndarray) -> str:
    """In words, with the digits that tell the ends apart at any offset."""
    if not values.size:
        return "no values"
    low, high = values.min(), values.max()
    digits = digits_for(max(-low, high), high - low, 6)
    # Rounding first keeps the exponent out of numbers such as 1234567.
    return "from " + " to ".join(f"{float(f'{x:.{digits}g}') + 0:.15g}" for x in (low, high))


def distinct_texts(cells: Cells) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the distinct cells, and those as text without stray spaces."""
    index, distinct = pd.factorize(cells.values, use_na_sentinel=False)
    blanks = pd.isna(distinct)
    return index, ["" if x else str(cell).strip() for cell, x in zip(distinct, blanks, strict=True)]


def as_numbers(cells: Cells, missing: Collection[str], decimal: str | None) -> np.ndarray:
    """Floats, and NaN where a cell is missing."""
    if pd.api.types.is_numeric_dtype(cells.values):
        numbers = cells.values.to_numpy(float, na_value=np.nan)
    else:
        index, texts = distinct_texts(cells)
        absent = [x in BLANK or x in missing or x.casefold() in PERHAPS_BLANK for x in texts]
        texts = ["0" if is_absent else x for x, is_absent in zip(texts, absent, strict=True)]
        decimal = _decimal_mark(cells, index, texts, decimal)
        marks = dict.fromkeys(map(ord, ".,' \u00a0\u202f")) | {ord(decimal): ".", 0x2212: "-"}
        numbers = np.where(absent, np.nan, [float(x.translate(marks)) for x in texts])[index]
    codes = np.array(
        [float(x.replace(",", ".")) for x in missing if re.fullmatch(r"-?\d+([.,]\d*)?", x)]
    )
    codes = codes.astype(np.float32) if cells.values.dtype == np.float32 else codes
    return np.where(np.isin(numbers, codes), np.nan, numbers)


def _decimal_mark(cells: Cells, index: np.ndarray, texts: list[str], given: str | None) -> str:
    fits = {
        mark: np.array([pattern.fullmatch(x) is not None for x in texts])
        for mark, pattern in _PATTERNS.items()
        if given in (None, mark)
    }
    possible = [mark for mark in fits if fits[mark].all()]
    if not possible:
        likely = max(fits.values(), key=lambda fit: int(fit[index].sum()))
        if is_number(texts[np.argmin(likely)]):
            cells.refuse(~likely[index], "but the other numbers have another decimal mark")
        cells.refuse(
            ~likely[index], "but must be a number. If that is a missing value, give it to --missing"
        )
    # If both fit, every mark could also be one between thousands, as in 1,234.
    usual, other = (",", ".") if cells.separator == ";" else (".", ",")
    doubtful = np.array([other in x for x in texts])
    if len(possible) == 2 and doubtful.any():
        cells.refuse(
            doubtful[index],
            f"where {other!r} may mark decimals or thousands. Give --decimal . or --decimal ,",
        )
    return usual if usual in possible else possible[0]

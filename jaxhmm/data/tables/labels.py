"""Cells as labels: categories, and the names of sequences."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jaxhmm.data.tables.numbers import BLANK, PERHAPS_BLANK, distinct_texts
from jaxhmm.data.tables.table import Cells, tidied
from jaxhmm.errors import InputError, listed, suggestion

Label = int | str

_WHOLE = re.compile(r"([-+]?(?:0|[1-9]\d{0,17}))(?:\.0+|,00?)?", re.A)
_SHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d{1,9})?[eE]\+0\d", re.A)
_DECIMAL = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?", re.A)


def as_label(cell: Any) -> Label:
    """2, 2.0 and "2,0" are one label, and so are words that differ only in their spaces."""
    text = tidied(str(cell))
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _SCIENTIFIC.fullmatch(text) and value_of(text).is_integer():
        return int(value_of(text))
    return text


def value_of(label: Label) -> float:
    return float(str(label).replace(",", "."))


def is_numeric(label: Label) -> bool:
    return _DECIMAL.fullmatch(str(label)) is not None


def in_order(labels: Iterable[Label]) -> list[Label]:
    """Numbers by value, and then words, with "s2" before "s10"."""

    def key(label: Label) -> tuple[float, list[str]]:
        parts = re.split(r"(\d+)", str(label).casefold())
        return value_of(label) if is_numeric(label) else np.inf, [
            x.zfill(24) if x.isdigit() else x for x in parts
        ]

    return sorted(labels, key=key)


def _spelling(label: Label) -> Any:
    """What labels share if they may be one label spelt in two ways."""
    # As codes, 1.1 and 1.10 are two, but 1.5 and 1,5 are one, and so may 01 and 1 be.
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    if text.isascii() and text.isdigit():
        return int(text)
    return text.replace(",", ".") if is_numeric(text) else text.removesuffix(".")


def found_labels(
    cells: Cells, missing: Collection[str], declared: Sequence[Label] = ()
) -> tuple[np.ndarray, list[Label | None]]:
    """Each cell's index in a list of labels, which has None for a missing value."""
    index, texts = distinct_texts(cells)
    absent = {*BLANK, *map(as_label, missing)} - set(declared)
    return index, [None if label in absent else label for label in map(as_label, texts)]


def check_spellings(cells: Cells, index: np.ndarray, labels: list[Label | None], fix: str) -> None:
    seen: dict[Any, Label] = {}
    for i, label in enumerate(labels):
        if label is not None and (other := seen.setdefault(_spelling(label), label)) != label:
            how = "letter case" if str(label).casefold() == str(other).casefold() else "spelling"
            where = cells.place(int(np.argmax(index == labels.index(other))))
            cells.refuse(
                index == i,
                f"and {str(other)!r} at {where}. They differ only in {how}. Spell them alike{fix}",
            )


def without_doubtful(
    cells: Cells, index: np.ndarray, labels: list[Label | None]
) -> list[Label | None]:
    """Among numbers, a label such as n/a is missing. Among words, only the user can tell."""
    broken = np.array([_SHEET_ERROR.fullmatch(str(x)) is not None for x in labels])
    if broken.any():
        cells.refuse(
            broken[index], "which is a spreadsheet's error. Mend it, or give it to --missing"
        )
    doubtful = np.array([x is not None and str(x).casefold() in PERHAPS_BLANK for x in labels])
    sure = [None if is_doubtful else x for x, is_doubtful in zip(labels, doubtful, strict=True)]
    if doubtful.any() and not all(x is None or is_numeric(x) for x in sure):
        cells.refuse(
            doubtful[index],
            "which may be a category or a missing value. Give it to --missing, or list all the "
            "categories with --categories",
        )
    return sure


def check_all_alike(cells: Cells, index: np.ndarray, labels: list[Label | None]) -> None:
    """A stray word among numeric codes is a note or a slip."""
    is_word = np.array([x is not None and not is_numeric(x) for x in labels])[index]
    numbers = np.array([x is not None and is_numeric(x) for x in labels])[index].sum()
    if 0 < is_word.sum() <= min(3, numbers / 20):
        cells.refuse(
            is_word,
            "among numeric codes. Correct it, give it to --missing, or list all with --categories",
        )


def coded(
    cells: Cells, index: np.ndarray, labels: list[Label | None], categories: Sequence[Label]
) -> np.ndarray:
    """Each cell's place among the categories, or NaN."""
    exact = {label: float(code) for code, label in enumerate(categories)}
    if len(exact) < len(categories):
        raise InputError(f"the categories of {cells.name} list a label twice")
    # Another spelling will do, if it can mean only one category.
    spelt: dict[Any, float] = {}
    for label, code in exact.items():
        spelt[_spelling(label)] = -1 if _spelling(label) in spelt else code
    codes = np.array(
        [np.nan if x is None else exact.get(x, spelt.get(_spelling(x), -1)) for x in labels]
    )
    if (codes == -1).any():
        hint = suggestion(str(labels[int(np.argmax(codes == -1))]), map(str, categories))
        cells.refuse(
            (codes == -1)[index],
            f"which is not one of its categories{hint}: {listed(categories, 20)}. A fit knows "
            "only the categories in its data, or those given to --categories",
        )
    return np.asarray(codes[index])

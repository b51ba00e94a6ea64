"""Refusing further header rows, such as units or a survey's questions."""

import re

import numpy as np

from jaxhmm.data.tables.numbers import is_number
from jaxhmm.data.tables.profiles import Profile
from jaxhmm.data.tables.table import Table
from jaxhmm.errors import InputError

_MOST_HEADER_ROWS = 3  # below the names
_IN_BRACKETS = re.compile(r"[(\[<].*[)\]>]")
_UNIT = re.compile(r"units?|[mµnk]?(s|secs?|m|g|l|v|hz)|cm|min|h|days?|years?|bpm|%|°.?", re.I)
_QUALTRICS = '{"ImportId"'


def refuse_header_rows(table: Table, columns: list[Profile]) -> None:
    """Raise an InputError at a row that describes the columns, and holds no data."""
    columns = [column for column in columns if not column.is_index]
    length = len(table.frame)
    first_sure = min(_MOST_HEADER_ROWS, length // 2)
    ordinary = np.arange(first_sure, length - (length > 5))
    rows = [row for row in (*range(first_sure), length - 1) if row not in ordinary]
    found = [row for row in rows if _describes(columns, row, ordinary)]
    found += _qualtrics_rows(columns)
    if table.lines is None:  # a file's repeats are left out before this
        found += _repeats(columns)
    if found:
        first, *others = sorted(set(found))
        also = f", and so does {table.place(others[0])}" if others else ""
        raise InputError(
            f"{table.place(first)} looks like a second header, such as units or the questions' "
            f"texts{also}. Delete all such rows, so that one row of names is left"
        )


def _qualtrics_rows(columns: list[Profile]) -> list[int]:
    """Its row of import codes, and the questions that stand above that."""
    codes = [word for word in columns[0].words if word.startswith(_QUALTRICS)]
    if not codes:
        return []
    row = int(columns[0].values.isin(codes).to_numpy().argmax())
    return [max(row - 1, 0), row]


def _repeats(columns: list[Profile]) -> list[int]:
    """Rows that repeat the names, as pasted files do. A name may also be a frequent label."""
    if len(columns) < 2 or not all(column.name in column.words for column in columns):
        return []
    is_name = np.array([column.values.isin([column.name]) for column in columns])
    repeats = is_name.all(axis=0)
    if not (is_name == repeats).all(axis=1).any():
        return []
    return [int(row) for row in np.flatnonzero(repeats)[:2]]


def _describes(columns: list[Profile], row: int, ordinary: np.ndarray) -> bool:
    filled = [column for column in columns if column.text(row)]
    if not filled:  # a row of units may have only dashes, for "no unit"
        marks = {str(column.values.iloc[row]).strip() for column in columns}
        return row == 0 and "-" in marks and len(marks) > 1 and columns[0].is_complete(ordinary)
    if any(column.has_number(row) for column in filled):
        return False
    if any(column.text(row) in column.sample(ordinary) for column in filled):
        return False
    signs = {column.text(row): _signs(column, row, ordinary) for column in filled}
    # One word above numbers may be a code for a missing value, unless the row lacks its names.
    lacks_names = any(
        not column.text(row) and column.is_complete(ordinary) for column in columns[:2]
    )
    is_rare = all(column.values.isin([column.text(row)]).mean() <= 1 / 3 for column in filled)
    return is_rare and any(signs.values()) and sum(signs.values()) + lacks_names >= 2


def _signs(column: Profile, row: int, ordinary: np.ndarray) -> int:
    """2 if a cell surely describes its column, 1 if it is unlike the others, and otherwise 0."""
    text = column.text(row)
    others = {other for other in column.sample(ordinary) if other}
    if not others:
        return 0
    if column.holds_numbers(ordinary):
        is_date = not re.search(r"[^\d\W]", text.strip("TZ").replace("T", ""))
        if is_date and text[0].isdigit() and not any(map(is_number, others)):
            return 0
        is_described = _UNIT.fullmatch(text) or _IN_BRACKETS.search(text)
        is_question = text.endswith("?") and " " in text
        return 2 if is_described or is_question or len(text.split()) > 3 else 1
    if text.endswith("?") and " " in text and not any("?" in other for other in others):
        return 2
    name = _plain(column.name)
    is_renamed = len(name) > 1 and name in (_plain(text), *map(_plain, text.split()))
    if is_renamed and not any(name in _plain(other) for other in others):
        return 1 + (name == _plain(text) and text != column.name and " " in text)
    unlike = (
        _IN_BRACKETS.fullmatch(text) and not any(map(_IN_BRACKETS.fullmatch, others)),
        not re.search(r"\d", text) and all(re.search(r"\d", other) for other in others),
        len(text.split()) > max(len(other.split()) for other in others),
    )
    is_sentence = len(text.split()) > 2 + max(len(other.split()) for other in others)
    return any(unlike) + is_sentence


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())

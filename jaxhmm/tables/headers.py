"""Finding a file's header, below any titles, from the columns that the user asked for."""

import difflib
from collections.abc import Sequence

from jaxhmm.errors import InputError
from jaxhmm.tables.table import matches

LINES_SEARCHED = 200


def likeness(row: list[str], wanted: Sequence[str]) -> float:
    """1 for each wanted name that the row holds, and less for a name that it nearly holds."""
    cells = [cell.strip().casefold() for cell in row[:2000]]

    def of(name: str) -> float:
        if matches(name, row):
            return 1
        return 0.5 if difflib.get_close_matches(name.casefold(), cells, 1) else 0

    return sum(map(of, wanted))


def _extent(row: list[str]) -> int:
    """Up to the last filled cell. A title is short, even if it is padded with empty cells."""
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def header_index(rows: list[list[str]], wanted: Sequence[str]) -> int:
    filled = [i for i, row in enumerate(rows) if _extent(row)]
    if not filled:
        raise InputError("the file is empty")
    scores = {i: likeness(rows[i], wanted) for i in filled}
    best = [i for i in filled if scores[i] == max(scores.values())]
    if scores[best[0]] < len(wanted):  # only to name the columns in the error
        usual = sorted(_extent(rows[i]) for i in filled)[len(filled) // 2]
        return next(
            (i for i in [*best, *filled] if _extent(rows[i]) >= usual and i <= filled[0] + 20),
            best[0],
        )
    first, row = best[0], rows[best[0]]
    if len(best) > 1 and _extent(row) < len(row) and _extent(row) < _extent(rows[best[1]]):
        return best[1]  # a title that is just a column's name
    # A wrong name may be a label in the table, which then has rows like it directly above.
    while len(best) > 1 and first > 0 and _extent(rows[first - 1]) == _extent(row) > 1:
        first -= 1
    return first

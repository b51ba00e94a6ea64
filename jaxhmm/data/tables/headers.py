"""Finding a file's header, below any titles, from the columns that the user asked for."""

import difflib
import re
from collections.abc import Sequence

from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError

LINES_SEARCHED = 200


def likeness(row: list[str], wanted: Sequence[str]) -> float:
    """1 for each wanted name that the row holds, and less for a name that it nearly holds."""
    cells = [cell.strip().casefold() for cell in row[:2000]]

    def of(name: str) -> float:
        if matches(name, row):
            return 1
        return 0.5 if difflib.get_close_matches(name.casefold(), cells, 1) else 0

    return sum(map(of, wanted))


def columns_in_use(header: Sequence[str], wanted: Sequence[str], wide: bool) -> set[int]:
    """The positions of the wanted columns. If `wide`, the first two are the ends of a range."""
    found = [matches(name, header) for name in wanted]
    used = {i for positions in found for i in positions}
    if not wide or len(found) < 2 or not (found[0] and found[1]):
        return used
    ends = sorted([found[0][0], found[1][0]])
    stems = [re.sub(r"\d+", "#", name.strip().casefold()) for name in header]
    if stems[ends[0]] != stems[ends[1]]:
        return used.union(range(*ends))
    # Numbered names need not stand in order: t1, t10, t2.
    numbers = [[int(x[:18]) for x in re.findall(r"\d+", name)] for name in header]
    low, high = sorted(numbers[i] for i in ends)
    alike = [i for i, stem in enumerate(stems) if stem == stems[ends[0]]]
    return used.union(i for i in alike if low <= numbers[i] <= high or ends[0] <= i <= ends[1])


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
    first = best[0]
    row = rows[best[0]]
    if len(best) > 1 and _extent(row) < len(row) and _extent(row) < _extent(rows[best[1]]):
        return best[1]  # a title that is just a column's name
    # A wrong name may be a label in the table, which then has rows like it directly above.
    while len(best) > 1 and first > 0 and _extent(rows[first - 1]) == _extent(row) > 1:
        first -= 1
    return first

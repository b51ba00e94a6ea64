"""Reading one sheet of an xlsx workbook. This module is slow to import."""

import contextlib
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from jaxhmm.data.tables.headers import LINES_SEARCHED, columns_in_use, header_index, likeness
from jaxhmm.data.tables.limits import check_cells, check_unpacked, refusing_damage
from jaxhmm.data.tables.rows import Row
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed

MOST_EMPTY_ROWS = 10_000  # between two rows of the table

_LAST_ROW = 1_048_576
_NEAR_COLUMNS = 64  # further right, a column that is empty at the top takes no room
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"

SparseRow = tuple[int, dict[int, str]]  # its number, and its filled cells by column, from 1


class _Sheet(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's own parser, which gives only the cells that the file holds.

    Its public `iter_rows` fills in every empty row and cell, and hides whether an empty cell is a
    formula that was never calculated.
    """

    def __init__(self, book: Any, name: str) -> None:
        super().__init__(
            book[name]._get_source(),
            book[name]._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        # The rows of such formulas, by column.
        self.uncalculated: dict[int, list[int]] = {}
        self.zeros: dict[int, list[int]] = {}
        self.calculated_columns: set[int] = set()

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            stored = element.findtext(VALUE_TAG)
            is_empty_text = stored == "" and element.get("t") == "str"
            if cell["value"] is None and not is_empty_text:
                self.uncalculated.setdefault(cell["column"], []).append(self.row_counter)
            elif stored == "0":
                self.zeros.setdefault(cell["column"], []).append(self.row_counter)
            else:
                self.calculated_columns.add(cell["column"])
        return cell

    def filled_rows(self) -> Iterator[SparseRow]:
        previous = 0
        for number, cells in self.parse():
            if not previous < number <= _LAST_ROW:
                raise ValueError(f"a row numbered {number:,} follows row {previous:,}")
            previous = number
            self.row_dimensions.clear()
            texts = {x["column"]: str(x["value"]) for x in cells if x["value"] is not None}
            if "".join(texts.values()).strip():
                yield number, texts


def sheet_rows(path: Path, wanted: Sequence[str], sheet: str | None, wide: bool) -> list[Row]:
    """The rows from the header on, as wide as the header, and empty ones between them.

    Args:
        path: The workbook.
        wanted: The columns in use, which show the sheet and its header.
        sheet: The sheet's name, or None for the one that has those columns.
        wide: Whether the first two of `wanted` are the ends of a range.
    """
    with path.open("rb") as file:
        if file.read(4) == _OLE_SIGNATURE:
            raise InputError(
                "the workbook is encrypted with a password, or is an old .xls file. Save it as "
                ".xlsx without a password"
            )
        with refusing_damage("an xlsx workbook"), warnings.catch_warnings(action="ignore"):
            with zipfile.ZipFile(file) as archive:
                check_unpacked(sum(entry.file_size for entry in archive.infolist()))
                has_placeholders = _asks_for_calculation(archive)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            with contextlib.closing(book):
                chosen = _Sheet(book, _sheet_name(book, wanted, sheet))
                return _table_rows(chosen, wanted, wide, has_placeholders)


def _asks_for_calculation(archive: zipfile.ZipFile) -> bool:
    """XlsxWriter stores 0 for every formula, and asks the spreadsheet to calculate them all."""
    if "xl/workbook.xml" not in archive.namelist():
        return False
    return re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")) is not None


def _sheet_name(book: Any, wanted: Sequence[str], given: str | None) -> str:
    names = [page.title for page in book.worksheets]
    # openpyxl passes over a sheet whose part is missing, and another might then be read for it.
    parts = book._archive.namelist()
    if "xl/workbook.xml" in parts:
        declared = re.findall(rb"<(?:\w+:)?sheet\s", book._archive.read("xl/workbook.xml"))
        if len(declared) > len(book.sheetnames):
            raise ValueError("a sheet is missing from it")
    if given is not None:
        if not (found := matches(given, names)):
            raise InputError(f"there is no sheet {given!r}. The sheets are: {listed(names)}")
        return str(names[found[0]])

    def score(name: str) -> float:
        head = itertools.islice(_Sheet(book, name).filled_rows(), LINES_SEARCHED)
        return max((likeness(list(cells.values()), wanted) for _, cells in head), default=-1)

    if len(names) == 1:
        return str(names[0])
    scores = {name: score(name) for name in names}
    if len(whole := [name for name in names if scores[name] == len(wanted)]) > 1:
        raise InputError(f"sheets {listed(whole)} all have these columns. Give --sheet")
    return str(max(names, key=scores.__getitem__))


def _table_rows(
    sheet: _Sheet, wanted: Sequence[str], wide: bool, has_placeholders: bool
) -> list[Row]:
    filled = sheet.filled_rows()
    head = list(itertools.islice(filled, LINES_SEARCHED))
    seen = {column for _, cells in head for column in cells}
    columns = sorted(seen.union(range(1, min(max(seen, default=0), _NEAR_COLUMNS))))
    start = header_index([[cells.get(i, "") for i in columns] for _, cells in head], wanted)
    header_row, names = head[start]
    last_named = max(column for column, name in names.items() if name.strip())
    columns = [column for column in columns if column <= last_named]

    rows: list[Row] = []
    for number, cells in itertools.chain(head[start:], filled):
        row = [cells.get(column, "") for column in columns]
        if not "".join(row).strip():
            continue  # only a note in the margin
        if rows and number > rows[-1][0] + 1:
            rows += _empty_rows(rows[-1][0], number)
        rows.append((number, row))
        check_cells(len(rows) * len(columns))

    formulas = dict(sheet.uncalculated)
    if has_placeholders:
        formulas = {
            column: found
            for column, found in sheet.zeros.items()
            if column not in sheet.calculated_columns
        } | formulas
    header = rows[0][1]
    in_use = {columns[i] for i in columns_in_use(header, wanted, wide)}
    if not all(matches(name, header) for name in wanted):  # a name may itself be a formula
        in_use = {column for column, found in formulas.items() if header_row in found}
    _refuse_formulas({i: formulas[i] for i in in_use & formulas.keys()}, header_row)
    return rows


def _empty_rows(above: int, below: int) -> list[Row]:
    if (count := below - above - 1) > MOST_EMPTY_ROWS:
        raise InputError(
            f"row {below} has a cell, but lies {count:,} empty rows below the rest of the table. "
            "Delete that row, or the empty ones"
        )
    return [(number, []) for number in range(above + 1, below)]


def _refuse_formulas(rows_by_column: dict[int, list[int]], header_row: int) -> None:
    cells = [
        (row, column)
        for column, rows in rows_by_column.items()
        for row in rows
        if row >= header_row
    ]
    if cells:
        row, column = min(cells)
        raise InputError(
            f"cell {get_column_letter(column)}{row} (row {row}) is a formula that was never "
            "calculated, so the file lacks its value. Open the workbook in a spreadsheet program, "
            "recalculate it and save it"
        )

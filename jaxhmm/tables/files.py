"""Reading CSV, TSV and xlsx files as people save them.

The columns that the user asked for show which line is the header, and which mark separates cells.
"""

import csv
import difflib
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError, listed
from jaxhmm.tables.table import Table, find_column, matches

MOST_BYTES = 1_000_000_000
MOST_CELLS = 100_000_000

_SEPARATORS = (",", ";", "\t", "|", " ")
_NO_SEPARATOR = "\x1f"
_LINES_SEARCHED = 200
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|mean|average)\s*:?\s*", re.IGNORECASE)

Row = tuple[int, list[str]]  # with its line number


def read_table(
    path: Path, wanted: Sequence[str], *, ragged: bool, sheet: str | None, empty_rows: str | None
) -> Table:
    """`wanted` are the columns in use. In a `ragged` table, rows may stop early."""
    if not path.exists():
        raise InputError("no such file")
    if path.is_dir() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"the data must be a file of at most {MOST_BYTES:,} bytes")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".sav", ".dta", ".rds", ".rda", ".rdata", ".parquet", ".gz"):
        raise InputError(f"{suffix} files cannot be read. Save the table as .csv or .xlsx")
    separator = None
    if suffix in (".xlsx", ".xlsm"):
        rows, unit, ragged = _sheet_rows(path, wanted, sheet), "row", True
    else:
        (separator, rows), unit = _text_rows(path, wanted), "line"
    head = list(itertools.islice(rows, _LINES_SEARCHED))
    start = _header_index([row for _, row in head], wanted)
    header = [cell.strip() for cell in head[start][1]]
    for name in wanted:
        find_column(name, header)
    body = itertools.chain(head[start + 1 :], rows)
    only_wanted = (sum(map(bool, header)) <= len(wanted) and not ragged) or len(header) == 1
    frame, lines = _body(header, body, unit, ragged, empty_rows if only_wanted else "skip")
    table = Table(frame, lines, unit, separator)
    _refuse_totals(table)
    return table


def _likeness(row: list[str], wanted: Sequence[str]) -> float:
    """1 for each wanted name that the row holds, and less for a name that it nearly holds."""
    cells = [cell.strip().casefold() for cell in row[:2000]]

    def of(name: str) -> float:
        if matches(name, row):
            return 1
        return 0.5 if difflib.get_close_matches(name.casefold(), cells, 1) else 0

    return sum(map(of, wanted))


def _header_index(rows: list[list[str]], wanted: Sequence[str]) -> int:
    """The row with the most wanted names. Of several, the fullest is not a title."""
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError("the file is empty")
    return max(range(len(rows)), key=lambda i: _rank(rows[i], wanted))


def _rank(row: list[str], wanted: Sequence[str]) -> tuple[float, int]:
    return _likeness(row, wanted), sum(bool(cell.strip()) for cell in row)


def _text_rows(path: Path, wanted: Sequence[str]) -> tuple[str, Iterator[Row]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text. Save the file as CSV UTF-8") from None
    if "\0" in text[:1000]:
        raise InputError("this is not UTF-8 text. Save the file as CSV UTF-8")
    lines = text[: 2**22].split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]

    def best_header(separator: str) -> tuple[float, bool, int, int]:
        rows = [[cell.strip(' "') for cell in line.split(separator)] for line in lines]
        rows = [_cells_of(line, separator) or row for line, row in zip(lines, rows, strict=True)]
        index = _header_index(rows, wanted)
        likeness, cells = _rank(rows[index], wanted)
        # A title has spaces too, so they separate only if nothing else finds the columns.
        return likeness, separator != " ", max(cells, min(len(rows[index]), 2)), index

    found = {separator: best_header(separator) for separator in _SEPARATORS}
    separator = max(found, key=lambda separator: found[separator][:3])
    *_, cells, index = found[separator]
    if cells == 1:
        # One column: a comma in it is a decimal mark, unless it follows one of R's row names.
        named = re.match(r'"[^"]*"([,;\t ])\S', lines[min(index + 1, len(lines) - 1)])
        separator = named[1] if named else _NO_SEPARATOR
    return separator, _parsed(text, separator, index)


def _cells_of(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return None


def _parsed(text: str, separator: str, skipped: int) -> Iterator[Row]:
    stream = io.StringIO(text)
    for _ in range(skipped):
        stream.readline()
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    try:
        for row in reader:
            spanned = skipped + reader.line_num - line
            if spanned and any(_swallowed_rows(cell, separator, len(row)) for cell in row):
                raise csv.Error
            yield line, row
            line += spanned + 1
    except csv.Error:
        raise InputError(f"line {line} opens a quotation mark that it does not close") from None


def _swallowed_rows(cell: str, separator: str, cells: int) -> bool:
    """Whether a cell of several lines is the rows after a stray quotation mark, and not a note."""
    later = cell.split("\n")[1:]
    return bool(later) and (later[-1] == "" or later[0].count(separator) >= max(cells - 1, 1))


def _sheet_rows(path: Path, wanted: Sequence[str], sheet: str | None) -> Iterator[Row]:
    import openpyxl  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > MOST_BYTES:
            raise InputError(f"the workbook unpacks to more than {MOST_BYTES:,} bytes")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise InputError("this is not an xlsx workbook, or it is damaged") from None

    def rows_of(name: str) -> Iterator[Row]:
        book[name].reset_dimensions()
        for line, row in enumerate(book[name].iter_rows(values_only=True), 1):
            yield line, ["" if cell is None else str(cell) for cell in row]

    def likeness(name: str) -> float:
        head = itertools.islice(rows_of(name), _LINES_SEARCHED)
        return max((_likeness(row, wanted) for _, row in head), default=-1)

    try:
        names = [page.title for page in book.worksheets]
        if sheet is not None and not matches(sheet, names):
            raise InputError(f"there is no sheet {sheet!r}. The sheets are: {listed(names)}")
        if sheet is None:
            scores = {name: likeness(name) for name in names}
            if len(whole := [name for name in names if scores[name] == len(wanted)]) > 1:
                raise InputError(f"sheets {listed(whole)} all have these columns. Give --sheet")
            sheet = max(names, key=scores.__getitem__)
        yield from rows_of(names[matches(sheet, names)[0]])
    finally:
        book.close()


def _body(
    header: list[str], rows: Iterable[Row], unit: str, ragged: bool, empty_rows: str | None
) -> tuple[pd.DataFrame, np.ndarray]:
    kept: list[list[str]] = []
    lines: list[int] = []
    empty: list[int] = []
    while len(header) > 1 and not header[-1]:
        header = header[:-1]
    width, first_name, has_row_names = len(header), header[0], None
    for line, row in rows:
        if not "".join(row).strip():
            # Where all columns are outcomes, such a row may be a step at which all are missing.
            could_be_step = len(row) >= width or width == 1
            quoted = width == 1 and row == [""]
            if quoted or (could_be_step and empty_rows == "missing"):
                kept.append([""] * (width + bool(has_row_names)))
                lines.append(line)
            elif could_be_step and empty_rows is None and kept:
                empty.append(line)
            continue
        if row[0].strip() == first_name and [cell.strip() for cell in row[:width]] == header:
            continue  # files that were pasted together repeat their header
        if has_row_names is None:
            has_row_names = len(row) == width + 1 and bool(row[-1].strip())
        count = width + has_row_names
        if len(row) != count:
            if "".join(row[count:]).strip() or (len(row) < count and not ragged):
                raise InputError(
                    f"{unit} {line} has {len(row)} cells, but the header has {width}. Delete notes "
                    "below the table, and put quotation marks around a cell that has a separator"
                )
            row = (row + [""] * count)[:count]
        kept.append(row)
        lines.append(line)
        if len(kept) * width > MOST_CELLS:
            raise InputError(f"the table is above the limit of {MOST_CELLS:,} cells")
    if not kept:
        raise InputError("the table has a header, but no rows")
    double_spaced = len(lines) > 2 and (np.diff(lines) == 2).all()
    if empty and empty[0] < lines[-1] and not double_spaced:
        raise InputError(
            f"{unit} {empty[0]} is empty, which may be a missing step or nothing. Write NA there, "
            "or give --empty-rows missing or --empty-rows skip"
        )
    frame = pd.DataFrame(kept, dtype=object)
    if has_row_names:
        _check_row_names(frame[0], lines[0], width, unit)
    return frame.set_axis([""] * bool(has_row_names) + header, axis=1), np.array(lines)


def _check_row_names(first: pd.Series, line: int, width: int, unit: str) -> None:
    """R's row names are unique. Other surplus cells, such as decimal commas, shift the columns."""
    if first.isna().any() or not first.is_unique or len(first) < 2:
        raise InputError(f"{unit} {line} has {width + 1} cells, but the header has {width}")


def _refuse_totals(table: Table) -> None:
    first = table.frame.iloc[:, 0]
    if _TOTAL.fullmatch(first.iloc[-1]) and (first == first.iloc[-1]).sum() == 1:
        raise InputError(f"{table.place(len(first) - 1)} holds totals, and not a step. Delete it")

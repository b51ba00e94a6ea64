"""Reading CSV, TSV and xlsx files as people save them."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxhmm.errors import InputError, listed
from jaxhmm.tables.headers import LINES_SEARCHED, header_index, likeness
from jaxhmm.tables.rows import Row, as_rectangle
from jaxhmm.tables.table import Table, matches

MOST_BYTES = 1_000_000_000

_SEPARATORS = (",", ";", "\t", "|", " ")
_NO_SEPARATOR = "\x1f"


def read_table(
    path: Path, wanted: Sequence[str], *, wide: bool, sheet: str | None, empty_rows: str | None
) -> Table:
    """`wanted` are the columns in use, which show where the header is and how it is split."""
    if not path.exists():
        raise InputError("no such file")
    if path.is_dir() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"the data must be a file of at most {MOST_BYTES:,} bytes")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".sav", ".dta", ".rds", ".rda", ".rdata", ".parquet", ".gz"):
        raise InputError(f"{suffix} files cannot be read. Save the table as .csv or .xlsx")
    if suffix in (".xlsx", ".xlsm"):
        return as_rectangle(_sheet_rows(path, wanted, sheet), wanted, None, wide, empty_rows)
    separator, rows, quoted = _text_rows(path, wanted)
    return as_rectangle(rows, wanted, separator, wide, empty_rows, quoted)


def _text_rows(path: Path, wanted: Sequence[str]) -> tuple[str, Iterator[Row], bool]:
    """The separator, the rows from the header on, and whether the next opens with a quote."""
    try:
        text = path.read_text(encoding="utf-8").replace("\ufeff", "")  # pasted files have several
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text. Save the file as CSV UTF-8") from None
    if "\0" in text[:1000]:
        raise InputError("this is not UTF-8 text. Save the file as CSV UTF-8")
    lines = text[: 2**22].split("\n", LINES_SEARCHED)[:LINES_SEARCHED]

    def best_header(separator: str) -> tuple[float, bool, int, int]:
        rows = [_cells_of(line, separator) for line in lines]
        index = header_index(rows, wanted)
        # A title has spaces too, so they separate only if nothing else finds the columns.
        return likeness(rows[index], wanted), separator != " ", len(rows[index]), index

    found = {separator: best_header(separator) for separator in _SEPARATORS}
    separator = max(found, key=lambda separator: found[separator][:3])
    *_, cells, index = found[separator]
    quoted = re.match(r'"[^"]*"([,;\t ])\S', lines[min(index + 1, len(lines) - 1)])
    if cells == 1:
        # One column: a comma in it is a decimal mark, unless it follows one of R's row names.
        separator = quoted[1] if quoted else _NO_SEPARATOR
    return separator, _parsed(text, separator, index), bool(quoted)


def _cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _parsed(text: str, separator: str, skipped: int) -> Iterator[Row]:
    stream = io.StringIO(text)
    for _ in range(skipped):
        stream.readline()
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    line, start = skipped + 1, stream.tell()
    try:
        for row in reader:
            spanned, end = skipped + reader.line_num - line, stream.tell()
            if spanned:
                _check_quoting(text[start:end], separator, len(row))
            yield line, [] if row == [""] and text[start:end].isspace() else row
            line, start = line + spanned + 1, end
    except csv.Error:
        raise InputError(f"line {line} opens a quotation mark that it does not close") from None


def _check_quoting(record: str, separator: str, cells: int) -> None:
    """A record of several lines must be a quoted note, and not rows after a stray mark."""
    lines = record.rstrip("\n").split("\n")
    if len(lines) > 1:
        list(
            csv.reader(io.StringIO(record), delimiter=separator, skipinitialspace=True, strict=True)
        )
        if all(line.count(separator) == cells - 1 for line in lines) and lines[0].endswith('"'):
            raise csv.Error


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

    def score(name: str) -> float:
        head = itertools.islice(rows_of(name), LINES_SEARCHED)
        return max((likeness(row, wanted) for _, row in head), default=-1)

    try:
        names = [page.title for page in book.worksheets]
        if sheet is not None and not matches(sheet, names):
            raise InputError(f"there is no sheet {sheet!r}. The sheets are: {listed(names)}")
        if sheet is None:
            scores = {name: score(name) for name in names}
            if len(whole := [name for name in names if scores[name] == len(wanted)]) > 1:
                raise InputError(f"sheets {listed(whole)} all have these columns. Give --sheet")
            sheet = max(names, key=scores.__getitem__)
        yield from rows_of(names[matches(sheet, names)[0]])
    finally:
        book.close()

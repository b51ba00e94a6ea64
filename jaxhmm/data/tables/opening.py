"""Reading a table from a file: choosing the reader, and splitting text as people save it."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxhmm.data.tables import limits
from jaxhmm.data.tables.headers import LINES_SEARCHED, header_index, likeness
from jaxhmm.data.tables.rows import Row, as_rectangle
from jaxhmm.data.tables.summaries import refuse_rows_that_are_not_steps
from jaxhmm.data.tables.table import Table
from jaxhmm.data.tables.typed_files import KINDS, read_typed
from jaxhmm.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm")
_NOT_READ = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rda", ".rdata", ".sas7bdat", ".por", ".mat"),
    *(".zip", ".tar", ".bz2", ".xz", ".zst", ".7z"),
)
_SEPARATORS = (",", ";", "\t", "|", " ")
_NO_SEPARATOR = "\x1f"


def read_table(
    path: Path,
    wanted: Sequence[str],
    *,
    wide: bool,
    sheet: str | None,
    empty_rows: str | None,
    encoding: str | None = None,
) -> Table:
    """The table in a file, whose suffix tells its kind.

    Args:
        path: The file.
        wanted: The columns in use, which show where the header is and how it is split.
        wide: Whether the first two of `wanted` are the ends of a range of columns.
        sheet: A workbook's sheet, or None for the one that has the columns.
        empty_rows: "missing", "skip", or None to refuse an empty row that may be a step.
        encoding: Of a text file, or None for UTF-8. The other kinds declare their own.
    """
    if not path.exists():
        raise InputError("no such file")
    if path.is_dir() or path.stat().st_size > limits.MOST_BYTES:
        raise InputError(f"the data must be a file of at most {limits.MOST_BYTES:,} bytes")
    suffix = path.suffix.lower()
    packed = Path(path.stem).suffix.lower() if suffix == ".gz" else ""
    if packed in (*_WORKBOOKS, *KINDS, *_NOT_READ):
        raise InputError(f"{packed}.gz files cannot be read. Unpack the file first")
    if suffix in _NOT_READ:
        raise InputError(f"{suffix} files cannot be read. Save the table as .csv or .xlsx")
    if suffix in KINDS:
        table = read_typed(path, KINDS[suffix], empty_rows == "skip")
        refuse_rows_that_are_not_steps(table, wanted)
        return table
    if suffix in _WORKBOOKS:
        from jaxhmm.data.tables.workbooks import sheet_rows  # slow to import

        cells = sheet_rows(path, wanted, sheet, wide)
        return as_rectangle(iter(cells), wanted, None, wide, empty_rows)
    content = _unpacked(path) if suffix == ".gz" else path.read_bytes()
    separator, rows, quoted = _text_rows(_decoded(content, encoding), wanted)
    del content
    return as_rectangle(rows, wanted, separator, wide, empty_rows, quoted)


def _unpacked(path: Path) -> bytes:
    with gzip.open(path) as stream, limits.refusing_damage("a gzip file"):
        # Seeking measures the content without holding it in memory.
        limits.check_unpacked(stream.seek(limits.MOST_BYTES + 1))
        stream.seek(0)
        return stream.read()


def _decoded(content: bytes, encoding: str | None) -> str:
    """With plain line ends."""
    name = encoding or "UTF-8"
    remedy = (
        "Give its encoding, such as --encoding cp1252 (Excel's CSV on Western Windows), --encoding "
        "utf-16 (Excel's Unicode Text) or --encoding mac-roman, or save the file as CSV UTF-8"
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding=name).read()
    except LookupError:
        raise InputError(
            f"--encoding is {name!r}, which is not a known text encoding. Common ones are utf-8, "
            "cp1252, latin-1, utf-16 and mac-roman"
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not {name} text. {remedy}") from None
    except UnicodeError as error:
        raise InputError(
            f"this is not {name} text ({error}). Try --encoding utf-16-le. {remedy}"
        ) from None
    if text[:1000].count("\0") > 1:
        raise InputError(f"this is not {name} text. {remedy}")
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise InputError(f"line {line} has a zero byte, so the file is damaged or is not text")
    return text.replace("\ufeff", "")  # pasted files have several


def _text_rows(text: str, wanted: Sequence[str]) -> tuple[str, Iterator[Row], bool]:
    """The separator, the rows from the header on, and whether the next opens with a quote."""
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
    line = skipped + 1
    start = stream.tell()
    try:
        for row in reader:
            spanned = skipped + reader.line_num - line
            end = stream.tell()
            if spanned:
                _check_quoting(text[start:end], separator, len(row))
            yield line, [] if row == [""] and text[start:end].isspace() else row
            line = line + spanned + 1
            start = end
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

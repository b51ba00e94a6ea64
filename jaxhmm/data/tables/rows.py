"""Which of a file's rows are steps, and which cell belongs to which column."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxhmm.data.tables.limits import check_cells
from jaxhmm.data.tables.numbers import BLANK, PERHAPS_BLANK, is_number
from jaxhmm.data.tables.summaries import refuse_rows_that_are_not_steps
from jaxhmm.data.tables.table import Table, find_column
from jaxhmm.errors import InputError, counted

_SAMPLED = 200  # rows that show what a column holds

Row = tuple[int, list[str]]  # with its line number


def as_rectangle(
    rows: Iterator[Row],
    wanted: Sequence[str],
    separator: str | None,
    wide: bool,
    empty_rows: str | None,
    quoted: bool = False,
) -> Table:
    """`rows` begin with the header. A sheet has no `separator`."""
    unit = "line" if separator else "row"
    header_line, names = next(rows)
    header = [cell.strip() for cell in names]
    while len(header) > 1 and not header[-1]:
        header.pop()
    for name in wanted:
        find_column(name, header)
    remarks = [f"The header is at {unit} {header_line}."] * (header_line > 1)

    body = []
    empty = []
    for line, row in rows:
        is_quoted_blank = separator is not None and row == [""] and len(header) == 1
        if is_quoted_blank or "".join(row).strip():
            body.append((line, row))
        elif separator is None or len(row) >= len(header) or len(header) == 1:
            empty.append(line)
        check_cells(len(body) * len(header))
    body = _without_headers(body, header, unit, remarks)
    if not body:
        raise InputError("the table has a header, but no rows")
    if separator and _has_row_names(body, len(header), separator == "," and not quoted):
        header = ["", *header]
        remarks.append("The first cell of each row was taken as its name, as R writes it.")
    _drop_notes(body, header, unit, remarks)
    _even_out(body, len(header), separator, wide)
    frame = pd.DataFrame([row for _, row in body], dtype=object).set_axis(header, axis=1)
    lines = np.array([line for line, _ in body])
    refuse_rows_that_are_not_steps(Table(frame, lines, unit), wanted)

    # Where all columns are outcomes, an empty row may be a step at which all are missing.
    inner = [line for line in empty if line < body[-1][0]]
    if empty_rows == "missing":
        all_lines = np.sort(np.r_[lines, np.array(inner, int)])
        frame = frame.set_axis(lines).reindex(all_lines, fill_value="").reset_index(drop=True)
        lines = all_lines
    elif empty_rows is None and not wide and sum(map(bool, header)) <= len(wanted):
        double_spaced = len(body) > 2 and (np.diff(lines) == 2).all()
        if (doubtful := [line for line in inner if line > body[0][0]]) and not double_spaced:
            raise InputError(
                f"{unit} {doubtful[0]} is empty, which may be a missing step or nothing. Write NA "
                "there, or give --empty-rows missing or --empty-rows skip"
            )
    return Table(frame, lines, unit, separator, tuple(remarks))


def _holds_numbers(rows: list[Row], column: int) -> bool:
    cells = [
        row[column].strip() for _, row in rows[:: len(rows) // _SAMPLED + 1] if column < len(row)
    ]
    return any(map(is_number, cells)) and not any(map(_is_word, cells))


def _is_word(cell: str) -> bool:
    return not (cell in BLANK or cell.casefold() in PERHAPS_BLANK or is_number(cell))


def _without_headers(
    body: list[Row], header: list[str], unit: str, remarks: list[str]
) -> list[Row]:
    """Pasted files repeat their header. But a label may also be its column's name."""
    repeats = {
        line
        for line, row in body
        if row[0].strip() == header[0] and [x.strip() for x in row[: len(header)]] == header
    }
    if not repeats:
        return body
    others = [(line, row) for line, row in body if line not in repeats]
    if any(not is_number(name) and _holds_numbers(others, i) for i, name in enumerate(header)):
        remarks.append(f"Left out: {counted(len(repeats), 'repeat')} of the header.")
        return others
    is_label = any(
        x.strip() == name for _, row in others for x, name in zip(row, header, strict=False)
    )
    if not is_label and (len(header) > 1 or len(repeats) < len(body) / 50):
        raise InputError(
            f"{unit} {min(repeats)} repeats the header. Delete it or, if it holds data, rename a "
            "column"
        )
    return body


def _has_row_names(body: list[Row], width: int, may_be_split: bool) -> bool:
    if len(body) < 2 or any(len(row) != width + 1 or not row[-1].strip() for _, row in body):
        return False
    # Unquoted decimal commas add a cell too, and leave only digits in it.
    splits_numbers = (
        may_be_split
        and width > 1
        and any(
            all(row[i].isdigit() and row[i - 1].lstrip("-").isdigit() for _, row in body)
            for i in range(2, width + 1)
        )
    )
    return len({row[0] for _, row in body}) == len(body) and not splits_numbers


def _drop_notes(body: list[Row], header: list[str], unit: str, remarks: list[str]) -> None:
    """Drop notes below the table, which would pass for steps."""
    if len(body) < 4:
        return
    inner = body[1 : max(len(body) - 5, 3)]
    numbered = _holds_numbers(inner, 0)

    def is_note(row: list[str]) -> bool:
        alone = len(header) > 1 and not "".join(row[1:]).strip() and _is_word(row[0].strip())
        return alone and (
            numbered or (" " in row[0].strip() and all(row[0] != x[0] for _, x in body[:-1]))
        )

    while len(body) > 4 and is_note(body[-1][1]):
        remarks.append(f"Left out: the note at {unit} {body.pop()[0]}.")


def _even_out(body: list[Row], width: int, separator: str | None, wide: bool) -> None:
    """In a sheet every cell has its place. In text, a row of another width has slipped."""
    for line, row in body:
        if len(row) != width:
            if separator and ("".join(row[width:]).strip() or (len(row) < width and not wide)):
                raise InputError(
                    f"line {line} has {counted(len(row), 'cell')}, but the header has {width}. Put "
                    "quotation marks around a cell that holds a separator or a decimal comma"
                )
            row[:] = (row + [""] * width)[:width]

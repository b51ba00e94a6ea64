"""Files that appear whole or not at all."""

import contextlib
import io
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd

Rows = pd.DataFrame | Iterable[pd.DataFrame]  # a table, whole or in blocks of rows

_FORMULA = re.compile(r"\s*(?!([-+]?[\d.,]+([eE][-+]?\d+)?|[-+]+)\s*$)[=+\-@]")
_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only once it is whole."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        scratch.unlink(missing_ok=True)


def scratch_files(folder: Path, names: str) -> list[Path]:
    """What `replacing` left in a killed run, for files whose names match the pattern `names`."""
    matches = {path: _SCRATCH.fullmatch(path.name) for path in folder.glob(".*.partial")}
    return [path for path, match in matches.items() if match and re.fullmatch(names, match[1])]


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a label that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(target: Path | IO[Any], table: Rows, digits: int | None = None) -> None:
    """Write UTF-8 with plain line ends, on every system.

    Args:
        target: A path, or an open file such as standard output.
        table: Its index is left out.
        digits: Significant digits. By default, as many as give each number back exactly.
    """
    if isinstance(target, Path):
        with replacing(target) as scratch, scratch.open("wb") as file:
            write_csv(file, table, digits)
        return
    if isinstance(target, io.TextIOWrapper):  # which has its own encoding and line ends
        target.flush()
        target = target.buffer
    form = None if digits is None else f"%.{digits}g"
    for number, block in enumerate([table] if isinstance(table, pd.DataFrame) else table):
        _without_formulas(block).to_csv(
            target,
            header=number == 0,
            index=False,
            float_format=form,
            encoding="utf-8",
            lineterminator="\n",
        )
    target.flush()


def _without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    table = table.rename(columns=_as_text)
    for i, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(i, table.iloc[:, i].astype(object).map(_as_text).to_numpy(object))
    return table

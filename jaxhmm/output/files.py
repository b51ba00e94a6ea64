"""Files that appear whole or not at all."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

_FORMULA = re.compile(r"\s*(?!([-+]?[\d.,]+([eE][-+]?\d+)?|[-+]+)\s*$)[=+\-@]")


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


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a label that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(target: Path | TextIO, table: pd.DataFrame, digits: int | None = None) -> None:
    table = table.rename(columns=_as_text)
    for i, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(i, table.iloc[:, i].astype(object).map(_as_text).to_numpy(object))
    form = None if digits is None else f"%.{digits}g"
    with replacing(target) if isinstance(target, Path) else contextlib.nullcontext(target) as file:
        table.to_csv(file, index=False, float_format=form)

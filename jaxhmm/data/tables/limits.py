"""Refusing files that are too large, or damaged."""

import contextlib
from collections.abc import Iterator

from jaxhmm.errors import InputError

MOST_BYTES = 1_000_000_000
MOST_CELLS = 100_000_000

_BLOCK = 50_000  # rows


def check_unpacked(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"the file unpacks to more than the limit of {MOST_BYTES:,} bytes")


def blocks_of(rows: int) -> list[slice]:
    """For work on a long table that would otherwise make several copies of it."""
    return [slice(first, first + _BLOCK) for first in range(0, rows, _BLOCK)]


def check_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(f"the table is above the limit of {MOST_CELLS:,} cells")


@contextlib.contextmanager
def refusing_damage(kind: str) -> Iterator[None]:
    """Report a reader's failure as the file's. `kind` is such as "a Stata file"."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the readers raise errors of every class on damaged bytes
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"this is not {kind}, or it is damaged ({cause}). Save or copy it again"
        ) from None

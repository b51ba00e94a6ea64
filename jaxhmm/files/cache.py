"""Looking after JAX's cache of compiled programs, without importing JAX."""

import contextlib
import glob
import importlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

MOST_BYTES = 2**29

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_LIMIT = "JAX_COMPILATION_CACHE_MAX_SIZE"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")
_ZSTANDARD_HEADER = b"\x28\xb5\x2f\xfd"


def use_cache(folder: Path) -> None:
    """Have JAX keep its programs in `folder`, unless the user has chosen a folder of their own."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if _FOLDER in os.environ:
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home only costs time
        return
    os.environ[_FOLDER] = str(folder)
    # JAX would keep to a limit itself, but needs file locks for that, which a home may lack.
    limit = os.environ.pop(_LIMIT, str(MOST_BYTES))
    if limit.isdecimal():  # -1 means no limit
        with contextlib.suppress(OSError):  # another run may be trimming too
            _trim(folder, int(limit))


def _trim(folder: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    entries = {path: path.stat() for path in folder.glob("*-cache")}
    last_used = {path: max(about.st_atime, about.st_mtime) for path, about in entries.items()}
    total = 0
    for path in sorted(entries, key=last_used.__getitem__, reverse=True):
        total += entries[path].st_size
        if total > most_bytes:
            path.unlink()


def remove_damaged_entries_when_met() -> None:
    """JAX warns of an entry that a kill cut short, but never replaces it.

    The warning comes just before JAX compiles the program again. If the entry is removed then,
    JAX stores a whole one, and there is nothing to warn of.
    """
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        unreadable = _UNREADABLE.match(str(message))
        if not (unreadable and _remove_damaged(unreadable[1])):
            show(message, *arguments, **options)

    warnings.showwarning = remove_or_show
    warnings.filterwarnings("always", _UNREADABLE.pattern)  # or a repeat would not reach it


def _remove_damaged(program: str) -> bool:
    """Whether any entry of the program with this name was damaged, and is now gone."""
    if not os.environ.get(_FOLDER):
        return False
    removed = False
    for path in Path(os.environ[_FOLDER]).glob(f"{glob.escape(program)}-*-cache"):
        with contextlib.suppress(OSError):
            if _is_damaged(path.read_bytes()):
                path.unlink()
                removed = True
    return removed


def _is_damaged(entry: bytes) -> bool:
    """JAX compresses an entry with Zstandard if that is installed, and otherwise with zlib."""
    is_zstandard = entry.startswith(_ZSTANDARD_HEADER)
    for library in ("compression.zstd", "zstandard") if is_zstandard else ("zlib",):
        try:
            importlib.import_module(library).decompress(entry)
        except ImportError:
            continue
        except Exception:  # each library has an error of its own
            return True
    return False

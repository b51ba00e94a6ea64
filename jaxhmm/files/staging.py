"""Replacing several files of a folder, all or nothing.

The new files are first written to a hidden staging folder, with a list of the moves to come. The
old files then move out, and only after that do the new ones move in, so the two never mix. The
last move completes the change. Until then it can be undone, by this run or by the next.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock

from jaxhmm.errors import InputError
from jaxhmm.files import record
from jaxhmm.files.locks import has_locks
from jaxhmm.files.writing import Rows, write_csv, write_whole

_STAGING = ".jaxhmm-staging"
_LOCK = ".jaxhmm-lock"
_MOVES = "moves.json"

Contents = Mapping[str, bytes | Rows]


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Make the folder, keep other runs out of it, and undo what a killed run left half done."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if has_locks(folder):
                stack.enter_context(filelock.FileLock(folder / _LOCK).acquire(blocking=False))
                if os.name == "posix":  # on Windows, filelock removes the file itself
                    stack.callback((folder / _LOCK).unlink, missing_ok=True)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {folder}. Wait for it") from None
        except OSError as error:
            raise OSError(f"cannot write to {folder}: {error.strerror or error}") from None
        _settle(folder)
        yield


def recover(folder: Path) -> None:
    """Put the old files back, if a run was killed while it replaced them."""
    if (folder / _STAGING).exists():
        with writing_to(folder):
            pass


def replace_files(folder: Path, old: Collection[str], new: Contents, main: str) -> None:
    """Put new files in place of old ones, and record them. Call it inside `writing_to`.

    Args:
        folder: Where the files are.
        old: The names of the files to replace or remove.
        new: Each new file's content, by name. A table is written as CSV.
        main: The file that leaves first and arrives last. When it is there, so are the others.
    """
    staging = folder / _STAGING
    leaving = sorted(old, key=lambda name: name != main)
    if os.path.lexists(folder / record.NAME):
        leaving.append(record.NAME)
    arriving = [record.NAME, *sorted(new, key=lambda name: name == main)]
    try:
        (staging / "old").mkdir(parents=True)
        (staging / "new").mkdir()
        checksums = {name: _stage(staging / "new" / name, new[name]) for name in new}
        checksums[record.NAME] = _stage(staging / "new" / record.NAME, record.as_bytes(checksums))
        write_whole(staging / _MOVES, json.dumps({"leaving": leaving, "arriving": checksums}))
        for name in leaving:
            _move(folder / name, staging / "old" / name)
        for name in arriving:
            _move(staging / "new" / name, folder / name)
    except OSError as error:
        raise OSError(f"cannot write to {folder}: {error.strerror or error}") from None
    finally:
        _settle(folder)


def _stage(path: Path, content: bytes | Rows) -> str | None:
    """Write a file through to the disk, and give its checksum."""
    with path.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            write_csv(file, content)
        file.flush()
        os.fsync(file.fileno())
    return record.checksum(path)


def _move(source: Path, target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target} is in the way of {source}. Move it, and try again")
    try:
        source.replace(target)
    except OSError as error:  # as when a spreadsheet on Windows has the file open
        raise OSError(f"cannot move {source}: {error.strerror or error}") from None


def _settle(folder: Path) -> None:
    """Undo the moves, unless all were made. Then remove the staging folder."""
    staging = folder / _STAGING
    if any(path.is_symlink() for path in (staging, staging / "old", staging / "new")):
        raise InputError(f"{staging} is, or holds, a link that jaxhmm did not make. Remove it")
    if (staging / _MOVES).exists():
        if any((staging / "new").iterdir()):
            _undo(folder, staging)
        (staging / _MOVES).unlink()
    if staging.exists():
        shutil.rmtree(staging)


def _undo(folder: Path, staging: Path) -> None:
    """Safe to repeat, since it may itself be interrupted."""
    try:
        moves = json.loads((staging / _MOVES).read_bytes())
        arriving = dict(moves["arriving"])
        set_aside = sorted(os.listdir(staging / "old"), key=moves["leaving"].index)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{staging / _MOVES} is damaged. Take the earlier files from {staging / 'old'}, and "
            f"remove {staging}"
        ) from None
    for name in os.listdir(folder):
        has_arrived = name in arriving and not (staging / "new" / name).exists()
        if has_arrived and record.checksum(folder / name) == str(arriving[name]):
            _move(folder / name, staging / "new" / name)
    for name in reversed(set_aside):
        _move(staging / "old" / name, folder / name)

"""The record of which files jaxhmm wrote to a folder, which tells them from the user's own."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from jaxhmm.errors import InputError

NAME = ".jaxhmm-files.json"
FORMAT_VERSION = 1


def checksum(path: Path) -> str | None:
    """A file's SHA-256. None for a link, a folder or nothing, none of which jaxhmm writes."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_bytes(checksums: Mapping[str, str | None]) -> bytes:
    """The content of a record of these files, by name."""
    return json.dumps({"format_version": FORMAT_VERSION, "sha256": checksums}, indent=1).encode()


def recorded_files(folder: Path) -> dict[str, bool] | None:
    """For each recorded file that the folder still holds, whether it is as it was written.

    None if the folder has no record that can be read.
    """
    try:
        record = json.loads((folder / NAME).read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
        checksums = {} if is_newer else dict(record["sha256"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise InputError(f"{folder} was written by a newer jaxhmm. Choose another folder")
    # The names come from the folder, so that no record can point outside it.
    return {
        path.name: checksum(path) == str(checksums[path.name])
        for path in folder.iterdir()
        if path.name in checksums
    }

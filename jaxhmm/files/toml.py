"""Reading the TOML files of designs and models."""

import json
import tomllib
from pathlib import Path
from typing import Any

from jaxhmm.errors import InputError

MOST_BYTES = 20_000_000

Level = bool | int | float | str  # of a design's factor


def level_text(level: Level) -> str:
    """As TOML and the command line spell it."""
    return json.dumps(level) if isinstance(level, bool) else str(level)


def read_toml_text(path: Path) -> str:
    if not path.exists():
        raise InputError("no such file")
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise InputError(f"this must be a TOML file of at most {MOST_BYTES:,} bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("this must be saved as UTF-8 text") from None


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is not valid TOML: {error}") from None

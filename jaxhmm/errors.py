"""The exception and the warning that jaxhmm raises on purpose, and words for their messages."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

Choice = TypeVar("Choice")


class InputError(ValueError):
    """A model, prior, data set, design or folder that cannot be used. The message says why."""


class FitWarning(UserWarning):
    """A fit finished, but its result needs care."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), list(by_folded), 1)
    return f" (did you mean {by_folded[close[0]]}?)" if close else ""


def listed(items: Sequence[Any], most: int = 10) -> str:
    shown = ", ".join(str(item)[:60] for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def one_of(name: str, value: Choice, choices: Sequence[Any]) -> Choice:
    if value not in choices:
        allowed = listed([repr(choice) for choice in choices if choice is not None])
        raise InputError(f"{name} is {value!r}, but must be one of {allowed}")
    return value

"""A formula's text as names, numbers, labels and symbols."""

import math
import re
from typing import NamedTuple

from jaxhmm.errors import InputError

MOST_CHARACTERS = 5000
MOST_TOKENS = 500
MOST_DEPTH = 40

_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"
_TOKEN = re.compile(
    r"(?P<quoted>`(?:[^`]|``)+`)"
    r"""|(?P<label>"[^"]*"|'[^']*')"""
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{_NAME})"
    r"|(?P<symbol>\*\*|[<>=!]=|[-+*/^:(),|<>=])"
    r"|(?P<other>\S)"
)
BACKTICKS = "Put a column's name in backticks if it has spaces or symbols, as in `dose (mg)`"


class Token(NamedTuple):
    kind: str  # "name", "number", "label" or "symbol"
    text: str  # without backticks or quotation marks


def symbol(text: str) -> Token:
    return Token("symbol", text)


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if re.fullmatch(_NAME, name) else "`" + name.replace("`", "``") + "`"


def tokenize(text: str) -> list[Token]:
    """The tokens of the right side of a formula. Their parentheses are balanced."""
    tokens = [_token(str(found.lastgroup), found[0]) for found in _TOKEN.finditer(text)]
    if len(tokens) > MOST_TOKENS:
        raise InputError(f"it has more than {MOST_TOKENS} names, numbers and symbols")
    depth = 0
    for token in tokens:
        depth += _change_of_depth(token)
        if depth < 0:
            raise InputError("a ) has no ( before it")
        if depth > MOST_DEPTH:
            raise InputError(f"it is nested more than {MOST_DEPTH} deep")
    if depth:
        raise InputError("a ( is never closed")
    return tokens


def closing(tokens: list[Token], opening: int) -> int:
    """The place of the parenthesis that closes the one at `opening`."""
    depth = 1
    place = opening
    while depth:
        place += 1
        depth += _change_of_depth(tokens[place])
    return place


def _change_of_depth(token: Token) -> int:
    return (token == symbol("(")) - (token == symbol(")"))


def _token(kind: str, text: str) -> Token:
    if kind == "other":
        if text in "`\"'":
            raise InputError(f"a {text} is never closed")
        raise InputError(f"{text!r} has no meaning among the terms. {BACKTICKS}")
    if kind == "quoted":
        return Token("name", text[1:-1].replace("``", "`"))
    if kind == "label":
        return Token(kind, text[1:-1])
    if kind == "number":
        if not math.isfinite(float(text)):
            raise InputError(f"the number {text[:20]} is too large")
        return Token(kind, repr(float(text)).removesuffix(".0"))
    return Token(kind, "**" if text == "^" else text)  # R's power

"""Expanding + - : * / and ** into terms. formulaic does this, on placeholders for the factors."""

import ast
import re

from jaxhmm.errors import InputError
from jaxhmm.model.formulas.tokens import BACKTICKS

MOST_PRODUCTS = 5000
MOST_FACTORS = 6

NO_INTERCEPT = "the intercept cannot be removed, because it is each state's own parameter"
_UNREADABLE = f"its terms cannot be read. Is a + missing, or one too many? {BACKTICKS}"


def expanded(words: list[str]) -> list[tuple[int, ...]]:
    """The terms without the intercept, main effects first.

    Args:
        words: Symbols, numbers, and f0, f1, ... for the factors.

    Returns:
        The numbers of each term's factors.
    """
    text = " ".join(words)
    if re.fullmatch(r"(f\d+|1)( \+ (f\d+|1))*", text):  # spares the import, which is slow
        return [(int(word[1:]),) for word in dict.fromkeys(words) if word.startswith("f")]
    try:
        tree = ast.parse(text.replace(":", "*"), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(_UNREADABLE) from None
    _most_terms(tree)

    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    try:
        parsed = DefaultFormulaParser().get_terms(text).root
    except FormulaicError:
        raise InputError(_UNREADABLE) from None
    terms = [tuple(int(x.expr[1:]) for x in term.factors if x.expr != "1") for term in parsed]
    if () not in terms:
        raise InputError(NO_INTERCEPT)
    if max(map(len, terms)) > MOST_FACTORS:
        raise InputError(f"an interaction may have at most {MOST_FACTORS} factors")
    return sorted(filter(None, terms), key=len)


def _most_terms(node: ast.expr) -> int:
    """A bound on the work of expanding, which grows exponentially with the text."""
    match node:
        case ast.Name() | ast.Constant(1):
            count = 1
        case ast.Constant(0):
            raise InputError(NO_INTERCEPT)
        case ast.UnaryOp(_, operand):
            count = _most_terms(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            count = _most_terms(left) + _most_terms(right)
        case ast.BinOp(left, ast.Mult() | ast.Div(), right) if not _has_number(left, right):
            count = (_most_terms(left) + 1) * (_most_terms(right) + 1) - 1
        case ast.BinOp(ast.Name(), ast.Pow(), _):
            # R would silently take x^2 for x.
            raise InputError("outside I(), a power crosses terms. For a square, write I(x**2)")
        case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))) if 1 <= power <= MOST_FACTORS:
            count = _most_terms(left) ** power
        case ast.Constant() | ast.BinOp() | ast.Compare():
            raise InputError("arithmetic and comparisons go inside I(), as in I(2 * x) or I(x > 0)")
        case _:
            raise InputError(_UNREADABLE)
    if count > MOST_PRODUCTS:
        raise InputError("it expands to too many terms")
    return count


def _has_number(*nodes: ast.expr) -> bool:
    """R would silently take 1/x for x."""
    return any(isinstance(node, ast.Constant) for node in nodes)

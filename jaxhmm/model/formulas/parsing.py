"""From "TARGET ~ TERMS" to a formula's terms."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jaxhmm.errors import InputError
from jaxhmm.model.formulas.algebra import expanded
from jaxhmm.model.formulas.expressions import Column
from jaxhmm.model.formulas.factors import MOST_COLUMNS, Factor, parse_factor
from jaxhmm.model.formulas.tokens import MOST_CHARACTERS, Token, closing, symbol, tokenize


class Term(NamedTuple):
    factors: tuple[Factor, ...]
    is_shared: bool  # by all states

    @property
    def label(self) -> str:
        return ":".join(factor.label for factor in self.factors)


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes:
        target: Its left side as it was typed, without backticks.
        terms: Main effects first, and without the intercept.
        subject: The column of (1 | id), if it has that term.
    """

    target: str
    terms: tuple[Term, ...]
    subject: str | None

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(x for term in self.terms for x in term.factors))

    @property
    def variables(self) -> tuple[tuple[str, int], ...]:
        """The (column, lag) pairs that it reads. An earlier deviation needs that step's mean."""
        pairs = [x for factor in self.factors for x in factor.variables]
        of_mean = [x for factor in self.factors if factor.kind != "ar" for x in factor.variables]
        for order in (x.variables[0][1] for x in self.factors if x.kind == "ar"):
            pairs += [(name, lag + order) for name, lag in of_mean]
        return tuple(dict.fromkeys(pairs))


@contextlib.contextmanager
def naming_formula(text: str) -> Iterator[None]:
    """An error about a formula begins with its text."""
    try:
        yield
    except InputError as error:
        shown = text if len(text) <= 100 else text[:97] + "..."
        raise InputError(f"in the formula {shown!r}, {error}") from None


@functools.lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    """Parse "TARGET ~ TERMS". Nothing in the text is run.

    Raises:
        InputError: If it holds anything but the listed terms, or is too large.
    """
    with naming_formula(text):
        left, right = _sides(text)
        atoms: list[_Atom] = []
        target = re.sub("`(`?)", r"\1", left)
        words = _with_placeholders(tokenize(right), False, atoms, target)
        products = [[atoms[i] for i in term] for term in expanded(words)]
        _check_used(atoms, products)
        subjects = [x[0] for x in products if len(x) == 1 and isinstance(x[0], str)]
        if len(subjects) > 1:
            raise InputError(
                f"{subjects[0]} and {subjects[1]} both name subjects, but a model has one such "
                "column"
            )
        terms = [_term(x) for x in products if len(x) > 1 or not isinstance(x[0], str)]
        _check_terms(terms)
        return Formula(target, tuple(terms), subjects[0] if subjects else None)


def added(texts: Sequence[str]) -> str:
    """One formula with the terms of several for the same target."""
    if len(texts) == 1:
        return texts[0]
    rights = [_sides(text)[1] for text in texts]
    # A subtraction concerns only its own formula.
    parts = [f"(1 + {x})" if symbol("-") in tokenize(x) else x for x in rights]
    return f"{_sides(texts[0])[0]} ~ {' + '.join(parts)}"


_Atom = tuple[Factor, bool] | str  # a factor and whether it is shared, or the subjects' column


def _sides(text: str) -> tuple[str, str]:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"there are more than {MOST_CHARACTERS:,} characters")
    found = re.fullmatch(r"((?:`[^`]*`|[^`~])*)~(.*)", text, re.DOTALL)
    if not found or not found[1].strip() or not found[2].strip():
        raise InputError('the form must be "TARGET ~ TERMS", as in "transition ~ x"')
    return found[1].strip(), found[2].strip()


def _with_placeholders(
    tokens: list[Token], is_shared: bool, atoms: list[_Atom], target: str
) -> list[str]:
    """The tokens as words, with f0, f1, ... for the atoms. New atoms are added to `atoms`."""

    def placeholder(atom: _Atom) -> str:
        if atom not in atoms:
            atoms.append(atom)
        return f"f{atoms.index(atom)}"

    words = []
    start = 0
    while start < len(tokens):
        token = tokens[start]
        is_call = token.kind == "name" and tokens[start + 1 : start + 2] == [symbol("(")]
        end = closing(tokens, start + 1) if is_call else start
        if is_call and token.text == "shared":
            words += ["(", *_with_placeholders(tokens[start + 2 : end], True, atoms, target), ")"]
        elif is_call and token.text == "ar":
            lags = [
                placeholder((x, is_shared)) for x in _deviations(tokens[start + 2 : end], target)
            ]
            words += ["(", *" + ".join(lags).split(), ")"]
        elif token.kind == "name":
            words.append(placeholder((parse_factor(tokens[start : end + 1]), is_shared)))
        elif subject := _subject_of(tokens[start : start + 5]):
            if is_shared:
                raise InputError("a subject's offsets cannot be inside shared()")
            words.append(placeholder(subject))
            end = start + 4
        elif token == symbol("|"):
            raise InputError(
                "a subject's offset is written (1 | id), with one column. Random slopes and "
                "nested groups are not supported"
            )
        elif token.kind == "label":
            raise InputError(f"a column's name takes backticks, as in `{token.text[:60]}`")
        else:
            words.append(token.text)
        start = end + 1
    return words


def _deviations(arguments: list[Token], target: str) -> list[Factor]:
    """The factors of ar(p). Each is read as a lag of the outcome that the target names."""
    order = arguments[0].text if len(arguments) == 1 and arguments[0].kind == "number" else ""
    if not order.isdecimal() or not 0 < int(order[:9]) <= MOST_COLUMNS:
        raise InputError(f"ar() takes its order, a whole number from 1 to {MOST_COLUMNS}")
    outcome = re.sub(r"(?i)\.(mean|location)$", "", target)
    return [Factor("ar", Column(outcome, lag), f"ar[{lag}]") for lag in range(1, int(order) + 1)]


def _subject_of(tokens: list[Token]) -> str | None:
    """The column, if the tokens are those of (1 | id)."""
    opens = tokens[:3] == [symbol("("), Token("number", "1"), symbol("|")]
    if opens and tokens[4:] == [symbol(")")] and tokens[3].kind == "name":
        return tokens[3].text
    return None


def _term(atoms: list[_Atom]) -> Term:
    pairs = [atom for atom in atoms if not isinstance(atom, str)]
    if len(pairs) < len(atoms):
        raise InputError("(1 | id) cannot be in an interaction. Random slopes are not supported")
    term = Term(tuple(factor for factor, _ in pairs), pairs[0][1])
    if len(pairs) > 1 and any(factor.kind == "ar" for factor in term.factors):
        raise InputError("ar() cannot be in an interaction")
    if any(is_shared != term.is_shared for _, is_shared in pairs):
        raise InputError(f"only a part of {term.label} is shared. Put shared() around a whole term")
    return term


def _check_used(atoms: list[_Atom], products: list[list[_Atom]]) -> None:
    """R would silently take x - z for x."""
    used = {atom for product in products for atom in product}
    for atom in atoms:
        if atom not in used:
            name = atom if isinstance(atom, str) else atom[0].label
            raise InputError(
                f"{name} is in no term, because - removes terms. For a difference, write I(a - b), "
                "and for a column with a hyphen in its name, `a-b` in backticks"
            )


def _check_terms(terms: list[Term]) -> None:
    if len(terms) > MOST_COLUMNS:
        raise InputError(f"there are {len(terms):,} terms, above the limit of {MOST_COLUMNS}")
    shared = {frozenset(term.factors) for term in terms if term.is_shared}
    for term in terms:
        if not term.is_shared and frozenset(term.factors) in shared:
            raise InputError(f"{term.label} is both shared and not shared. Leave one out")

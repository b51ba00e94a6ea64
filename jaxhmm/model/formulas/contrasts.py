"""Which columns a formula's terms make: treatment contrasts, and their products."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxhmm.errors import InputError
from jaxhmm.model.formulas.expressions import Column, Levels
from jaxhmm.model.formulas.factors import MOST_COLUMNS, Factor
from jaxhmm.model.formulas.parsing import Term

# The factors of a group of columns. True marks a categorical one that keeps its first level.
_Coding = dict[Factor, bool]


class Product(NamedTuple):
    """One column of a design: the product of one column of each of a term's factors."""

    name: str
    parts: tuple[tuple[Factor, int], ...]  # a categorical factor's kind is "C"
    is_shared: bool


def products_of(terms: Sequence[Term], levels: Levels) -> tuple[Product, ...]:
    """The columns, in formulaic's order. A first level is left out if earlier terms span it."""
    spanned: set[frozenset[Factor]] = {frozenset()}  # by the intercept
    products: list[Product] = []
    for term in terms:
        factors = list(dict.fromkeys(_resolved(x, levels) for x in term.factors))
        for coding in _codings(factors, spanned):
            choices = [_choices(x, levels, coding[x]) for x in factors if x in coding]
            if len(products) + math.prod(map(len, choices)) > MOST_COLUMNS:
                raise InputError(f"the terms make more columns than the limit of {MOST_COLUMNS}")
            for backwards in itertools.product(*choices[::-1]):  # the first factor varies fastest
                names, parts = zip(*backwards[::-1], strict=True)
                products.append(Product(":".join(names), parts, term.is_shared))
    return tuple(products)


def _resolved(factor: Factor, levels: Levels) -> Factor:
    """A column of labels is categorical, with or without C()."""
    has_labels = isinstance(factor.argument, Column) and factor.argument.name in levels
    if factor.kind == "C" and not has_labels:
        raise InputError(
            f"C() cannot take {factor.label}, which is modelled as a number. Write a comparison, "
            f"such as I({factor.label} > 0)"
        )
    return (
        dataclasses.replace(factor, kind="C") if factor.kind == "plain" and has_labels else factor
    )


def _codings(factors: list[Factor], spanned: set[frozenset[Factor]]) -> list[_Coding]:
    """The groups of columns that a term adds. What they span is added to `spanned`."""
    # All levels of a factor span the same as its contrasts together with its absence.
    options = [(x, None) if x.kind == "C" else (x,) for x in factors]
    pieces = [[x for x in piece if x is not None] for piece in itertools.product(*options)]
    codings: list[_Coding] = []
    for piece in sorted(pieces, key=len):
        if frozenset(piece) not in spanned:
            spanned.add(frozenset(piece))
            _merge(dict.fromkeys(piece, False), codings)
    return codings


def _merge(coding: _Coding, codings: list[_Coding]) -> None:
    """Add a group. One that lacks just one of its factors becomes that factor's first level."""
    for other in codings:
        extra = [x for x in coding if x not in other]
        if len(extra) == 1 and other.items() <= coding.items() and not coding[extra[0]]:
            codings.remove(other)
            _merge(coding | {extra[0]: True}, codings)
            return
    codings.append(coding)


def _choices(
    factor: Factor, levels: Levels, keeps_first: bool
) -> list[tuple[str, tuple[Factor, int]]]:
    """The name and the number of each of a factor's columns."""
    if factor.kind == "C":
        assert isinstance(factor.argument, Column)
        names = [f"{factor.label} = {x}" for x in levels[factor.argument.name]]
    elif factor.kind == "bs":
        names = [f"{factor.label}[{i + 1}]" for i in range(factor.df)]
    elif factor.kind == "cyclic":
        names = [f"{factor.label}[sin]", f"{factor.label}[cos]"]
    else:
        names = [factor.label]
    choices = [(name, (factor, i)) for i, name in enumerate(names)]
    return choices[1:] if factor.kind == "C" and not keeps_first else choices

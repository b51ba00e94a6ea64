"""Covariates: their columns, and the standardised numbers that a model sees."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.tables import labels
from jaxhmm.data.tables.labels import Label
from jaxhmm.data.tables.numbers import (
    BLANK,
    PERHAPS_BLANK,
    as_numbers,
    digits_for,
    distinct_texts,
    is_number,
)
from jaxhmm.data.tables.table import Cells
from jaxhmm.errors import InputError
from jaxhmm.model.formulas.factors import MOST_COLUMNS
from jaxhmm.model.hmm import BLOCKS

MOST_TERMS = MOST_COLUMNS


@dataclass(frozen=True)
class Covariate:
    """A column that terms are made from.

    Attributes:
        name: As the user spelt it.
        acts_on: The blocks to which `covariate` adds it. Empty if only formulas name it.
        is_categorical: Whether even numbers are labels in it.
        categories: In order, if it has any. The first is the reference.
        centre: A number's value at the reference point.
        scale: A number's sd, or its range if it has two values. None until the data are read.
    """

    name: str
    acts_on: tuple[str, ...] = BLOCKS
    is_categorical: bool = False
    categories: tuple[Label, ...] = ()
    centre: float = 0.0
    scale: float | None = None

    @classmethod
    def parse(cls, text: Any, usual: tuple[str, ...] = BLOCKS) -> "Covariate":
        """COLUMN, with any of the suffixes :transition, :emission and :categorical.

        It acts on the `usual` blocks, unless its suffixes name some.
        """
        name = str(text)
        suffixes = set()
        while ":" in name and name.rpartition(":")[2].lower() in (*BLOCKS, "categorical"):
            name, _, suffix = name.rpartition(":")
            suffixes.add(suffix.lower())
        acts_on = tuple(block for block in BLOCKS if block in suffixes)
        return cls(name, acts_on or usual, "categorical" in suffixes)

    @property
    def has_numeric_labels(self) -> bool:
        return bool(self.categories) and all(map(labels.is_numeric, self.categories))

    @property
    def reference(self) -> Label | float:
        """The value that a fit's tables are for."""
        if self.categories:
            return self.categories[0]
        scale = self.scale or 1
        if abs(self.centre) < 1e-10 * scale:  # what rounding leaves of a mean of zero
            return 0.0
        return float(f"{self.centre:.{digits_for(self.centre, scale, 7)}g}")

    @property
    def terms(self) -> list[str]:
        return [f"{self.name} = {x}" for x in self.categories[1:]] or [self.name]

    def learn(self, cells: Cells, missing: Collection[str]) -> "Covariate":
        """With its categories, if it has any."""
        if self.scale is not None or self.categories:
            return self
        if isinstance(cells.values.dtype, pd.CategoricalDtype):
            used = cells.values.cat.remove_unused_categories().cat.categories
            return dataclasses.replace(self, categories=tuple(map(labels.as_label, used)))
        texts = [
            x
            for x in distinct_texts(cells)[1]
            if x not in BLANK and x.casefold() not in PERHAPS_BLANK
        ]
        if not self.is_categorical and 2 * sum(map(is_number, texts)) >= len(texts):
            if words := [x for x in texts if not is_number(x) and x not in missing]:
                cells.refuse(
                    (cells.values.astype(str).str.strip() == words[0]).to_numpy(),
                    f"among numbers. If they are all labels, write {self.name}:categorical",
                )
            return self
        index, found = labels.found_labels(cells, missing)
        found = labels.without_doubtful(cells, index, found)
        labels.check_spellings(cells, index, found, "")
        categories = tuple(labels.in_order({x for x in found if x is not None}))
        if len(categories) > MOST_TERMS:
            raise InputError(
                f"{self.name} has {len(categories):,} labels, above the limit of {MOST_TERMS}"
            )
        return dataclasses.replace(self, categories=categories)

    def read(self, cells: Cells, missing: Collection[str], decimal: str | None) -> np.ndarray:
        """[row]: numbers, or the categories' codes, with NaN where they are missing."""
        if not self.categories:
            return as_numbers(cells, missing, decimal)
        index, found = labels.found_labels(cells, missing, self.categories)
        return labels.coded(cells, index, found, self.categories)

    def standardised(self, values: np.ndarray) -> "Covariate":
        """Two values become 0 and 1. Others get a mean of 0 and an sd of 1."""
        if self.scale is not None:
            return self
        distinct = np.unique(values)
        if len(distinct) < 2 or np.ptp(distinct) < 1e-12 * np.abs(distinct).max():
            raise InputError(
                f"the covariate {self.name} is constant, so it has no effect to estimate"
            )
        if unused := [x for code, x in enumerate(self.categories) if code not in distinct]:
            raise InputError(
                f"{self.name} is never {unused[0]} where it can act, so that has no effect to "
                "estimate"
            )
        if len(self.categories) > max(len(values) / 2, 3):
            raise InputError(
                f"{self.name} has {len(self.categories)} labels for {len(values)} values, such as "
                f"{self.categories[0]!r}. If they are amounts, write them as plain numbers"
            )
        if self.categories:
            return dataclasses.replace(self, scale=1.0)
        centre, scale = (
            (distinct[0], np.ptp(distinct)) if len(distinct) == 2 else (values.mean(), values.std())
        )
        return dataclasses.replace(self, centre=float(centre), scale=float(scale))

    def columns(self, values: np.ndarray) -> np.ndarray:
        if self.categories:
            return (values[:, None] == np.arange(1, len(self.categories))).astype(float)
        return np.asarray((values[:, None] - self.centre) / (self.scale or 1))


def terms_of(covariates: Sequence[Covariate], block: str) -> list[tuple[int, str, float]]:
    """The column, the name and the scale of each term that acts on a block."""
    every = [(x, term) for x in covariates for term in x.terms]
    return [(i, term, x.scale or 1) for i, (x, term) in enumerate(every) if block in x.acts_on]


def merged(covariates: Sequence[Covariate]) -> tuple[Covariate, ...]:
    """One for each name, so that x:transition and x:emission may be given apart."""
    found: dict[str, Covariate] = {}
    for x in covariates:
        other = found.get(x.name, x)
        acts_on = tuple(block for block in BLOCKS if block in x.acts_on + other.acts_on)
        found[x.name] = Covariate(x.name, acts_on, x.is_categorical or other.is_categorical)
    return tuple(found.values())


def restored(covariates: Sequence[Covariate], standardised: np.ndarray) -> np.ndarray:
    """[row, covariate] numbers or codes, from the [row, term] values of `Covariate.columns`."""
    ends = np.cumsum([len(x.terms) for x in covariates])
    found = []
    for x, own in zip(covariates, np.split(standardised, ends[:-1], axis=1), strict=True):
        if x.categories:
            found.append(own @ np.arange(1, len(x.categories)))
            continue
        scale = x.scale or 1
        values = own[:, 0] * scale + x.centre
        values[np.abs(values) < 1e-12 * scale] = 0  # what standardising leaves of a zero
        found.append(values)
    return np.column_stack(found)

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
from jaxhmm.errors import InputError, listed
from jaxhmm.model.hmm import BLOCKS

MOST_TERMS = 50


@dataclass(frozen=True)
class Covariate:
    """A number becomes (x - centre) / scale. Each category but the first gets an indicator."""

    name: str
    acts_on: tuple[str, ...] = BLOCKS
    is_categorical: bool = False
    categories: tuple[Label, ...] = ()
    centre: float = 0.0
    scale: float | None = None  # None until the data are read

    @classmethod
    def parse(cls, text: Any) -> "Covariate":
        """COLUMN, with any of the suffixes :transition, :emission and :categorical."""
        name, colon, suffix = str(text).rpartition(":")
        if not colon or (suffix := suffix.lower()) not in (*BLOCKS, "categorical"):
            return cls(str(text))
        rest = cls.parse(name)
        if suffix not in BLOCKS:
            return dataclasses.replace(rest, is_categorical=True)
        return dataclasses.replace(rest, acts_on=(suffix,) if suffix in rest.acts_on else BLOCKS)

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


def check_independent(covariates: Sequence[Covariate], values: np.ndarray) -> None:
    for block in BLOCKS:
        terms = terms_of(covariates, block)
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"the covariates make {len(terms)} terms, above the limit of {MOST_TERMS}"
            )
        design = np.column_stack([np.ones(len(values)), values[:, [i for i, *_ in terms]]])
        residuals = np.abs(np.diagonal(np.linalg.qr(design, "r")))[1:] / np.sqrt(len(values))
        for i, (_, name, _) in enumerate(terms):
            if i >= len(residuals) or residuals[i] < 1e-4:
                earlier = listed([name for _, name, _ in terms[:i]]) or "a constant"
                raise InputError(
                    f"the covariate {name} follows from {earlier}, so their effects cannot be told "
                    "apart. Leave one out"
                )

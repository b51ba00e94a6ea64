"""An outcome: its columns, its family and its categories."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.tables import labels
from jaxhmm.data.tables.labels import Label
from jaxhmm.data.tables.numbers import BLANK, as_numbers
from jaxhmm.data.tables.table import Cells
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.ordinal import Ordinal
from jaxhmm.model.families.registry import ZERO_INFLATED, families, family_named, name_of_family
from jaxhmm.model.families.simplex import SimplexFamily
from jaxhmm.model.transforms import Constraint

MOST_CATEGORIES = 1000
DEFAULT_FAMILY = "categorical"


@dataclass(frozen=True)
class Outcome:
    """`family` is None until the data have shown that the default suits them."""

    name: str
    family: str | None = None
    categories: tuple[Label, ...] = ()

    @property
    def kind(self) -> type[Emission]:
        return family_named(self.family or DEFAULT_FAMILY)

    @property
    def columns(self) -> list[str]:
        if self.kind.reads is not Reads.COLUMNS:
            return [self.name]
        return [str(x) for x in self.categories] or [x.strip() for x in self.name.split("+")]

    @property
    def is_angle(self) -> bool:
        fields = dataclasses.fields(self.kind)
        return any(x.metadata.get("constraint") is Constraint.CIRCLE for x in fields)

    @property
    def has_probabilities(self) -> bool:
        """Whether it is described by the shares of its categories, and not by numbers."""
        return self.kind.reads is Reads.LABEL or issubclass(self.kind, SimplexFamily)

    def blank(self, states: int) -> Emission:
        return self.kind.blank(states, len(self.categories))

    def read(
        self, columns: list[Cells], missing: Collection[str], decimal: str | None
    ) -> tuple["Outcome", np.ndarray]:
        """The outcome with all filled in, and its [row, column] values."""
        if self.kind.reads is Reads.LABEL:
            categories, codes = self._read_labels(columns[0], missing)
            return Outcome(self.name, self.family or DEFAULT_FAMILY, categories), codes[:, None]
        if self.kind.reads is Reads.NUMBER and self.categories:
            raise InputError(f"{self.name} is {self.family}, so it has no categories")
        several = self.kind.reads is Reads.COLUMNS
        if several and len(columns) < 2:
            raise InputError(f"a {self.family} outcome joins its columns, as in a+b:{self.family}")
        outcome = dataclasses.replace(self, categories=tuple(self.columns) if several else ())
        values = np.column_stack([as_numbers(cells, missing, decimal) for cells in columns])
        blank = outcome.blank(1)
        present = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            wrong = present & ~blank.accepts(values)
        lacking = blank.partly_missing(present)
        for i, cells in enumerate(columns):
            if wrong[:, i].any():
                cells.refuse(wrong[:, i], f"but {self.family} data must be {blank.support(i)}")
            if lacking[:, i].any():
                cells.refuse(lacking[:, i], f"but {self.name} must be missing whole or not at all")
        return outcome, values

    def _read_labels(
        self, cells: Cells, missing: Collection[str]
    ) -> tuple[tuple[Label, ...], np.ndarray]:
        categories = self.categories
        is_stated = bool(categories) or getattr(cells.values.dtype, "ordered", False)
        if not categories and isinstance(cells.values.dtype, pd.CategoricalDtype):
            absent = {*BLANK, *map(labels.as_label, missing)}
            declared = map(labels.as_label, cells.values.cat.categories)
            categories = tuple(label for label in declared if label not in absent)
        if not categories and (count := cells.values.nunique()) > 10 * MOST_CATEGORIES:
            raise InputError(self._too_many(count))
        index, found = labels.found_labels(cells, missing, categories)
        if categories and all(map(labels.is_numeric, categories)):
            found = labels.without_doubtful(cells, index, found)
        if not categories:
            found = labels.without_doubtful(cells, index, found)
            categories = tuple(labels.in_order({x for x in found if x is not None}))
            self._check_categorical(categories, len(index))
            labels.check_all_alike(cells, index, found)
            labels.check_spellings(cells, index, found, ", or list them with --categories")
        if len(categories) > MOST_CATEGORIES:
            raise InputError(self._too_many(len(categories)))
        if issubclass(self.kind, Ordinal):
            categories = self._ranked(categories, is_stated)
        return categories, labels.coded(cells, index, found, categories)

    def _ranked(self, categories: tuple[Label, ...], is_stated: bool) -> tuple[Label, ...]:
        """An ordinal outcome's categories, from lowest to highest."""
        if len(categories) < 2:
            raise InputError(
                f"{self.name} is {self.family}, so it needs at least 2 categories, but has "
                f"{len(categories)}"
            )
        if is_stated:
            return categories
        if not all(map(labels.is_numeric, categories)):
            raise InputError(
                f"{self.name} is {self.family}, but its labels have no stated order: "
                f"{listed(categories, 20)}. List them from lowest to highest with --categories"
            )
        return tuple(labels.in_order(categories))

    def _too_many(self, count: int) -> str:
        return (
            f"{self.name} has {count:,} different values, above the limit of {MOST_CATEGORIES:,} "
            f"categories. {self._remedy()}"
        )

    def _remedy(self) -> str:
        return f"Write {self.name}:gaussian for measurements, or {self.name}:poisson for counts"

    def _check_categorical(self, categories: Sequence[Label], rows: int) -> None:
        numbers = [x for x in categories if labels.is_numeric(x)]
        fractions = any(labels.value_of(x) % 1 for x in numbers)
        if self.family is None:
            many = len(numbers) > 50 or (len(numbers) > 20 and len(numbers) ** 2 > rows)
            measured = many or (fractions and len(numbers) > 8)
        else:
            measured = fractions and len(numbers) > max(20, rows / 4)
        if measured:
            insist = "with --categories" if self.family else f"with {self.name}:categorical"
            raise InputError(
                f"{self.name} has {len(numbers):,} different numbers in {rows:,} rows, which do "
                f"not look like categories. {self._remedy()}. If they are categories, "
                f"say so {insist}"
            )
        if self.family is None and len(categories) > max(20, rows / 2):
            raise InputError(
                f"{self.name} has {len(categories):,} different labels in {rows:,} rows, which "
                f"look like names. If they are categories, write {self.name}:categorical"
            )


def split_family(text: str) -> tuple[str, str | None]:
    """COLUMN[:FAMILY]. A column's own name may have colons."""
    name, colon, suffix = text.rpartition(":")
    if colon and (suffix := suffix.strip().lower()) in families():
        return name, suffix
    if colon and suffix.startswith(ZERO_INFLATED):
        return name, name_of_family(family_named(suffix))
    if colon and (suggestion(suffix, families()) or suffix in ("normal", "count", "continuous")):
        family_named(suffix)
    return text, None


def parse_outcomes(given: Any, family: Any) -> list[Outcome]:
    """From names with optional suffixes, or a mapping of names to families."""

    def name_of(kind: Any) -> str | None:
        if kind is None:
            return None
        is_family = isinstance(kind, type) and issubclass(kind, Emission)
        return name_of_family(kind if is_family else family_named(str(kind)))

    if isinstance(given, Mapping):
        pairs = [(str(name), name_of(kind)) for name, kind in given.items()]
    else:
        pairs = [split_family(str(x)) for x in ([given] if np.ndim(given) == 0 else given)]
    names = [name.strip().casefold() for name, _ in pairs]
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)} is given as an outcome twice")
    return [Outcome(name.strip(), kind or name_of(family)) for name, kind in pairs]


def with_categories(outcomes: list[Outcome], declared: Any) -> list[Outcome]:
    """`declared` maps outcomes to their labels. A plain list is for every categorical outcome."""
    if declared is None:
        return outcomes
    if not isinstance(declared, Mapping):
        takers = [x for x in outcomes if x.kind.reads is Reads.LABEL] or outcomes
        declared = {x.name: declared for x in takers}
    if any(np.ndim(given) != 1 for given in declared.values()):
        raise InputError("categories must be a list of labels, or map each outcome to one")
    by_name = {str(name): tuple(map(labels.as_label, given)) for name, given in declared.items()}
    names = [x.name for x in outcomes]
    for name in by_name.keys() - set(names):
        raise InputError(f"--categories names {name!r}, not an outcome{suggestion(name, names)}")
    return [dataclasses.replace(x, categories=by_name.get(x.name, ())) for x in outcomes]

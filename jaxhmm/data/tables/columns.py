"""What the columns of a table mean. A fit keeps this, and reads new data in the same way."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.dates import CLOCK, ISO, NUMBER
from jaxhmm.data.tables.grids import Step
from jaxhmm.data.tables.labels import as_label
from jaxhmm.data.tables.outcomes import Outcome, parse_outcomes, split_family, with_categories
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, one_of

WIDE_OUTCOME = "outcome"


@dataclass(frozen=True)
class Columns:
    outcomes: tuple[Outcome, ...]
    sequence: str | tuple[str, ...] | None = None  # several columns make one key
    time: str | None = None
    wide: tuple[str, str] | None = None
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    sheet: str | None = None
    empty_rows: str | None = None
    covariates: tuple[Covariate, ...] = ()
    by_subject: bool = False  # the covariates have one value for each sequence, or else each step
    encoding: str | None = None
    time_format: str | None = None
    rows_as_steps: bool = False
    fitted_format: str | None = None  # of the times, once they have been read
    step: Step | None = None  # likewise

    def __post_init__(self) -> None:
        one_of("--decimal", self.decimal, (None, ".", ","))
        one_of("--empty-rows", self.empty_rows, (None, "missing", "skip"))
        if self.wide and self.time:
            raise InputError("a wide table has its times across the top, so leave out --time")
        if self.time_format and not (self.time or self.wide):
            raise InputError("--time-format needs --time")
        if self.time_format not in (None, NUMBER, CLOCK, ISO) and "%" not in str(self.time_format):
            raise InputError(
                f"--time-format takes {NUMBER} or codes such as %d/%m/%Y, but got "
                f"{self.time_format!r}"
            )
        if len(set(self.wanted)) < len(self.wanted) and not self.wide:
            raise InputError(f"column {max(self.wanted, key=self.wanted.count)} is used twice")

    @classmethod
    def parse(
        cls,
        outcome: Any,
        *,
        family: Any = None,
        categories: Any = None,
        covariate: Any = None,
        multilevel: bool = False,
        **options: Any,
    ) -> "Columns":
        """From the arguments of `fit`."""
        wide = options.get("wide")
        if wide is not None and outcome is not None:
            raise InputError("--wide replaces --outcome, so give only one of them")
        if wide is not None:
            suffix = split_family(wide)[1] if isinstance(wide, str) else None
            outcome = {WIDE_OUTCOME: suffix}
        outcomes = [] if outcome is None else parse_outcomes(outcome, family)
        if not outcomes:
            raise InputError("name the outcome's column with --outcome, or a range with --wide")
        given: Any = [] if covariate is None else np.atleast_1d(np.array(covariate, object))
        covariates = tuple(map(Covariate.parse, given))
        if not multilevel and any("transition" not in x.acts_on for x in covariates):
            raise InputError("only with --multilevel can a covariate act on the emissions")
        if isinstance(categories, Mapping):  # a covariate's first category is its reference
            categories = {str(name): labels for name, labels in categories.items()}
            covariates = tuple(
                dataclasses.replace(x, categories=tuple(map(as_label, categories.pop(x.name, ()))))
                for x in covariates
            )
        for x in covariates:
            if matches(x.name, [name for outcome in outcomes for name in outcome.columns]):
                raise InputError(f"{x.name} is an outcome, so it cannot also be a covariate")
        known = tuple(with_categories(outcomes, categories))
        return cls(known, covariates=covariates, by_subject=bool(multilevel)).changed(**options)

    def changed(self, **options: Any) -> "Columns":
        """With those of the options that are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"time", "sheet", "time_format"}:
            if name == "time" and np.ndim(given[name]):
                raise InputError(f"time names one column, but got {given[name]}")
            given[name] = str(given[name])
        if "sequence" in given:
            keys = tuple(map(str, np.atleast_1d(np.array(given["sequence"], object))))
            given["sequence"] = keys if len(keys) > 1 else "".join(keys) or None
        if "missing" in given:
            given["missing"] = tuple(
                str(x).strip() for x in np.atleast_1d(np.array(given["missing"], object))
            )
        if "wide" in given:
            given["wide"] = _range(given["wide"])
        return dataclasses.replace(self, **given)

    def anew(self, **options: Any) -> "Columns":
        """For new data. An empty name, such as time="", says that they lack that column."""
        of_one_file = ("decimal", "sheet", "empty_rows", "encoding", "time_format")
        kept = {name: x for name, x in vars(self).items() if name not in of_one_file}
        if self.by_subject:
            kept["covariates"] = ()  # a known subject's own draws are used
        if options.get("wide"):
            if len(self.outcomes) > 1 or len(self.outcomes[0].columns) > 1:
                raise InputError("a wide table holds one outcome, but this fit has several")
            kept["time"] = None
        lacking: dict[str, Any] = {
            name: None for name, x in options.items() if isinstance(x, str) and not x
        }
        new = Columns(**kept | lacking).changed(**options | lacking)
        if self.time_format == NUMBER and new.time and not new.time_format:
            return new.changed(time_format=NUMBER)  # or the new numbers might pass for a code
        return new

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that together name a row's sequence."""
        return (self.sequence,) if isinstance(self.sequence, str) else self.sequence or ()

    @property
    def wanted(self) -> list[str]:
        values = self.wide or [name for outcome in self.outcomes for name in outcome.columns]
        return [*values, *self.keys, *filter(None, [self.time])]

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Columns":
        def restored(kind: Any, fields: dict[str, Any]) -> Any:
            return kind(
                **{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
            )

        parts = {"outcomes": Outcome, "covariates": Covariate}
        inner = {name: [restored(kind, x) for x in stored[name]] for name, kind in parts.items()}
        columns: Columns = restored(cls, stored | inner)
        return dataclasses.replace(columns, step=Step(*columns.step) if columns.step else None)


def _range(wide: str | Sequence[Any]) -> tuple[str, str]:
    ends: Any = split_family(wide)[0].split(":") if isinstance(wide, str) else np.atleast_1d(wide)
    if isinstance(wide, str) and len(ends) > 2 and len(ends) % 2 == 0:  # such as 08:00:17:00
        ends = [":".join(ends[: len(ends) // 2]), ":".join(ends[len(ends) // 2 :])]
    if len(ends) != 2:
        raise InputError(f"--wide takes FIRST:LAST, the names of two columns, but got {wide}")
    return str(ends[0]), str(ends[1])

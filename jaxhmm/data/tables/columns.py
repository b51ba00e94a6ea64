"""What the columns of a table mean. A fit keeps this, and reads new data in the same way."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxhmm.data.tables.covariates import Covariate, merged
from jaxhmm.data.tables.dates import CLOCK, ISO, NUMBER
from jaxhmm.data.tables.formulas import (
    Targeted,
    by_target,
    check_stored,
    plain_design,
    subject_of,
    with_columns_of,
)
from jaxhmm.data.tables.frames import SEQUENCE
from jaxhmm.data.tables.grids import Step
from jaxhmm.data.tables.labels import as_label
from jaxhmm.data.tables.outcomes import Outcome, parse_outcomes, split_family, with_categories
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.tracks import DERIVED, Track
from jaxhmm.errors import InputError, one_of
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.hmm import BLOCKS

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
    covariates: tuple[Covariate, ...] = ()  # every column that terms read, lagged outcomes too
    by_subject: bool = False  # a multilevel model with one row of covariates for each sequence
    encoding: str | None = None
    time_format: str | None = None
    rows_as_steps: bool = False
    fitted_format: str | None = None  # of the times, once they have been read
    step: Step | None = None  # likewise
    formulas: tuple[str, ...] = ()  # as they were typed
    designs: tuple[Design, ...] = ()  # once the data have been read; the transitions' is first
    subject: str | None = None  # the column of (1 | id)
    is_multilevel: bool = False  # from `as_formulas`: each sequence is a subject with offsets
    known: str | None = None  # the column of known states
    track: Track | None = None
    continuous: bool = False  # each row is a step, whatever the time since the row before
    time_unit: str | None = None  # of those intervals, once they have been read
    has_stays: bool = False  # the model is semi-Markov
    is_new: bool = False  # the table is not the fitted one, and may lack `known` and `track`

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
        if self.continuous and (self.wide or self.rows_as_steps or not self.time):
            raise InputError(
                "--continuous needs a long table with --time, and has no use for --rows-as-steps"
            )
        for option, value in (("--known", self.known), ("--track", self.track)):
            if self.wide and value:
                raise InputError(f"{option} needs a long table, with a row for each step")
        used = [*self.wanted, *filter(None, [self.known])]
        if len(set(used)) < len(used) and not self.wide:
            raise InputError(f"column {max(used, key=used.count)} is used twice")

    @classmethod
    def parse(
        cls,
        outcome: Any,
        *,
        family: Any = None,
        categories: Any = None,
        covariate: Any = None,
        multilevel: bool = False,
        formula: Any = None,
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
        usual = BLOCKS if multilevel else ("transition",)
        covariates = merged([Covariate.parse(x, usual) for x in given])
        for x in covariates:
            if matches(x.name, [name for outcome in outcomes for name in outcome.columns]):
                raise InputError(
                    f"{x.name} is an outcome, so it cannot also be a covariate. A --formula can "
                    f"use its earlier values, as lag({x.name})"
                )
        formulas = _texts(formula)
        covariates = with_columns_of(formulas, outcomes, covariates)
        if isinstance(categories, Mapping):  # a covariate's first category is its reference
            categories = {str(name): labels for name, labels in categories.items()}
            modelled = [x.name for x in outcomes]
            own = {x.name: categories.pop(x.name, ()) for x in covariates if x.name not in modelled}
            covariates = tuple(
                dataclasses.replace(x, categories=tuple(map(as_label, own.get(x.name, ()))))
                for x in covariates
            )
        columns = cls(
            tuple(with_categories(outcomes, categories)),
            covariates=covariates,
            by_subject=bool(multilevel),
            formulas=formulas,
            subject=subject_of(formulas),
        ).changed(**options)
        if formulas or columns.known or columns.has_stays:
            columns = columns.as_formulas()
        columns.by_target()  # so that formulas which clash are refused before any reading
        return columns

    def as_formulas(self) -> "Columns":
        """A by-subject model as formulas, for reading a table with. Any other stays as it is.

        Each sequence gets offsets on the transitions and on the emissions' parameters, and each
        covariate becomes a term of the blocks that it acts on.
        """
        if not self.by_subject:
            return self
        subject = "/".join(self.keys) or SEQUENCE
        if self.subject and not matches(self.subject, [subject]):
            raise InputError(
                f"--multilevel makes each sequence a subject, but a formula has "
                f"(1 | {self.subject}). Leave out --multilevel, and write that in each formula"
            )
        return dataclasses.replace(
            self, by_subject=False, is_multilevel=True, subject=self.subject or subject
        )

    def by_target(self) -> list[Targeted]:
        """One formula for each target that has terms, in the order of `designs`."""
        if self.designs or self.by_subject:
            return [Targeted(x.target, x.text, x.is_implied) for x in self.designs]
        subject = self.subject if self.is_multilevel else None
        return by_target(self.formulas, self.outcomes, self.covariates, subject, self.has_stays)

    def changed(self, **options: Any) -> "Columns":
        """With those of the options that are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"time", "sheet", "time_format", "known"}:
            if name in ("time", "known") and np.ndim(given[name]):
                raise InputError(f"{name} names one column, but got {given[name]}")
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
        if "track" in given:
            given["track"] = Track.parse(given["track"])
        return dataclasses.replace(self, **given)

    def anew(self, **options: Any) -> "Columns":
        """For new data. An empty name, such as time="", says that they lack that column."""
        of_one_file = ("decimal", "sheet", "empty_rows", "encoding", "time_format")
        kept = {name: x for name, x in vars(self).items() if name not in of_one_file}
        kept["is_new"] = True
        if self.by_subject:
            kept["covariates"] = ()  # a known subject's own draws are used
        if options.get("wide"):
            if len(self.outcomes) > 1 or len(self.outcomes[0].columns) > 1:
                raise InputError("a wide table holds one outcome, but this fit has several")
            kept |= dict.fromkeys(["time", "known", "track"])
        lacking: dict[str, Any] = {
            name: None for name, x in options.items() if isinstance(x, str) and not x
        }
        new = Columns(**kept | lacking).changed(**options | lacking)
        if self.keys == (self.subject,) and len(new.keys) == 1:  # it may have another name
            new = dataclasses.replace(new, subject=new.keys[0])
        if self.time_format == NUMBER and new.time and not new.time_format:
            return new.changed(time_format=NUMBER)  # or the new numbers might pass for a code
        return new

    @property
    def name_of_moves(self) -> str:
        return "intensity" if self.continuous else "transition"

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that together name a row's sequence."""
        return (self.sequence,) if isinstance(self.sequence, str) else self.sequence or ()

    @property
    def subject_keys(self) -> tuple[str, ...]:
        """The columns that name a row's subject: that of (1 | id), or else the sequence's."""
        return (self.subject,) if self.subject and not self.is_multilevel else self.keys

    @property
    def wanted(self) -> list[str]:
        """The table's columns that the outcomes and their order come from."""
        values = list(self.wide or [name for outcome in self.outcomes for name in outcome.columns])
        if self.track:
            values = [x for x in values if not matches(x, DERIVED)]
            values += [x for x in (self.track.x, self.track.y) if x not in values]
        return [*values, *self.keys, *filter(None, [self.time])]

    def is_outcome(self, name: str) -> bool:
        return bool(matches(name, [x for outcome in self.outcomes for x in outcome.columns]))

    def is_response(self, name: str) -> bool:
        """Whether a column is an outcome or comes from the track, and so may be missing."""
        return self.is_outcome(name) or bool(self.track and matches(name, DERIVED))

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Columns":
        """From `as_json`, of this version or an earlier one. Formulas are checked again."""

        def restored(kind: Any, fields: dict[str, Any]) -> Any:
            return kind(
                **{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}
            )

        covariates = [restored(Covariate, x) for x in stored["covariates"]]
        designs = [Design.from_json(x) for x in stored.get("designs", ())]
        if "designs" not in stored and covariates and not stored["by_subject"]:
            # Before there were formulas, these acted on the transitions alone.
            covariates = [dataclasses.replace(x, acts_on=("transition",)) for x in covariates]
            designs = [plain_design(covariates)]
        inner = {
            "outcomes": [restored(Outcome, x) for x in stored["outcomes"]],
            "covariates": covariates,
            "designs": designs,
            "step": Step(*stored["step"]) if stored.get("step") else None,
            "track": Track(**stored["track"]) if stored.get("track") else None,
        }
        columns: Columns = restored(cls, stored | inner)
        check_stored(columns.formulas, columns.designs, columns.outcomes, columns.covariates)
        return columns


def _texts(formula: Any) -> tuple[str, ...]:
    given = [] if formula is None else formula if isinstance(formula, list | tuple) else [formula]
    if not all(isinstance(text, str) for text in given):
        raise InputError('formula takes a text such as "transition ~ x", or a list of them')
    return tuple(text.strip() for text in given)


def _range(wide: str | Sequence[Any]) -> tuple[str, str]:
    ends: Any = split_family(wide)[0].split(":") if isinstance(wide, str) else np.atleast_1d(wide)
    if isinstance(wide, str) and len(ends) > 2 and len(ends) % 2 == 0:  # such as 08:00:17:00
        ends = [":".join(ends[: len(ends) // 2]), ":".join(ends[len(ends) // 2 :])]
    if len(ends) != 2:
        raise InputError(f"--wide takes FIRST:LAST, the names of two columns, but got {wide}")
    return str(ends[0]), str(ends[1])

"""The fitted model's form: the design's `[fit]`, with the truth's own form for the rest."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.analysis.fixing import as_texts
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.formulas import check_time, subject_of
from jaxhmm.data.tables.outcomes import Outcome, parse_outcomes
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed, one_of, suggestion
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.study.dotted import flattened
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.effects import column_named, known_covariates
from jaxhmm.study.truth.truth import Truth


class FitOptions(NamedTuple):
    """One fitted model, as `fit` would be asked for it.

    Attributes:
        states: Their number.
        columns: Its outcomes and its formulas, before any data have been seen.
        emission: Their families, with NumPy values that say nothing.
        places: For each of its outcomes, the place of that one among the truth's.
        shared: The texts of that option.
        fix: Likewise.
        copies: For each state, or None.
        stays: The family of the stays, or None for those of a Markov chain.
    """

    states: int
    columns: Columns
    emission: Emission
    places: tuple[int, ...]
    shared: tuple[str, ...]
    fix: tuple[str, ...]
    copies: tuple[int, ...] | None
    stays: str | None

    @property
    def is_general(self) -> bool:
        """Whether some part has no closed forms."""
        columns = self.columns
        has_terms = bool(columns.by_target()) or columns.continuous
        is_conjugate = all(x.is_conjugate for x in outcomes_of(self.emission))
        return bool(has_terms or self.shared or self.fix or self.stays or not is_conjugate)

    @property
    def reads_covariates(self) -> bool:
        return self.is_general or bool(self.columns.covariates)


def options_of(settings: Settings, truth: Truth) -> list[FitOptions]:
    """For each number of states. The first is the one that is scored: the nearest to the truth."""
    counts = np.unique(settings.fit.states or truth.model.states).tolist()
    counts.sort(key=lambda count: abs(count - truth.model.states))
    found = [_options(count, settings, truth) for count in counts]
    columns = found[0].columns
    if columns.by_subject or columns.subject:
        if len(counts) > 1:
            raise InputError("a model with subjects has no AIC or BIC, so give fit.states no list")
        if settings.method != "gibbs":
            raise InputError('a multilevel fit needs method = "gibbs"')
        if truth.layout.subjects < 2 and found[0].reads_covariates:
            raise InputError("a multilevel model needs at least 2 subjects, each with a sequence")
    return found


def _options(states: int, settings: Settings, truth: Truth) -> FitOptions:
    given = settings.fit
    model = truth.model
    outcomes, places = _outcomes(settings, truth)
    continuous = truth.columns.continuous if given.continuous is None else given.continuous
    own = dict(truth.form)
    if states != model.states or continuous != truth.columns.continuous:
        own["fix"] = [x for x in as_texts(own.get("fix")) if "[" not in x]  # those name no state
    if given.formula is not None or given.covariate is not None:
        own |= {"formula": [], "covariate": []}
    own |= given.model_dump(exclude_none=True)
    fix = own.get("fix")

    copies: Any = given.copies or model.copies
    if given.copies is None and copies and states != model.states:
        copies = copies[0] if len(set(copies)) == 1 else None
    copies = (copies,) * states if isinstance(copies, int) else copies
    stays = one_of("fit.stays", given.stays, (None, "geometric", "poisson", "negative_binomial"))
    stays = stays or (None if given.copies else truth.stays)
    if continuous and (given.copies or given.stays not in (None, "geometric")):
        raise InputError(
            "fit.copies and fit.stays count steps, so they have no meaning in continuous time"
        )
    copies = None if (given.stays or continuous) and given.copies is None else copies
    stays = None if stays == "geometric" or continuous or states == 1 else stays

    options = FitOptions(
        states=states,
        columns=_columns(
            outcomes, own | {"continuous": continuous, "stays": stays}, settings, truth
        ),
        emission=_blank(outcomes, places, truth, states),
        places=places,
        shared=as_texts(own.get("shared")),
        fix=as_texts(flattened(fix) if isinstance(fix, dict) else fix),
        copies=tuple(copies) if copies and max(copies) > 1 else None,
        stays=stays,
    )
    sources = truth.layout.covariates
    is_constant = all(
        matches(x.name, list(sources)) and column_named(x.name, sources).by_sequence
        for x in options.columns.covariates
    )
    if options.is_general or options.copies or not is_constant:  # as `fit` decides
        return options._replace(columns=options.columns.as_formulas())
    return options


def _outcomes(settings: Settings, truth: Truth) -> tuple[list[Outcome], tuple[int, ...]]:
    true = truth.columns.outcomes
    names = [x.name for x in true]
    outcomes = []
    places = []
    for asked in parse_outcomes(settings.fit.outcome or names, settings.fit.family):
        if not (found := matches(asked.name, names)):
            raise InputError(
                f"fit.outcome names {asked.name}{suggestion(asked.name, names)}, but the truth's "
                f"outcomes are {listed(names)}"
            )
        own = true[found[0]]
        outcome = dataclasses.replace(own, family=asked.family or own.family)
        reads = (own.kind.reads, outcome.kind.reads)
        if reads == (Reads.LABEL, Reads.NUMBER):  # the symbols are taken as numbers from 0
            outcome = dataclasses.replace(outcome, categories=())
        elif reads[0] is not reads[1]:
            raise InputError(
                f"{own.name} is {own.family}, so it cannot be fitted as {outcome.family}"
            )
        outcomes.append(outcome)
        places.append(found[0])
    return outcomes, tuple(places)


def _blank(outcomes: list[Outcome], places: tuple[int, ...], truth: Truth, states: int) -> Emission:
    """The truth's own family keeps whatever is not estimated, such as a number of trials."""
    parts = []
    for outcome, place in zip(outcomes, places, strict=True):
        family = outcomes_of(truth.model.emission)[place]
        if outcome.family != truth.columns.outcomes[place].family:
            family = outcome.blank(states)
        arrays = [p.transform.neutral((states, *p.value.shape[1:])) for p in parameters_of(family)]
        parts.append(with_values(family, arrays))
    return parts[0] if len(parts) == 1 else Independent(parts)


def _columns(
    outcomes: list[Outcome], own: dict[str, Any], settings: Settings, truth: Truth
) -> Columns:
    formulas = as_texts(own.get("formula"))
    check_time(formulas, outcomes, own["continuous"])
    has_known = truth.damage.known is not None
    if settings.fit.known and not has_known:
        raise InputError("fit.known needs known states. Give their share above the first [table]")
    columns = Columns.parse(
        {x.name: x.family for x in outcomes},
        formula=formulas,
        covariate=as_texts(own.get("covariate")),
        multilevel=settings.multilevel,
        sequence=subject_of(formulas) or "subject",
        time="step time",
        known="known state" if has_known and settings.fit.known is not False else None,
        continuous=own["continuous"],
        has_stays=own["stays"] is not None,
    )
    covariates = known_covariates(columns.covariates, truth.layout, truth.columns.outcomes)
    return dataclasses.replace(columns, outcomes=tuple(outcomes), covariates=covariates)

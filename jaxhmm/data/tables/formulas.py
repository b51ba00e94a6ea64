"""A model's formulas, one for each target: those that were typed, and those that options imply."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.targets import (
    CHAIN_TARGETS,
    check_name_of_moves,
    outcome_of,
    target_named,
    targets_of,
)
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Reads
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.parsing import added, naming_formula, parse_formula
from jaxhmm.model.formulas.tokens import quoted

_NOT_BY_SUBJECT = ("thresholds", "covariance")


class Targeted(NamedTuple):
    target: str
    text: str
    is_implied: bool


def by_target(
    typed: Sequence[str],
    outcomes: Sequence[Outcome],
    covariates: Sequence[Covariate],
    subject: str | None,
    has_stays: bool = False,
) -> list[Targeted]:
    """One formula for each target that has terms, in the order of the model's arrays.

    Args:
        typed: The user's formulas.
        outcomes: The model's.
        covariates: Each adds a term to the blocks that it `acts_on`.
        subject: With `multilevel`, the name of the subjects, who get offsets everywhere.
        has_stays: Whether the model is semi-Markov. What the options add to the transitions then
            acts on the mean stays too.
    """
    own: dict[str, list[str]] = {x: [] for x in CHAIN_TARGETS}
    own |= {x: [] for i in range(len(outcomes)) for x in targets_of(outcomes, i).values()}
    for text in typed:
        name = parse_formula(text).target
        with naming_formula(text):
            own[target_named(name, outcomes)].append(text)
    implied = _implied(outcomes, covariates, subject)
    if has_stays and "transition" in implied:
        implied["stays.mean"] = implied["transition"].replace("transition", "stays.mean", 1)
    found = []
    for target, texts in own.items():
        if every := texts + ([implied[target]] if target in implied else []):
            text = added(every)
            if parse_formula(text).terms or parse_formula(text).subject:
                found.append(Targeted(target, text, is_implied=not texts))
    return found


def _implied(
    outcomes: Sequence[Outcome], covariates: Sequence[Covariate], subject: str | None
) -> dict[str, str]:
    def terms(block: str) -> str:
        names = [quoted(x.name) for x in covariates if block in x.acts_on]
        return " + ".join(names + ([f"(1 | {quoted(subject)})"] if subject else []))

    found = {"transition": f"transition ~ {terms('transition')}"} if terms("transition") else {}
    for i, outcome in enumerate(outcomes if terms("emission") else ()):
        every = list(targets_of(outcomes, i).items())
        chosen = [x for x in every if x[0] not in _NOT_BY_SUBJECT] if subject else every[:1]
        for parameter, target in chosen:
            found[target] = f"{quoted(f'{outcome.name}.{parameter}')} ~ {terms('emission')}"
    return found


def with_columns_of(
    typed: Sequence[str], outcomes: Sequence[Outcome], covariates: Sequence[Covariate]
) -> tuple[Covariate, ...]:
    """The covariates, and after them the other columns that the formulas read."""
    modelled = [name for outcome in outcomes for name in outcome.columns]
    found = {x.name: x for x in covariates}
    for text in typed:
        formula = parse_formula(text)
        in_c = {x.variables[0][0] for x in formula.factors if x.kind == "C"}
        with naming_formula(text):
            target = target_named(formula.target, outcomes)
            if any(x.kind == "ar" for x in formula.factors):
                _check_autoregressive(target, outcomes)
            is_initial = target == "initial"
            for name, lag in formula.variables:
                if lag and is_initial:
                    raise InputError("lag() has no value, since nothing comes before a first step")
                if not lag and matches(name, modelled):
                    raise InputError(
                        f"{name} is an outcome, so a term can use only its earlier values, as in "
                        f"lag({quoted(name)})"
                    )
                found.setdefault(name, Covariate(name, acts_on=()))
                if name in in_c:
                    found[name] = dataclasses.replace(found[name], is_categorical=True)
    return tuple(found.values())


def _check_autoregressive(target: str, outcomes: Sequence[Outcome]) -> None:
    """A deviation is an observation less its location, so the two must be on one scale."""
    place = outcome_of(target, outcomes)
    family = None if place is None else outcomes[place].blank(1)
    is_real = (
        family is not None
        and family.reads is Reads.NUMBER
        and family.accepts(np.array([-0.5, 1e6])).all()
        and target.endswith((".mean", ".location"))
        and not family.is_discrete
    )
    if not is_real:
        raise InputError(
            "ar() is for the mean or location of an outcome that can be any number, such as a "
            "gaussian one. For anything else, regress on lag(COLUMN)"
        )


def check_time(typed: Sequence[str], outcomes: Sequence[Outcome], is_continuous: bool) -> None:
    """Refuse formulas that do not suit the model's kind of time."""
    for text in typed:
        formula = parse_formula(text)
        with naming_formula(text):
            check_name_of_moves(formula.target, outcomes, is_continuous)
            if is_continuous and any(lag for _, lag in formula.variables):
                raise InputError(
                    "lag() and ar() count steps, which have no one length under --continuous"
                )


def subject_of(typed: Sequence[str]) -> str | None:
    """The column of (1 | id)."""
    names = [name for text in typed if (name := parse_formula(text).subject)]
    for name in names:
        if not matches(name, names[:1]):
            raise InputError(
                f"the formulas give offsets by {names[0]} and by {name}, but a model has one "
                "column of subjects"
            )
    return names[0] if names else None


def check_one_meaning(typed: Sequence[str], covariate: Covariate) -> None:
    """Numeric codes that C() makes categories of must not also stand bare, as if numbers."""
    factors = [x for text in typed for x in parse_formula(text).factors]
    kinds = {x.kind for x in factors if x.variables[0][0] == covariate.name}
    if {"C", "plain"} <= kinds and covariate.has_numeric_labels:
        name = quoted(covariate.name)
        raise InputError(
            f"the formulas have both C({name}) and {name}. Write C({name}) for its categories, "
            f"and I({name}) for its numbers"
        )


def plain_design(covariates: Sequence[Covariate]) -> Design:
    """The transitions' design for covariates that are standardised already, as in older fits."""
    return Design(
        text=f"transition ~ {' + '.join(quoted(x.name) for x in covariates)}",
        target="transition",
        is_implied=True,
        levels=tuple((x.name, x.categories) for x in covariates if x.categories),
        centre=tuple(x.centre for x in covariates for _ in x.terms),
        scale=tuple(x.scale or 1.0 for x in covariates for _ in x.terms),
    )


def check_stored(
    typed: Sequence[str],
    designs: Sequence[Design],
    outcomes: Sequence[Outcome],
    covariates: Sequence[Covariate],
) -> None:
    """Refuse a saved fit whose formulas do not suit its outcomes and its covariates."""
    for text in typed:
        parse_formula(text)
    categories = {x.name: x.categories for x in covariates}
    for design in designs:
        levels = dict(design.levels)
        is_sound = all(categories.get(x) == levels.get(x, ()) for x, _ in design.variables)
        has_target = (
            design.target in CHAIN_TARGETS or outcome_of(design.target, outcomes) is not None
        )
        if not is_sound or not has_target:
            with naming_formula(design.text):
                raise InputError("the target or the columns are not those of this fit")

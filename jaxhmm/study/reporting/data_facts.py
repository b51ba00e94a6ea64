"""How a scenario's data are generated, in words and numbers."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.errors import counted
from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.study.reporting.facts import Facts, values_text
from jaxhmm.study.reporting.prior_facts import dirichlet_text, stated_emission_priors
from jaxhmm.study.reporting.scenario_names import file_name, function_name
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scoring.target import Target
from jaxhmm.study.settings import IntervalKeys
from jaxhmm.study.truth import from_prior
from jaxhmm.study.truth.layout import Autocorrelated, Random, Source


def chain_text(states: int, continuous: bool, stays: str | None, copies: object) -> str:
    words = f"{counted(states, 'state')}, in {'continuous' if continuous else 'discrete'} time"
    if stays:
        words += f", semi-Markov with {stays} stays"
    return words + (f", with {values_text(copies)} copies of the states" if copies else "")


def outcomes_text(outcomes: Iterable[Outcome]) -> str:
    lines = []
    for outcome in outcomes:
        line = f"{outcome.name}: {outcome.family}"
        if outcome.categories:
            kind = (
                ("column",) if outcome.kind.reads is Reads.COLUMNS else ("category", "categories")
            )
            line += f", with {counted(len(outcome.categories), *kind)}"
        lines.append(line)
    return "\n".join(lines)


def data_facts(scenario: Scenario) -> Facts:
    truth = scenario.truth
    copies = truth.model.copies
    copies = copies if copies and max(copies) > 1 else None
    facts = {
        "Source": _source(scenario),
        "Hidden chain": chain_text(
            truth.model.states, truth.columns.continuous, truth.stays, copies
        ),
        "Outcomes": outcomes_text(truth.columns.outcomes),
        "Formulas": "\n".join(
            f"{x.target} ~{x.text.partition('~')[2]}" for x in truth.columns.designs
        ),
        "Reference point": _reference_point(scenario),
    }
    facts |= _true_values(scenario) if truth.prior is None else _true_prior(scenario)
    return facts | _subjects(scenario) | _layout(scenario) | _damage(scenario)


def _source(scenario: Scenario) -> str:
    settings = scenario.settings
    if settings.generator is not None:
        return (
            f"The user's function {function_name(settings.generator)}. Estimates are compared with "
            "the true values below."
        )
    if scenario.truth.prior is not None:
        return "Each replicate draws a model of its own from the prior below."
    if settings.truth.source is not None:
        return f"The saved fit {file_name(settings.truth.source)}, with the design's changes."
    return "The model below."


def _reference_point(scenario: Scenario) -> str:
    centres = {
        name: at
        for x in scenario.truth.columns.designs
        for name, at, ar_lag in zip(x.names, x.centre, x.ar_lags, strict=True)
        if not ar_lag
    }
    return f"The true values hold at {values_text(centres)}." if centres else ""


def _true_values(scenario: Scenario) -> Facts:
    truth = scenario.truth
    model = truth.model
    with jax.enable_x64(True):
        arrays = Target(truth, model).stated()
    facts = {f"True {x.name}": values_text(np.asarray(x.values, float)) for x in arrays}
    facts.setdefault("True initial", "The stationary distribution.")
    trials = [getattr(x, "trials", None) for x in outcomes_of(model.emission)]
    return facts | {"Trials": values_text([x for x in trials if x is not None])}


def _true_prior(scenario: Scenario) -> Facts:
    truth = scenario.truth
    assert truth.prior is not None
    settings = scenario.settings
    given = from_prior.proper(settings.truth.prior or scenario.stated.prior, truth.model.emission)
    priors = stated_emission_priors(given, truth.model.emission)
    pairs = zip(truth.columns.outcomes, priors, strict=True)
    initial = "The stationary distribution."
    if truth.prior.initial is not None:
        initial = dirichlet_text(given.initial)
    elif truth.model.initial is not None:
        initial = values_text(np.asarray(truth.model.initial))
    return {
        "True transition": dirichlet_text(given.transition),
        "True emission": "\n".join(f"{outcome.name}: {text}" for outcome, text in pairs),
        "True initial": initial,
    }


def _subjects(scenario: Scenario) -> Facts:
    truth = scenario.truth
    if truth.subjects is None:
        return {}
    kinds = scenario.settings.truth.kinds or []
    has_offsets = any(x.root.any() for x in truth.subjects.spreads)
    ways = ["normal offsets on the link scale"] * has_offsets + ["their kinds"] * bool(kinds)
    differences = f"They differ by {' and by '.join(ways)}." if ways else "They do not differ."
    return {
        "Subjects": f"{truth.layout.subjects:,}, drawn anew for each replicate. {differences}",
        "Kinds of subject": values_text([x.model_dump(exclude_none=True) for x in kinds]),
    }


def _layout(scenario: Scenario) -> Facts:
    layout = scenario.truth.layout
    lengths = layout.lengths
    length = f"{counted(len(lengths), 'sequence')} of "
    if np.ptp(lengths):
        length += f"{lengths.min():,} to {lengths.max():,} steps, {layout.steps:,} in all: "
        length += values_text(lengths)
    else:
        length += counted(int(lengths[0]), "step")
    intervals = ""
    if isinstance(layout.intervals, Random):
        keys = scenario.settings.intervals or IntervalKeys()
        intervals = f"{keys.kind.capitalize()}, with a mean of {keys.mean:g}."
    elif layout.intervals is not None:
        intervals = "Those of the fit's data."
    covariates = [f"{name}: {_covariate(x)}" for name, x in layout.covariates.items()]
    return {"Length": length, "Covariates": "\n".join(covariates), "Time between steps": intervals}


def _covariate(source: Source) -> str:
    if not isinstance(source, Random):
        return "as in the fit's data"
    spread = "" if source.kind == "binary" else f" and an sd of {source.sd:g}"
    if isinstance(source, Autocorrelated):
        spread += f", and an autocorrelation of {source.autocorrelation:g}"
    unit = "sequence" if source.by_sequence else "step"
    return f"{source.kind} with a mean of {source.mean:g}{spread}, drawn for each {unit}"


def _damage(scenario: Scenario) -> Facts:
    settings = scenario.settings
    damage = scenario.truth.damage
    facts = {"Missing values": "" if settings.generator else "None."}
    if damage.gaps is not None:
        facts["Missing values"] = f"Where the fit's data have them: {damage.gaps.mean():.1%}."
    elif isinstance(settings.missing, list):
        facts["Missing values"] = f"By state, with the chances {values_text(settings.missing)}."
    elif settings.missing:
        facts["Missing values"] = f"Completely at random, with a chance of {settings.missing:g}."
    if (outliers := settings.outliers) is not None:
        least, most = np.broadcast_to(outliers.add, 2)
        amount = f"{least:g}" if least == most else f"a uniform amount from {least:g} to {most:g}"
        facts["Outliers"] = (
            f"With a chance of {outliers.share:g} at each step, {outliers.outcome or 'the outcome'}"
            f" gains {amount}."
        )
    if np.ndim(damage.known):
        facts["Known states"] = f"Where the fit's data have them: {damage.known.mean():.1%}."
    elif damage.known is not None:
        facts["Known states"] = f"With a chance of {settings.known:g} at each step."
    return facts

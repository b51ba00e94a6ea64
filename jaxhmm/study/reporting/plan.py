"""The chapters of a report that come from the design.

They are its aims, data, estimands, methods and measures, in the order of Morris, White and
Crowther (2019).
"""

import re

from jaxhmm.errors import counted, listed
from jaxhmm.files.toml import level_text
from jaxhmm.report.document import Block, Chapter, Table, TableRow
from jaxhmm.study import manifest
from jaxhmm.study.reporting import measure_names
from jaxhmm.study.reporting.data_facts import data_facts
from jaxhmm.study.reporting.estimands import block_of
from jaxhmm.study.reporting.facts import Facts, facts_table
from jaxhmm.study.reporting.findings import Finding, Findings
from jaxhmm.study.reporting.fit_facts import fit_facts
from jaxhmm.study.reporting.scenario_names import function_name

_METHODS = {"gibbs": "MCMC", "em": "EM", "gradient": "gradient ascent"}
_MOST_LEVELS = 20
_MOST_ESTIMANDS = 60

_OF_ARRAYS = {
    "transition": "The probabilities of moving from the row's state to the column's.",
    "intensity": "The rates of moving from the row's state to the column's.",
    "emission": "The probabilities of the column's symbol in the row's state.",
    "stationary": "The long-run share of time in each state.",
    "stay": "The mean length of a stay in each state.",
}
_OF_BLOCKS = {
    "emission": "That parameter of the outcome's family, in each state.",
    "initial": "The probability of starting in each state.",
    "stays": "That parameter of the distribution of a stay, in each state.",
    "effects": "The change in the link for one unit of the term. For a move, the link is its log "
    "odds against staying, or the log of its rate.",
    "between": "The sd between subjects, on the link scale. An interval lies above 0, so it never "
    "covers a true sd of 0.",
}


def plan_chapters(findings: Findings) -> list[Chapter]:
    return [
        Chapter("Aims", _aims(findings)),
        Chapter("Data-generating mechanisms", _data(findings)),
        Chapter("Estimands", _estimands(findings)),
        Chapter("Methods", _methods(findings)),
        Chapter("Performance measures", _measures(findings)),
    ]


def _aims(findings: Findings) -> list[Block]:
    design = findings.result.design
    if aims := design.table.get("aims", "").strip():
        return list(re.split(r"\n\s*\n", aims))
    every = [x.settings for x in design.scenarios]
    methods = dict.fromkeys(
        function_name(x.estimator) if x.estimator else _METHODS[x.method] for x in every
    )
    aim = f"To measure how well a hidden Markov model is recovered by {' and by '.join(methods)}"
    if findings.labels.varied:
        aim += f", and how that depends on these factors: {listed(findings.labels.varied)}"
    return [f"{aim}."]


def _data(findings: Findings) -> list[Block]:
    design = findings.result.design
    labels = findings.labels
    fewest = min(x.run for x in findings.each)
    most = max(x.run for x in findings.each)
    replicates = (f"{fewest:,} to " if fewest < most else "") + counted(most, "replicate")
    if len(design.scenarios) == 1:
        size = f"The design has one scenario, with {replicates}."
    else:
        size = f"The factors are fully crossed, into {len(design.scenarios):,} scenarios."
        if len(findings.each) < len(design.scenarios):
            size += f" This report is of the {len(findings.each):,} run so far."
        size += f" Each has {replicates}. Those that differ only in the fit see the same data sets."
    factors = [
        TableRow([name, listed([level_text(labels.level(name, x)) for x in levels], _MOST_LEVELS)])
        for name, levels in design.factors.items()
    ]
    facts = {x.scenario: data_facts(x.scenario) for x in findings.each}
    caption = (
        "The truth and the data. A matrix has a line for each state, and a list has an entry for "
        "each. A dash marks an entry without a value of its own, such as its row's reference."
    )
    return [
        f"{size} The seed is {design.seed}.",
        Table("factors", "The factors.", ["Factor", "Levels"], factors, 2),
        facts_table("data", caption, facts, labels),
    ]


def _estimands(findings: Findings) -> list[Block]:
    def unscored(finding: Finding) -> Facts:
        only_true, only_fitted = findings.result.unscored[finding.scenario.index]
        return {
            "Only in the truth": listed(only_true, 30),
            "Only in the fit": listed(only_fitted, 30),
        }

    estimands = findings.estimands
    rows = [
        TableRow([name, _OF_ARRAYS.get(name) or _OF_BLOCKS.get(block_of(name), "")])
        for name in estimands[:_MOST_ESTIMANDS]
    ]
    caption = "The estimands."
    if len(rows) < len(estimands):
        caption = f"The first {len(rows)} of {len(estimands):,} estimands."
    about = (
        "The estimands are the parameters that the truth and the fit both have, without those that "
        "are held at their true values. Indices count from 0, and the first is the state. Measures "
        "are pooled only within one estimand, whose parameters have one unit."
    )
    if any(x.scenario.truth.subjects is not None for x in findings.each):
        about += " With subjects, the true values are those of a subject whose offsets are 0."
    nothing = (
        "No parameter is scored: the truth and the fit have none in common, or no replicate gave "
        "an estimate."
    )
    lacking = {x.scenario: unscored(x) for x in findings.each}
    not_scored = "What the truth and the fit do not have in common, and so is not scored."
    return [
        about if estimands else nothing,
        Table("estimands", caption, ["Estimand", "Meaning"], rows, 2),
        facts_table("unscored", not_scored, lacking, findings.labels),
    ]


def _methods(findings: Findings) -> list[Block]:
    made_with = manifest.stored_environment(findings.result.folder)
    facts = {x.scenario: fit_facts(x.scenario) for x in findings.each}
    return [
        facts_table("methods", "The fitted model, and how it is fitted.", facts, findings.labels),
        f"The study was begun with jaxhmm {made_with['jaxhmm']} and JAX {made_with['jax']}, on "
        f"{made_with['device']}.",
    ]


def _measures(findings: Findings) -> list[Block]:
    definitions = dict(measure_names.OF_PARAMETERS) if findings.estimands else {}
    if "effects" in map(block_of, findings.estimands):
        definitions |= measure_names.OF_EFFECTS
    for pattern, (title, definition) in measure_names.OF_REPLICATES.items():
        if any(re.fullmatch(pattern, name) for name in findings.measures):
            definitions[title] = definition
    own = dict.fromkeys(
        pair for x in findings.each for pair in x.scenario.settings.measures.items()
    )
    rows = [TableRow(pair) for pair in definitions.items()]
    rows += [
        TableRow([name, f"The mean of the user's function {function_name(label)}."])
        for name, label in own
    ]
    return [
        Table("definitions", "The measures.", ["Measure", "Definition"], rows, 2),
        "Replicates that failed are left out of the measures, and those that did not converge are "
        "included. The replicate is the unit of every Monte Carlo standard error, which the tables "
        "give in brackets. Error bars are 95% Monte Carlo intervals. For a share they are "
        "Wilson's, with the number of trials that its Monte Carlo error implies, or with the "
        "number of replicates where that error is 0. A dashed line marks a nominal value.",
    ]

"""A study's `report.html`: the plan of the study, and then its results."""

from jaxhmm.errors import counted
from jaxhmm.report.document import Block, Chapter, Heading, Table, document
from jaxhmm.report.study_tiles import BAND
from jaxhmm.study.reporting import result_tables as tables
from jaxhmm.study.reporting.findings import Findings
from jaxhmm.study.reporting.pictures.of_parameters import parameter_pictures
from jaxhmm.study.reporting.pictures.of_replicates import (
    error_pictures,
    rank_pictures,
    zip_pictures,
)
from jaxhmm.study.reporting.pictures.of_scenarios import ScenarioPictures
from jaxhmm.study.reporting.plan import plan_chapters

_CAUTIONS = {
    "failed": "gave no estimate.",
    "not_converged": "did not converge.",
    "mislabelled": "were scored under other labels than the truth's, which inflates their errors. "
    "Either relabelling is off, or the model forbids the swap.",
}
_ABOUT_REPLICATES = (
    "A mean can hide a few fits that are stuck in another mode. They stand apart here."
)
_ABOUT_ZIPS = (
    "Each line is one interval, ranked by its standardised error. With nominal coverage, the "
    "misses begin at the dashed horizontal line. A zip that leans shows bias."
)
_ABOUT_RANKS = (
    "The truth and each draw have their states in the order of their own emissions. A bar of "
    f"uniform ranks ends inside the grey band with a chance of at least {BAND:.0%}. A U shows a "
    "posterior that is too narrow, a hump one that is too wide, and a slope bias."
)


def _section(title: str, blocks: list[Block], about: str = "") -> list[Block]:
    """Nothing, unless one of the blocks has something to show."""
    blocks = [x for x in blocks if not isinstance(x, Table) or x.rows]
    return [Heading(title), *[about] * bool(about), *blocks] if blocks else []


def _cautions(findings: Findings) -> list[str]:
    run = counted(sum(x.run for x in findings.each), "replicate")
    counts = {flag: sum(x.counts[flag] for x in findings.each) for flag in _CAUTIONS}
    found = [f"{count:,} of {run} {_CAUTIONS[flag]}" for flag, count in counts.items() if count]
    return found or ["Every replicate gave an estimate, and converged."]


def _about_labels(findings: Findings) -> list[Block]:
    """States have no names of their own, so a swap that was undone is no fault."""
    counts = [x.counts for x in findings.each if x.scenario.settings.relabel]
    harmless = sum(max(x["switched"] - x["mislabelled"], 0) for x in counts)
    sentences = [
        f"In {counted(harmless, 'replicate')}, the fit numbered its states differently from the "
        "truth and was relabelled before it was scored, which does no harm."
    ] * bool(harmless)
    if any(x.counts["switched_midway"] for x in findings.each):
        sentences.append('"Switched midway" counts those whose labels changed between draws.')
    return [" ".join(sentences)] if sentences else []


def _results(findings: Findings) -> list[Block]:
    pictures = ScenarioPictures(findings)
    troubles: list[Block] = [
        *_cautions(findings),
        *pictures.troubles(),
        tables.replicates_table(findings),
        tables.failures_table(findings),
        *_about_labels(findings),
    ]
    by_estimand: list[Block] = [
        *pictures.estimands(),
        tables.errors_table(findings),
        tables.intervals_table(findings),
        tables.converged_table(findings),
    ]
    return [
        *_section("Failures and convergence", troubles),
        *_section("Errors and intervals", by_estimand),
        *_section(
            "Each parameter", [*parameter_pictures(findings), *tables.parameter_tables(findings)]
        ),
        *_section("Power and size", [*pictures.power(), tables.power_table(findings)]),
        *_section(
            "Decoding and other measures", [*pictures.measures(), tables.measures_table(findings)]
        ),
        *_section("The number of states", [*pictures.choices(), tables.choices_table(findings)]),
        *_section(
            "Calibration",
            [*rank_pictures(findings), tables.calibration_table(findings)],
            _ABOUT_RANKS,
        ),
        *_section("Paired differences", [*tables.differences_tables(findings)]),
        *_section(
            "Single replicates",
            [*error_pictures(findings), tables.worst_table(findings)],
            _ABOUT_REPLICATES,
        ),
        *_section("Zip plots", [*zip_pictures(findings)], _ABOUT_ZIPS),
        *_section("Time", [*pictures.seconds(), tables.seconds_table(findings)]),
    ]


def report(findings: Findings) -> str:
    """Self-contained HTML. It needs neither simulated data nor the user's functions."""
    chapters = [*plan_chapters(findings), Chapter("Results", _results(findings))]
    return document(f"Simulation study: {findings.result.design.name}", chapters)

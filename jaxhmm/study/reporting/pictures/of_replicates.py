"""Figures of single replicates: their errors, their intervals and their ranks."""

import numpy as np

from jaxhmm.report.document import Picture
from jaxhmm.report.study_replicates import ReplicateErrors, replicate_errors
from jaxhmm.report.study_tiles import RANK_BINS, Zip, rank_histograms, zips
from jaxhmm.study.reporting.findings import Finding, Findings
from jaxhmm.study.reporting.pictures.arrangement import short_names, with_room
from jaxhmm.study.reporting.pictures.captions import first, noted, only, picture
from jaxhmm.study.reporting.samples import MOST_PLOTTED
from jaxhmm.study.scoring.ranks import RANKED_DRAWS

_MOST_RANK_FIGURES = 4
_MOST_TILES = 20
_ZIP_COLUMNS = 4


def _sampled(findings: Findings) -> tuple[list[Finding], list[str], str]:
    """The scenarios whose replicates were kept, their estimands, and a note on which they are."""
    sampled = [x for x in findings.each if x.samples]
    estimands = [name for name in findings.estimands if any(name in x.samples for x in sampled)]
    note = only(len(sampled), sum(bool(x.pooled) for x in findings.each), "scenarios")
    if len(sampled) == 1 and sampled[0].name:
        note += f" The scenario is {sampled[0].name}."
    return sampled, estimands, note


def error_pictures(findings: Findings) -> list[Picture]:
    sampled, estimands, note = _sampled(findings)
    names, naming = short_names(findings)
    shown = {
        name: {
            names[x]: ReplicateErrors(own.numbers, own.errors, own.converged)
            for x in sampled
            if (own := x.samples.get(name))
        }
        for name in with_room(estimands, len(sampled))
    }
    caption = (
        "Each point is one replicate's error: the root mean square over the estimand's "
        "parameters. The largest has its replicate's number."
    )
    caption += naming + note + only(len(shown), len(estimands), "estimands")
    if any(x.run > MOST_PLOTTED for x in sampled):
        caption += f" At most {MOST_PLOTTED} replicates are drawn, with the largest among them."
    return [picture(replicate_errors(shown), caption)] if shown else []


def zip_pictures(findings: Findings) -> list[Picture]:
    """One scenario has a tile for each estimand, and more have a figure for each."""
    sampled, estimands, note = _sampled(findings)
    names, naming = short_names(findings)

    def tile(finding: Finding, estimand: str) -> Zip:
        return Zip(finding.samples[estimand].ends, finding.level)

    if len(sampled) == 1:
        shown, more = first(estimands, _MOST_TILES, "estimands")
        figure = zips({name: tile(sampled[0], name) for name in shown}, _ZIP_COLUMNS)
        return [picture(figure, f"Zip plots, by estimand.{note}{more}")]
    # The last factor changes fastest, so its levels make the columns where they fit.
    last = findings.labels.varied[-1:]
    columns = len({x.scenario.levels[name] for x in sampled for name in last})
    columns = columns if 2 < columns < 7 else _ZIP_COLUMNS
    pictures = []
    for name in with_room(estimands, len(sampled)):
        tiles = {names[x]: tile(x, name) for x in sampled if name in x.samples}
        pictures.append(picture(zips(tiles, columns), f"Zip plots of {name}.{naming}{note}"))
    return noted(pictures, only(len(pictures), len(estimands), "estimands"))


def rank_pictures(findings: Findings) -> list[Picture]:
    pictures = []
    for finding in [x for x in findings.each if x.ranks][:_MOST_RANK_FIGURES]:
        names, note = first(list(finding.ranks), _MOST_TILES, "parameters")
        counts = {
            name: np.histogram(finding.ranks[name], RANK_BINS, (0, RANKED_DRAWS + 1))[0]
            for name in names
        }
        where = f" in {finding.name}" if finding.name else ""
        caption = f"Each parameter's ranks{where}.{note}"
        pictures.append(picture(rank_histograms(counts, RANKED_DRAWS), caption))
    count = sum("calibration_p" in x.measures for x in findings.each)
    return noted(pictures, only(len(pictures), count, "scenarios"))

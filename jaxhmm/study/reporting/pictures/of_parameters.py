"""The forest plot of single parameters."""

from typing import NamedTuple

import numpy as np

from jaxhmm.report.document import Picture
from jaxhmm.report.study_forests import Forest, ForestRow, forests
from jaxhmm.report.study_plots import groups
from jaxhmm.study.reporting.estimands import estimand_of
from jaxhmm.study.reporting.findings import Finding, Findings
from jaxhmm.study.reporting.pictures.arrangement import (
    FEW_SCENARIOS,
    arranged,
    short_names,
    with_room,
)
from jaxhmm.study.reporting.pictures.captions import only, picture
from jaxhmm.study.reporting.points import SE_RATIO, parameter_point

_MOST_COLUMNS = 5
_MOST_PARAMETERS = 30  # of one estimand
_MEASURES = {"bias": "Bias", SE_RATIO: "Model SE / empirical SE", "coverage": "Coverage"}


class _Column(NamedTuple):
    """A column of panels, with the scenarios in it by the names of their series."""

    title: str
    measure: str
    series: dict[str, Finding]

    def forest(self, parameters: list[str]) -> Forest:
        points = {
            label: {
                name: parameter_point(x.parameters[name], self.measure, x.level)
                for name in parameters
                if name in x.parameters
            }
            for label, x in self.series.items()
        }
        return Forest(self.title, points)


def _biases_by_line(findings: Findings) -> list[_Column]:
    """A column for each of the first lines of `across_scenarios`, with a spread of its points."""
    levels, roles = arranged(findings)
    along = [roles.along] if roles.along else []
    names = [name for name, _ in groups(levels, along)]
    chosen = {names[round(x)] for x in np.linspace(0, len(names) - 1, FEW_SCENARIOS)}
    columns = []
    for title, line in list(groups(levels, [*roles.facets, *roles.lines]))[:_MOST_COLUMNS]:
        series = {
            name: findings.each[x.index[0]] for name, x in groups(line, along) if name in chosen
        }
        columns.append(_Column(title.replace(", ", "\n", 1), "bias", series))
    return columns


def _indices(parameter: str) -> list[int]:
    return list(map(int, parameter.rpartition("[")[2].rstrip("]").split(",")))


def parameter_pictures(findings: Findings) -> list[Picture]:
    """A few scenarios have three measures side by side. More have the bias alone."""
    scored = [x for x in findings.each if x.parameters]
    has_few = len(scored) <= FEW_SCENARIOS
    names, naming = short_names(findings)
    if has_few:
        series = {names[x]: x for x in scored}
        columns = [_Column(title, measure, series) for measure, title in _MEASURES.items()]
    else:
        columns = _biases_by_line(findings)
    drawn = {x for column in columns for x in column.series.values() if x.parameters}
    parameters = {name for x in drawn for name in x.parameters}

    rows = []
    for estimand in with_room(findings.estimands, len(scored)):
        own = sorted((x for x in parameters if estimand_of(x) == estimand), key=_indices)
        if own := own[:_MOST_PARAMETERS]:
            rows.append(ForestRow(own, [column.forest(own) for column in columns]))
    if not rows:
        return []
    count = len({name for x in scored for name in x.parameters})
    caption = f"Each parameter's measures.{naming}" if has_few else "Each parameter's bias."
    caption += only(sum(len(row.names) for row in rows), count, "parameters")
    caption += only(len(drawn), len(scored), "scenarios")
    return [picture(forests(rows, None if has_few else "bias"), caption)]

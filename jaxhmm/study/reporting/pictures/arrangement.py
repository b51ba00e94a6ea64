"""Where scenarios stand in a figure, and which estimands it has room for."""

from collections.abc import Sequence

import pandas as pd

from jaxhmm.files.toml import level_text
from jaxhmm.report.study_plots import Roles
from jaxhmm.study.reporting.estimands import block_of
from jaxhmm.study.reporting.findings import Finding, Findings

MOST_ESTIMANDS = 9
FEW_SCENARIOS = 6

_MOST_TALL_ESTIMANDS = 4
_LONGEST_NAME = 44  # letters


def arranged(findings: Findings) -> tuple[pd.DataFrame, Roles]:
    """A row of levels for each of `findings.each`, by its place there; and the factors' roles."""
    labels = findings.labels
    columns = {
        name: [labels.level(name, x.scenario.levels[name]) for x in findings.each]
        for name in labels.varied
    }
    levels = pd.DataFrame(columns, index=range(len(findings.each)))
    return levels, Roles.of(levels, labels.varied)


def short_names(findings: Findings) -> tuple[dict[Finding, str], str]:
    """Each scenario's name in a figure. Long ones lose their factors, which a note then lists."""
    names = {x: x.name for x in findings.each}
    if max(map(len, names.values())) <= _LONGEST_NAME:
        return names, ""
    labels = findings.labels
    for finding in names:
        levels = [labels.level(name, finding.scenario.levels[name]) for name in labels.varied]
        names[finding] = ", ".join(map(level_text, levels))
    return names, f" A scenario is named by its levels of {', '.join(labels.varied)}."


def with_room(estimands: Sequence[str], scenarios: int) -> Sequence[str]:
    """Those to draw in a figure that grows with the number of `scenarios`."""
    if scenarios <= FEW_SCENARIOS:
        return estimands[:MOST_ESTIMANDS]
    return [x for x in estimands if block_of(x) != "derived"][:_MOST_TALL_ESTIMANDS]

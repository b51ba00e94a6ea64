"""A study's results by scenario, from its tables and one reading of its stored scores."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxhmm.study.reporting.estimands import block_of, pooled_rows
from jaxhmm.study.reporting.samples import Outlier, Sample, samples_of, worst_of
from jaxhmm.study.reporting.scenario_names import Labels
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.store import Store
from jaxhmm.study.tables.calibration import ranks_in
from jaxhmm.study.tables.columns import COLUMNS
from jaxhmm.study.tables.parameters import Row, in_common

if TYPE_CHECKING:
    from jaxhmm.study.results import StudyResult

MOST_SAMPLED = 36  # scenarios whose single replicates are kept


@dataclass(frozen=True, eq=False)
class Finding:
    """Of one scenario that has been run.

    Attributes:
        scenario: The design's.
        name: Its levels. Empty if it is the design's only one.
        rows: Its own of each table of a `StudyResult`, by the table's name.
        pooled: The measures of each estimand.
        converged: The same, from the replicates that converged alone.
        worst: Its replicates with the largest errors.
        samples: By estimand. Empty if the scenario is not among those that are sampled.
        ranks: Of the truth among the draws, by parameter. Likewise.
    """

    scenario: Scenario
    name: str
    rows: dict[str, list[Row]]
    pooled: dict[str, Row]
    converged: dict[str, Row]
    worst: list[Outlier]
    samples: dict[str, Sample]
    ranks: dict[str, np.ndarray]

    @property
    def level(self) -> float:
        return self.scenario.settings.level

    @property
    def counts(self) -> Row:
        """Has the number of `replicates` that gave an estimate, and that of each flag."""
        return self.rows["summary"][0]

    @property
    def run(self) -> int:
        return int(self.counts["replicates"] + self.counts["failed"])

    @functools.cached_property
    def measures(self) -> dict[str, Row]:
        return {row["measure"]: row for row in self.rows["measures"]}

    @functools.cached_property
    def parameters(self) -> dict[str, Row]:
        return {row["parameter"]: row for row in self.rows["parameters"]}


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a report says.

    Attributes:
        result: The study's tables.
        labels: Of its design.
        each: For each scenario that has been run, in the design's order.
    """

    result: "StudyResult"
    labels: Labels
    each: list[Finding]

    @classmethod
    def of(cls, store: Store, result: "StudyResult") -> "Findings":
        labels = Labels(store.design)
        factors = len(store.design.factors)
        tables = {name: _by_levels(getattr(result, name), factors) for name in COLUMNS}
        scenarios = [store.design.scenarios[index] for index in result.unscored]
        sampled = np.linspace(0, len(scenarios) - 1, MOST_SAMPLED).round()
        each = []
        for place, scenario in enumerate(scenarios):
            scores = in_common(store.read(scenario))
            pooled = converged = pooled_rows(scores)
            if scores.not_converged.any():
                converged = pooled_rows(scores.of_replicates(~scores.not_converged))
            levels = tuple(scenario.levels.values())
            finding = Finding(
                scenario=scenario,
                name=labels.of(scenario),
                rows={name: table[levels] for name, table in tables.items()},
                pooled=pooled,
                converged=converged,
                worst=worst_of(scores),
                samples=samples_of(scores) if place in sampled else {},
                ranks=ranks_in(scores) if place in sampled else {},
            )
            each.append(finding)
        return cls(result, labels, each)

    @functools.cached_property
    def estimands(self) -> list[str]:
        """Those that any scenario scored, with the derived ones last."""
        names = dict.fromkeys(name for x in self.each for name in x.pooled)
        return sorted(names, key=lambda name: block_of(name) == "derived")

    @functools.cached_property
    def measures(self) -> list[str]:
        """The names of those of whole replicates."""
        return list(dict.fromkeys(name for x in self.each for name in x.measures))


def _by_levels(table: pd.DataFrame, factors: int) -> dict[tuple[Any, ...], list[Row]]:
    """The rows of a table that begins with that many factors."""
    names = list(table.columns[factors:])
    found = defaultdict(list)
    for cells in table.itertuples(index=False, name=None):
        found[cells[:factors]].append(dict(zip(names, cells[factors:], strict=True)))
    return found

"""Figures that compare scenarios."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jaxhmm.report.document import Picture
from jaxhmm.report.study_bars import Point, mean_point, share_point
from jaxhmm.report.study_plots import MOST_LINES, Panel, across_scenarios, groups
from jaxhmm.study.reporting.findings import Finding, Findings
from jaxhmm.study.reporting.measure_names import CHOSEN
from jaxhmm.study.reporting.pictures.arrangement import MOST_ESTIMANDS, arranged
from jaxhmm.study.reporting.pictures.captions import first, noted, only, picture
from jaxhmm.study.reporting.points import SE_RATIO, measure_point, parameter_point
from jaxhmm.study.reporting.result_tables import effects_in, other_measures

_MOST_FACETS = 6
_MOST_MEASURES = 18

_OF_ESTIMANDS = {
    "bias": "Mean |bias|",
    "rmse": "RMSE",
    SE_RATIO: "Model SE / empirical SE",
    "coverage": "Coverage",
    "bias_eliminated_coverage": "Bias-eliminated coverage",
    "interval_width": "Width",
}
_SIZES = ("rmse", "interval_width")


class ScenarioPictures:
    """Each method gives a list, which is empty if the study has nothing of that kind to draw."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._each = findings.each
        levels, self._roles = arranged(findings)
        for factors, most in ((self._roles.facets, _MOST_FACETS), (self._roles.lines, MOST_LINES)):
            levels = pd.concat([rows for _, rows in groups(levels, factors)][:most])
        self._levels = levels.sort_index()  # of the scenarios for which a figure has room
        self._facets = len(list(groups(levels, self._roles.facets)))  # each repeats every panel

    def _panel(
        self, title: str, point: Callable[[Finding], Point | None], is_size: bool = False
    ) -> Panel:
        points = {i: x for i in self._levels.index if (x := point(self._each[i])) is not None}
        return Panel(title, points, is_size)

    def _measure_panel(self, title: str, measure: str) -> Panel:
        def point(finding: Finding) -> Point | None:
            row = finding.measures.get(measure)
            return measure_point(row, finding.level) if row else None

        return self._panel(title, point)

    def _across(self, panels: Sequence[Panel], caption: str) -> list[Picture]:
        """One scenario has nothing to be compared with, and its tables say it all."""
        panels = [x for x in panels if any(np.isfinite(p.value) for p in x.points.values())]
        if len(self._each) == 1 or not panels:
            return []
        room = max(_MOST_MEASURES // self._facets, len(_OF_ESTIMANDS))
        panels, note = first(panels, room, "measures")
        note += only(len(self._levels), len(self._each), "scenarios")
        return [picture(across_scenarios(self._levels, self._roles, panels), caption + note)]

    def troubles(self) -> list[Picture]:
        def share(flag: str, finding: Finding) -> Point:
            return share_point(finding.counts[flag] / finding.run, np.nan, finding.run)

        panels = [
            self._panel(flag.replace("_", " ").capitalize(), functools.partial(share, flag))
            for flag in ("failed", "not_converged", "mislabelled")
            if any(x.counts[flag] for x in self._each)
        ]
        return self._across(panels, "Shares of the replicates.")

    def estimands(self) -> list[Picture]:
        def point(estimand: str, measure: str, finding: Finding) -> Point | None:
            row = finding.pooled.get(estimand)
            return parameter_point(row, measure, finding.level) if row else None

        room = max(MOST_ESTIMANDS // self._facets, 3)
        shown, note = first(self._findings.estimands, room, "estimands")
        pictures = []
        for name in shown:
            panels = [
                self._panel(f"{title}\n{name}", functools.partial(point, name, x), x in _SIZES)
                for x, title in _OF_ESTIMANDS.items()
            ]
            pictures += self._across(panels, f"The measures of {name}, over its parameters.")
        return noted(pictures, note)

    def power(self) -> list[Picture]:
        def point(effect: str, finding: Finding) -> Point | None:
            row = finding.parameters.get(effect)
            return parameter_point(row, "rejected", finding.level) if row else None

        panels = [
            self._panel(f"Rejected\n{name}", functools.partial(point, name))
            for name in effects_in(self._findings)
        ]
        caption = "The share of intervals that exclude 0. A dashed line is the nominal size."
        return self._across(panels, caption)

    def measures(self) -> list[Picture]:
        panels = [self._measure_panel(x, x) for x in other_measures(self._findings)]
        return self._across(panels, "The means of measures of whole replicates.")

    def choices(self) -> list[Picture]:
        found = [x for name in self._findings.measures if (x := CHOSEN.fullmatch(name))]
        found.sort(key=lambda x: int(x["states"]))
        panels = [
            self._measure_panel(f"{x['criterion'].upper()} picks {x['states']}", x.string)
            for x in found
        ]
        return self._across(panels, "How often each criterion picks each number of states.")

    def seconds(self) -> list[Picture]:
        def point(finding: Finding) -> Point | None:
            rows = finding.rows["seconds"]
            return mean_point(rows[0]["value"], rows[0]["mcse"], least=0) if rows else None

        panel = self._panel("Seconds", point, is_size=True)
        return self._across([panel], "The mean time for each fit.")

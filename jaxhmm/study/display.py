"""A study's summary, for the terminal and for a notebook."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from jaxhmm.errors import counted, listed
from jaxhmm.files.toml import level_text
from jaxhmm.report.pages import Section

if TYPE_CHECKING:
    from jaxhmm.study.results import StudyResult

_SHOWN = (("bias", "bias", ".4f"), ("rmse", "RMSE", ".4f"), ("coverage", "cover", ".3f"))

_TOO_MANY = r"(aic|bic|icl)_\d+|subjects_.*"
_MOST_REASONS = 3

_NOTES = {
    "mislabelled": "were scored under other labels than the truth's, which inflates their errors: "
    "relabel is off, or the prior, the zeros or a fixed initial distribution forbid the swap.",
    "not_converged": "had too high an R-hat or too low an ESS for some parameter or, in a point "
    "fit, reached the limit on iterations. They are included.",
    "failed": "gave no estimate. They are left out of the measures, and failures.csv says why.",
}


def _cell(value: Any, form: str) -> str:
    return "-" if pd.isna(value) else format(value, form).replace("0.", ".", int(value < 1))


def _levels(row: dict[Any, Any], factors: int) -> list[str]:
    return [level_text(x) for x in list(row.values())[:factors]]


def _summary(summary: pd.DataFrame, factors: int) -> pd.DataFrame:
    """One line for each scenario, whose two blocks are consecutive rows of `summary`."""
    rows = summary.to_dict("records")
    lines = []
    for blocks in zip(rows[::2], rows[1::2], strict=True):
        cells = [*_levels(blocks[0], factors), str(blocks[0]["replicates"])]
        cells += [_cell(block[name], form) for block in blocks for name, _, form in _SHOWN]
        lines.append([*cells, str(blocks[0]["not_converged"])])
    headings = [f"{block} {heading}" for block in ("trans.", "emis.") for _, heading, _ in _SHOWN]
    return pd.DataFrame(lines, columns=[*summary.columns[:factors], "n", *headings, "not conv."])


def _measures(measures: pd.DataFrame, factors: int) -> pd.DataFrame | None:
    """One line for each scenario, with the measures that are not criteria or by subject."""
    shown = measures[~measures["measure"].str.fullmatch(_TOO_MANY)]
    if shown.empty or set(shown["measure"]) <= {"accuracy", "kappa"}:
        return None
    names = list(shown["measure"].unique())
    lines = []
    for _, rows in shown.groupby(list(shown.columns[:factors]) or np.zeros(len(shown)), sort=False):
        values = dict(zip(rows["measure"], rows["value"], strict=True))
        levels = _levels(rows.to_dict("records")[0], factors)
        lines.append([*levels, *(_cell(values.get(name), ".3f") for name in names)])
    return pd.DataFrame(lines, columns=[*shown.columns[:factors], *names])


def tables(result: "StudyResult") -> dict[str, pd.DataFrame]:
    """Tables of text, by their titles. They begin with the factors."""
    factors = len(result.design.factors)
    found = {
        "Transitions and emissions": _summary(result.summary, factors),
        "Measures of whole replicates": _measures(result.measures, factors),
    }
    return {title: table for title, table in found.items() if table is not None}


def for_the_terminal(table: pd.DataFrame, factors: int) -> Table:
    """The headings of its numbers take two lines, so that it fits 80 columns."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=0)
    for place, heading in enumerate(table.columns):
        heading = heading if place < factors else re.sub("[ _]", "\n", heading, count=1)
        shown.add_column(Text(heading), justify="right", overflow="fold")
    for row in table.itertuples(index=False):
        shown.add_row(*map(Text, row))
    return shown


def sections(result: "StudyResult") -> list[Section]:
    if result.summary.empty:
        return [Section("No replicates yet", [f"{result.folder} holds none."])]
    found = [Section(title, table=table) for title, table in tables(result).items()]
    more = "For all the numbers and their Monte Carlo errors, see .summary and .parameters."
    return [*found, Section("Notes", [*notes(result), more])]


def notes(result: "StudyResult") -> list[str]:
    """What needs care: the counts that are not zero, and what could not be scored."""
    summary = result.summary
    totals = summary[summary["block"] == "transition"].sum(numeric_only=True)
    count = int(totals["replicates"] + totals["failed"])
    found = [
        f"{name.replace('_', ' ').capitalize()}: {int(totals[name])} of {count} replicates {note}"
        for name, note in _NOTES.items()
        if totals[name]
    ]
    by_reason = (
        result.failures.groupby("reason")["replicates"].sum().astype(int).nlargest(_MOST_REASONS)
    )
    found += [f"In {counted(times, 'replicate')}: {reason}." for reason, times in by_reason.items()]
    for place, words in enumerate(("The fit has no estimate of", "The truth has no value for")):
        lacking = [x[place] for x in result.unscored.values() if x[place]]
        if names := list(dict.fromkeys(name for x in lacking for name in x)):
            where = f" in {counted(len(lacking), 'scenario')}" * (len(result.unscored) > 1)
            found.append(f"Not scored: {words.lower()} {listed(names)}{where}.")
    return found

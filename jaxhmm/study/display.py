"""A study's summary for the terminal."""

from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from jaxhmm.errors import counted, listed
from jaxhmm.files.toml import level_text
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


def _table(headings: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=0)
    for heading in headings:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table


def summary_table(summary: pd.DataFrame, factors: list[str]) -> Table:
    """One line for each scenario, whose two blocks are consecutive rows of `summary`."""
    headings = [f"{block}\n{heading}" for block in ("trans.", "emis.") for _, heading, _ in _SHOWN]
    table = _table([*factors, "n", *headings, "not\nconv."])
    rows = summary.to_dict("records")
    for blocks in zip(rows[::2], rows[1::2], strict=True):
        cells = [level_text(blocks[0][column]) for column in [*factors, "replicates"]]
        cells += [_cell(block[name], form) for block in blocks for name, _, form in _SHOWN]
        cells.append(str(blocks[0]["not_converged"]))
        table.add_row(*map(Text, cells))
    return table


def measures_table(measures: pd.DataFrame, factors: list[str]) -> Table | None:
    """One line for each scenario, with the measures that are not criteria or by subject."""
    shown = measures[~measures["measure"].str.fullmatch(_TOO_MANY)]
    if shown.empty or set(shown["measure"]) <= {"accuracy", "kappa"}:
        return None
    names = list(shown["measure"].unique())
    table = _table([*factors, *(name.replace("_", "\n", 1) for name in names)])
    for _, rows in shown.groupby(
        list(shown.columns[: len(factors)]) or np.zeros(len(shown)), sort=False
    ):
        values = dict(zip(rows["measure"], rows["value"], strict=True))
        cells = [level_text(x) for x in rows.iloc[:1, : len(factors)].to_numpy(object)[0]]
        table.add_row(*map(Text, cells + [_cell(values.get(name), ".3f") for name in names]))
    return table


def notes(result: StudyResult) -> list[str]:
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

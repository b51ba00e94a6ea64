"""A study's summary for the terminal."""

from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from jaxhmm.files.toml import level_text

_SHOWN = (("bias", "bias", ".4f"), ("rmse", "RMSE", ".4f"), ("coverage", "cover", ".3f"))

_NOTES = {
    "switched": "ended up with other labels than the truth's, or changed them on the way.",
    "mislabelled": "were scored under other labels than the truth's, which inflates their errors: "
    "relabel is off, or the prior, the zeros or a fixed initial distribution forbid the swap.",
    "not_converged": "had too high an R-hat or too low an ESS for some parameter or, in a point "
    "fit, reached the limit on iterations. They are included.",
    "failed": "had data that are impossible under the zeros of the start or the prior, or gave no "
    "finite estimate. They are left out of the measures.",
}


def _cell(value: Any, form: str) -> str:
    return "-" if pd.isna(value) else format(value, form).replace("0.", ".", int(value < 1))


def summary_table(summary: pd.DataFrame, factors: list[str]) -> Table:
    """One line for each scenario, whose two blocks are consecutive rows of `summary`."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=0)
    headings = [*factors, "n"]
    for block in ("trans.", "emis."):
        headings += [f"{block}\n{heading}" for _, heading, _ in _SHOWN]
    for heading in [*headings, "switched", "not\nconv."]:
        table.add_column(Text(heading), justify="right", overflow="fold")
    rows = summary.to_dict("records")
    for blocks in zip(rows[::2], rows[1::2], strict=True):
        cells = [level_text(blocks[0][column]) for column in [*factors, "replicates"]]
        cells += [_cell(block[name], form) for block in blocks for name, _, form in _SHOWN]
        cells += [str(blocks[0][count]) for count in ("switched", "not_converged")]
        table.add_row(*map(Text, cells))
    return table


def notes(summary: pd.DataFrame) -> list[str]:
    """What the counts mean, for those that are not zero."""
    totals = summary[summary["block"] == "transition"].sum(numeric_only=True)
    count = int(totals["replicates"] + totals["failed"])
    return [
        f"{name.replace('_', ' ').capitalize()}: {int(totals[name])} of {count} replicates {note}"
        for name, note in _NOTES.items()
        if totals[name]
    ]

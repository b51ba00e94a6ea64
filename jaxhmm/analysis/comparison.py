"""Fits with different numbers of states, side by side."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.analysis.holding_out import FOLDS, holds_out_sequences
from jaxhmm.analysis.result import Fit
from jaxhmm.report.fit_summary import trouble
from jaxhmm.report.pages import Section, fragment, plain_text


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `fit` returns for a list of `states`.

    Attributes:
        table: A row for each number of states, with its count of parameters and its held-out score.
            Point fits also have their log-likelihood, AIC, BIC and ICL.
        fits: The fits, by their number of states.
    """

    table: pd.DataFrame
    fits: dict[int, Fit]

    @property
    def chosen(self) -> Fit:
        """The fewest states whose held-out score is within one standard error of the best."""
        close = self.table["held_out_loss"] <= self.table["held_out_loss_se"]
        return self.fits[int(self.table["states"][close].min())]

    @property
    def notices(self) -> tuple[str, ...]:
        """Doubts about the data, and then each fit's troubles, in words."""
        of_data = self.chosen.data.doubts
        of_fits = [(k, x) for k, fit in self.fits.items() for x in fit.notices if x not in of_data]
        return (*of_data, *(f"With {k} states: {x}" for k, x in of_fits))

    def sections(self) -> list[Section]:
        if holds_out_sequences(self.chosen.data):
            how = f"the sequences that each of {FOLDS} fits left out"
        else:
            how = f"each of the last {FOLDS} tenths of the data, fitted to all before it"
        cells = {}
        for name, column in self.table.items():
            form = "d" if name in ("states", "parameters") else ".2f"
            cells[name] = [format(x, form) for x in column]
        shown = pd.DataFrame(cells)
        paragraphs = [
            f"held_out is the log probability of one-step forecasts of {how}; higher is better. "
            "held_out_loss is its distance from the best."
            + (" For AIC, BIC and ICL, lower is better." if "aic" in self.table else ""),
            f"The fewest states within one standard error of the best: {self.chosen.states}.",
        ]
        return [*trouble(self.notices), Section("Number of states", paragraphs, shown)]

    def as_json(self) -> dict[str, Any]:
        """The chosen fit's `as_json`, with the rows of `table` under "comparison"."""
        return self.chosen.as_json() | {"comparison": self.table.to_dict("records")}

    def write(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """As `Fit.write` for the chosen fit, with `comparison.csv` and every fit's file.

        Args:
            folder: Where to write. It is made if it does not exist.
            overwrite: Whether to replace the files of an earlier fit there.
        """
        from jaxhmm.analysis.folder import write_folder

        write_folder(Path(folder), self.chosen, overwrite, self)

    def __repr__(self) -> str:
        return plain_text(self.sections())

    def _repr_html_(self) -> str:
        return fragment(self.sections())


def compare_states(fits: list[Fit], scores: np.ndarray) -> Comparison:
    """The comparison of `fits`, from their [fit, held-out sequence or block] log scores."""
    table = pd.DataFrame({"states": [fit.states for fit in fits]})
    names = ["parameters"] + ["log_likelihood", "aic", "bic", "icl"] * (not fits[0].is_bayesian)
    for name in names:
        table[name] = [getattr(fit, name) for fit in fits]
    losses = scores[scores.sum(1).argmax()] - scores
    table["held_out"] = scores.sum(1)
    table["held_out_loss"] = losses.sum(1)
    table["held_out_loss_se"] = losses.std(1, ddof=1) * np.sqrt(scores.shape[1])
    return Comparison(table, {fit.states: fit for fit in fits})

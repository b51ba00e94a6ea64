"""Fits with different numbers of states or of copies, side by side."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.analysis.candidates import Candidate
from jaxhmm.analysis.holding_out import FOLDS, holds_out_sequences
from jaxhmm.analysis.result import Fit
from jaxhmm.report.fit_summary import trouble
from jaxhmm.report.pages import Section, fragment, plain_text


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `fit` returns for a list of `states`, or for alternative `copies`.

    Attributes:
        table: A row for each model, from the simplest on, with its count of parameters and its
            held-out score. Point fits also have their log-likelihood, AIC, BIC and ICL.
        fits: The fits in the same order, by their number of states. If copies are compared, the
            key is (states, copies), such as (2, 3) or (2, (3, 1)).
    """

    table: pd.DataFrame
    fits: dict[Any, Fit]

    @property
    def candidates(self) -> dict[Candidate, Fit]:
        return {
            Candidate(*key) if isinstance(key, tuple) else Candidate(key): fit
            for key, fit in self.fits.items()
        }

    @property
    def _simplest_good(self) -> Candidate:
        close = self.table["held_out_loss"] <= self.table["held_out_loss_se"]
        sizes = [x.size for x in self.candidates]
        row = min(
            np.flatnonzero(close), key=lambda i: (sizes[i], self.table["held_out_loss"].iloc[i])
        )
        return list(self.candidates)[row]

    @property
    def chosen(self) -> Fit:
        """The fewest states, and then copies, within one standard error of the best score."""
        return self.fits[self._simplest_good.key]

    @property
    def notices(self) -> tuple[str, ...]:
        """Doubts about the data, and then each fit's troubles, in words."""
        of_data = self.chosen.data.doubts
        of_fits = [
            f"With {candidate}: {notice}"
            for candidate, fit in self.candidates.items()
            for notice in fit.notices
            if notice not in of_data
        ]
        return (*of_data, *of_fits)

    def sections(self) -> list[Section]:
        if holds_out_sequences(self.chosen.data):
            how = f"the sequences that each of {FOLDS} fits left out"
        else:
            how = f"each of the last {FOLDS} tenths of the data, fitted to all before it"
        cells = {}
        for name, column in self.table.items():
            form = "" if name in ("states", "copies", "parameters") else ".2f"
            cells[name] = [format(x, form) for x in column]
        shown = pd.DataFrame(cells)
        title = "Number of states"
        choice = f"The fewest states within one standard error of the best: {self.chosen.states}."
        if "copies" in self.table:
            title = "Numbers of states and copies"
            choice = f"The simplest within one standard error of the best: {self._simplest_good}."
        paragraphs = [
            f"held_out is the log probability of one-step forecasts of {how}; higher is better. "
            "held_out_loss is its distance from the best."
            + (" For AIC, BIC and ICL, lower is better." if "aic" in self.table else ""),
            choice,
        ]
        return [*trouble(self.notices), Section(title, paragraphs, shown)]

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


def comparison_of(candidates: list[Candidate], fits: list[Fit], scores: np.ndarray) -> Comparison:
    """The comparison of `fits`, from their [fit, held-out sequence or block] log scores."""
    table = pd.DataFrame({"states": [fit.states for fit in fits]})
    if candidates[0].copies is not None:
        table["copies"] = [x.copies_as_text for x in candidates]
    names = ["parameters"] + ["log_likelihood", "aic", "bic", "icl"] * (not fits[0].is_bayesian)
    for name in names:
        table[name] = [getattr(fit, name) for fit in fits]
    losses = scores[scores.sum(1).argmax()] - scores
    table["held_out"] = scores.sum(1)
    table["held_out_loss"] = losses.sum(1)
    table["held_out_loss_se"] = losses.std(1, ddof=1) * np.sqrt(scores.shape[1])
    return Comparison(table, {x.key: fit for x, fit in zip(candidates, fits, strict=True)})

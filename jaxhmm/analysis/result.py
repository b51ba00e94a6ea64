"""A fit to a table, and all that can be asked of it."""

import functools
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxhmm.analysis import decoding, storage
from jaxhmm.analysis.checks import Checks, predictive_checks
from jaxhmm.analysis.entries import block_table
from jaxhmm.analysis.estimates import series
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.analysis.forecasting import forecasts
from jaxhmm.analysis.model_file import LabelledModel
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.frames import is_list_of_sequences
from jaxhmm.data.tables.reading import read
from jaxhmm.errors import FitWarning, InputError
from jaxhmm.report import fit_summary
from jaxhmm.report.pages import fragment, plain_text

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Fit(Fitted):
    """What `fit` returns. Its tables number the states from 1; `model` and `draws` from 0.

    A method that takes a `table` reads it as the fitted one was read, and uses the fitted data
    without one. `sequence`, `time`, `wide` and the other reading options can be given anew.
    New times are counted in the fitted data's steps.

    A table of estimates has `estimate`, `sd`, and the 95% interval from `lower` to `upper`. For
    Gibbs it also has `rhat` and `ess`.

    Attributes:
        data: The table as it was read.
        settings: The method, the kind of start, the seed and the chains' lengths.
        drawn: The [chain, draw, ...] draws, from which `draws` and `model` come. A point fit has
            one chain of one draw.
        estimates: One table of all the estimates, of which `transition` and the like are parts.
        subjects: A table of each subject's estimates. None unless the fit is multilevel.
        log_likelihood: That of a point fit. None for Gibbs.
        notices: The fit's troubles, in words.
        covariance: For a point fit with formulas, that of all the entries of `model`.
    """

    @property
    def transition(self) -> pd.DataFrame:
        """The transition probabilities, with a row for each pair of states."""
        return block_table(self.estimates, "transition")

    @property
    def emission(self) -> pd.DataFrame:
        """The emission parameters, with a row for each state and parameter or category."""
        return block_table(self.estimates, "emission")

    @property
    def stationary(self) -> pd.DataFrame:
        """The long-run share of time in each state."""
        return block_table(self.estimates, "stationary")

    @property
    def stay(self) -> pd.DataFrame:
        """The mean number of steps in one stay."""
        return block_table(self.estimates, "stay")

    @property
    def initial(self) -> pd.DataFrame:
        """The distribution of the first state. It is `stationary` unless it was estimated."""
        return block_table(
            self.estimates, "stationary" if self.draws.initial is None else "initial"
        )

    @property
    def effects(self) -> pd.DataFrame:
        """The effect of one unit of each covariate, on the log odds, the log, or a mean itself."""
        return block_table(self.estimates, "effect")

    @property
    def intercepts(self) -> pd.DataFrame:
        """Each formula's link where all its terms are 0, on the scale of `effects`."""
        return block_table(self.estimates, "intercept")

    @property
    def between(self) -> pd.DataFrame:
        """The sd between subjects, on the scale of `effects`."""
        return block_table(self.estimates, "between")

    def _read(self, table: Any, options: dict[str, Any]) -> Dataset:
        if table is None and options:
            raise InputError(
                f"{next(iter(options))} says how to read new data, but none were given"
            )
        if table is None:
            return self.data
        if self.subjects is not None and is_list_of_sequences(table):
            raise InputError("a multilevel fit needs new data as a table that names the subjects")
        try:
            data = read(table, self.data.columns.anew(**options))
        except InputError as error:
            message = str(error)
            if self.data.columns.wide is not None and "no column" in message:
                message += '. For a long table, give --wide "".'
            raise InputError(message) from None
        for doubt in data.doubts:
            warnings.warn(doubt, FitWarning, stacklevel=3)
        return data

    @property
    def draws_by_row(self) -> np.ndarray:
        """[row, chain, draw]: the draws behind each row of `estimates`."""
        return series(self.drawn, self.data)[: len(self.estimates)]  # formats 1 and 2 have fewer

    @functools.cached_property
    def states_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The fitted data's [time, state] probabilities, and their [time] Viterbi path."""
        return decoding.by_step(self, self.data)

    @functools.cached_property
    def residuals_by_step(self) -> dict[str, np.ndarray]:
        """The fitted data's [time] pseudo-residuals, by the outcome's column."""
        return decoding.residuals(self, self.data)

    @functools.cached_property
    def replicated(self) -> Checks:
        """The predictive checks, with the simulated values behind them."""
        return predictive_checks(self)

    def decode(self, table: Any = None, **options: Any) -> pd.DataFrame:
        """Find the hidden state of each row.

        Args:
            table: New data, in any form that `fit` takes. By default, the fitted data.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            The rows, with `state` (the likeliest), `viterbi` (the best path) and `p_state_N`.
        """
        data = self._read(table, options)
        found = self.states_by_step if table is None else decoding.by_step(self, data)
        return data.joined(decoding.state_columns(*found))

    def score(self, table: Any = None, **options: Any) -> pd.DataFrame:
        """The log-likelihood of each sequence, with the likelihood averaged over the posterior.

        Args:
            table: New data, in any form that `fit` takes. By default, the fitted data.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            A row for each sequence, with `sequence`, its observed `steps` and `log_likelihood`.
        """
        return decoding.scores(self, self._read(table, options))

    def forecast(self, steps: int, table: Any = None, **options: Any) -> pd.DataFrame:
        """The states and outcomes of the steps after each sequence.

        Args:
            steps: How far to look ahead.
            table: New data, in any form that `fit` takes. By default, the fitted data.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            A row for each `sequence` and number of `steps_ahead`, with `p_state_N`, and each
            category's probability or a number's mean and 95% interval.
        """
        return forecasts(self, self._read(table, options), steps)

    def residuals(self, table: Any = None, **options: Any) -> pd.DataFrame:
        """Pseudo-residuals, which are independent and standard normal if the model is right.

        Args:
            table: New data, in any form that `fit` takes. By default, the fitted data.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            The rows, with `NAME_residual` for each outcome's column.
        """
        data = self._read(table, options)
        found = self.residuals_by_step if table is None else decoding.residuals(self, data)
        return data.joined({f"{name}_residual": x for name, x in found.items()})

    def check(self) -> pd.DataFrame:
        """Frequencies, runs and switches of the data, and of data simulated from the fit.

        Returns:
            A row for each check. It `fails` if the data lie far beyond all the simulated ones.
        """
        return self.replicated.table.copy()

    def simulate(
        self, length: int | Sequence[int] | None = None, sequences: int = 1, *, seed: int = 0
    ) -> pd.DataFrame:
        """Draw new data from `model`, with new subjects if it is multilevel.

        Args:
            length: The steps of a sequence, or a list of lengths. By default, the fitted data's.
            sequences: How many sequences of each length. More than one needs `length`.
            seed: For the random numbers.

        Returns:
            A long table, with a row for each step and its `true_state`.
        """
        if length is None and sequences > 1:
            raise InputError("--sequences needs --length")
        length = self.data.lengths.tolist() if length is None else length
        columns = self.data.columns
        roots = [np.linalg.cholesky(x.covariance.mean((0, 1))) for x in self.drawn.groups or []]
        labelled = LabelledModel(self.model, self.data.outcomes, roots or None)
        return labelled.simulate(length, sequences, seed, columns.keys, columns.time)

    def plot(self, kind: str = "states", **options: Any) -> "Figure":
        """Draw one of the fit's plots.

        Args:
            kind: "traces", "posteriors", "transitions", "emissions", "states", "stays", "checks",
                "residuals", "effects" or "subjects".
            **options: For "states", `sequence` names one sequence or several.

        Returns:
            A Matplotlib figure.
        """
        from jaxhmm.report.plots import plot

        return plot(self, kind, **options)

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and the data, in the layout that ArviZ reads."""
        return storage.as_datatree(self)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file with the draws, the tables and the input rows, for `jaxhmm.load`.

        Args:
            path: A new file, an empty one, or one that holds another fit.
        """
        storage.save(self, Path(path))

    def write(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the tables as CSV files, the saved fit, and report.html.

        Args:
            folder: Where to write. It is made if it does not exist.
            overwrite: Whether to replace the files of an earlier fit there.
        """
        from jaxhmm.analysis.folder import write_folder

        write_folder(Path(folder), self, overwrite)

    def as_json(self) -> dict[str, Any]:
        """What `jaxhmm fit --json` prints: a model file's keys, the estimates and the notices."""
        found: dict[str, Any] = {"states": self.states, "method": self.settings.method}
        found |= LabelledModel(self.model, self.data.outcomes).as_json()
        if not self.is_bayesian:
            found["log_likelihood"] = self.log_likelihood
        if covariates := self.data.columns.covariates:
            found["covariates_at"] = {x.name: x.reference for x in covariates}
        # Each row has only the labels that apply to it, and null for a number that is not finite.
        rows = json.loads(self.estimates.to_json(orient="records", double_precision=15))
        rows = [{k: x for k, x in row.items() if x != ""} for row in rows]
        return found | {"notices": list(self.notices), "estimates": rows}

    def __repr__(self) -> str:
        return plain_text(fit_summary.sections(self))

    def _repr_html_(self) -> str:
        return fragment(fit_summary.sections(self))


def load(path: str | Path) -> Fit:
    """Read a saved fit. Define any family of your own that it uses first.

    Args:
        path: A file from `Fit.save`, or the folder of `Fit.write` or `jaxhmm fit --out`.

    Returns:
        The fit, with its draws, its tables and its data.
    """
    return Fit(**vars(storage.load(Path(path))))

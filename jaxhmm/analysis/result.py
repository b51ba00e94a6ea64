"""A fit to a table, and all that can be asked of it."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxhmm.analysis import criteria, datatree, decoding, storage
from jaxhmm.analysis.checks import Checks, predictive_checks
from jaxhmm.analysis.densities import densities
from jaxhmm.analysis.entries import block_table
from jaxhmm.analysis.estimates import series
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.analysis.forecasting import forecasts
from jaxhmm.analysis.model_file import LabelledModel
from jaxhmm.analysis.new_data import read_new, read_new_covariates
from jaxhmm.analysis.predicting import predictions
from jaxhmm.analysis.simulating import layout_of, simulated
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.report import fit_summary
from jaxhmm.report.fit_view import Density
from jaxhmm.report.pages import fragment, plain_text

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Fit(Fitted):
    """What `fit` returns. Its tables number the states from 1; `model` and `draws` from 0.

    A method that takes a `table` reads it as the fitted one was read, and uses the fitted data
    without one. `sequence`, `time`, `wide`, `subjects` and the other reading options can be given
    anew. New times are counted in the fitted data's steps.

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
        if self.data.columns.continuous:
            raise InputError(
                'in continuous time, see intensity, or predict(None, "transition", TIME)'
            )
        return block_table(self.estimates, "transition")

    @property
    def intensity(self) -> pd.DataFrame:
        """In continuous time, the rates of the moves by unit of time. Each row sums to 0."""
        return block_table(self.estimates, "intensity")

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
        """The mean length of one stay: in steps, or in continuous time in the unit of time."""
        return block_table(self.estimates, "stay")

    @property
    def stay_parameters(self) -> pd.DataFrame:
        """Of a fit with `stays`: a row for each state and parameter of their distribution."""
        return block_table(self.estimates, "stays")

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

    @functools.cached_property
    def parameters(self) -> int:
        """The number of free parameters. Of subjects, it counts the group's and not their own."""
        return criteria.parameter_count(self)

    @functools.cached_property
    def _criteria(self) -> dict[str, float]:
        if self.log_likelihood is None:
            raise InputError(
                "AIC, BIC and ICL need a point fit. Compare Gibbs fits with jaxhmm.compare, or "
                "with arviz.loo(fit.to_datatree())"
            )
        steps = int(criteria.modelled_steps(self).sum())
        return criteria.of_point(
            self.log_likelihood, self.parameters, steps, criteria.surprise(self)
        )

    @property
    def aic(self) -> float:
        """Akaike's criterion, of a point fit. Lower is better."""
        return self._criteria["aic"]

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the steps that have data as the sample size."""
        return self._criteria["bic"]

    @property
    def icl(self) -> float:
        """The BIC, less twice the log posterior probability of the best path."""
        return self._criteria["icl"]

    def _read(self, table: Any, options: dict[str, Any]) -> Dataset:
        if table is None and options:
            raise InputError(
                f"{next(iter(options))} says how to read new data, but none were given"
            )
        return self.data if table is None else read_new(self, table, options)

    @property
    def draws_by_row(self) -> np.ndarray:
        """The [row, chain, draw] draws behind each row of `estimates`."""
        return series(self.drawn, self.data)[: len(self.estimates)]  # formats 1 and 2 have fewer

    @functools.cached_property
    def decoded(self) -> decoding.Decoded:
        """The fitted data's smoothed and filtered probabilities, and their Viterbi path."""
        return decoding.by_step(self, self.data)

    @property
    def states_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The fitted data's [time, state] probabilities, and their [time] Viterbi path."""
        return self.decoded.smoothed, self.decoded.path

    @functools.cached_property
    def densities(self) -> list[Density]:
        """For each column of numbers: its histogram, and each state's share of its density."""
        return list(densities(self, self.decoded.smoothed))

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
            The rows, with `state` (the likeliest), `viterbi` (the best path), `p_state_N` (given
            all the data) and `filtered_N` (given the data up to that row).
        """
        data = self._read(table, options)
        found = self.decoded if table is None else decoding.by_step(self, data)
        return data.joined(found.columns())

    def score(self, table: Any = None, **options: Any) -> pd.DataFrame:
        """The log-likelihood of each sequence, with the likelihood averaged over the posterior.

        Args:
            table: New data, in any form that `fit` takes. By default, the fitted data.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            A row for each sequence, with `sequence`, its observed `steps` and `log_likelihood`.
        """
        return decoding.scores(self, self._read(table, options))

    def forecast(
        self,
        steps: int | None = None,
        table: Any = None,
        *,
        times: Any = None,
        covariates: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The states and outcomes of the steps after each sequence.

        Args:
            steps: How far to look ahead.
            table: New data, in any form that `fit` takes. By default, the fitted data.
            times: In continuous time, and in place of `steps`: how long after each sequence's end.
            covariates: A table with a row for each step ahead: of each sequence if it names them,
                or else of all. By default, each sequence keeps its last values.
            **options: Reading options for `table`, such as `sequence`, `time` and `wide`.

        Returns:
            A row for each `sequence` and number of `steps_ahead`, with `p_state_N`, and each
            category's probability or a number's mean and 95% interval.
        """
        if covariates is not None and self.data.columns.by_subject:
            raise InputError("a subject's covariates are constant, so a forecast takes none")
        ahead = None if covariates is None else read_new_covariates(self, covariates, False)
        return forecasts(self, self._read(table, options), steps, times, ahead)

    def predict(
        self, at: Any = None, parameter: str | None = None, interval: float | None = None
    ) -> pd.DataFrame:
        """The parameters, the stationary distribution and the stays, at chosen covariates.

        Every term follows from the point, so a square follows its column, and a lag is at that
        column's value too. With subjects, they are those of one at the group's centre.

        Args:
            at: A mapping from covariates to a value or a list, which gives every combination; or
                a data frame with a row for each point. Any other covariate is at its reference.
            parameter: "stationary", "stay", or the target of a formula. By default, all of them.
            interval: In continuous time, gives the "transition" probabilities over that long.

        Returns:
            A row for each point and entry, with the covariates, the labels of `estimates`, and
            the `estimate`, its `sd`, and the 95% interval from `lower` to `upper`.
        """
        return predictions(self, at, parameter, interval)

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
        self,
        length: int | Sequence[int] | None = None,
        sequences: int = 1,
        *,
        times: Any = None,
        seed: int = 0,
        covariates: Any = None,
    ) -> pd.DataFrame:
        """Draw new data from `model`, with new subjects if it is multilevel.

        Args:
            length: The steps of a sequence, or a list of lengths. By default, the fitted data's.
            sequences: How many sequences of each length. More than one needs `length`.
            times: In continuous time, and in place of `length`: those of a sequence's steps.
            seed: For the random numbers.
            covariates: A table with a row for each step to simulate, in place of `length`. By
                default, a model with covariates takes those of the fitted data.

        Returns:
            A long table, with a row for each step and its `true_state`.
        """
        if covariates is None:
            return simulated(self, layout_of(self, length, times, sequences), seed)
        if length is not None or times is not None or sequences != 1:
            raise InputError(
                "--covariates gives the steps, so leave out --length, --times and --sequences"
            )
        data = read_new_covariates(self, covariates, True)
        if self.data.columns.wide and data.lengths.max() == 1:
            raise InputError("the covariates need a row for each step, even for a wide table's fit")
        return simulated(self, data, seed)

    def plot(self, kind: str = "states", **options: Any) -> "Figure":
        """Draw one of the fit's plots.

        Args:
            kind: "traces", "posteriors", "transitions", "emissions", "states", "stays", "checks",
                "residuals", "effects", "subjects", "densities", "tracks" or "predictions".
            **options: For "states", `sequence` names one sequence or several. For "tracks",
                `track` names the coordinates if `fit` was not given them. For "predictions",
                `parameter` and `at` are as in `predict`, and `along` names one covariate.

        Returns:
            A Matplotlib figure.
        """
        from jaxhmm.report.plots import plot

        return plot(self, kind, **options)

    def to_datatree(self, log_likelihood: bool | None = None) -> "xarray.DataTree":
        """The draws and the data, in the layout that ArviZ reads.

        Args:
            log_likelihood: Whether a Gibbs fit gets the group of that name, for `arviz.loo`. By
                default it does, unless the data are so long that it would take minutes.

        Returns:
            A tree with the groups `posterior` and `observed_data`, and any others.
        """
        return datatree.as_datatree(self, log_likelihood)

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
            found |= {"log_likelihood": self.log_likelihood, **self._criteria}
        found["parameters"] = self.parameters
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

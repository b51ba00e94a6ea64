"""`fit`: the one call from a table to a result."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np

from jaxhmm.analysis.candidates import Candidate, candidates_of, compares_copies
from jaxhmm.analysis.comparison import Comparison, comparison_of
from jaxhmm.analysis.fitted import Settings
from jaxhmm.analysis.fitter import Fitter
from jaxhmm.analysis.fixing import as_texts
from jaxhmm.analysis.formulation import Formulation, Request, check_stays
from jaxhmm.analysis.given import ModelFile, Priors
from jaxhmm.analysis.holding_out import check_enough, held_out_scores
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sufficiency import check_data
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.formulas import check_time
from jaxhmm.data.tables.frames import sole_column
from jaxhmm.data.tables.reading import read
from jaxhmm.errors import FitWarning, InputError, one_of
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.hmm import HMM, MOST_STATES
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior
from jaxhmm.posterior.diagnostics import FEWEST_DRAWS


@overload
def fit(
    table: Any,
    states: int | None = None,
    *,
    copies: range | Sequence[Sequence[int]],
    **options: Any,
) -> Comparison: ...
@overload
def fit(table: Any, states: int | None = None, **options: Any) -> Fit: ...
@overload
def fit(table: Any, states: Sequence[int], **options: Any) -> Comparison: ...
def fit(  # type: ignore[misc]
    table: Any,
    states: int | Sequence[int] | None = None,
    *,
    outcome: Any = None,
    family: Any = None,
    sequence: str | Sequence[str] | None = None,
    time: str | None = None,
    time_format: str | None = None,
    rows_as_steps: bool = False,
    wide: str | tuple[Any, Any] | None = None,
    categories: Any = None,
    track: Any = None,
    formula: str | Sequence[str] | None = None,
    shared: str | Sequence[str] | None = None,
    fix: str | Sequence[str] | Mapping[str, float] | None = None,
    known: str | None = None,
    continuous: bool = False,
    model: str | Path | None = None,
    start: HMM | None = None,
    multilevel: bool = False,
    covariate: Any = None,
    subjects: Any = None,
    missing: Any = None,
    decimal: str | None = None,
    sheet: str | None = None,
    empty_rows: str | None = None,
    encoding: str | None = None,
    method: str = "gibbs",
    initial: str | None = None,
    copies: int | Sequence[int | Sequence[int]] | None = None,
    stays: str | None = None,
    longest_stay: int | None = None,
    prior: Prior | GroupPrior | Sequence[Prior | GroupPrior] | None = None,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    seed: int = 0,
    on_read: Callable[[Dataset], None] = lambda data: None,
    progress: Callable[[str], None] = lambda stage: None,
) -> Fit | Comparison:
    """Fit a hidden Markov model to a data frame, an array, or a file.

    Without `draws`, `warmup` and `thin`, chains that have not converged are extended. Trouble is
    issued as a `FitWarning`.

    Args:
        table: A data frame, an array, a list of sequences, or a file's path. A file is CSV, TSV,
            .csv.gz, xlsx, Parquet, Feather, Stata or SPSS.
        states: The number of states, or a list of numbers to compare. A model file may give it.
        outcome: The columns to model, as "gaze" or ["gaze", "rt:gaussian"], or a mapping from
            columns to families. Data in memory with only one column to choose from need none.
        family: The family of the outcomes that name none. It is categorical by default.
        sequence: The column that groups the rows into sequences. Several make one key.
        time: The column that orders the rows. Its gaps become missing steps.
        time_format: "number" or strptime's codes, with %q for a quarter.
        rows_as_steps: Makes each row the next step, whatever the gaps in time.
        wide: "FIRST:LAST", the columns of a table with one sequence in each row. It replaces
            `outcome`.
        categories: All the categories in order, as a list, or a mapping from columns to lists.
        track: Two columns of coordinates, as "x,y" or "lon,lat:degrees". They give the columns
            `step` and `angle`.
        formula: One "TARGET ~ TERMS" or several, such as "transition ~ x + (1 | id)".
        shared: One OUTCOME.PARAMETER or several, each with one value for all states.
        fix: One NAME=VALUE or several, such as "transition[2,1]=0", or a mapping of the same.
        known: The column that has the state where it is known, counted from 1.
        continuous: Lets the chain run in the time of `time`, with a matrix of intensities.
        model: The path of a model file, with any of these options, starting values and priors.
        start: A model to start from, in place of the search. The states keep its order, and its
            zeros are structural.
        multilevel: Makes each sequence a subject with its own parameters.
        covariate: One column or several. They act on the transition into their own row or, with
            `multilevel`, on every parameter.
        subjects: A second table with the subjects' covariates, joined by `sequence`.
        missing: Further codes for a missing value, such as -99.
        decimal: The decimal mark, "." or ",", if the file leaves it open.
        sheet: The name of a workbook's sheet.
        empty_rows: "missing" or "skip", if the file leaves open what an empty row is.
        encoding: Of a text file, such as "cp1252". It is UTF-8 by default.
        method: "gibbs", "em" or "gradient".
        initial: "stationary" or "estimated". By default it is stationary for one sequence and for
            subjects, unless a state cannot be returned to.
        copies: For negative-binomial stays: one number, or one for each state. A range, or a list
            of lists such as [[1], [2], [3, 1]], gives alternatives to compare.
        stays: "poisson" or "negative_binomial", for a hidden semi-Markov model. A stay is 1 + such
            a count, with estimated parameters.
        longest_stay: With `stays`, the length from which their tail is taken to be geometric. By
            default, one at which that does not matter.
        prior: A `Prior`, a `GroupPrior` for subjects, or a list of both. Without one, Gibbs uses
            the default prior, and a point fit maximises the likelihood.
        chains: How many Gibbs chains to run.
        draws: How many sweeps to keep of each chain; 1000 by default.
        warmup: How many to run before those; 500 by default.
        thin: The sweeps for each one that is kept.
        seed: For the random numbers.
        on_read: Called with the data once they are read, before the fitting.
        progress: Called with the name of each stage of the fitting.

    Returns:
        A `Fit`, or a `Comparison` for a list of `states` or for alternative `copies`.

    Raises:
        InputError: If the table or an option cannot be used.
    """
    asked: dict[str, Any] = {
        "states": states,
        "outcome": outcome,
        "family": family,
        "categories": categories,
        "wide": wide,
        "formula": formula,
        "shared": shared,
        "fix": fix,
        "known": known,
        "continuous": continuous or isinstance(start, ContinuousHMM),
        "covariate": covariate,
        "multilevel": multilevel,
        "initial": initial,
        "copies": copies,
        "stays": stays,
        "longest_stay": longest_stay,
    }
    file = None if model is None else ModelFile.read(model)
    asked = asked if file is None else file.options(asked)
    states = asked.pop("states")
    counts = _counts(states)
    if thin is None and (draws is not None or warmup is not None):
        thin = 1  # None would let the sampler extend the chains
    settings = Settings(
        method=one_of("method", method, ("gibbs", "em", "gradient")),
        initial=one_of("initial", asked.pop("initial"), (None, "stationary", "estimated")) or "",
        seed=whole_number("seed", seed, 0, 2**63 - 1),
        chains=whole_number("chains", chains, 1, 256),
        draws=whole_number("draws", 1000 if draws is None else draws, FEWEST_DRAWS),
        warmup=whole_number("warmup", 500 if warmup is None else warmup, 0),
        thin=None if thin is None else whole_number("thin", thin, 1, 10**6),
        shared=as_texts(asked.pop("shared")),
        fix=as_texts(asked.pop("fix")),
        has_start=start is not None or (file is not None and file.has_start),
        stays=asked.pop("stays") or getattr(getattr(start, "stays", None), "family", None),
        longest_stay=asked.pop("longest_stay"),
    )
    copies = asked.pop("copies")
    candidates = candidates_of(counts, copies)
    requests = [
        Request(settings, x.copies or copies, Priors.of(prior), start, file) for x in candidates
    ]
    for request in requests:
        check_stays(settings, request.copies, bool(asked["continuous"]))
    asked["has_stays"] = settings.stays is not None
    if settings.stays and counts == [1]:
        raise InputError("--stays needs at least 2 states, since a lone state is never left")
    if asked["outcome"] is None and wide is None:
        others = (sequence, time, asked["covariate"], asked["known"])
        taken = [np.atleast_1d(np.array(x, object)) for x in others]
        asked["outcome"] = sole_column(table, list(np.concatenate(taken)))
    reading: dict[str, Any] = {
        "missing": missing,
        "decimal": decimal,
        "sheet": sheet,
        "empty_rows": empty_rows,
        "encoding": encoding,
        "time_format": time_format,
        "rows_as_steps": bool(rows_as_steps),
    }
    columns = Columns.parse(**asked, sequence=sequence, time=time, track=track, **reading)
    check_time(columns.formulas, columns.outcomes, columns.continuous)
    if columns.by_subject and not all(x.suits_plain_multilevel(columns) for x in requests):
        columns = columns.as_formulas()
    data = read(table, columns, subjects)
    if method != "gibbs" and (data.columns.by_subject or data.subject_of_sequence is not None):
        raise InputError(
            f"--method {method} cannot fit this model: offsets for subjects need --method gibbs"
        )
    check_data(data, max(counts))
    on_read(data)

    with jax.enable_x64(True):
        fitters = {
            x: Fitter(Formulation(data, x.states, request), progress)
            for x, request in zip(candidates, requests, strict=True)
        }
        is_one = np.ndim(states) == 0 and not compares_copies(copies)
        result = fitters[candidates[0]].fit() if is_one else _compared(fitters, data, settings.seed)
    for notice in result.notices:
        warnings.warn(notice, FitWarning, stacklevel=2)
    return result


def _counts(states: Any) -> list[int]:
    if states is None:
        raise InputError("give the number of states with --states")
    given = np.atleast_1d(np.array(states, object))
    if not len(given):
        raise InputError("states is empty")
    return sorted({whole_number("states", x, 1, MOST_STATES) for x in given})


def _compared(fitters: dict[Candidate, Fitter], data: Dataset, seed: int) -> Comparison:
    check_enough(data)
    fits = []
    scores = []
    for fitter in fitters.values():
        fits.append(fitter.fit())
        scores.append(held_out_scores(data, seed, fitter.refit))
    return comparison_of(list(fitters), fits, np.array(scores))

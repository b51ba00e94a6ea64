"""A saved fit as a truth: its estimates, and the lengths, gaps and covariates of its data.

The record is plain values, which a study keeps, so that it outlives the fit's file. It holds
none of the fitted outcomes.
"""

from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.analysis.feedback import variables_of
from jaxhmm.analysis.model_file import LabelledModel
from jaxhmm.analysis.result import Fit
from jaxhmm.data.tables.covariates import restored
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.families.multinomial import Multinomial
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.predictors.link_terms import Slopes
from jaxhmm.study.group_terms import with_terms
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.effects import Regression
from jaxhmm.study.truth.layout import Given, Layout, lengths_of, with_stated_sources

Record = dict[str, Any]


def record_of(fit: Fit) -> Record:
    data = fit.data
    models, designs, covariances = with_terms(fit.drawn, data.columns)
    slopes = {x.target: x.coefficients for x in models.all_terms if isinstance(x, Slopes)}
    keys = LabelledModel(without_terms(fit.model), data.outcomes).as_json()
    for table, values in zip(keys["emission"], data.by_outcome(), strict=True):
        if table["family"] == Multinomial.__name__.lower():
            table["trials"] = max(int(np.nanmedian(values.sum(1))), 1)
    return {
        "model": keys,
        "regressions": [
            {"design": x.as_json(), "coefficients": _plain(slopes[x.target].mean((0, 1)))}
            for x in designs
            if x.names
        ],
        "covariances": {name: _plain(_mean_covariance(x)) for name, x in covariances.items()},
        "form": form_of(fit),
        "has_prior": fit.settings.has_prior,
        "lengths": _plain(data.lengths),
        "subject_of_sequence": _plain(data.subject_of_sequence),
        "covariates": _covariates(data),
        "intervals": _plain(data.intervals),
        "gaps": [_plain(np.flatnonzero(x)) for x in _gaps(data).T],
        "known": None if data.known is None else _plain(np.flatnonzero(data.known >= 0)),
    }


def _plain(values: Any) -> Any:
    """Lists for JSON, which has no NaN."""
    if values is None:
        return None
    cells = np.asarray(values).astype(object)
    cells[np.isnan(values)] = None
    return cells.tolist()


def _mean_covariance(draws: np.ndarray) -> np.ndarray:
    """With the mean of each sd, which is what the fit's table shows."""
    mean = draws.mean((0, 1))
    wanted = np.sqrt(draws.diagonal(0, -2, -1)).mean((0, 1))
    factor = wanted / np.sqrt(np.where(wanted > 0, mean.diagonal(0, -2, -1), 1))
    return np.asarray(mean * factor[..., None] * factor[..., None, :])


def form_of(fit: Fit) -> dict[str, Any]:
    """Its options, as a design gives them. Zeros that its prior or its start made are fixed."""
    columns = fit.data.columns
    zeros = []
    if fit.settings.has_prior or fit.settings.has_start:
        is_zero = (np.asarray(fit.model.transition) == 0) & ~np.eye(fit.states, dtype=bool)
        zeros = [f"{columns.name_of_moves}[{i},{j}]=0" for i, j in np.argwhere(is_zero) + 1]
    return {
        "method": fit.settings.method,
        "initial": fit.settings.initial,
        "multilevel": columns.by_subject or columns.is_multilevel,
        "formula": list(columns.formulas),
        "covariate": [":".join([x.name, *x.acts_on]) for x in columns.covariates if x.acts_on],
        "continuous": columns.continuous,
        "stays": fit.settings.stays,
        "shared": list(fit.settings.shared),
        "fix": list(dict.fromkeys([*fit.settings.fix, *zeros])),
    }


def _covariates(data: Dataset) -> dict[str, Any]:
    columns = data.columns
    if not columns.covariates:
        return {}
    if columns.by_subject:
        values = restored(columns.covariates, np.asarray(data.covariates))[data.sequence_of_step]
    else:
        values = variables_of(data)
    return {
        x.name: {"values": _plain(own), "categories": list(x.categories)}
        for x, own in zip(columns.covariates, values.T, strict=True)
        if not columns.is_outcome(x.name)
    }


def _gaps(data: Dataset) -> np.ndarray:
    """[step, column]. An outcome that lacks only its own lags was still seen."""
    gaps = np.isnan(data.values)
    names = [name for outcome in data.outcomes for name in outcome.columns]
    for x, values in zip(data.columns.covariates, variables_of(data).T, strict=False):
        for column in matches(x.name, names):
            gaps[:, column] = np.isnan(values)
    return np.asarray(gaps)


def regressions_in(record: Record) -> dict[str, Regression]:
    found = [
        Regression(Design.from_json(x["design"]), np.array(x["coefficients"], float))
        for x in record["regressions"]
    ]
    return {x.design.target: x for x in found}


def roots_in(record: Record) -> dict[str, np.ndarray]:
    roots = {}
    for name, covariance in record["covariances"].items():
        variances, axes = np.linalg.eigh(covariance)
        varies = np.diagonal(covariance, 0, 1, 2)[..., None] > 0
        roots[name] = axes * np.sqrt(np.maximum(variances, 0))[:, None] * varies
    return roots


def states_in(record: Record) -> int:
    return len(record["model"].get("transition") or record["model"]["intensity"])


def _like_them_all(record: Record, count: int) -> np.ndarray:
    """That many of the fit's sequences, of whole subjects, with each group in its proportion.

    The subjects are sorted by their own covariates, and taken at even distances.
    """
    lengths = np.array(record["lengths"])
    starts = np.cumsum(lengths) - lengths
    every = [np.array(x["values"], float) for x in record["covariates"].values()]
    own = [x[starts] for x in every if np.array_equal(x, x[starts].repeat(lengths), equal_nan=True)]
    own.sort(key=lambda x: -len(np.unique(x)))  # the last is the first to sort by
    subject = np.array(record["subject_of_sequence"] or range(len(lengths)))
    in_order = pd.unique(subject[np.lexsort([lengths, *own])])
    chosen = np.arange(0)
    taken = count // np.bincount(subject).max()
    while len(chosen) < count:
        places = (2 * np.arange(taken) + 1) * len(in_order) // max(2 * taken, 1)
        chosen = np.flatnonzero(np.isin(subject, in_order[places]))
        taken += 1
    return chosen[:count]


def layout_in(record: Record, settings: Settings) -> tuple[Layout, Any, Any]:
    """The layout, the [step, column] gaps and the [step] known states, or None for those.

    More sequences repeat the fit's in rounds, and a longer one repeats its own steps.
    """
    fitted = np.array(record["lengths"])
    count = len(settings.lengths or fitted)
    count = settings.sequences if "sequences" in settings.model_fields_set else count
    rounds, sequence = np.divmod(np.arange(count), len(fitted))
    left_over = count % len(fitted)
    sequence[count - left_over :] = _like_them_all(record, left_over)
    lengths = lengths_of(settings, fitted[sequence])
    blank = Layout(lengths, {})
    # A first step has no move into it, so it is not among those that are repeated.
    moves = blank.by_step(fitted[sequence] - 1)
    later = np.minimum(1 + (blank.position - 1) % np.maximum(moves, 1), moves)
    starts = np.cumsum(fitted) - fitted
    steps = blank.by_step(starts[sequence]) + np.where(blank.position > 0, later, 0)

    def source(values: list[Any], categories: Any = ()) -> Given:
        own = np.array(values, float)[steps]
        return Given(np.array_equal(own, own[blank.starts]), tuple(categories), own)

    intervals = None
    if record["intervals"] is not None:
        every = np.array(record["intervals"])
        intervals = source(np.where(every > 0, every, np.median(every[every > 0])).tolist())
    subjects = None
    if record["subject_of_sequence"] is not None:
        own = np.array(record["subject_of_sequence"])
        subjects = np.unique(own[sequence] + rounds * (own.max() + 1), return_inverse=True)[1]
    covariates = {name: source(**x) for name, x in record["covariates"].items()}
    layout = with_stated_sources(Layout(lengths, covariates, intervals, subjects), settings)

    gaps = np.column_stack([np.isin(steps, x) for x in record["gaps"]])
    known = None if record["known"] is None else np.isin(steps, record["known"]).astype("f")
    return layout, gaps if gaps.any() else None, known

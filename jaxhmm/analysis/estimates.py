"""The table of estimates and intervals, in the user's labels. States are numbered from 1."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm.analysis.entries import layout, subject_labels
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.transforms import SIMPLEX, Constraint
from jaxhmm.posterior.derived import derived, derived_slopes
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.summaries import TAILS, Summary, as_series, summarise

_COLUMNS = ["estimate", "sd", "lower", "upper", "rhat", "ess"]


def series(drawn: Drawn, data: Dataset) -> np.ndarray:
    """[row of the table, chain, draw]."""
    model, *of_groups = drawn.quantities()
    _, shown, scale = layout(drawn, data)
    return np.asarray(as_series([model, derived(model), of_groups])[shown] / scale[:, None, None])


def _with_summaries(labels: pd.DataFrame, numbers: Any) -> pd.DataFrame:
    by_name = dict(zip(Summary._fields, numbers, strict=False))
    return labels.assign(**{name: by_name[name] for name in _COLUMNS if name in by_name})


def of_draws(drawn: Drawn, data: Dataset) -> pd.DataFrame:
    draws = series(drawn, data)
    table = _with_summaries(layout(drawn, data)[0], summarise(draws))
    # A stay's posterior has so long a tail that its mean need not exist.
    is_stay = (table["block"] == "stay").to_numpy()
    table.loc[is_stay, "estimate"] = np.median(draws[is_stay], (1, 2))
    mean = np.concatenate([np.ravel(p.value) for p in varying(drawn.model)])
    table.loc[: len(mean) - 1, "estimate"] = mean
    return table


def of_subjects(subjects: HMM, data: Dataset) -> pd.DataFrame:
    arrays = [p.value.reshape(*p.value.shape[:3], -1) for p in varying(subjects)]
    numbers = summarise(as_series(np.concatenate(arrays, -1)))
    return _with_summaries(subject_labels(member(subjects, (0, 0, 0)), data), numbers)


def of_point(summaries: HMM, covariance: np.ndarray, data: Dataset) -> pd.DataFrame:
    """`covariance` is that of the transition matrix's entries, for the delta method."""
    model = member(summaries, 0)
    columns = [x[:4].reshape(4, -1) for x in jax.tree.leaves(summaries)]
    transforms = (SIMPLEX, Constraint.POSITIVE.value)
    with np.errstate(all="ignore"):
        for value, slope, transform in zip(
            derived(model), derived_slopes(model), transforms, strict=True
        ):
            variance = np.einsum("ki,ij,kj->k", slope, covariance, slope)
            sd = np.sqrt(np.where(variance > 0, variance, np.nan))
            lower, upper = (transform.interval_end(value, ndtri(tail) * sd) for tail in TAILS)
            columns.append(np.stack([value, lower, upper, sd]))
    labels, shown, scale = layout(Drawn(as_batch(as_batch(model))), data)
    return _with_summaries(labels, np.hstack(columns)[:, shown] / scale)

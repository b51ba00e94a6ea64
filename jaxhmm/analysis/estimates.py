"""The table of estimates and intervals, in the user's labels. States are numbered from 1."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm.analysis.delta_method import nearby_models, standard_error
from jaxhmm.analysis.entries import layout, subject_labels
from jaxhmm.analysis.intercepts import intercepts
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.transforms import SIMPLEX
from jaxhmm.posterior.derived import derived, derived_slopes, transform_of_stays
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.summaries import TAILS, Summary, as_series, summarise

_COLUMNS = ["estimate", "sd", "lower", "upper", "rhat", "ess"]


def series(drawn: Drawn, data: Dataset) -> np.ndarray:
    """[row of the table, chain, draw]."""
    model, *of_groups = drawn.quantities()
    _, shown, scale = layout(drawn, data)
    numbers = as_series([model, derived(model), of_groups, list(intercepts(model, data))])
    return np.asarray(numbers[shown] / scale[:, None, None])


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


def of_subjects(drawn: Drawn, data: Dataset) -> pd.DataFrame | None:
    """Each subject's own parameters. With formulas, they are those at the reference point."""
    own = subjects_own(drawn)
    if not own:
        return None
    transforms = {p.name: p.transform for p in parameters_of(drawn.draws)}
    arrays = [transforms[name].on_a_line(x, (0, 1)) for name, x in own.items()]
    numbers = summarise(
        as_series(np.concatenate([x.reshape(*x.shape[:3], -1) for x in arrays], -1))
    )
    return _with_summaries(subject_labels(member(drawn.draws, (0, 0)), own, data), numbers)


def subjects_own(drawn: Drawn) -> dict[str, Any]:
    """By name, the [chain, draw, subject, ...] values of each array in which subjects differ."""
    if drawn.subjects is not None:
        return {p.name: p.value for p in varying(drawn.subjects)}
    draws = drawn.draws
    offsets = {term.target: term.values for term in draws.terms if isinstance(term, Offsets)}
    found = {}
    for p in parameters_of(draws):
        if p.name in offsets:
            shifts = np.moveaxis(np.asarray(offsets[p.name]), -1, 2)
            shifts = shifts.reshape(*shifts.shape[:3], *p.value.shape[2:])
            found[p.name] = np.asarray(p.transform.shifted(p.value[:, :, None], shifts))
    return found


def of_point(
    summaries: HMM, covariance: np.ndarray, at_maximum: bool, data: Dataset
) -> pd.DataFrame:
    """`covariance` is that of the entries: all of them, or without terms the transitions' alone."""
    model = member(summaries, 0)
    columns = [x[:4].reshape(4, -1) for x in jax.tree.leaves(summaries)]
    transforms = (SIMPLEX, transform_of_stays(model))
    slopes = derived_slopes(model)
    entries = slopes[0].shape[1]
    of_moves = covariance[:entries, :entries]
    of_moves = np.nan_to_num(of_moves) if at_maximum else of_moves
    with np.errstate(all="ignore"):
        for value, slope, transform in zip(derived(model), slopes, transforms, strict=True):
            variance = np.einsum("ki,ij,kj->k", slope, of_moves, slope)
            sd = np.sqrt(np.where(variance > 0, variance, np.nan))
            lower, upper = (transform.interval_end(value, ndtri(tail) * sd) for tail in TAILS)
            columns.append(np.stack([value, lower, upper, sd]))
    for values in intercepts(nearby_models(model, covariance), data) if model.all_terms else ():
        sd = standard_error(values).ravel()
        sd = np.where(sd > 0, sd, np.nan)
        value = values[0].ravel()
        columns.append(np.stack([value, *(value + ndtri(tail) * sd for tail in TAILS), sd]))
    labels, shown, scale = layout(Drawn(as_batch(as_batch(model))), data)
    return _with_summaries(labels, np.hstack(columns)[:, shown] / scale)

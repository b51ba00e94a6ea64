"""A fit's parameters, and what follows from them, at chosen values of its covariates."""

import dataclasses
import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm.analysis.blank_data import blank_data
from jaxhmm.analysis.delta_method import nearby_models, standard_error
from jaxhmm.analysis.entries import layout
from jaxhmm.analysis.fitted import Fitted, spaced
from jaxhmm.analysis.fixing import check_has_array
from jaxhmm.analysis.population import Population
from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.labels import as_label
from jaxhmm.data.tables.table import matches
from jaxhmm.data.tables.targets import target_named
from jaxhmm.errors import FitWarning, InputError, listed, suggestion
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import entries_of
from jaxhmm.model.parameters import exactly, parameters_of, with_values
from jaxhmm.model.predictors.by_step import shifted_arrays
from jaxhmm.model.predictors.link_terms import Slopes
from jaxhmm.model.transforms import SIMPLEX, Constraint
from jaxhmm.model.transitions.exponential import transitions_over
from jaxhmm.posterior.derived import derived, transform_of_stays
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.summaries import TAILS
from jaxhmm.report.fit_summary import covariates_of_the_tables

MOST_POINTS = 100_000

_DERIVED = {"stationary": SIMPLEX, "stay": Constraint.POSITIVE.value}
_MOST_DRAWS = 4000
_VALUES_AT_ONCE = 2**23


def predictions(fit: Fitted, at: Any, parameter: str | None, interval: Any) -> pd.DataFrame:
    """A row for each point and each entry of the `parameter`, or of all of them."""
    if isinstance(at, pd.DataFrame):  # such as some rows of the fitted table
        names = [x.name for x in fit.data.columns.covariates]
        at = at[[x for x in at if matches(str(x), names) or x not in fit.data.rows]]
    points = _points(at, fit.data.columns.covariates)
    values = {x.name: _coded(x, points[x.name]) for x in fit.data.columns.covariates}
    count = max(len(points), 1)
    plain = without_terms(fit.model)
    labels = layout(Drawn(as_batch(as_batch(plain))), fit.data)[0].drop(columns="covariate")
    arrays = [x.array for x in entries_of(plain)] + [x for x in _DERIVED for _ in range(fit.states)]
    is_wanted = np.full(len(arrays), True)
    if parameter is not None:
        is_wanted = np.array(arrays) == _array_named(parameter, fit)
    if interval is not None:
        if not fit.data.columns.continuous:
            raise InputError("--interval needs a fit with --continuous")
        interval = exactly("interval", interval, Constraint.POSITIVE).reshape(-1)
        if len(interval) > 1:
            raise InputError("interval is one length of time")
        labels["block"] = labels["block"].replace("intensity", "transition")
    elif str(parameter).strip().lower() == "transition" and fit.data.columns.continuous:
        raise InputError("in continuous time, transition probabilities need an --interval")

    if not fit.is_bayesian and not fit.model.columns_needed:  # nothing depends on the point
        numbers = fit.estimates[["estimate", "sd", "lower", "upper"]][: len(arrays)].to_numpy()[
            None
        ]
    else:
        at_once = max(_VALUES_AT_ONCE // (_MOST_DRAWS * len(arrays)), 1)
        parts = [member(values, np.s_[i : i + at_once]) for i in range(0, count, at_once)]
        with jax.enable_x64(True):
            numbers = np.concatenate(
                [_summaries(fit, _models_at(fit, part), interval) for part in parts]
            )

    rows = labels[is_wanted].iloc[np.tile(np.arange(is_wanted.sum()), count)].reset_index(drop=True)
    rows[["estimate", "sd", "lower", "upper"]] = numbers[:, is_wanted].reshape(-1, 4)
    for i, name in enumerate(x.name for x in covariates_of_the_tables(fit.data.columns)):
        column = points[name].repeat(is_wanted.sum()).to_numpy()
        rows.insert(i, f"at_{name}" if name in rows else name, column)
    return rows


def _array_named(parameter: str, fit: Fitted) -> str:
    name = str(parameter).strip().lower()
    if name not in _DERIVED:
        name = target_named(str(parameter), fit.data.outcomes)
        check_has_array(fit.draws, name)
    return "stationary" if name == "initial" and fit.draws.initial is None else name


def _points(at: Any, covariates: tuple[Covariate, ...]) -> pd.DataFrame:
    """A column for each covariate. One that `at` leaves out is at its reference."""
    if isinstance(at, Mapping):
        lists = [np.atleast_1d(np.array(x, object)) for x in at.values()]
        if np.prod([len(x) for x in lists], dtype=float) > MOST_POINTS:
            raise InputError(f"those values make more than the limit of {MOST_POINTS:,} points")
        at = pd.DataFrame(list(itertools.product(*lists)), columns=list(at)).infer_objects()
    elif at is None:
        at = pd.DataFrame(index=[0])
    if not isinstance(at, pd.DataFrame) or not 0 < len(at) <= MOST_POINTS:
        raise InputError(
            f"at must map covariates to values, or be a data frame of 1 to {MOST_POINTS:,} points"
        )
    names = [x.name for x in covariates]
    points = pd.DataFrame({x.name: x.reference for x in covariates}, index=range(len(at)))
    for name in at.columns:
        if not (found := matches(str(name), names)):
            raise InputError(
                f"{name} is not a covariate of this fit{suggestion(str(name), names)}. "
                f"It has {listed(names) or 'none'}"
            )
        points[names[found[0]]] = at[name].to_numpy()
    return points


def _coded(covariate: Covariate, given: pd.Series) -> np.ndarray:
    """[point] numbers, or the codes of categories."""
    if covariate.categories:
        codes = {label: code for code, label in enumerate(covariate.categories)}
        values = given.map(lambda x: codes.get(as_label(x), np.nan)).to_numpy(float)
        needed = f"one of {listed(covariate.categories)}"
    else:
        values = pd.to_numeric(given, errors="coerce").to_numpy(float)
        needed = "a finite number"
    if (wrong := ~np.isfinite(values)).any():
        raise InputError(
            f"{covariate.name} is {given.iloc[wrong.argmax()]!r}, but must be {needed}"
        )
    return values


def _models_at(fit: Fitted, values: dict[str, np.ndarray]) -> HMM:
    """[draw, point] models without terms. Those of a point fit are its `nearby_models`."""
    columns = fit.data.columns
    count = max(map(len, values.values()), default=1)
    if columns.by_subject:
        terms = [x.columns(values[x.name]) for x in columns.covariates]
        subjects = dataclasses.replace(
            blank_data(columns, np.ones(count, int)),
            columns=columns,
            covariates=np.hstack([np.empty((count, 0)), *terms]),
        )
        group = Population.of(fit.drawn, subjects, min(fit.draws.transition[..., 0, 0].size, 1000))
        return group.with_subjects(group.centres)

    draws = spaced(fit.draws, _MOST_DRAWS)
    if fit.covariance is not None:
        draws = nearby_models(fit.model, fit.covariance)
    covariates = _encoded(fit, values, count)
    plain = without_terms(draws)
    varying = jax.device_get(_shifted(draws, covariates))
    arrays = [varying.get(p.name, p.value[:, None]) for p in parameters_of(plain)]
    return with_values(plain, [np.broadcast_to(x, (len(x), count, *x.shape[2:])) for x in arrays])


def _encoded(fit: Fitted, values: dict[str, np.ndarray], count: int) -> np.ndarray:
    """[point, column]. Every term follows from the point's own values, whatever its lag."""

    def get(name: str, lag: int) -> np.ndarray:
        return values[name]

    parts = [np.empty((count, 0))]
    for design in fit.data.columns.designs:
        parts.append(np.where(design.ar_lags, 0, design.matrix(get, steps=count)))
        if not np.isfinite(parts[-1]).all():
            point, column = np.argwhere(~np.isfinite(parts[-1]))[0]
            where = listed([f"{x} = {values[x][point]:g}" for x, _ in design.variables_of(column)])
            raise InputError(f"{design.names[column]} is not finite at {where}")
        for name, low, high, is_outside in design.beyond_splines(get):
            if is_outside.any():
                text = f"{name} was fitted from {low:g} to {high:g}, and some points lie outside."
                warnings.warn(text, FitWarning, stacklevel=6)
    return np.hstack(parts)


@jax.jit
def _shifted(draws: HMM, covariates: Any) -> dict[str, Any]:
    def of_one(model: HMM) -> dict[str, Any]:
        slopes = [term for term in model.all_terms if isinstance(term, Slopes)]
        return shifted_arrays(model, slopes, covariates)

    return jax.vmap(of_one)(draws)


@np.errstate(all="ignore")  # at a structural zero, or an endless stay
def _summaries(fit: Fitted, models: HMM, interval: np.ndarray | None) -> np.ndarray:
    """[point, entry, (estimate, sd, lower, upper)], from [draw, point] models."""
    arrays: dict[str, Any] = {p.name: p.value for p in parameters_of(models)}
    arrays |= dict(zip(_DERIVED, derived(models), strict=True))
    transforms = {p.name: p.transform for p in parameters_of(models)} | _DERIVED
    transforms["stay"] = transform_of_stays(models)
    if interval is not None:
        intensities = models.transition.reshape(-1, fit.states, fit.states)
        moves = jax.jit(transitions_over)(intensities, interval.repeat(len(intensities)))
        arrays["transition"] = np.reshape(moves, models.transition.shape)
        transforms["transition"] = SIMPLEX
    parts = []
    for name, transform in transforms.items():
        x = transform.on_a_line(arrays[name], 0)
        if fit.is_bayesian:  # a stay's mean need not exist
            estimate = np.median(x, 0) if name == "stay" else transform.mean(x, 0)
            numbers = [estimate, x.std(0, ddof=1), *np.quantile(x, TAILS, 0)]
        else:
            sd = standard_error(x) if len(x) > 1 else np.full_like(x[0], np.nan)
            ends = [transform.interval_end(x[0], ndtri(tail) * sd) for tail in TAILS]
            numbers = [x[0], sd, *(np.where(sd == 0, x[0], end) for end in ends)]
        parts.append(np.stack(numbers, -1).reshape(x.shape[1], -1, 4))
    summaries = np.concatenate(parts, 1)
    if not fit.is_bayesian:  # an entry on the boundary has no interval at any point
        table = fit.estimates[
            fit.estimates["block"].isin(["transition", "intensity", "emission", "stays", "initial"])
        ]
        is_blank = table["sd"].isna()
        if interval is not None:  # a state can also be reached by way of others
            is_blank &= table["block"] != "intensity"
        summaries[:, np.flatnonzero(is_blank), 1:] = np.nan
    return summaries

"""The table of estimates and intervals, in the user's labels. States are numbered from 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import ndtri

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled
from jaxhmm.analysis.entries import layout, subject_labels
from jaxhmm.analysis.fitted import LEVEL, Drawn
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.inference.point.information import Uncertainty, interval_end
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.transforms import Constraint
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.relabelling import best_orders
from jaxhmm.posterior.symmetry import Orders


def stated_order(model: HMM, allowed: Orders) -> np.ndarray:
    """By the mean of the first outcome, with categories counted as 0, 1, 2, ..."""
    keys = []
    for family in outcomes_of(model.emission):
        has_mean = type(family).expectation is not Emission.expectation
        level = np.asarray(family.expectation() if has_mean else jax.tree.leaves(family)[0])
        keys.append(level if level.ndim == 1 else np.round(level @ np.arange(level.shape[1]), 9))
    rank, places = np.argsort(np.lexsort(keys[::-1])), np.arange(model.states)
    # The nearest allowed order, since a prior or copies may tie a state to its place.
    nothing = np.zeros((model.states, model.states))
    features, target = (np.column_stack([nothing, x]) for x in (rank, places))
    return np.asarray(best_orders(features[None], target, allowed)[0])


def _derived(model: HMM) -> tuple[Array, Array]:
    return model.chain.stationary(), model.chain.mean_stay()


_derived_of_draws = compiled()(jax.vmap(jax.vmap(_derived)))


@compiled()
def _derived_with_slopes(model: HMM) -> Any:
    def of_transition(transition: Array) -> tuple[Array, Array]:
        return _derived(model.replace(transition=transition))

    return _derived(model), jax.jacfwd(of_transition)(jnp.asarray(model.transition))


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    return np.moveaxis(np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1), -1, 0)


def series(drawn: Drawn, data: Dataset) -> np.ndarray:
    """[row of the table, chain, draw]."""
    with jax.enable_x64(True):
        arrays = [*jax.tree.leaves(drawn.draws), *jax.device_get(_derived_of_draws(drawn.draws))]
    for group in drawn.groups or []:
        arrays += [
            group.coefficients[..., 1:, :],
            np.sqrt(np.diagonal(group.covariance, 0, -2, -1)),
        ]
    _, shown, scale = layout(drawn, data)
    return np.asarray(_stacked(arrays)[shown] / scale[:, None, None])


def _summaries(x: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):  # a lone state's stay is endless
        lower, upper = np.quantile(x, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], (1, 2), method="nearest")
        sd = np.where(lower == upper, 0, x.std((1, 2), ddof=1))
    rhat, ess = np.hstack([rhat_and_ess(part) for part in np.split(x, range(256, len(x), 256))])
    return {
        "estimate": x.mean((1, 2)),
        "sd": sd,
        "lower": lower,
        "upper": upper,
        "rhat": rhat,
        "ess": ess,
    }


def of_draws(drawn: Drawn, data: Dataset) -> pd.DataFrame:
    x = series(drawn, data)
    table = layout(drawn, data)[0].assign(**_summaries(x))
    # A stay's posterior has so long a tail that its mean need not exist.
    is_stay = (table["block"] == "stay").to_numpy()
    table.loc[is_stay, "estimate"] = np.median(x[is_stay], (1, 2))
    if drawn.groups is not None:
        centre = np.concatenate([np.ravel(p.value) for p in varying(drawn.model)])
        table.loc[: len(centre) - 1, "estimate"] = centre
    return table


def of_subjects(subjects: HMM, data: Dataset) -> pd.DataFrame:
    arrays = [p.value.reshape(*p.value.shape[:3], -1) for p in varying(subjects)]
    x = _stacked([np.concatenate(arrays, -1)])
    return subject_labels(member(subjects, (0, 0, 0)), data).assign(**_summaries(x))


def of_point(model: HMM, errors: Uncertainty, data: Dataset) -> pd.DataFrame:
    """The derived numbers' errors come from the delta method."""
    entries = model.states**2
    covariance = np.asarray(errors.covariance)[:entries, :entries]
    if errors.at_maximum:
        covariance = np.nan_to_num(covariance)
    columns = [list(map(np.ravel, jax.tree.leaves(x))) for x in (model, *errors[:3])]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        values, slopes = jax.device_get(_derived_with_slopes(model))
        constraints = (Constraint.SIMPLEX, Constraint.POSITIVE)
        for value, slope, constraint in zip(values, slopes, constraints, strict=True):
            slope = slope.reshape(-1, entries)
            variance = np.einsum("ki,ij,kj->k", slope, covariance, slope)
            sd = np.sqrt(np.where(variance > 0, variance, np.nan))
            parameter, z = Parameter("", value, constraint, 1, None), ndtri((1 + LEVEL) / 2)
            ends = [interval_end(parameter, side * z * sd) for side in (-1, 1)]
            for column, part in zip(columns, (value, sd, *ends), strict=True):
                column.append(np.asarray(part))
    table, shown, scale = layout(Drawn(as_batch(as_batch(model))), data)
    estimate, sd, lower, upper = (np.concatenate(column)[shown] / scale for column in columns)
    return table.assign(estimate=estimate, sd=sd, lower=lower, upper=upper)

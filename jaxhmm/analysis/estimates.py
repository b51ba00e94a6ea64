"""The table of estimates and intervals, in the user's labels. States are numbered from 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.special import ndtri

from jaxhmm.analysis.fitted import LEVEL
from jaxhmm.batching import member
from jaxhmm.emissions.family import Emission
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.inference.information import Uncertainty, interval_end
from jaxhmm.model import HMM
from jaxhmm.parameters import Constraint, Parameter, parameters_of
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.relabelling import best_orders
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.tables.outcomes import Outcome

LABELS = ["block", "outcome", "parameter", "state", "to", "category"]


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


_derived_of_draws = jax.jit(jax.vmap(jax.vmap(_derived)))


@jax.jit
def _derived_with_slopes(model: HMM) -> Any:
    def of_transition(transition: Array) -> tuple[Array, Array]:
        return _derived(model.replace(transition=transition))

    return _derived(model), jax.jacfwd(of_transition)(jnp.asarray(model.transition))


def labels(model: HMM, outcomes: tuple[Outcome, ...]) -> pd.DataFrame:
    """A row for each entry of the model's arrays, and then for each derived number."""
    states = range(1, model.states + 1)
    rows: list[tuple[Any, ...]] = [("transition", "", "", i, j, "") for i in states for j in states]
    for outcome, family in zip(outcomes, outcomes_of(model.emission), strict=True):
        for name, value, *_ in parameters_of(family):
            columns = [""] if value.ndim == 1 else outcome.categories
            rows += [("emission", outcome.name, name, i, 0, x) for i in states for x in columns]
    blocks = ["initial"] * (model.initial is not None) + ["stationary", "stay"]
    rows += [(block, "", "", i, 0, "") for block in blocks for i in states]
    return pd.DataFrame(rows, columns=LABELS).astype({"category": object})


def series(draws: HMM) -> np.ndarray:
    """[row of `labels`, chain, draw]."""
    with jax.enable_x64(True):
        arrays = [*jax.tree.leaves(draws), *jax.device_get(_derived_of_draws(draws))]
    return np.moveaxis(np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1), -1, 0)


def of_draws(draws: HMM, outcomes: tuple[Outcome, ...]) -> pd.DataFrame:
    table, x = labels(member(draws, (0, 0)), outcomes), series(draws)
    with np.errstate(invalid="ignore"):  # a lone state's stay is endless
        tail = (1 - LEVEL) / 2
        lower, median, upper = np.quantile(x, [tail, 0.5, 1 - tail], (1, 2), method="nearest")
        sd = x.std((1, 2), ddof=1)
    rhat, ess = np.hstack([rhat_and_ess(part) for part in np.split(x, range(256, len(x), 256))])
    # A stay's posterior has so long a tail that its mean need not exist.
    estimate = np.where(table["block"] == "stay", median, x.mean((1, 2)))
    return table.assign(estimate=estimate, sd=sd, lower=lower, upper=upper, rhat=rhat, ess=ess)


def of_point(model: HMM, errors: Uncertainty, outcomes: tuple[Outcome, ...]) -> pd.DataFrame:
    """The derived numbers' errors come from the delta method."""
    entries = model.states**2
    covariance = np.asarray(errors.covariance)[:entries, :entries]
    if errors.at_maximum:
        covariance = np.nan_to_num(covariance)
    with jax.enable_x64(True):
        columns: list[list[Any]] = [
            [ravel_pytree(x)[0]] for x in (model, errors.standard_error, errors.lower, errors.upper)
        ]
        values, slopes = jax.device_get(_derived_with_slopes(model))
        constraints = (Constraint.SIMPLEX, Constraint.POSITIVE)
        for value, slope, constraint in zip(values, slopes, constraints, strict=True):
            slope = slope.reshape(-1, entries)
            with np.errstate(all="ignore"):
                variance = np.einsum("ki,ij,kj->k", slope, covariance, slope)
                sd = np.sqrt(np.where(variance > 0, variance, np.nan))
                parameter, z = Parameter("", value, constraint, 1, None), ndtri((1 + LEVEL) / 2)
                ends = [interval_end(parameter, side * z * sd) for side in (-1, 1)]
            for column, part in zip(columns, (value, sd, *ends), strict=True):
                column.append(part)
    estimate, sd, lower, upper = map(np.concatenate, columns)
    return labels(model, outcomes).assign(estimate=estimate, sd=sd, lower=lower, upper=upper)


def block_table(estimates: pd.DataFrame, block: str) -> pd.DataFrame:
    used = {
        "transition": ["state", "to"],
        "emission": ["outcome", "parameter", "state", "category"],
    }
    columns = used.get(block, ["state"]) + [name for name in estimates if name not in LABELS]
    table = estimates.loc[estimates["block"] == block, columns].reset_index(drop=True)
    return table.rename(columns={"state": "from"}) if block == "transition" else table


def name_of(row: Any) -> str:
    """One row of the table, in words."""
    if row["block"] == "transition":
        return f"transition {row['state']} to {row['to']}"
    if row["block"] == "emission":
        what = (
            f"{row['outcome']} = {row['category']}"
            if row["category"] != ""
            else f"{row['parameter']} of {row['outcome']}"
        )
        return f"{what} in state {row['state']}"
    return (
        f"{row['block']}{'' if row['block'] == 'stay' else ' probability'} of state {row['state']}"
    )

"""Parameters, and the stationary distribution, along a covariate."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxhmm.data.tables.covariates import Covariate, restored
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.report.figures import colours, legend, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_PANELS = 12
_POINTS = 60


def predictions(
    fit: FitView,
    parameter: str | None = None,
    along: str | None = None,
    at: Mapping[str, Any] | None = None,
) -> Figure:
    """By default, everything that depends on each covariate, over that covariate's range.

    `at` holds other covariates at values of its own, in place of their references.
    """
    covariates = list(fit.data.columns.covariates)
    names = [x.name for x in covariates]
    if not covariates:
        raise InputError("this fit has no covariates")
    if along is not None:
        covariates = [covariates[i] for i in matches(along, names)]
        if not covariates:
            raise InputError(f"{along} is not among {listed(names)}{suggestion(along, names)}")

    found = []
    for covariate in covariates[:_MOST_PANELS]:
        values = _range_of(covariate, fit.data)
        table = fit.predict({**(at or {}), covariate.name: values}, parameter)
        curves = _curves(table, len(values), only_varying=parameter is None)
        found += [(covariate, values, title, rows) for title, rows in curves]
    if not found:
        raise InputError(f"nothing in this fit depends on {listed([x.name for x in covariates])}")

    figure, axes = panels(min(len(found), _MOST_PANELS), 3, (3.3, 2.5))
    handles: dict[str, Any] = {}
    for panel, (covariate, values, title, rows) in zip(axes, found, strict=False):
        handles |= _draw(panel, covariate, values, rows, fit)
        panel.set_title(literal(title), fontsize=10)
    shown = f" ({len(axes)} of {len(found)})" if len(found) > len(axes) else ""
    figure.suptitle(f"Predictions, with 95% intervals{shown}")
    legend(figure, dict(sorted(handles.items())))
    return figure


def _range_of(covariate: Covariate, data: Dataset) -> list[Any]:
    if covariate.categories:
        return list(covariate.categories)
    covariates = data.columns.covariates
    values = data.variables
    if values is None:
        values = restored(covariates, np.asarray(data.covariates))
    own = values[:, covariates.index(covariate)]
    distinct = np.unique(own[~np.isnan(own)])
    return list(distinct if len(distinct) == 2 else np.linspace(distinct[0], distinct[-1], _POINTS))


def _curves(table: pd.DataFrame, points: int, only_varying: bool) -> Iterator[tuple[str, Any]]:
    """For each panel: its title, and its rows, with the `colour` of the state that each is for."""
    estimates = table["estimate"].to_numpy().reshape(points, -1)
    varies = np.tile(~np.isclose(estimates, estimates[0], rtol=1e-9, atol=0).all(0), points)
    is_move = table["to"] != ""
    table = table[(table["block"] != "intensity") | (table["to"] != table["state"])]
    varies, is_move = varies[table.index], is_move[table.index]
    if only_varying:
        table = table[varies & (table["block"] != "stay") & (table["to"] != table["state"])]
        is_move = is_move[table.index]
    titles = {"stationary": "stationary distribution", "initial": "initial distribution"}
    rows = table.assign(colour=table["state"].where(~is_move, table["to"]))
    keys = [rows["block"], rows["state"].where(is_move, 0), rows["outcome"], rows["parameter"]]
    groups = rows.groupby([*keys, rows["category"].astype(str)], sort=False)
    for (block, origin, outcome, name, category), own in groups:
        if block in ("transition", "intensity"):
            yield f"from state {origin}, to each colour", own
        elif block == "stays":
            yield f"{name} of the stays", own
        elif block == "emission":
            is_share = name == "probs"
            yield f"{outcome} = {category}" if is_share else f"{name} of {outcome} {category}", own
        else:
            yield titles.get(str(block), "mean stay"), own


def _quantity(row: pd.Series) -> str:
    if row["block"] in ("transition", "initial", "stationary") or row["parameter"] == "probs":
        return "probability"
    return literal(row["parameter"] or row["block"])


def _draw(
    panel: Any, covariate: Covariate, values: list[Any], rows: pd.DataFrame, fit: FitView
) -> dict[str, Any]:
    states = fit.states
    angles = [(x.name, "mean") for x in fit.data.outcomes if x.is_angle]
    handles = {}
    for state, own in rows.groupby("colour"):
        place = int(str(state)) - 1
        colour = colours(states)[place]
        numbers = own[["estimate", "lower", "upper"]].to_numpy(float)
        if (own["outcome"].iloc[0], own["parameter"].iloc[0]) in angles:  # no jump at a half turn
            numbers += (np.unwrap(numbers[:, 0]) - numbers[:, 0])[:, None]
        estimate, lower, upper = numbers.T
        if len(values) == _POINTS and not covariate.categories:
            (mark,) = panel.plot(values, estimate, color=colour)
            panel.fill_between(values, lower, upper, color=colour, alpha=0.2, linewidth=0)
        else:
            x = np.arange(len(values)) + 0.4 * ((place + 0.5) / states - 0.5)
            (mark,) = panel.plot(x, estimate, "o", color=colour)
            panel.vlines(x, lower, upper, color=colour)
            texts = [literal(x if covariate.categories else f"{x:g}", 12) for x in values]
            panel.set_xticks(range(len(values)), texts, rotation=35 * (len(values) > 4))
            panel.set_xlim(-0.5, len(values) - 0.5)
        handles[f"state {state}"] = mark
    panel.set(xlabel=literal(covariate.name), ylabel=_quantity(rows.iloc[0]))
    return handles

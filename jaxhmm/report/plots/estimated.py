"""Plots of the estimates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.linalg import expm

from jaxhmm.errors import InputError
from jaxhmm.model.names import in_words
from jaxhmm.report.figures import as_compass, colours, legend, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_LABELLED = 12
_MOST_CATEGORIES = 30
_MOST_ROWS = 40


def _probability_text(probability: float) -> str:
    """Three decimals, without rounding to exactly 0 or 1."""
    if 0.0005 < probability < 0.9995 or probability in (0, 1):
        return f"{probability:.3f}"
    return "<0.001" if probability < 0.5 else ">0.999"


def transitions(fit: FitView) -> Figure:
    side = float(np.clip(1.5 + 0.6 * fit.states, 3, 8))
    figure, (panel,) = panels(1, 1, (side + 1, side - 0.3))
    matrix = np.asarray(fit.model.transition)
    title = "Transition probabilities"
    if fit.data.intervals is not None:
        usual = np.median(fit.data.intervals[fit.data.intervals > 0])
        matrix = expm(matrix * usual)
        unit = fit.data.columns.time_unit
        title = f"Over the median interval, {usual:.4g}" + (f" {unit}s" if unit else "")
    edges = np.arange(fit.states + 1) + 0.5
    image = panel.pcolormesh(edges, edges, matrix, cmap="Blues", vmin=0, vmax=1)
    if fit.states <= _MOST_LABELLED:
        panel.set(xticks=edges[1:] - 0.5, yticks=edges[1:] - 0.5)
        for (i, j), x in np.ndenumerate(matrix):
            panel.text(
                j + 1,
                i + 1,
                _probability_text(x),
                ha="center",
                va="center",
                fontsize=9,
                color="w" if x > 0.55 else "k",
            )
    panel.set(xlabel="to state", ylabel="from state", title=title, aspect="equal")
    panel.invert_yaxis()
    figure.colorbar(image, ax=panel, label="probability")
    return figure


def emissions(fit: FitView) -> Figure:
    table = fit.estimates[fit.estimates["block"] == "emission"]
    groups = list(table.groupby(["outcome", "parameter"], sort=False))
    widest = max(len(rows) for _, rows in groups)
    columns = 1 if widest > 24 else 2
    figure, axes = panels(
        len(groups), columns, (9 if columns == 1 or (len(groups) == 1 and widest > 8) else 4.5, 2.6)
    )
    angles = [(x.name, "mean") for x in fit.data.outcomes if x.is_angle]
    for panel, (key, rows) in zip(axes, groups, strict=True):
        values = rows[["estimate", "lower", "upper"]].to_numpy(float).reshape(fit.states, -1, 3)
        if key in angles:
            _directions(as_compass(panel), values[:, 0], f"{literal(key[0])}: mean")
        else:
            _by_state(panel, values, rows)
    handles = {f"state {i}": Patch(color=x) for i, x in enumerate(colours(fit.states), 1)}
    figure.suptitle("Emissions, with 95% intervals")
    legend(figure, handles)
    return figure


def _directions(compass: Any, values: np.ndarray, title: str) -> None:
    """From [state, 3] estimates and interval ends. Each state has a ring of its own."""
    radii = np.linspace(1, 0.6, len(values))
    for (mean, lower, upper), radius, colour in zip(
        values, radii, colours(len(values)), strict=True
    ):
        compass.plot([mean, mean], [0, radius], "-o", color=colour, markevery=[1], linewidth=0.8)
        compass.plot(
            np.linspace(lower, upper, 60), np.full(60, radius), color=colour, linewidth=2.5
        )
    compass.set_ylim(0, 1.1)
    compass.set_title(title, fontsize=10)


def _by_state(panel: Any, values: np.ndarray, rows: pd.DataFrame) -> None:
    """From [state, entry, 3] estimates and interval ends, and their rows of the table."""
    states = len(values)
    outcome, name = rows.iloc[0][["outcome", "parameter"]]
    categories = rows["category"].to_numpy()[: values.shape[1]]
    title = literal(outcome)
    shown = np.sort(np.argsort(-values[..., 0].max(0), kind="stable")[:_MOST_CATEGORIES])
    is_scalar = categories[0] == ""
    for state, colour in enumerate(colours(states)):
        estimate, lower, upper = values[state, shown].T
        offset = state + 1 if is_scalar else 0.8 * ((state + 0.5) / states - 0.5)
        x = np.arange(len(shown)) + offset
        if name == "probs":
            panel.bar(x, estimate, 0.8 / states, color=colour)
        else:
            panel.plot(x, estimate, "o", color=colour)
        panel.vlines(x, lower, upper, color="k" if name == "probs" else colour, linewidth=1.2)
    panel.set_ylabel("probability" if name == "probs" else name)
    if is_scalar:
        panel.set(xticks=range(1, states + 1), xlim=(0.5, states + 0.5), xlabel="state")
    else:
        names = [literal(x, 18) for x in categories[shown]]
        slanted = sum(map(len, names)) > 40
        panel.set_xticks(
            range(len(shown)), names, rotation=35 * slanted, ha="right" if slanted else "center"
        )
        panel.set_xlabel("category" if name == "probs" else "entry")
        if len(shown) < len(categories):
            title += f" ({len(shown)} {'likeliest categories' if name == 'probs' else 'largest'})"
    panel.set_title(title, fontsize=10)


def _name_rows(panel: Any, rows: pd.DataFrame, fit: FitView) -> None:
    plain = {"block": fit.data.columns.name_of_moves}
    names = [literal(in_words(row | plain), 48) for row in rows.to_dict("records")]
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)


def effects(fit: FitView) -> Figure:
    table = fit.estimates[fit.estimates["block"] == "effect"]
    if table.empty:
        raise InputError("this fit has no covariates")
    groups = [
        (name, rows.head(_MOST_ROWS)) for name, rows in table.groupby("covariate", sort=False)
    ][:8]
    figure, axes = panels(len(groups), 2, (4.8, 0.7 + 0.2 * max(len(rows) for _, rows in groups)))
    for panel, (name, rows) in zip(axes, groups, strict=True):
        panel.axvline(0, color="0.6", linewidth=0.8)
        panel.hlines(range(len(rows)), rows["lower"], rows["upper"], color=colours(1)[0])
        panel.plot(rows["estimate"], range(len(rows)), "o", color=colours(1)[0], markersize=4)
        panel.set_title(literal(name), fontsize=10)
        panel.set_xlabel("effect, on the parameter's link")
        _name_rows(panel, rows, fit)
    shown = sum(len(rows) for _, rows in groups)
    title = "Effects of one unit, with 95% intervals"
    if shown < len(table):
        title += f" ({shown} of {len(table)})"
    figure.suptitle(title)
    return figure


def subjects(fit: FitView) -> Figure:
    """A panel for all the probabilities, and one for each other kind of parameter."""
    if fit.subjects is None:
        raise InputError("this fit is not multilevel")
    key = fit.subjects.columns[0]
    values = fit.subjects["estimate"].to_numpy().reshape(fit.subjects[key].nunique(), -1)[:500]
    labels = ["block", "state", "to", "outcome", "parameter", "category"]
    table = fit.subjects[labels][: values.shape[1]].merge(fit.estimates, how="left", on=labels)
    is_probability = table["block"].isin(["transition", "initial"]) | (
        table["parameter"] == "probs"
    )
    owners = table["outcome"].where(table["block"] != "stays", "stays")
    kinds = (owners + ": " + table["parameter"]).where(~is_probability, "probability")
    kinds = kinds.where(table["block"] != "intensity", "intensity")
    groups = [(name, rows.head(_MOST_ROWS)) for name, rows in table.groupby(kinds, sort=False)]
    heights = [len(rows) + 1.5 for _, rows in groups]
    size = (8, 0.5 + 0.2 * sum(heights) / len(groups))
    figure, axes = panels(len(groups), 1, size, height_ratios=heights)
    jitter = np.linspace(-0.25, 0.25, len(values))[:, None]
    for panel, (name, rows) in zip(axes, groups, strict=True):
        y = np.arange(len(rows))
        dots = panel.scatter(
            values[:, rows.index],
            y + jitter,
            s=7,
            color="0.6",
            linewidths=0,
            rasterized=len(values) > 50,
        )
        panel.hlines(y, rows["lower"], rows["upper"], color=colours(1)[0])
        (centre,) = panel.plot(rows["estimate"], y, "D", color=colours(1)[0], markersize=4)
        panel.set_xlabel(literal(name))
        _name_rows(panel, rows, fit)
    legend(figure, {"a subject": dots, "the group, with its 95% interval": centre})
    return figure

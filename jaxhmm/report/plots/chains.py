"""Plots of the chains."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxhmm.errors import InputError
from jaxhmm.model.names import in_words
from jaxhmm.report.figures import colours, label_all, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_PANELS = 9
_MOST_POINTS = 250


def _panels(fit: FitView, title: str) -> tuple[Figure, Iterator[tuple[Any, np.ndarray, Any]]]:
    """For the parameters of lowest ESS: a panel, [chain, draw] values and the estimates' row."""
    table = fit.estimates
    free = (
        table[
            table["block"].isin(["transition", "intensity", "emission", "stays", "effect"])
            & table["rhat"].notna()
        ]
        if fit.is_bayesian
        else table[:0]
    )
    if free.empty:
        raise InputError("this fit has no draws to plot. Use method='gibbs'")
    chosen = free.nsmallest(_MOST_PANELS, "ess").sort_index()
    figure, axes = panels(len(chosen), 3, (3.2, 1.6))
    if len(free) > len(chosen):
        title += f" of the {len(chosen)} parameters with the lowest ESS"
    figure.suptitle(title)
    for panel, (_, row) in zip(axes, chosen.iterrows(), strict=True):
        panel.set_title(literal(in_words(row), 48), fontsize=9)
    return figure, zip(axes, fit.draws_by_row[chosen.index], chosen.to_dict("records"), strict=True)


def traces(fit: FitView) -> Figure:
    figure, parts = _panels(fit, "Traces")
    for panel, chains, _ in parts:
        shown = np.arange(0, chains.shape[1], -(-chains.shape[1] // _MOST_POINTS))
        for chain, colour in zip(chains, colours(len(chains)), strict=True):
            panel.plot(shown, chain[shown], color=colour, linewidth=0.5, alpha=0.8)
    label_all(figure, "draw", "value")
    return figure


def posteriors(fit: FitView) -> Figure:
    figure, parts = _panels(fit, "Posteriors")
    for panel, chains, row in parts:
        edges = np.linspace(np.quantile(chains, 0.001), np.quantile(chains, 0.999), 26)
        panel.axvspan(row["lower"], row["upper"], color="0.92")
        for chain, colour in zip(chains, colours(len(chains)), strict=True):
            panel.stairs(np.histogram(chain, edges)[0], edges, color=colour)
        panel.set_yticks([])
    label_all(figure, "value (grey: the 95% interval)", "draws")
    return figure

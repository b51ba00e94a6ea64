"""Plots of how well the model describes the data."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from jaxhmm.errors import InputError
from jaxhmm.report.figures import colours, label_all, legend, literal, panels
from jaxhmm.report.fit_view import FitView

_MOST_PANELS = 9
_LAGS = 20


def checks(fit: FitView) -> Figure:
    """Each outcome's switches, and then the checks on which the data are furthest out."""
    table, simulated = fit.replicated
    distance = (table["observed"] - table["predicted"]).abs() / np.maximum(simulated.std(0), 1e-12)
    distance[table["check"].str.startswith("switches")] = np.inf
    chosen = distance.nlargest(_MOST_PANELS).sort_index().index
    figure, axes = panels(len(chosen), 3, (3.2, 1.6))
    for panel, i in zip(axes, chosen, strict=True):
        row = table.loc[i]
        values = simulated[:, i]
        whole = (values % 1 == 0).all() and np.ptp(values) < 40
        edges = (
            np.arange(values.min() - 0.5, values.max() + 1)
            if whole
            else np.histogram_bin_edges(values, 20)
        )
        bars = panel.stairs(np.histogram(values, edges)[0], edges, fill=True, color="0.7")
        line = panel.axvline(row["observed"], color=colours(6)[5], linewidth=2)
        name = f"{row['outcome']}: {row['check']} {row['category']}".strip()
        verdict = " (fails)" if row["fails"] else ""
        panel.set_title(literal(name) + verdict, fontsize=9)
        panel.set_yticks([])
        panel.xaxis.set_major_locator(MaxNLocator(5))
    label_all(figure, "value of the check", "data sets")
    legend(figure, {"simulated from the fit": bars, "real data": line})
    return figure


def residuals(fit: FitView) -> Figure:
    found = list(fit.residuals_by_step.items())[:6]
    sequence = fit.data.sequence_of_step
    if not found:
        raise InputError("pseudo-residuals need a family that defines bracket()")
    if len(found) == 1:
        figure, axes = panels(2, 2, (3.6, 2.2))
    else:
        figure, axes = panels(2 * len(found), 4, (2.4, 2.2))
    for (name, values), left, right in zip(found, axes[::2], axes[1::2], strict=True):
        ordered = np.sort(values[~np.isnan(values)])
        expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
        shown = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], 150)))
        left.axline((0, 0), slope=1, color="0.6")
        left.plot(expected[shown], ordered[shown], ".", color=colours(1)[0], markersize=4)
        left.set(xlabel="normal quantile", ylabel="residual")

        lags = np.arange(1, min(_LAGS, max(fit.data.lengths.max() // 3, 1)) + 1)
        centred = values - ordered.mean()
        products = (
            (centred[lag:] * centred[:-lag])[sequence[lag:] == sequence[:-lag]] for lag in lags
        )
        sums, pairs = np.transpose([(np.nansum(x), (~np.isnan(x)).sum()) for x in products])
        pairs = np.maximum(pairs, 1)
        correlation = sums / pairs / (ordered.var() or 1)
        right.fill_between(lags, -1.96 / np.sqrt(pairs), 1.96 / np.sqrt(pairs), color="0.85")
        right.vlines(lags, 0, correlation, color=colours(1)[0], linewidth=2)
        right.set(xlabel="lag", ylabel="correlation")
        right.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        for panel in (left, right):
            panel.set_title(literal(name, 24), fontsize=10)
    return figure

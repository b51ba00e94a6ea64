"""A fit's plots, by name."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from jaxhmm.errors import one_of
from jaxhmm.report.fit_view import FitView
from jaxhmm.report.plots import (
    adequacy,
    chains,
    distributions,
    estimated,
    predictions,
    states,
    tracks,
)

_PLOTS: dict[str, Callable[..., Figure]] = {
    "traces": chains.traces,
    "posteriors": chains.posteriors,
    "transitions": estimated.transitions,
    "emissions": estimated.emissions,
    "states": states.over_time,
    "stays": states.stays,
    "effects": estimated.effects,
    "subjects": estimated.subjects,
    "densities": distributions.densities,
    "tracks": tracks.tracks,
    "predictions": predictions.predictions,
    "checks": adequacy.checks,
    "residuals": adequacy.residuals,
}


def plot(fit: FitView, kind: str, **options: Any) -> Figure:
    return _PLOTS[one_of("kind", kind, tuple(_PLOTS))](fit, **options)

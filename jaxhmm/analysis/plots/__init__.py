"""A fit's plots, by name."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from jaxhmm.analysis.plots import adequacy, draws, parameters, states
from jaxhmm.errors import one_of

_PLOTS: dict[str, Callable[..., Figure]] = {
    "traces": draws.traces,
    "posteriors": draws.posteriors,
    "transitions": parameters.transitions,
    "emissions": parameters.emissions,
    "states": states.over_time,
    "stays": states.stays,
    "effects": parameters.effects,
    "subjects": parameters.subjects,
    "checks": adequacy.checks,
    "residuals": adequacy.residuals,
}


def plot(fit: Any, kind: str, **options: Any) -> Figure:
    return _PLOTS[one_of("kind", kind, tuple(_PLOTS))](fit, **options)

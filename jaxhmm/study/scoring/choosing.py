"""Which number of states each information criterion chooses."""

from collections.abc import Mapping

import numpy as np

from jaxhmm.analysis.criteria import of_point
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.coordinates import Coordinates
from jaxhmm.model.observations import Data, values_of
from jaxhmm.study.fits.fitting import Fitting

CRITERIA = ("aic", "bic", "icl")


def parameter_count(fitting: Fitting) -> int:
    specification = fitting.specification
    if specification.constraints is not None:
        return specification.constraints.coordinates(specification.model).size
    return Coordinates(
        specification.model, ["initial"] * (fitting.settings.initial == "fixed")
    ).size


def criteria_of(estimate: Estimate, parameters: int, y: Data, surprise: float) -> dict[str, float]:
    """Of a point fit, as `fit` gives them."""
    values = values_of(y)
    is_modelled = ~np.isnan(values).reshape(len(values), -1).all(1)
    if (known := getattr(y, "states", None)) is not None:
        is_modelled |= known >= 0
    log_likelihood = float(estimate.details.fit.log_likelihood)
    return of_point(log_likelihood, parameters, int(is_modelled.sum()), float(surprise))


def choices(by_states: Mapping[int, Mapping[str, float] | None]) -> dict[str, float]:
    """For each criterion and each number of states, 1 if it is chosen. A failed fit is None."""
    found = {}
    counts = sorted(by_states)
    for name in CRITERIA:
        values = np.array([(by_states[count] or {}).get(name, np.nan) for count in counts])
        for count, value in zip(counts, values, strict=True):
            is_best = np.isfinite(values).any() and count == counts[np.nanargmin(values)]
            found[f"chosen_{name}_{count}"] = (
                float(is_best) if np.isfinite(values).any() else np.nan
            )
            found[f"{name}_{count}"] = value
    return dict(sorted(found.items(), key=lambda pair: not pair[0].startswith("chosen")))

"""Which number of states each information criterion chooses."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxhmm.analysis.criteria import of_point
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.coordinates import Coordinates
from jaxhmm.model.observations import Data, values_of
from jaxhmm.study.fits.fitting import Fitting
from jaxhmm.study.functions import Failure
from jaxhmm.study.scoring.decoding import best_paths

CRITERIA = ("aic", "bic", "icl")


def _parameter_count(fitting: Fitting) -> int:
    specification = fitting.specification
    if specification.constraints is not None:
        return specification.constraints.coordinates(specification.model).size
    return Coordinates(
        specification.model, ["initial"] * (fitting.settings.initial == "fixed")
    ).size


def _modelled_steps(y: Data) -> int:
    values = values_of(y)
    is_modelled = ~np.isnan(values).reshape(len(values), -1).all(1)
    if (known := getattr(y, "states", None)) is not None:
        is_modelled |= known >= 0
    return int(is_modelled.sum())


def criteria_of(
    fitting: Fitting, fitted: Sequence[tuple[Estimate | Failure, Data]], size: int
) -> list[dict[str, float]]:
    """As `fit` gives them, for each point fit and its data. One that failed has none.

    They are decoded in a batch of `size`.
    """
    sound = {i: (x, y) for i, (x, y) in enumerate(fitted) if not isinstance(x, Failure)}
    models = [x.centre for x, _ in sound.values()]
    decoded = best_paths(models, [y for _, y in sound.values()], size, with_surprise=True)
    parameters = _parameter_count(fitting)
    found: list[dict[str, float]] = [{} for _ in fitted]
    for (i, (estimate, y)), (_, surprise) in zip(sound.items(), decoded, strict=True):
        log_likelihood = float(estimate.details.fit.log_likelihood)
        found[i] = of_point(log_likelihood, parameters, _modelled_steps(y), float(surprise))
    return found


def choices(by_states: Mapping[int, Mapping[str, float]]) -> dict[str, float]:
    """For each criterion and each number of states: 1 if it is chosen, and then its value."""
    counts = sorted(by_states)
    chosen: dict[str, float] = {}
    values: dict[str, float] = {}
    for name in CRITERIA:
        own = np.array([by_states[count].get(name, np.nan) for count in counts])
        values |= {f"{name}_{count}": x for count, x in zip(counts, own, strict=True)}
        if np.isfinite(own).any():
            best = counts[np.nanargmin(own)]
            chosen |= {f"chosen_{name}_{count}": float(count == best) for count in counts}
    return chosen | values

"""True matrices from a few numbers, so that `states` and `symbols` can be plain factors."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import xlogy

from jaxhmm.errors import InputError
from jaxhmm.study.settings import Settings

EMISSION_KEYS = ("contrast", "information")


def _share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InputError(f"{name} is {value!r}, but must be a number from 0 to 1")
    return value


def transition(where: str, given: dict[str, Any], states: int | None) -> list[list[float]]:
    """`stay` on the diagonal, and the rest shared evenly."""
    if list(given) != ["stay"] or states is None:
        raise InputError(f"{where} must be a matrix, or {{stay = P}} with states given")
    stay = _share(f"{where}.stay", given["stay"]) if states > 1 else 1
    rows: list[list[float]] = np.where(
        np.eye(states), stay, (1 - stay) / max(states - 1, 1)
    ).tolist()
    return rows


def _with_contrast(contrast: float, states: int, symbols: int) -> np.ndarray:
    """The states divide the row of symbols evenly, and share a symbol that straddles a border."""
    borders = np.arange(states + 1)[:, None] * symbols
    own = np.diff(np.clip(borders - np.arange(symbols) * states, 0, states), axis=0) / symbols
    return np.asarray(contrast * own + (1 - contrast) / symbols)


def _information(rows: np.ndarray) -> float:
    """What a symbol says about one of equally likely states, as a share of all there is to say."""
    return float(xlogy(rows, rows / rows.mean(0)).sum(1).mean() / np.log(len(rows)))


def emission(
    where: str, given: dict[str, Any], states: int, symbols: int | None
) -> list[list[float]]:
    if len(given) != 1 or symbols is None or states < 2:
        raise InputError(
            f"{where} takes contrast or information alone, and needs symbols and two states or more"
        )
    ((key, value),) = given.items()
    value = _share(f"{where}.{key}", value)
    if key == "information" and value > 0:
        if value > (most := _information(_with_contrast(1, states, symbols))):
            raise InputError(
                f"{where}.information is {value}, but {symbols} symbols can carry only "
                f"{most:.3f} about {states} states"
            )
        value = brentq(
            lambda x: _information(_with_contrast(x, states, symbols)) - given[key], 0, 1
        )
    rows: list[list[float]] = _with_contrast(round(value, 9), states, symbols).tolist()
    return rows


def written_out(settings: Settings, states: int | None) -> Settings:
    """With matrices in place of the patterns of the truth and the start."""
    truth = settings.truth

    def of(name: str, given: Any) -> Any:
        found = {}
        if isinstance(given.transition, dict):
            found["transition"] = transition(f"{name}.transition", given.transition, states)
        if isinstance(given.emission, dict) and given.emission.keys() & EMISSION_KEYS:
            rows = states or len(truth.transition or truth.intensity or ())
            found["emission"] = emission(f"{name}.emission", given.emission, rows, settings.symbols)
        return given.model_copy(update=found)

    start = settings.start if settings.start == "truth" else of("start", settings.start)
    return settings.model_copy(update={"truth": of("truth", truth), "start": start})

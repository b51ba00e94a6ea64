"""The mean, interval, sd, R-hat and ESS of draws. NumPy arrays stay on the host."""

import math
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxhmm.posterior.diagnostics import rhat_and_ess


def tails_of(level: float) -> tuple[float, float]:
    return (1 - level) / 2, (1 + level) / 2


LEVEL = 0.95
TAILS = tails_of(LEVEL)

_QUANTITIES_AT_ONCE = 256

Numbers = TypeVar("Numbers")


class Summary(NamedTuple, Generic[Numbers]):
    """Each has the shape of one draw. `rhat` and `ess` are NaN for a constant or a point fit."""

    estimate: Numbers
    lower: Numbers
    upper: Numbers
    sd: Numbers
    rhat: Numbers
    ess: Numbers


def as_series(draws: Any) -> Any:
    """[quantity, chain, draw], from a tree of [chain, draw, ...] arrays."""
    arrays = jax.tree.leaves(draws)
    xp = arrays[0].__array_namespace__()
    columns = [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in arrays]
    return xp.moveaxis(xp.concatenate(columns, -1), -1, 0).copy()


def summarise(series: Any, level: float = LEVEL, has_diagnostics: bool = True) -> Any:
    """[field of `Summary`, quantity], from [quantity, chain, draw]."""
    firsts = range(0, len(series), _QUANTITIES_AT_ONCE)
    parts = [
        _summarise_some(series[i : i + _QUANTITIES_AT_ONCE], level, has_diagnostics) for i in firsts
    ]
    return series.__array_namespace__().concatenate(parts, 1)


@np.errstate(invalid="ignore")  # a lone state's stay is endless
def _summarise_some(series: Any, level: float, has_diagnostics: bool) -> Any:
    xp = series.__array_namespace__()
    ordered = xp.sort(series.reshape(len(series), -1))
    is_constant = ordered[:, 0] == ordered[:, -1]
    mean = xp.where(is_constant, ordered[:, 0], ordered.mean(1))
    sd = xp.where(is_constant, 0, ordered.std(1, ddof=1))
    ends = [_quantile(ordered, tail) for tail in tails_of(level)]
    diagnostics = rhat_and_ess(series) if has_diagnostics else [xp.nan * mean] * 2
    return xp.stack([mean, *ends, sd, *diagnostics])


def _quantile(ordered: Any, level: float) -> Any:
    """By linear interpolation, which is the default of NumPy and of R."""
    below, share = divmod(level * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
    return ordered.__array_namespace__().where(low == high, low, low + share * (high - low))


def shaped_like(numbers: np.ndarray, draws: Any) -> Any:
    """[field, quantity] numbers as a tree like `draws`, with the field for [chain, draw]."""
    arrays, structure = jax.tree.flatten(draws)
    ends = np.cumsum([math.prod(x.shape[2:]) for x in arrays])
    parts = zip(np.split(numbers, ends[:-1], 1), arrays, strict=True)
    shaped = [part.reshape(len(numbers), *x.shape[2:]) for part, x in parts]
    return jax.tree.unflatten(structure, shaped)

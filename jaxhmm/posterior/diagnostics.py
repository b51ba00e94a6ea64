"""Split R-hat and effective sample size (Vehtari et al. 2021), for many parameters at once.

These are the rank-normalised R-hat and the bulk ESS that ArviZ and Stan report.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import fft
from scipy.special import ndtri

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.display import as_html
from jaxhmm.model.hmm import HMM
from jaxhmm.posterior.draws import Posterior

FEWEST_DRAWS = 4


class Diagnostics(NamedTuple):
    """What `diagnose` returns. A constant parameter has NaN.

    Attributes:
        rhat: An `HMM` with the rank-normalised split R-hat in place of each parameter.
        ess: The same, with the bulk effective sample size.
    """

    rhat: HMM
    ess: HMM

    def _repr_html_(self) -> str | None:
        return as_html(self._asdict())


def diagnose(posterior: Posterior, *, chains: bool = True) -> Diagnostics:
    """R-hat and the effective sample size of every parameter. Call it outside `jit` and `vmap`.

    Args:
        posterior: The draws of `gibbs`, after `relabel`.
        chains: Whether the last `vmap` axis holds chains on the same data. Pass False if it holds
            separate data sets.

    Returns:
        Both diagnostics, each shaped like one draw, with any axes of data sets in front.
    """
    if not is_concrete(posterior):
        raise InputError("diagnose runs on the host, so call it outside jit and vmap")
    leading = posterior.draws.transition.shape[:-3]
    fits = leading[:-1] if chains else leading
    leaves, structure = jax.tree.flatten(posterior.grouped(chains))
    rhats = []
    sizes = []
    for leaf in leaves:
        series = np.moveaxis(leaf.reshape(*leaf.shape[:3], -1), -1, 1)
        rhat, ess = np.stack([rhat_and_ess(fit) for fit in series], 1)
        rhats.append(rhat.reshape(*fits, *leaf.shape[3:]))
        sizes.append(ess.reshape(*fits, *leaf.shape[3:]))
    return Diagnostics(*(jax.tree.unflatten(structure, x) for x in (rhats, sizes)))


def rhat_and_ess(draws: Any) -> tuple[Any, Any]:
    """[parameter] R-hat and ESS of [parameter, chain, draw] draws.

    A NumPy array is worked on the host, and a JAX one on its device.
    """
    xp = draws.__array_namespace__()
    normal_scores = _normal_scores if xp is np else _normal_scores_on_device
    parameters, chains, count = draws.shape
    if count < FEWEST_DRAWS:
        raise InputError(f"R-hat and ESS need at least {FEWEST_DRAWS} draws, but got {count}")
    half = count // 2
    flat = xp.concatenate([draws[..., :half], draws[..., -half:]], 1).reshape(parameters, -1)
    bulk, ordered = normal_scores(flat)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(1, keepdims=True)
    with np.errstate(invalid="ignore"):
        tails, _ = normal_scores(abs(flat - median))
    bulk, tails = (x.reshape(parameters, 2 * chains, half) for x in (bulk, tails))
    varies = (ordered[:, 0] < ordered[:, -1]) & ~xp.isnan(flat).any(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = xp.fmax(_rhat(bulk), _rhat(tails))
        ess = _ess(bulk)
    return xp.where(varies, rhat, np.nan), xp.where(varies, ess, np.nan)


@functools.lru_cache(8)
def _score_of_doubled_rank(count: int) -> np.ndarray:
    rank = np.arange(2 * count - 1) / 2 + 1
    return np.asarray(ndtri((rank - 3 / 8) / (count + 1 / 4)), np.float32)


def _normal_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal quantile of each entry's rank in its row, and the sorted rows."""
    rows, count = x.shape
    order = (_argsort(x) + count * np.arange(rows)[:, None]).ravel()
    ordered = x.ravel()[order].reshape(x.shape)
    table = _score_of_doubled_rank(count)
    by_rank = np.tile(table[::2], rows)

    # A run of ties, as a rejected proposal leaves, shares its mean rank.
    row, column = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
    if len(row):
        tied = row * count + column
        opens = np.diff(tied, prepend=-2) > 1
        first, last = column[opens], column[np.roll(opens, -1)] + 1
        by_rank[tied] = by_rank[tied + 1] = table[first + last][opens.cumsum() - 1]
    scores = np.empty_like(by_rank)
    scores[order] = by_rank
    return scores.reshape(x.shape), ordered


def _normal_scores_on_device(x: Array) -> tuple[Array, Array]:
    count = x.shape[1]
    place = jnp.broadcast_to(jnp.arange(count), x.shape)
    ordered, order = lax.sort_key_val(x, place)
    first = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1, 1), place, 0), 1)
    last = lax.cummin(jnp.where(ordered != jnp.roll(ordered, -1, 1), place, count - 1), 1, True)
    by_rank = jnp.asarray(_score_of_doubled_rank(count))[first + last]
    return jnp.put_along_axis(by_rank, order, by_rank, 1, inplace=False), ordered


def _argsort(x: np.ndarray) -> np.ndarray:
    """NumPy sorts values much faster than indices, so an index rides in each value's spare bits."""
    if x.dtype != np.float32 or x.shape[1] > 2**28:
        return np.argsort(x)
    keys = x.astype(np.float64)
    bits = keys.view(np.int64)
    bits |= np.arange(x.shape[1])
    keys.sort()
    return bits & (2**28 - 1)


def _rhat(x: Any) -> Any:
    count = x.shape[-1]
    within = x.var(-1, ddof=1).mean(-1)
    between = x.mean(-1).var(-1, ddof=1)
    return ((count - 1) / count + between / within) ** 0.5


def _ess(x: Any) -> Any:
    """The ESS of [parameter, chain, draw] draws, by Geyer's initial monotone sequence."""
    xp = x.__array_namespace__()
    parameters, chains, count = x.shape
    transforms = fft if xp is np else jnp.fft
    running_minimum = np.minimum.accumulate if xp is np else lax.cummin
    mean = x.mean(-1, keepdims=True)
    padded = fft.next_fast_len(2 * count, real=True)
    spectrum = transforms.rfft(x - mean, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = transforms.irfft(power, padded)[:, :count] / count
    within = covariance[:, :1] * count / (count - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + mean.var(1, ddof=1))
    correlation = xp.where(xp.arange(count) == 0, 1, correlation)

    last = max((count - 3) // 2, 0)
    pairs = correlation[:, 0 : 2 * last + 1 : 2] + correlation[:, 1 : 2 * last + 2 : 2]
    row = xp.arange(parameters)
    pair = xp.arange(last + 1)
    end = ((pairs <= 0) | (pair == last)).argmax(1)
    counted = xp.where(pair < end[:, None], running_minimum(pairs, 1), 0)
    following = correlation[row, 2 * end]
    following = xp.where(pairs[row, end] >= 0, following, xp.maximum(following, 0))
    time = 2 * counted.sum(1) - 1 + following
    return chains * count / xp.maximum(time, 1 / math.log10(chains * count))

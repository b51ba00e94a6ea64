"""Split R-hat and effective sample size (Vehtari et al. 2021), for many parameters at once.

These are the rank-normalised R-hat and the bulk ESS that ArviZ and Stan report.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from scipy import fft
from scipy.special import ndtri

from jaxhmm.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model import HMM
from jaxhmm.posterior.draws import Posterior

FEWEST_DRAWS = 4


class Diagnostics(NamedTuple):
    """Each is an `HMM` with the diagnostic in place of each parameter; NaN for a constant one."""

    rhat: HMM
    ess: HMM


def diagnose(posterior: Posterior, *, chains: bool = True) -> Diagnostics:
    """R-hat and ESS of relabelled draws. `chains` is as in `relabel`."""
    if not is_concrete(posterior):
        raise InputError("diagnose runs on the host, so call it outside jit and vmap")
    leading = posterior.draws.transition.shape[:-3]
    fits = leading[:-1] if chains else leading
    leaves, structure = jax.tree.flatten(posterior.grouped(chains))
    rhats, sizes = [], []
    for leaf in leaves:
        series = np.moveaxis(leaf.reshape(*leaf.shape[:3], -1), -1, 1)
        rhat, ess = np.stack([rhat_and_ess(fit) for fit in series], 1)
        rhats.append(rhat.reshape(*fits, *leaf.shape[3:]))
        sizes.append(ess.reshape(*fits, *leaf.shape[3:]))
    return Diagnostics(*(jax.tree.unflatten(structure, x) for x in (rhats, sizes)))


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [parameter, chain, draw]."""
    parameters, chains, count = draws.shape
    if count < FEWEST_DRAWS:
        raise InputError(f"R-hat and ESS need at least {FEWEST_DRAWS} draws, but got {count}")
    half = count // 2
    flat = np.concatenate([draws[..., :half], draws[..., -half:]], 1).reshape(parameters, -1)
    bulk, ordered = _normal_scores(flat)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(1, keepdims=True)
    tails, _ = _normal_scores(np.abs(flat - median))
    bulk, tails = (x.reshape(parameters, 2 * chains, half) for x in (bulk, tails))
    varies = (ordered[:, 0] < ordered[:, -1]) & ~np.isnan(flat).any(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat, ess = np.fmax(_rhat(bulk), _rhat(tails)), _ess(bulk)
    return np.where(varies, rhat, np.nan), np.where(varies, ess, np.nan)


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


def _argsort(x: np.ndarray) -> np.ndarray:
    """NumPy sorts values much faster than indices, so an index rides in each value's spare bits."""
    if x.dtype != np.float32 or x.shape[1] > 2**28:
        return np.argsort(x)
    keys = x.astype(np.float64)
    bits = keys.view(np.int64)
    bits |= np.arange(x.shape[1])
    keys.sort()
    return bits & (2**28 - 1)


def _rhat(x: np.ndarray) -> np.ndarray:
    count = x.shape[-1]
    mean = x.mean(-1)
    within = ((np.einsum("pcd,pcd->pc", x, x) - count * mean**2) / (count - 1)).mean(-1)
    return np.asarray(np.sqrt((count - 1) / count + mean.var(-1, ddof=1) / np.maximum(within, 0)))


def _ess(x: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence, from [parameter, chain, draw]."""
    parameters, chains, count = x.shape
    mean = x.mean(-1, keepdims=True)
    padded = fft.next_fast_len(2 * count, real=True)
    spectrum = fft.rfft(x - mean, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = fft.irfft(power, padded)[:, :count] / count
    within = covariance[:, :1] * count / (count - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + mean.var(1, ddof=1))
    correlation[:, 0] = 1

    last = max((count - 3) // 2, 0)
    pairs = correlation[:, 0 : 2 * last + 1 : 2] + correlation[:, 1 : 2 * last + 2 : 2]
    ended = pairs <= 0
    ended[:, -1] = True
    end = ended.argmax(1)
    counted = np.where(np.arange(last + 1) < end[:, None], np.minimum.accumulate(pairs, 1), 0)
    following = correlation[np.arange(parameters), 2 * end]
    following = np.where(pairs[np.arange(parameters), end] >= 0, following, following.clip(0))
    time = 2 * counted.sum(1) - 1 + following
    return np.asarray(chains * count / np.maximum(time, 1 / np.log10(chains * count)))

"""Noticing wild values, such as a code for "missing" or a slipped decimal point.

A wild value lies beyond a gap that the tail of the other values does not explain. That tail is
measured, so skewed and heavy-tailed data pass.
"""

import re

import numpy as np

from jaxhmm.data.tables.table import Cells
from jaxhmm.errors import counted, listed

_FEWEST_VALUES = 10
_MOST_WILD = 0.25  # the share of the values, in each tail
_GAPS_TRIED = 12
_CODE = re.compile(r"-?(9{2,}[5-8]?|9[78]|8{2,}|7{2,}|6{3,})(\.9+)?|-[1789](\.9+)?|9(\.9+)?")


def wild_value_notice(cells: Cells, values: np.ndarray) -> str | None:
    """A notice about the values that lie far from all others, or None if there are none.

    Args:
        cells: The column, for its name and the places of its rows.
        values: [row] its numbers, with NaN where they are missing.
    """
    values = np.asarray(values, float).ravel()
    present = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        is_wild = _wild(present)
    if not is_wild.any():
        return None
    wild = present[is_wild]
    rest = present[~is_wild]
    first = int(np.flatnonzero(np.isfinite(values))[is_wild.argmax()])
    distinct, first_seen = np.unique(wild, return_index=True)
    shown = listed([_shown(x) for x in distinct[np.argsort(first_seen)]], 4)
    where = "at" if len(wild) == 1 else "first at"
    them = "it" if len(wild) == 1 else "them"
    return (
        f"{cells.name} has {counted(len(wild), 'wild value')}: {shown}, {where} "
        f"{cells.place(first)}. The rest lie between {_shown(rest.min())} and "
        f"{_shown(rest.max())}, so the fit may be badly distorted. Correct {them} or, if that is a "
        "code for a missing value, give it to --missing."
    )


def _shown(value: float) -> str:
    return f"{value + 0.0:.12g}"


def _wild(values: np.ndarray) -> np.ndarray:
    """Which of the values, all finite and in the order of their rows, are wild."""
    is_wild = np.zeros(len(values), bool)
    if len(values) < _FEWEST_VALUES or len(np.unique(values)) < 3:
        return is_wild
    # The upper tail is tried again, since wild values in the lower one can hide it.
    for sign in (1, -1, 1):
        kept = np.flatnonzero(~is_wild)
        is_wild[kept] = sign * values[kept] >= _first_wild(values[kept], sign)
    return is_wild


def _first_wild(values: np.ndarray, sign: int) -> float:
    """The least wild one of `sign * values`, in their upper tail, or infinity."""
    oriented = sign * values
    ordered = np.sort(oriented)
    start = len(ordered) - max(int(_MOST_WILD * len(ordered)), 1)
    if _is_code(sign * ordered[start]):  # a code may fill any share of the column
        start = max(int(np.searchsorted(ordered, ordered[start])), 1)
    gaps = np.diff(ordered[start - 1 :])
    widest = np.argsort(gaps)[-_GAPS_TRIED:]
    # From the inside out, so that one wild value does not hide a lesser one.
    for cut in start + np.sort(widest[gaps[widest] > 0]):
        rest = ordered[:cut]
        beyond = ordered[cut:]
        if rest[0] == rest[-1] or not _is_far(rest, beyond, sign):
            continue
        if not _is_state(rest, beyond, np.flatnonzero(oriented >= beyond[0]), sign):
            return float(beyond[0])
    return np.inf


def _is_code(value: float) -> bool:
    return _CODE.fullmatch(f"{value:.7g}") is not None


def _is_far(rest: np.ndarray, beyond: np.ndarray, sign: int) -> bool:
    """Whether the gap between two sorted groups is too wide for the tail of the lower one."""
    nearest = beyond[0]
    edge = rest[-1]
    gap = nearest - edge
    repeats = int(np.sum(beyond == nearest))
    steps = np.diff(rest)
    resolution = steps[steps > 0].min()
    distinct_count = np.count_nonzero(steps) + 1
    is_continuous = distinct_count > min(len(rest) / 2, 50)
    # Where most values are one number, as most days have no rain, the others show the tail.
    median = rest[len(rest) // 2]
    if np.mean(rest == median) > 0.5 and edge > median:
        rest = rest[np.searchsorted(rest, median, "right") - 1 :]
    tail = rest[-int(np.clip(len(rest) // 6, min(len(rest) // 2 + 1, 10), 40)) :]
    scale = max(_mean_excess(tail), resolution / 2)

    if _is_code(sign * nearest):
        # Small codes are also plausible counts and scores, so they must recur.
        is_small = abs(nearest) < 10
        is_only_negative = sign < 0 and edge <= 0 < nearest
        needed: float
        if is_only_negative and (repeats > 1 or nearest > 1):
            needed = 4 if is_small else 2
        elif repeats > 1:
            needed = 6
        else:
            needed = np.inf if is_small else 9
        if gap > needed * scale:
            return True
    if gap < 8 * resolution or len(rest) < _FEWEST_VALUES - 1 or nearest == 0:
        return False
    if is_continuous and repeats > 2 and gap > 10 * scale:
        return True  # measurements do not repeat exactly
    if len(beyond) > max(0.1 * (len(rest) + len(beyond)), 2):
        return False

    if _has_slipped(tail, nearest, resolution):
        return True
    # Hill's estimate of the tail's weight, with distances from the far side of the bulk.
    origin = rest[len(rest) // 4] - resolution
    weight = _mean_excess(np.log(tail - origin))
    ratio = (nearest - origin) / (edge - origin)
    return bool(ratio > 3.5 and np.log(ratio) > min(7 * weight, np.log(100)))


def _has_slipped(tail: np.ndarray, nearest: float, resolution: float) -> bool:
    """A slipped decimal point shows best on a log scale, where it is a gap of up to log 10."""
    if not (tail[0] > 0 or nearest < 0):
        return False
    logs = np.sign(nearest) * np.log(abs(np.r_[tail, nearest]))
    gap = logs[-1] - logs[-2]
    scale = max(_mean_excess(logs[:-1]), resolution / abs(tail[-1]))
    # Towards zero, the logs of sound data have a longer tail.
    needed = 5.5 if nearest > 0 else 6.5
    return bool(gap > np.log(2) and gap > needed * scale and scale < 0.3)


def _mean_excess(tail: np.ndarray) -> float:
    """The scale of an exponential tail, from its largest values in rising order."""
    return float(np.mean(tail[1:] - tail[0]))


def _is_state(rest: np.ndarray, beyond: np.ndarray, rows: np.ndarray, sign: int) -> bool:
    """Whether far values look like a rare state: they vary, and they last or are many."""
    distinct = np.unique(beyond)
    if len(distinct) < 3 or (len(distinct) < 8 and all(_is_code(sign * x) for x in distinct)):
        return False
    if len(distinct) < 5 and len(beyond) > 3 * len(distinct) and np.ptp(beyond) > np.ptp(rest):
        return False  # a few codes of the user's own
    lasts = np.mean(np.diff(rows) == 1) >= 0.4
    if lasts or len(distinct) < 5:
        return bool(lasts)
    # Scattered slips of the decimal point are the other values, and their spread, times ten.
    for factor in (10, 100, 1000, 0.1, 0.01):
        restored = beyond / factor
        fits = np.mean((restored >= rest[0]) & (restored <= rest[-1])) > 0.8
        if fits and 0.4 < restored.std() / rest.std() < 2.5:
            return False
    return True

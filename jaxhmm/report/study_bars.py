"""A study's error bars: 95% Monte Carlo intervals that stay within what a measure can be."""

import math
from typing import NamedTuple

_Z = 1.96


class Point(NamedTuple):
    """A measure with the ends of its error bar, and the value that it should have, if any."""

    value: float
    lower: float
    upper: float
    nominal: float = math.nan


def mean_point(
    value: float, mcse: float, least: float = -math.inf, most: float = math.inf
) -> Point:
    """With a normal interval, cut off at the `least` and the `most` that it can be."""
    return Point(value, max(value - _Z * mcse, least), min(value + _Z * mcse, most))


def share_point(share: float, mcse: float, replicates: int) -> Point:
    """With Wilson's interval, which has a width even at 0 and at 1.

    Args:
        share: Of the replicates, or the mean of a share that each replicate has.
        mcse: Its Monte Carlo error, which says how many independent trials it is worth.
        replicates: They count as the trials where that error is 0 or unknown.
    """
    if math.isnan(share) or not replicates:
        return Point(math.nan, math.nan, math.nan)
    variance = share * (1 - share)
    trials = variance / mcse**2 if variance > 0 and mcse > 1e-12 else replicates
    pull = _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * max(variance, 0) + pull**2 / 4) / (1 + pull)
    return Point(share, max(centre - reach, 0), min(centre + reach, 1))

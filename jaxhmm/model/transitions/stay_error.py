"""Bounds on what the geometric tail of long stays changes, in NumPy.

Each is a total variation distance: no event's probability differs by more than that between the
model with exact stays and the one that is computed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Few enough that fits to like data share their compiled programs.
_USUAL_AGES = (4, 6, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 384)
_MEANS_OF_THE_TAIL = 40  # how far beyond the last age the two distributions are compared
_MOST_LENGTHS = 2**13


class StayError(NamedTuple):
    """Each is [..., state].

    Attributes:
        whole: For the length of one stay.
        rest: For what is left of the stay that a stationary chain is found in.
    """

    whole: np.ndarray
    rest: np.ndarray


def error_of_one_stay(stays: Any) -> StayError:
    """For concrete `Stays`, with any batch axes."""
    stays = stays.in_numpy()
    last = stays.longest - 1  # the count of a stay that ends at the last age
    reached, passed = np.moveaxis(stays.at_least(np.array([last, last + 1])), -1, 0)
    hazard = 1 - passed / np.maximum(reached, 1e-300)
    tail_mean = np.maximum(stays.mean - last + last * hazard * stays.dispersion, 1)
    tail_mean = np.where(reached > 1e-200, tail_mean, 1)

    beyond = np.arange(min(int(_MEANS_OF_THE_TAIL * tail_mean.max()), _MOST_LENGTHS) + 1)
    exact = stays.at_least(last + beyond)
    geometric = reached[..., None] * (1 - 1 / tail_mean[..., None]) ** beyond
    # The distance is the excess of one over the other. All that is not compared counts as excess.
    surplus = geometric - exact
    whole = np.maximum(-np.diff(surplus), 0).sum(-1) + geometric[..., -1]
    rest = np.maximum(surplus, 0).sum(-1) + geometric[..., -1] * tail_mean
    return StayError(whole, rest / stays.mean)


def error_of_sequences(stays: Any, lengths: np.ndarray, is_stationary: bool) -> np.ndarray:
    """[...]: for the states and observations of sequences of those `lengths`, all together.

    The two models can be coupled so that they agree until a stay differs. So the distance is at
    most the error of a stay times the expected number of stays, which Lorden's inequality bounds.
    """
    stays = stays.in_numpy()
    if not is_stationary:  # then no stay is older than its sequence
        lengths = lengths[lengths > stays.longest]
    error = error_of_one_stay(stays)
    second_moment = 1 + (stays.mean - 1) * stays.dispersion / stays.mean**2  # over the mean squared
    count = lengths.sum() / stays.mean + len(lengths) * second_moment
    total = (count * error.whole).sum(-1) + is_stationary * len(lengths) * error.rest.max(-1)
    return np.asarray(np.minimum(total, 1))


def shortest_that(suffices: Callable[[int], bool], most: int, least: int = 0) -> int:
    """The first of the usual numbers of ages, from `least` on, that suffices. Otherwise `most`."""
    return next((x for x in _USUAL_AGES if least <= x < most and suffices(x)), most)

"""What a report keeps of a scenario's single replicates. Its size does not grow with theirs."""

from typing import NamedTuple

import numpy as np

from jaxhmm.study.reporting.estimands import block_of, members_of
from jaxhmm.study.scores import Scores
from jaxhmm.study.tables.definitions import mean_of

MOST_PLOTTED = 500  # replicates
MOST_WORST = 8

_ZIP_LINES = 200


class Outlier(NamedTuple):
    """A replicate, with the estimand in which its error is the largest multiple of the median."""

    times_median: float
    number: int
    estimand: str
    error: float
    converged: bool


class Sample(NamedTuple):
    """Of one estimand.

    Attributes:
        numbers: [replicate], for at most `MOST_PLOTTED`.
        errors: [replicate] root mean squares, over the estimand's parameters.
        converged: [replicate] mask.
        ends: [interval, 2], for a zip plot.
    """

    numbers: np.ndarray
    errors: np.ndarray
    converged: np.ndarray
    ends: np.ndarray


@np.errstate(all="ignore")
def _errors(scores: Scores) -> dict[str, np.ndarray]:
    """By estimand, the [replicate] root mean square. It is NaN where there is no estimate."""
    error = scores.estimate.astype(float) - scores.truth
    squares = np.where(np.isfinite(error), error, np.nan) ** 2
    return {
        estimand: np.sqrt(mean_of(squares[:, places].T)[0])
        for estimand, places in members_of(scores.parameters).items()
    }


def worst_of(scores: Scores) -> list[Outlier]:
    """From the scores `in_common`, the worst first.

    Derived numbers do not count: a mean stay is far out whenever a probability is near 1.
    """
    found = []
    for estimand, errors in _errors(scores).items():
        places = np.flatnonzero(np.isfinite(errors))
        if block_of(estimand) == "derived" or not len(places):
            continue
        median = np.median(errors[places])
        for i in places[np.argsort(-errors[places], kind="stable")[:MOST_WORST]]:
            times = errors[i] / median if median else np.inf if errors[i] else 1.0
            converged = not scores.not_converged[i]
            found.append(Outlier(times, int(scores.numbers[i]), estimand, errors[i], converged))
    by_number: dict[int, Outlier] = {}
    for outlier in sorted(found, key=lambda x: -x.times_median):
        by_number.setdefault(outlier.number, outlier)
    return list(by_number.values())[:MOST_WORST]


def samples_of(scores: Scores) -> dict[str, Sample]:
    """By estimand, from the scores `in_common`."""
    members = members_of(scores.parameters)
    found = {}
    for estimand, errors in _errors(scores).items():
        if len(kept := _plotted(errors)):
            ends = _zip_ends(scores, members[estimand])
            converged = ~scores.not_converged[kept]
            found[estimand] = Sample(scores.numbers[kept], errors[kept], converged, ends)
    return found


def _plotted(errors: np.ndarray) -> np.ndarray:
    """The places of all of them; or of the largest tenth of the limit, and a spread of the rest."""
    places = np.flatnonzero(np.isfinite(errors))
    if len(places) <= MOST_PLOTTED:
        return places
    largest = places[np.argsort(-errors[places])[: MOST_PLOTTED // 10]]
    return np.union1d(largest, places[_spread(len(places), MOST_PLOTTED - len(largest))])


def _spread(count: int, wanted: int) -> np.ndarray:
    return ((np.arange(wanted) + 0.5) * count / wanted).astype(int)


@np.errstate(all="ignore")
def _zip_ends(scores: Scores, places: list[int]) -> np.ndarray:
    """Evenly spaced intervals, among those ranked by their standardised errors."""
    fields = (scores.truth, scores.estimate, scores.lower, scores.upper, scores.sd)
    truth, estimate, lower, upper, sd = (x[:, places].astype(float).ravel() for x in fields)
    scored = np.flatnonzero(np.isfinite(estimate - truth))
    ranked = scored[np.argsort(np.abs((estimate - truth) / sd)[scored])]
    picks = ranked[_spread(len(ranked), _ZIP_LINES)]
    return np.column_stack([(end - truth)[picks] / sd[picks] for end in (lower, upper)])

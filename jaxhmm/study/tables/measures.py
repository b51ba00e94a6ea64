"""A scenario's rows for the measures of whole replicates, their times and their failures."""

from collections import Counter

import numpy as np

from jaxhmm.study.scores import RANK, SECONDS, Scores
from jaxhmm.study.tables.calibration import calibration_p, ranks_in
from jaxhmm.study.tables.definitions import mean_of, median_of
from jaxhmm.study.tables.parameters import Row


def averaged(scores: Scores) -> dict[str, np.ndarray]:
    """The measures whose means are results."""
    return {
        name: x
        for name, x in scores.measures.items()
        if name != SECONDS and not name.startswith(RANK)
    }


def mean_row(values: np.ndarray) -> Row:
    value, error = mean_of(values)
    return {
        "value": float(value),
        "mcse": float(error),
        "replicates": int((~np.isnan(values)).sum()),
    }


def measure_rows(scores: Scores) -> list[Row]:
    rows = [{"measure": name} | mean_row(x) for name, x in averaged(scores).items()]
    if ranks := ranks_in(scores):
        count = max(map(len, ranks.values()))
        rows.append(
            {"measure": "calibration_p", "value": calibration_p(ranks), "replicates": count}
        )
    return rows


def seconds_rows(scores: Scores) -> list[Row]:
    if (seconds := scores.measures.get(SECONDS)) is None:
        return []
    # A batch's replicates have equal shares of its time, so only batches are independent.
    shares, counts = np.unique(seconds[~np.isnan(seconds)], return_counts=True)
    deviations = counts * (shares - np.nanmean(seconds)) / counts.mean()
    error = float(mean_of(deviations)[1])
    return [mean_row(seconds) | {"mcse": error, "median": median_of(seconds)[0]}]


def failure_rows(scores: Scores) -> list[Row]:
    """For each reason, how many replicates had it, and the first of them."""
    return [
        {"reason": x, "replicates": count, "first": scores.numbers[(scores.reasons == x).argmax()]}
        for x, count in Counter(filter(None, scores.reasons)).most_common()
    ]

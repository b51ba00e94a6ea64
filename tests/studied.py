"""Scores and comparisons that are made by hand."""

import numpy as np

from jaxhmm.study.scores import BY_PARAMETER, FLAGS, Scores
from jaxhmm.study.scoring.parameters import Comparison
from jaxhmm.study.scoring.target import Target


def compared_with_truth(estimate, scenario):
    return Comparison(estimate, scenario.fittings[0], Target(scenario.truth, scenario.truth.model))


def scores_of(parameters, truth, estimate, lower, upper, sd, **measures):
    """From [replicate, parameter] arrays."""
    count = len(estimate)
    arrays = np.broadcast_arrays(truth, estimate, lower, upper, sd, 1.0, 1000.0)
    flags = {name: np.zeros(count, bool) for name in FLAGS}
    by_parameter = dict(zip(BY_PARAMETER, arrays, strict=True))
    reasons = np.full(count, "", object)
    return Scores(np.arange(count), tuple(parameters), by_parameter, flags, measures, reasons)

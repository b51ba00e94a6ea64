"""Paired differences between two fits to the same data sets."""

import numpy as np

from jaxhmm.study.scores import Scores
from jaxhmm.study.tables.definitions import MEASURES, Errors
from jaxhmm.study.tables.measures import averaged, mean_row
from jaxhmm.study.tables.parameters import Row, in_common

_COMPARED = ("bias", "rmse", "coverage", "interval_width", "rejected")


@np.errstate(all="ignore")
def difference_rows(scores: Scores, other: Scores) -> list[Row]:
    """Each measure of `scores` less that of `other`, over the replicates that both have."""
    pair = [in_common(scores), in_common(other)]
    numbers = np.intersect1d(pair[0].numbers, pair[1].numbers)
    parameters = [x for x in pair[0].parameters if x in set(pair[1].parameters)]
    pair = [x.of_replicates(np.isin(x.numbers, numbers)).of_parameters(parameters) for x in pair]
    rows = []
    for name in _COMPARED if len(numbers) else ():
        measure = MEASURES[name]
        terms = np.stack([measure.term(Errors.of(x)) for x in pair])
        terms = np.where(np.isnan(terms).any(0), np.nan, terms)
        if measure.is_root:  # as the delta method sees a root
            roots = np.sqrt(np.nansum(terms, 1) / (~np.isnan(terms)).sum(1))[:, None]
            terms = roots / 2 + terms / (2 * roots)
        for parameter, differences in zip(parameters, (terms[0] - terms[1]).T, strict=True):
            rows.append({"measure": name, "parameter": parameter} | mean_row(differences))
    own, others = map(averaged, pair)
    return rows + [
        {"measure": name, "parameter": ""} | mean_row(x - others[name])
        for name, x in own.items()
        if name in others and len(numbers)
    ]

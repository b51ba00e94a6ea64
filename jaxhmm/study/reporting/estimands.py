"""The sets of parameters that a report pools. Those of one set have one unit."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from jaxhmm.study.scores import Scores
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.tables.definitions import MEASURES, Errors, mean_of
from jaxhmm.study.tables.parameters import Row

# After the state, the indices of these name the columns of a multivariate outcome.
_BY_COLUMN = re.compile(r"(emission|effects|between)\.(outcomes\[\d+\]\.)?(mean|covariance)\b")


@functools.cache
def estimand_of(parameter: str) -> str:
    """Its array, such as "emission.sd"; or "emission.mean[:,1]" where columns have their units."""
    array = Name.of(parameter).array
    _, *columns = parameter[len(array) + 1 : -1].split(",")
    return f"{array}[:,{','.join(columns)}]" if columns and _BY_COLUMN.match(array) else array


def block_of(estimand: str) -> str:
    return Name(estimand, 0, 0).block


def members_of(parameters: Sequence[str]) -> dict[str, list[int]]:
    """By estimand, the places of its parameters."""
    members: dict[str, list[int]] = {}
    for place, parameter in enumerate(parameters):
        members.setdefault(estimand_of(parameter), []).append(place)
    return members


@np.errstate(all="ignore")
def pooled_rows(scores: Scores) -> dict[str, Row]:
    """By estimand, each measure as `block_rows` pools it, from the scores `in_common`."""
    if not len(scores):
        return {}
    errors = Errors.of(scores)
    members = members_of(scores.parameters)
    rows: dict[str, Row] = {estimand: {"replicates": len(scores)} for estimand in members}
    for name, measure in MEASURES.items():
        terms = measure.term(errors) * measure.sign(errors)
        for estimand, places in members.items():
            value, mcse = measure.mean(mean_of(terms[:, places].T)[0])
            rows[estimand] |= {name: float(value), f"{name}_mcse": float(mcse)}
    return rows

"""The sets of parameters that a report pools. Those of one set have one unit."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from jaxhmm.study.scores import Scores
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.tables.definitions import Errors
from jaxhmm.study.tables.parameters import Row, pooled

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
    """By estimand, each measure over its parameters, from the scores `in_common`."""
    if not len(scores):
        return {}
    errors = Errors.of(scores)
    return {
        estimand: {"replicates": len(scores)} | pooled(errors, places)
        for estimand, places in members_of(scores.parameters).items()
    }

"""A scenario's rows for its parameters and blocks. The replicate is the unit of each error."""

from typing import Any

import numpy as np

from jaxhmm.model.hmm import BLOCKS
from jaxhmm.study.scores import FLAGS, Scores
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.tables.definitions import MEASURES, MEDIANS, Errors, mean_of, median_of

Row = dict[str, Any]


def in_common(scores: Scores) -> Scores:
    """The replicates that did not fail, and the parameters that the truth and the fit both have.

    One that is pinned at its true value is left out, since it would only flatter its block.
    """
    scores = scores.of_replicates(~scores.failed)
    error = scores.estimate - scores.truth
    is_exact = ~(np.abs(error) > 1e-6 * np.abs(scores.truth)).any(0)
    is_pinned = is_exact & (scores.sd == 0).any(0) & ~(scores.sd > 0).any(0)
    is_scored = np.isfinite(error).any(0) & ~is_pinned
    return scores.of_parameters(
        [x for x, keep in zip(scores.parameters, is_scored, strict=True) if keep]
    )


def not_in_common(scores: Scores) -> tuple[list[str], list[str]]:
    """The arrays that only the truth has, and those that only the fit has."""
    scores = scores.of_replicates(~scores.failed)
    arrays = np.array([Name.of(x).array for x in scores.parameters], object)
    true, fitted = (
        dict.fromkeys(arrays[np.isfinite(x).any(0)]) for x in (scores.truth, scores.estimate)
    )
    return [x for x in true if x not in fitted], [x for x in fitted if x not in true]


def _worst(scores: Scores, members: Any) -> Row:
    return {
        "worst_rhat": np.fmax.reduce(scores.rhat[:, members], None, initial=np.nan),
        "worst_ess": np.fmin.reduce(scores.ess[:, members], None, initial=np.nan),
    }


@np.errstate(all="ignore")
def parameter_rows(scores: Scores) -> list[Row]:
    """From the scores `in_common`."""
    errors = Errors.of(scores)
    means = {name: x.mean(x.term(errors)) for name, x in MEASURES.items()}
    medians = {name: term(errors) for name, term in MEDIANS.items()}
    first = np.fmax.reduce(errors.truth, initial=np.nan)
    truth = first + mean_of(errors.truth - first)[0]  # exact, where it is always the same
    counts = np.isfinite(errors.error).sum(0)
    rows = []
    for i, parameter in enumerate(scores.parameters):
        name = Name.of(parameter)
        row: Row = {
            "block": name.block,
            "parameter": parameter,
            "row": name.row,
            "column": name.column,
        }
        row |= {"truth": truth[i], "estimate": truth[i] + errors.bias[i], "replicates": counts[i]}
        for measure, (value, error) in means.items():
            row |= {measure: value[i], f"{measure}_mcse": error[i]}
        for measure, terms in medians.items():
            row[measure], row[f"{measure}_mcse"] = median_of(terms[:, i])
        rows.append(row | _worst(scores, [i]))
    return rows


@np.errstate(all="ignore")
def pooled(errors: Errors, members: list[int], mixes_units: bool = False) -> Row:
    """Each measure and its Monte Carlo error, over the parameters at those places."""
    row: Row = {}
    for name, measure in MEASURES.items():
        terms = mean_of((measure.term(errors) * measure.sign(errors))[:, members].T)[0]
        terms = terms * np.nan if measure.has_unit and mixes_units else terms
        row[name], row[f"{name}_mcse"] = map(float, measure.mean(terms))
    return row


@np.errstate(all="ignore")
def block_rows(scores: Scores) -> list[Row]:
    """For each of the `BLOCKS`, from all of a scenario's scores."""
    counts = {name: int(scores.flags[name].sum()) for name in FLAGS}
    scores = in_common(scores)
    errors = Errors.of(scores)
    names = list(map(Name.of, scores.parameters))
    rows = []
    for block in BLOCKS:
        members = [i for i, name in enumerate(names) if name.block == block]
        mixes_units = len({names[i].unit for i in members}) > 1
        row: Row = {"block": block, "replicates": len(scores)}
        row |= pooled(errors, members, mixes_units)
        rows.append(row | _worst(scores, members) | counts)
    return rows

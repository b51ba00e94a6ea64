"""A scenario's measures, with Monte Carlo errors that treat the replicate as the unit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxhmm.model.hmm import BLOCKS
from jaxhmm.study.definitions import MEASURES, Errors
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import FLAGS, Scores

_HAS_A_UNIT = np.array([x.has_unit for x in MEASURES.values()])
COLUMNS = (
    *("block", "parameter", "row", "column", "truth", "estimate", "replicates"),
    *(name + suffix for name in MEASURES for suffix in ("", "_mcse")),
    *("worst_rhat", "worst_ess"),
    *FLAGS,
)

Row = dict[str, Any]


class _Moments:
    """A running mean and its standard error, so that no pass holds more than one batch."""

    def __init__(self) -> None:
        self.sums = np.zeros((3, 1, 1))
        self.unit: Any = None

    def add(self, terms: np.ndarray) -> None:
        """[replicate, measure, column]. NaN is left out."""
        if self.unit is None:  # a squared error is squared again, which must not overflow
            largest = np.nanmax(np.abs(terms), 0, initial=0)
            self.unit = np.ldexp(1.0, np.frexp(largest)[1])
        terms = terms / self.unit
        powers = [~np.isnan(terms), terms, terms**2]
        self.sums = self.sums + np.stack([np.nansum(x, 0) for x in powers])

    def rows(self) -> list[Row]:
        """The measures of each column."""
        count, total, squares = self.sums
        value = total / count
        error = np.sqrt(np.maximum(squares - count * value**2, 0) / (count - 1) / count)
        error[count < 2] = np.nan
        value = value * self.unit
        error = error * self.unit
        roots = [x.is_root for x in MEASURES.values()]
        value[roots] = np.sqrt(value[roots])
        error[roots] /= 2 * value[roots]
        return [
            {
                name + suffix: numbers[i, column]
                for i, name in enumerate(MEASURES)
                for suffix, numbers in (("", value), ("_mcse", error))
            }
            for column in range(value.shape[1])
        ]


@np.errstate(divide="ignore", invalid="ignore")
def measure(
    scenario: Scenario, batches: Callable[[], Iterator[Scores]]
) -> tuple[list[Row], list[Row]]:
    """The rows of `summary.csv` and of `parameters.csv` for one scenario, in two passes."""
    parameters = scenario.parameters
    truth = np.array([parameter["truth"] for parameter in parameters])
    counts = dict.fromkeys(FLAGS, 0)
    errors = np.zeros(len(truth))
    replicates = 0
    rhat = ess = np.full(len(truth), np.nan)
    for scores in batches():
        errors += (scores.estimate[~scores.failed] - truth).sum(0)
        replicates += int((~scores.failed).sum())
        rhat = np.fmax(rhat, np.fmax.reduce(scores.rhat))
        ess = np.fmin(ess, np.fmin.reduce(scores.ess))
        counts = {name: count + int(getattr(scores, name).sum()) for name, count in counts.items()}

    # A parameter that is pinned at its true value would only flatter its block.
    bias = errors / replicates
    scored = scenario.free | (np.abs(bias) > 0)
    blocks = {name: scored & [p["block"] == name for p in parameters] for name in BLOCKS}
    mixes_units = np.array([len(set(scenario.units[x])) > 1 for x in blocks.values()])
    by_parameter = _Moments()
    by_block = _Moments()
    for scores in batches():
        estimate, lower, upper = (x[~scores.failed].astype(float) for x in scores[:3])
        found = Errors(estimate, lower, upper, truth, bias)
        terms = np.stack([x.term(found) for x in MEASURES.values()], 1)
        by_parameter.add(terms)
        terms *= np.stack([np.broadcast_to(x.sign(found), truth.shape) for x in MEASURES.values()])
        parts = [terms[..., members] for members in blocks.values()]
        means = np.stack([np.nansum(x, -1) / (~np.isnan(x)).sum(-1) for x in parts], -1)
        by_block.add(np.where(_HAS_A_UNIT[:, None] & mixes_units, np.nan, means))

    def head(row: Row) -> Row:
        return scenario.levels | row | {"replicates": replicates}

    def worst(members: Any) -> Row:
        return {
            "worst_rhat": np.fmax.reduce(rhat[members], initial=np.nan),
            "worst_ess": np.fmin.reduce(ess[members], initial=np.nan),
        }

    summary = [
        head({"block": name}) | row | worst(members) | counts
        for (name, members), row in zip(blocks.items(), by_block.rows(), strict=True)
    ]
    detail = [
        head(parameters[i] | {"estimate": truth[i] + bias[i]}) | row | worst([i])
        for i, row in enumerate(by_parameter.rows())
        if scored[i]
    ]
    return summary, detail

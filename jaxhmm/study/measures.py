"""Bias, RMSE, coverage and width, with Monte Carlo errors that treat the replicate as the unit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores, free_parameters

MEASURES = ("bias", "relative_bias", "rmse", "relative_rmse", "coverage", "interval_width")
COUNTS = ("switched", "switched_midway", "mislabelled", "not_converged", "failed")
COLUMNS = (
    *("block", "parameter", "row", "column", "truth", "estimate", "replicates"),
    *(name + suffix for name in MEASURES for suffix in ("", "_mcse")),
    *("worst_rhat", "worst_ess"),
    *COUNTS,
)

Row = dict[str, Any]


class _Moments:
    """A running mean and its standard error, so that no pass holds more than one batch."""

    def __init__(self) -> None:
        self.count, self.sums = 0, np.zeros((2, 1, 1))

    def add(self, terms: np.ndarray) -> None:
        """[replicate, measure, column]."""
        self.count += len(terms)
        self.sums = self.sums + np.stack([terms.sum(0), (terms**2).sum(0)])

    def mean(self) -> np.ndarray:
        return np.asarray(self.sums[0] / self.count)

    def rows(self) -> list[Row]:
        """The measures of each column."""
        value = self.mean()
        squares = np.maximum(self.sums[1] - self.count * value**2, 0)
        error = np.sqrt(squares / (self.count - 1) / self.count)
        if self.count < 2:
            error[:] = np.nan
        roots = ["rmse" in name for name in MEASURES]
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


def _terms(scores: Scores, truth: np.ndarray) -> np.ndarray:
    """[replicate, measure, parameter]: what each replicate that did not fail adds to each mean."""
    estimate, lower, upper = (x[~scores.failed].astype(float) for x in scores[:3])
    error = estimate - truth
    relative = error / np.where(truth == 0, np.nan, truth)
    covered = (lower <= truth) & (truth <= upper)
    return np.stack([error, relative, error**2, relative**2, covered, upper - lower], 1)


def _parameters(scenario: Scenario) -> list[Row]:
    return [
        {"block": block, "parameter": f"{block}[{i},{j}]", "row": i, "column": j, "truth": value}
        for block in ("transition", "emission")
        for i, values in enumerate(getattr(scenario.settings.truth, block))
        for j, value in enumerate(values)
    ]


@np.errstate(divide="ignore", invalid="ignore")
def measure(
    scenario: Scenario, batches: Callable[[], Iterator[Scores]]
) -> tuple[list[Row], list[Row]]:
    """The rows of `summary.csv` and of `parameters.csv` for one scenario, in two passes."""
    parameters = _parameters(scenario)
    truth = np.array([parameter["truth"] for parameter in parameters])
    by_parameter, by_block, counts = _Moments(), _Moments(), dict.fromkeys(COUNTS, 0)
    rhat = ess = np.full(len(truth), np.nan)
    for scores in batches():
        by_parameter.add(_terms(scores, truth))
        rhat = np.fmax(rhat, np.fmax.reduce(scores.rhat))
        ess = np.fmin(ess, np.fmin.reduce(scores.ess))
        counts = {name: count + int(getattr(scores, name).sum()) for name, count in counts.items()}

    # A parameter that is pinned at its true value would only flatter its block.
    bias = by_parameter.mean()[0]
    scored = free_parameters(scenario) | (np.abs(bias) > 0)
    blocks = {
        name: scored & [p["block"] == name for p in parameters]
        for name in ("transition", "emission")
    }
    for scores in batches():
        terms = _terms(scores, truth)
        terms[:, :2] *= np.sign(bias)
        parts = [terms[..., members] for members in blocks.values()]
        by_block.add(np.stack([np.nansum(x, -1) / (~np.isnan(x)).sum(-1) for x in parts], -1))

    def head(row: Row) -> Row:
        return scenario.levels | row | {"replicates": by_parameter.count}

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

"""The measures of a parameter. Each is the mean, over replicates, of one number."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxhmm.study.scores import Scores


@np.errstate(divide="ignore", invalid="ignore")
def mean_of(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis, without NaN; and its standard error."""
    count = (~np.isnan(terms)).sum(0)
    mean = np.nansum(terms, 0) / count
    deviations = terms - mean
    unit = np.nanmax(np.abs(deviations), 0, initial=0)  # so that a square is not squared too far
    squares = np.nansum((deviations / np.where(unit > 0, unit, 1)) ** 2, 0)
    return mean, np.where(count > 1, unit * np.sqrt(squares / (count - 1) / count), np.nan)


def median_of(values: np.ndarray) -> tuple[float, float]:
    """Without NaN. Its standard error comes from the order statistics of a 95% interval."""
    values = values[~np.isnan(values)]
    if len(values) < 4:
        return float(np.median(values)) if len(values) else np.nan, np.nan
    reach = 1.96 / (2 * np.sqrt(len(values)))
    lower, median, upper = np.quantile(values, [0.5 - reach, 0.5, 0.5 + reach])
    return median, (upper - lower) / (2 * 1.96)


class Errors(NamedTuple):
    """How the replicates that did not fail came out.

    Attributes:
        truth, estimate, lower, upper, sd: [replicate, parameter].
        bias: [parameter].
    """

    truth: np.ndarray
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    sd: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, scores: Scores) -> "Errors":
        arrays = [scores.by_parameter[name].astype(float) for name in cls._fields[:-1]]
        return cls._make([*arrays, mean_of(arrays[1] - arrays[0])[0]])

    @property
    def error(self) -> np.ndarray:
        return np.asarray(self.estimate - self.truth)

    @property
    def relative(self) -> np.ndarray:
        return np.asarray(self.error / np.where(self.truth == 0, np.nan, self.truth))

    @property
    def spread(self) -> np.ndarray:
        """Squared deviations from the mean error, whose mean is the unbiased variance."""
        count = np.isfinite(self.error).sum(0)
        return np.asarray((self.error - self.bias) ** 2 * count / (count - 1))

    def share(self, is_so: np.ndarray) -> np.ndarray:
        """0 or 1, for the replicates that have an estimate."""
        return np.where(np.isnan(self.error), np.nan, is_so)

    def share_of_intervals(self, is_so: np.ndarray) -> np.ndarray:
        """A missing interval counts as 0, unless the estimator gives none at all."""
        return self.share(np.where(np.isnan(self.upper - self.lower).all(), np.nan, is_so))

    def covers(self, value: np.ndarray) -> np.ndarray:
        return self.share_of_intervals((self.lower <= value) & (value <= self.upper))


class Measure(NamedTuple):
    """How one column of the tables is worked out.

    Attributes:
        term: Its [replicate, parameter] numbers. NaN is left out of the mean.
        has_unit: Whether it is in the parameter's unit, so that a mixed block has none.
        is_root: Whether the root of the mean is reported.
        sign: For a block, what makes each parameter's mean positive, so that they do not cancel.
    """

    term: Callable[[Errors], np.ndarray]
    has_unit: bool = False
    is_root: bool = False
    sign: Callable[[Errors], np.ndarray | int] = lambda x: 1

    def mean(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Over the first axis, with its Monte Carlo error: for a root, by the delta method."""
        value, error = mean_of(terms)
        return (np.sqrt(value), error / (2 * np.sqrt(value))) if self.is_root else (value, error)


MEASURES = {
    "bias": Measure(lambda x: x.error, has_unit=True, sign=lambda x: np.sign(x.bias)),
    "relative_bias": Measure(lambda x: x.relative, sign=lambda x: np.sign(mean_of(x.relative)[0])),
    "rmse": Measure(lambda x: x.error**2, has_unit=True, is_root=True),
    "relative_rmse": Measure(lambda x: x.relative**2, is_root=True),
    "coverage": Measure(lambda x: x.covers(x.truth)),
    "interval_width": Measure(lambda x: x.upper - x.lower, has_unit=True),
    "bias_eliminated_coverage": Measure(lambda x: x.covers(x.truth + x.bias)),
    "no_interval": Measure(lambda x: x.share(np.isnan(x.upper - x.lower))),
    "empirical_se": Measure(lambda x: x.spread, has_unit=True, is_root=True),
    "model_se": Measure(lambda x: x.sd**2, has_unit=True, is_root=True),
    "rejected": Measure(lambda x: x.share_of_intervals((x.lower > 0) | (x.upper < 0))),
}
MEDIANS: dict[str, Callable[[Errors], np.ndarray]] = {
    "median_bias": lambda x: x.error,
    "median_absolute_error": lambda x: np.abs(x.error),
}

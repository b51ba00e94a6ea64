"""The measures of a study. Each is the mean, over replicates, of one number."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Errors(NamedTuple):
    """How the replicates that did not fail came out.

    Attributes:
        estimate, lower, upper: [replicate, parameter].
        truth, bias: [parameter].
    """

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray
    bias: np.ndarray

    @property
    def error(self) -> np.ndarray:
        return np.asarray(self.estimate - self.truth)

    @property
    def relative(self) -> np.ndarray:
        return np.asarray(self.error / np.where(self.truth == 0, np.nan, self.truth))

    def covers(self, value: np.ndarray) -> np.ndarray:
        return (self.lower <= value) & (value <= self.upper)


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


MEASURES = {
    "bias": Measure(lambda x: x.error, has_unit=True, sign=lambda x: np.sign(x.bias)),
    "relative_bias": Measure(lambda x: x.relative, sign=lambda x: np.sign(x.bias * x.truth)),
    "rmse": Measure(lambda x: x.error**2, has_unit=True, is_root=True),
    "relative_rmse": Measure(lambda x: x.relative**2, is_root=True),
    "coverage": Measure(lambda x: x.covers(x.truth)),
    "interval_width": Measure(lambda x: x.upper - x.lower, has_unit=True),
    "bias_eliminated_coverage": Measure(lambda x: x.covers(x.truth + x.bias)),
    "no_interval": Measure(lambda x: np.isnan(x.upper - x.lower)),
}

"""The step of a time column, and the number of steps between its times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_HOUR = 3600
_DAY = 86400
_UNITS = {
    "month": {"year": 12, "month": 1},
    "second": {"week": 7 * _DAY, "day": _DAY, "hour": _HOUR, "minute": 60, "second": 1},
}
_JITTER = 0.26  # of a step


class Step(NamedTuple):
    size: float
    unit: str  # "month", "second", or "" for plain numbers
    slack: float = 0.1  # how far a difference may be from a whole number of steps

    def __str__(self) -> str:
        for name, size in _UNITS.get(self.unit, {}).items():
            count = float(f"{self.size / size:.3g}")
            if count.is_integer() or size == 1:
                return f"{count:g} {name}{'s' * (count != 1)}"
        return f"{self.size:.6g}"

    def strides(self, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each difference in whole steps, and whether it is off their grid."""
        steps = differences / self.size
        whole = np.where(steps <= 1 + self.slack, 1, np.rint(steps))
        # An estimated step's own error adds up over a gap.
        drift = 0.02 * steps * (self.slack >= _JITTER)
        return whole, np.abs(steps - whole) > np.maximum(self.slack, drift)


def on_a_scale(
    times: pd.Series, sequence: np.ndarray | None = None, months: bool = True
) -> tuple[np.ndarray, str]:
    """The times as numbers, and their unit. Dates are `months` if that is what they count."""
    if times.dtype.kind == "m":
        return times.dt.total_seconds().to_numpy(), "second"
    if times.dtype.kind != "M":
        return times.to_numpy(float), ""
    local = times.dt.tz_localize(None)
    sequence = np.zeros(len(times), int) if sequence is None else sequence
    month = (12 * local.dt.year + local.dt.month).to_numpy(float)
    if months and not pd.MultiIndex.from_arrays([sequence, month]).has_duplicates:
        # A month's first or last working day moves by up to three days.
        for day in (local.dt.day, local.dt.days_in_month - local.dt.day):
            if (day - day.groupby(sequence).transform("min")).max() <= 3:
                return month, "month"
    if (local - local.dt.normalize()).nunique() == 1:  # a clock change leaves daily data daily
        times = local
    return (times - times.min()).dt.total_seconds().to_numpy(), "second"


def find_step(differences: np.ndarray, unit: str) -> Step | None:
    """From the differences between successive times. None if they vary freely."""
    exact = None
    if (differences % (_HOUR if unit == "second" else 1) == 0).all() and differences.max() < 2**62:
        exact = Step(float(np.gcd.reduce(differences.astype(np.int64))), unit)
        if unit == "month" or (unit == "second" and exact.size % _DAY == 0):
            return exact
    elif frames := _rounded_frames(differences, unit):
        return frames

    ordered = np.sort(differences)
    multiples = ordered / ordered[0]
    if np.abs(multiples - np.rint(multiples)).max() < 1e-3 and (multiples < 1.5).mean() >= 0.1:
        return Step(float(ordered[multiples < 1.5].mean()), unit)

    # Otherwise the step is the commonest difference, give or take a little.
    ends = np.searchsorted(ordered, ordered * 1.35, side="right")
    commonest = int(np.argmax(ends - np.arange(len(ordered))))
    near = ordered[commonest : ends[commonest]]
    is_counter = exact is not None and not unit
    fineness = near.mean() / exact.size if exact and is_counter else np.inf
    if is_counter and (fineness < 8 or len(ordered) < 10):  # 6, 7 and 8 days are not jitter
        return exact
    for cluster in (near, ordered[: ends[0]]):
        step = Step(float(cluster.mean()), unit, _JITTER)
        whole, off = step.strides(ordered)
        if len(cluster) >= max(len(ordered) / 4, 2) and not off.any():
            return step._replace(size=float(ordered[whole == 1].mean()))
    if len(near) >= 0.8 * len(ordered) and fineness >= 50:  # regular, but for a few stray times
        return Step(float(near.mean()), unit, _JITTER)
    return exact


def _rounded_frames(differences: np.ndarray, unit: str) -> Step | None:
    """Rounded frame times alternate between two differences, so that their sums stay even."""
    sizes = np.unique(np.round(differences / differences.min(), 4))[:2] * differences.min()
    small = differences[differences <= sizes[-1] * 1.001]
    if len(small) <= max(36, 0.9 * len(differences)) or sizes[0] % 1 < 1e-6:
        return None
    sums = np.convolve(small, np.ones(12), "valid")
    is_even = np.ptp(np.quantile(sums, [0.05, 0.95])) <= 1.01 * np.ptp(sizes)
    alternates = sizes[-1] < 2.01 * sizes[0] and 0.1 < (small < sizes[0] * 1.001).mean() < 0.9
    step = Step(float(small.mean()), unit, max(float(np.ptp(sizes) / small.mean()), _JITTER))
    return step if is_even and alternates else None

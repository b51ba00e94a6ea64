"""Runs of equal values in sequences that lie end to end."""

import numpy as np


def runs(values: np.ndarray, sequence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each run. A missing value or a new sequence ends one."""
    begins = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]) | (np.diff(sequence) != 0)])
    seen = ~np.isnan(values[begins])
    return values[begins][seen], np.diff(begins, append=len(values))[seen]

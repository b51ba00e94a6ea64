"""Whether the sequences of a semi-Markov fit begin with a new stay, or some way into one."""

import math

import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.analysis.longest_stay import log_likelihood_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM


def sequences_begin_new_stays(model: HMM, data: Dataset) -> bool:
    """Whether BIC prefers that to the stationary start of a NumPy estimate, in float64.

    The rival starts evenly in all states, or nearly always in one.
    """
    sequences = len(data.lengths)
    if sequences == 1:
        return False
    y = data.padded()
    even = np.full(model.states, 1 / model.states)
    starts = [even, *((sequences * np.eye(model.states) + even) / (sequences + 1))]
    best = max(float(log_likelihood_of(changed(model, initial=x), y)) for x in starts)
    penalty = (model.states - 1) * math.log(sequences) / 2
    return best - penalty > float(log_likelihood_of(model, y))

"""The ranks of a replicate's truth among its draws, for simulation-based calibration.

If the truth comes from the prior and the draws from the posterior, every rank is uniform (Talts et
al. 2018). The truth and each draw first get their states in the order of their own emissions, so
that the labels do not matter.
"""

import numpy as np

from jaxhmm._jax.batching import as_batch
from jaxhmm.analysis.fitted import spaced
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.study.scores import RANK
from jaxhmm.study.scoring.names import entry_names
from jaxhmm.study.scoring.parameters import Comparison

RANKED_DRAWS = 49  # few enough to be nearly independent in a chain that has converged


def ranks_of(comparison: Comparison) -> dict[str, float]:
    """From 0 to `RANKED_DRAWS`, by the names of measures. A constant has none."""
    draws = spaced(comparison.drawn.draws, RANKED_DRAWS)
    if len(draws.transition) < RANKED_DRAWS:
        return {}
    target = comparison.target
    truth = _in_order(as_batch(target.model))
    true = {target.names[p.name]: p.value for p in parameters_of(truth)}
    found: dict[str, float] = {}
    for x in comparison.quantities(_in_order(draws)).arrays():
        if x.name in true:
            values = x.values.reshape(RANKED_DRAWS, -1)
            ranks = (values < true[x.name].ravel()).sum(0)
            each = zip(
                entry_names(x.name, x.values.shape[1:]), ranks, np.ptp(values, 0), strict=True
            )
            found |= {RANK + name: float(rank) for name, rank, spread in each if spread > 0}
    return found


def _in_order(models: HMM) -> HMM:
    first = parameters_of(models.emission)[0].value
    return reordered(models, np.argsort(first.reshape(*first.shape[:2], -1)[..., 0]))

"""The result of a Gibbs run."""

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxhmm.model.hmm import HMM
from jaxhmm.posterior.symmetry import Symmetry


class Posterior(eqx.Module):
    """`draws` is an `HMM` whose arrays have the draw as their first axis, after any `vmap` axes.

    `acceptance` is the share of sweeps after warm-up in which the transition matrix moved. It is
    below 1 only under a stationary initial distribution, and NaN for a chain that failed.
    `symmetry` tells `relabel` which states may swap labels.
    """

    draws: HMM
    acceptance: Array
    symmetry: Symmetry

    def grouped(self, chains: bool) -> HMM:
        """The draws as NumPy arrays with the leading axes [fit, chain, draw]."""
        leading = self.draws.transition.shape[:-2]
        count = leading[-2] if chains and len(leading) > 1 else 1
        grouped: HMM = jax.tree.map(
            lambda x: np.asarray(x).reshape(-1, count, *x.shape[len(leading) - 1 :]), self.draws
        )
        return grouped

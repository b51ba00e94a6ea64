"""Hamilton's autoregression: on earlier deviations from the means of those steps' own states.

That is a regression on the lagged outcome, which `Slopes` make, less the same coefficients times
the earlier means. The second part depends on the history of the states, and is made here.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.by_step import shifted_arrays
from jaxhmm.model.predictors.link_terms import AutoregressiveSlopes, GivenShift


def given_history(model: HMM, covariates: Any, history: Any, reaches: Any = None) -> HMM:
    """The model as it is at each step, if the steps before that one were in certain states.

    Args:
        model: With or without autoregression.
        covariates: [time, column].
        history: [lag] states, with the latest first.
        reaches: [column]: false for a lag that has no value, and so no deviation either.
    """
    if isinstance(model, AutoregressiveHMM):
        return model.given_history(covariates, history)
    shifts = []
    for term in model.terms:
        if not isinstance(term, AutoregressiveSlopes):
            continue
        ordinary = changed(term, coefficients=term.coefficients * (np.array(term.lags) == 0))
        others = [ordinary if x is term else x for x in model.terms if x.target == term.target]
        means = shifted_arrays(model, others, covariates)[term.target]  # [time, state]
        total: Any = 0
        for i in np.flatnonzero(term.lags):
            lag = term.lags[i]
            earlier = jnp.roll(jnp.take(means, history[lag - 1], 1), lag)
            standardised = (earlier - term.centres[i]) / term.scales[i]
            if reaches is not None:
                standardised = jnp.where(reaches[term.first + i], standardised, 0)
            total -= standardised[:, None, None] * term.coefficients[..., i]
        shifts.append(unchecked(GivenShift, target=term.target, values=total))
    with_shifts: HMM = changed(model, terms=(*model.terms, *shifts))
    return with_shifts


def at_the_last_step(model: HMM) -> HMM:
    """What `given_history` gave, for covariates of the last step alone."""
    terms = [
        changed(x, values=x.values[-1:]) if isinstance(x, GivenShift) else x for x in model.terms
    ]
    shortened: HMM = changed(model, terms=tuple(terms))
    return shortened


def for_each_history(function: Callable[[HMM], Array], model: HMM, covariates: Any) -> Array:
    """`function` of the model given each history, along a last axis. A plain model has one."""
    histories = model.chain.tied.histories
    if not histories.size:
        return function(model)[..., None]
    return jax.vmap(lambda x: function(given_history(model, covariates, x)), out_axes=-1)(histories)

"""Varied starting values, for any family, from the data.

Each state's emissions are fitted to one window of the data, mixed with a little of the whole.
Windows of one step pick out kinds of observation, and long ones pick out regimes.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.constraints import settle_rows
from jaxhmm.inference.em_steps import Problem, maximise_emission
from jaxhmm.model import HMM

_STICKY, _REGIMES, _LOOSE, _PERIODIC = range(4)
_KINDS = (_STICKY, _REGIMES, _LOOSE, _STICKY, _PERIODIC, _REGIMES, _STICKY, _LOOSE)


def varied_start(key: Array, index: Array, model: HMM, problem: Problem) -> HMM:
    """A start with the held entries of `model`. `index` cycles through the kinds of start."""
    keys = jax.random.split(key, 5)
    kind = jnp.asarray(_KINDS)[index % len(_KINDS)]
    size, blend, stay = jax.random.uniform(keys[0], (3,), model.transition.dtype)
    longest = max(len(problem.data.values) / (2 * model.states), 1)
    window = jnp.where(
        kind == _REGIMES, longest ** ((1 + 2 * size) / 3), min(longest, 8) ** size**2
    )
    fitted = _fit_windows(keys[1], model, problem, window, 0.05 + 0.4 * blend)

    states = model.states
    loose = jax.random.exponential(keys[2], (states, states), window.dtype)
    loose /= loose.sum(1, keepdims=True)
    order = jax.random.permutation(keys[3], states)
    cycle = jnp.zeros_like(loose).at[order, jnp.roll(order, 1)].set(1)
    pattern = jnp.where(kind == _PERIODIC, cycle, jnp.eye(states, dtype=loose.dtype))
    leave = jnp.where(kind == _REGIMES, 1 / (1 + window), 0.05 + 0.4 * stay)
    rows = jnp.where(kind == _LOOSE, loose, (1 - leave) * pattern + leave * loose)

    held, initial = problem.held, model.initial
    if initial is not None and held.initial is not None:
        initial = settle_rows(initial, held.initial, jnp.ones_like(initial))
    transition = settle_rows(model.transition, held.transition, rows)
    return fitted.replace(transition=transition, initial=initial)


def _fit_windows(key: Array, model: HMM, problem: Problem, window: Array, blend: Array) -> HMM:
    """Each next window goes where the states so far explain the data worst, as in k-means++."""
    data, state = problem.data, jnp.arange(model.states)
    step = jnp.arange(len(data.values))
    everywhere = jnp.ones((len(step), model.states), window.dtype) * blend / len(step)

    def fit(centres: Array) -> HMM:
        near = (jnp.abs(step[:, None] - centres) < (window + 1) / 2).astype(window.dtype)
        if data.known is not None:
            known = data.known[:, None] == state
            near = jnp.where(known.any(0), known, near)
        weights = everywhere + (1 - blend) * near / jnp.maximum(near.sum(0), 1)
        # Scaled to a state's share of the data, so that a prior weighs as it will in the fit.
        statistics = data.statistics(model.emission, weights * len(step) / model.states)
        return maximise_emission(model, problem, statistics)

    def place(index: Array, centres: Array) -> Array:
        evidence = data._replace(known=None).log_evidence(fit(centres).emission)
        explained = jnp.where(state < index, evidence, -jnp.inf).max(1)
        unplaced = evidence[:, index]
        shortfall = jnp.nan_to_num(jnp.clip(unplaced - explained, 0, 5)) + 0.01
        chosen = jax.random.choice(
            jax.random.fold_in(key, index), step, p=shortfall / shortfall.sum()
        )
        return centres.at[index].set(chosen)

    # A centre before the first step leaves its state with the fit to all the data.
    return fit(lax.fori_loop(0, model.states, place, jnp.full_like(state, -len(step) - 1)))

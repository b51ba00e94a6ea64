"""Varied starting values, for any family, from the data.

Each state's emissions are fitted to one window of the data, mixed with a little of the whole.
Windows of one step pick out kinds of observation, and long ones pick out regimes.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import select
from jaxhmm._jax.generators import threefry, to_uniform
from jaxhmm.inference.point.em_steps import maximise_emission
from jaxhmm.inference.point.problem import Problem
from jaxhmm.model.hmm import HMM
from jaxhmm.model.transforms import SIMPLEX

_STICKY, _REGIMES, _LOOSE, _PERIODIC = range(4)
_KINDS = (_STICKY, _REGIMES, _LOOSE, _STICKY, _PERIODIC, _REGIMES, _STICKY, _LOOSE)


def varied_start(key: Array, index: Array, model: HMM, problem: Problem) -> HMM:
    """A start with the held entries of `model`. `index` cycles through the kinds of start."""
    states, steps = model.states, len(problem.data.values)
    count = max(steps, 3 + states + states**2)
    words = threefry(key, index, jnp.arange(count))
    uniforms, by_step = (to_uniform(x).astype(model.transition.dtype) for x in words)
    (size, blend, stay), ranked, cells, _ = jnp.split(
        uniforms, [3, 3 + states, 3 + states + states**2]
    )

    kind = jnp.asarray(_KINDS)[index % len(_KINDS)]
    longest = jnp.maximum(problem.data.real_steps / (2 * states), 1).astype(size.dtype)
    window = jnp.where(
        kind == _REGIMES, longest ** ((1 + 2 * size) / 3), jnp.minimum(longest, 8) ** size**2
    )
    model = problem.on_the_datas_scale(model)
    fitted = _fit_windows(by_step[:steps], model, problem, window, 0.05 + 0.4 * blend)

    loose = -jnp.log(cells.reshape(states, states))
    loose /= loose.sum(1, keepdims=True)
    rank = (ranked[:, None] > ranked).sum(1)
    pattern = (rank[:, None] + (kind == _PERIODIC)) % states == rank
    leave = jnp.where(kind == _REGIMES, 1 / (1 + window), 0.05 + 0.4 * stay)
    rows = jnp.where(kind == _LOOSE, loose, (1 - leave) * pattern + leave * loose)

    held, initial = problem.held, model.initial
    if initial is not None and held.initial is not None:
        initial = SIMPLEX.settled(initial, held.initial, jnp.ones_like(initial))
    transition = SIMPLEX.settled(model.transition, held.transition, rows)
    return fitted.replace(transition=transition, initial=initial)


def reseeded(leader: HMM, fresh: HMM, index: Array) -> HMM:
    """`leader` with one state taken from `fresh`, and a little of `fresh` to free its near-zeros.

    A local maximum usually has most states right, and one that is wasted.
    """
    renewed = jnp.arange(leader.states) == index // len(_KINDS) % leader.states

    def blend(x: Array, other: Array) -> Array:
        return select(renewed, other, x + 0.05 * (other - x))

    blended = jax.tree.map(blend, leader.replace(initial=None), fresh.replace(initial=None))
    return blended.replace(initial=fresh.initial)


def _fit_windows(uniforms: Array, model: HMM, problem: Problem, window: Array, blend: Array) -> HMM:
    """Each next window tends to go where the states so far explain the data badly (k-means++)."""
    data, states = problem.data, model.states
    state, step = jnp.arange(states), jnp.arange(len(uniforms))
    is_real = step < data.real_steps
    steps, waits = is_real.sum(dtype=uniforms.dtype), -jnp.log(uniforms)

    def turn(index: Array, carry: tuple[Array, HMM]) -> tuple[Array, HMM]:
        centres, fitted = carry
        near = (jnp.abs(step[:, None] - centres) < (window + 1) / 2) & (state < index)
        if data.known is not None:
            known = data.known[:, None] == state
            near = jnp.where(known.any(0), known, near)
        near &= is_real[:, None]
        weights = blend * is_real[:, None] / steps + (1 - blend) * near / jnp.maximum(
            near.sum(0), 1
        )
        # Scaled to a state's share of the data, so that a prior weighs as it will in the fit.
        weights *= steps / states
        statistics = data.statistics(fitted.emission, weights)
        fitted = maximise_emission(fitted, problem, statistics, weights)

        # A state without a window yet has the fit to all the data, which sets the bar.
        evidence = data._replace(known=None).log_evidence(fitted.emission)
        explained = jnp.where(state < index, evidence, -jnp.inf).max(1)
        shortfall = jnp.nan_to_num(jnp.clip(evidence[:, -1] - explained, 0, 5)) + 0.01
        taken = (step[:, None] == jnp.where(state < index, centres, -1)).any(1)
        chosen = jnp.where(taken | ~is_real, 0, shortfall / waits).argmax()
        return jnp.where(state == index, chosen, centres), fitted

    # A family without a closed form needs a few more steps towards its last window.
    turns = states + 1 + 3 * any(x is not None for x in problem.pooled)
    return lax.fori_loop(0, turns, turn, (state, model))[1]

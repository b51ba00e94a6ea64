"""EM from many starts at once."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.batching import in_tiles, member, select
from jaxhmm.compiling import compiled
from jaxhmm.constraints import Fixed
from jaxhmm.generators import typed_key
from jaxhmm.inference.em_steps import Problem, check_problem, expect, maximise, pose
from jaxhmm.inference.point_fit import SAME_OPTIMUM, PointFit, Visit, run_fit
from jaxhmm.inference.starts import varied_start
from jaxhmm.model import HMM
from jaxhmm.observations import Data
from jaxhmm.parameters import Constraint, checked, whole_number
from jaxhmm.prior import Prior

_VALUES_AT_ONCE = 2**24  # steps x states x starts


def em(
    key: Array,
    model: HMM,
    y: Data,
    *,
    starts: int = 64,
    prior: Prior | None = None,
    fixed: Fixed = (),
    max_iterations: int = 2000,
    tolerance: float = 1e-6,
) -> PointFit:
    """The maximum of the likelihood or, given a `prior`, of the posterior.

    The first start is `model`, and the others are varied ones with its zeros and its `fixed`
    entries. A given `model.initial` is estimated unless it is fixed. A start has converged when
    the gain still to come, judged from the last two gains, is below `tolerance`.
    """
    model, y, held = check_problem(model, y, prior, fixed)
    run = functools.partial(
        _em,
        starts=whole_number("starts", starts, 1, 2**16),
        max_iterations=whole_number("max_iterations", max_iterations, 0, 10**6),
    )
    tolerance_array = checked("tolerance", tolerance, Constraint.NONNEGATIVE)
    return run_fit(run, model, y, prior, held, typed_key(key), tolerance_array)


class _Climb(NamedTuple):
    here: Visit
    following: HMM
    gain: Array


@compiled("starts", "max_iterations")
def _em(
    model: HMM,
    y: Data,
    prior: Prior | None,
    held: HMM,
    key: Array,
    tolerance: Array,
    *,
    starts: int,
    max_iterations: int,
) -> PointFit:
    problem, model, valid = pose(model, y, prior, held)
    model = problem.floored(model)

    def start(index: Array) -> HMM:
        if starts == 1:
            return model
        varied = varied_start(key, index, model, problem)
        return select(index == 0, model, varied)

    def on_tile(indices: Array) -> tuple[Visit, Array]:
        return _climb(jax.vmap(start)(indices), problem, tolerance, max_iterations)

    most = max(_VALUES_AT_ONCE // (len(problem.data.values) * model.chain.tied.total), 1)
    width = min(starts, 64, 1 << (most.bit_length() - 1))
    ends, histories = in_tiles(on_tile, width, jnp.arange(starts))

    # A collapsed state's likelihood is unbounded, so such a start wins only if all collapse.
    sound = jnp.isfinite(ends.objective)
    regular = sound & ~jax.vmap(problem.collapsed)(ends.model).any(1)
    ranks = jnp.where(jnp.where(regular.any(), regular, sound), ends.objective, -jnp.inf)
    # Among equals, a converged start wins, and then the first, which has the user's labels.
    level = ranks >= ranks.max() - jnp.minimum(
        100 * _resolution(ranks.max(), tolerance), SAME_OPTIMUM
    )
    best = jnp.argmax(level * (1 + ends.converged))
    return PointFit.at(member(ends, best), problem, valid, histories[best], ends.objective)


def _resolution(objective: Array, tolerance: Array | float) -> Array:
    """The tolerance, or the rounding error of the objective if that is larger."""
    return jnp.maximum(tolerance, 2 * jnp.finfo(objective.dtype).eps * jnp.abs(objective))


def _climb(
    models: HMM, problem: Problem, tolerance: Array, max_iterations: int
) -> tuple[Visit, Array]:
    """Iterate a batch of starts until each has stopped. Gives their ends and their histories."""

    def iterate(state: _Climb) -> _Climb:
        model = state.following
        expected = expect(model, problem.data)
        objective = expected.log_likelihood + problem.log_prior(model)
        gain = objective - state.here.objective
        # Gains shrink geometrically near a maximum, so their sum can be foreseen (Aitken).
        to_come = gain / (1 - gain / state.gain)
        converged = (gain < state.gain) & (state.gain < jnp.inf) & (jnp.abs(to_come) < tolerance)
        converged |= jnp.abs(gain) <= _resolution(objective, 0.0)
        here = Visit(model, objective, expected.occupancy, converged & jnp.isfinite(objective))
        return _Climb(here, maximise(model, problem, expected), gain)

    def turn(carry: tuple[Array, _Climb, Array, Array]) -> tuple[Array, _Climb, Array, Array]:
        iteration, state, running, history = carry
        state = select(running, jax.vmap(iterate)(state), state)
        _, objective, _, converged = state.here
        history = history.at[iteration].set(jnp.where(running, objective, jnp.nan))
        return iteration + 1, state, ~converged & jnp.isfinite(objective), history

    pending = jax.vmap(Visit.pending)(models)
    state = _Climb(pending, models, -pending.objective)
    history = jnp.full((max_iterations + 1, len(state.gain)), jnp.nan, state.gain.dtype)
    _, state, _, history = lax.while_loop(
        lambda carry: (carry[0] <= max_iterations) & carry[2].any(),
        turn,
        (jnp.int32(0), state, ~pending.converged, history),
    )
    return state.here, history.T

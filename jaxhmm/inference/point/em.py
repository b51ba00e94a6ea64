"""EM from many starts at once."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import in_tiles, member, select
from jaxhmm._jax.compiling import compiled, is_outermost, surely_scalable
from jaxhmm._jax.generators import typed_key
from jaxhmm.inference.point.em_steps import check_has_m_step, iterated
from jaxhmm.inference.point.extrapolation import extrapolated
from jaxhmm.inference.point.point_fit import SAME_OPTIMUM, PointFit, Visit, run_fit
from jaxhmm.inference.point.problem import Problem, check_problem, pose
from jaxhmm.inference.point.redundancy import emit_alike
from jaxhmm.inference.point.varied_starts import reseeded, varied_start
from jaxhmm.model.coordinates import Fixed
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import checked, whole_number
from jaxhmm.model.prior import Prior, stays_scalable
from jaxhmm.model.transforms import Constraint

_STARTS, _LONG_DATA, _STARTS_FOR_LONG_DATA = 256, 100_000, 32
_TRIAL = 40  # iterations that every start gets
_TILE = 64
_FURTHEST = 1024  # times the length of an iteration's step
_VALUES_AT_ONCE = 2**24  # steps x states x starts


def em(
    key: Array,
    model: HMM,
    y: Data,
    *,
    starts: int | None = None,
    prior: Prior | None = None,
    fixed: Fixed = (),
    max_iterations: int = 2000,
    tolerance: float = 1e-6,
) -> PointFit:
    """The maximum of the likelihood or, given a `prior`, of the posterior.

    The first start is `model`, and the others are varied ones with its zeros and its `fixed`
    entries. The later half are the best so far with one state begun anew. All get 40 iterations,
    and the most promising go on.

    Args:
        key: From `jax.random.key`, for the varied starts.
        model: The first start. Its exact zeros stay zero. A given `initial` is estimated unless it
            is fixed. It must have no `effects`.
        y: [time, ...] observations, or `Sequences`.
        starts: How many; 1 is plain EM from `model`. By default 256, and 32 above 100,000 steps.
        prior: None for maximum likelihood.
        fixed: What to hold at its value in `model`: names such as "emission.sd", or a mapping from
            names to masks.
        max_iterations: For each start. Reaching this many is not convergence.
        tolerance: A start has converged when the gain still to come, judged from its last two
            gains, is below this.

    Returns:
        The best start's fit, whose states may come in another order than those of `model`. Trouble
        is issued as a `FitWarning`.
    """
    model, y, held = check_problem(model, y, prior, fixed)
    check_has_m_step(model)
    starts = usual_starts(len(values_of(y))) if starts is None else starts
    run = functools.partial(
        from_many_starts,
        starts=whole_number("starts", starts, 1, 2**14),
        max_iterations=whole_number("max_iterations", max_iterations, 0, 10**6),
    )
    tolerance_array = checked("tolerance", tolerance, Constraint.NONNEGATIVE)
    arguments = (model, y, prior, held, typed_key(key), tolerance_array)
    with surely_scalable(is_outermost(arguments) and stays_scalable(model, prior)):
        return run_fit(run, *arguments)


def usual_starts(steps: int) -> int:
    return _STARTS if steps <= _LONG_DATA else _STARTS_FOR_LONG_DATA


class _Climb(NamedTuple):
    here: Visit
    following: HMM
    gain: Array

    @property
    def running(self) -> Array:
        return ~self.here.converged & (self.gain > -jnp.inf)


@compiled("starts", "max_iterations", "given", "extrapolates")
def from_many_starts(
    model: HMM,
    y: Data,
    prior: Prior | None,
    held: HMM,
    key: Array,
    tolerance: Array,
    *,
    starts: int,
    max_iterations: int,
    given: tuple[str, ...] = BLOCKS,
    extrapolates: bool = False,
) -> PointFit:
    """`em`, unchecked. The first start takes the `given` blocks from the model.

    If it `extrapolates`, every third iteration after the trial is a long step.
    """
    problem, model, valid = pose(model, y, prior, held)
    model = problem.as_start(model)
    most = max(_VALUES_AT_ONCE // (len(problem.data.values) * model.chain.tied.total), 1)
    width = min(starts, _TILE, 1 << (most.bit_length() - 1))
    tiles, trial = -(-starts // width), min(_TRIAL, max_iterations)

    def start(index: Array) -> _Climb:
        is_given = starts == 1 and given == BLOCKS
        varied = model if is_given else varied_start(key, index, model, problem)
        first = varied.replace(initial=model.initial, **{x: getattr(model, x) for x in given})
        pending = Visit.pending(select(index == 0, first, varied))
        return _Climb(pending, pending.model, -pending.objective)

    def run_tile(tile: Array, carry: Any) -> Any:
        """The tiles have their trials in turn. A last tile, of the best starts, runs to the end."""
        climbs, trials, _, _ = carry
        is_final, promise = tile == tiles, _ranks(climbs.here, problem)
        finalists = _finalists(climbs.here.objective, promise, width)
        in_turn = jnp.minimum(tile * width + jnp.arange(width), starts - 1)
        chosen = jnp.where(is_final, finalists, in_turn)
        tile_climbs = member(climbs, chosen)
        if tiles > 1:
            leader = member(climbs.here.model, promise.argmax())
            crossed = jax.vmap(reseeded, (None, 0, 0))(leader, tile_climbs.following, chosen)
            crossing = (2 * tile >= tiles) & ~is_final
            following = select(crossing, crossed, tile_climbs.following)
            tile_climbs = tile_climbs._replace(following=following)

        padding = [(0, 0), (0, max_iterations - trial)]
        history = jnp.pad(trials[chosen], padding, constant_values=jnp.nan)
        span = jnp.where(is_final, jnp.array([trial + 1, max_iterations]), jnp.array([0, trial]))
        ended, history = _climb(tile_climbs, history, span, problem, tolerance, extrapolates)
        climbs = jax.tree.map(lambda x, new: x.at[chosen].set(new), climbs, ended)
        return climbs, trials.at[chosen].set(history[:, : trial + 1]), chosen.astype(int), history

    # A start is made from several [time, state] arrays, so fewer are made than are run at once.
    climbs = in_tiles(jax.vmap(start), min(width, max(most // 8, 1)), jnp.arange(starts))
    trials = jnp.full((starts, trial + 1), jnp.nan, climbs.gain.dtype)
    histories = jnp.zeros((width, max_iterations + 1), trials.dtype)
    carry = (climbs, trials, jnp.arange(width), histories)
    climbs, _, finalists, histories = lax.fori_loop(0, tiles + 1, run_tile, carry)

    ends = member(climbs.here, finalists)
    ranks = _ranks(ends, problem)
    margin = jnp.minimum(10 * jnp.maximum(tolerance, _rounding(ranks.max())), SAME_OPTIMUM)
    # Among equals, a converged start wins, and then the first, which has the user's labels.
    best = jnp.argmax((ranks >= ranks.max() - margin) * (1 + ends.converged))
    return PointFit.at(member(ends, best), problem, valid, histories[best], climbs.here)


def _finalists(objectives: Array, ranks: Array, count: int) -> Array:
    """The best ranked starts. The user's own goes on too, and so does the highest of all.

    That one may have collapsed, and is needed if all the others end at saddle points.
    """
    if count > 2:
        ranks = ranks.at[jnp.nanargmax(objectives)].set(jnp.inf)
    if count > 1:
        ranks = ranks.at[0].set(jnp.inf)
    return lax.top_k(ranks, count)[1]


def _ranks(visits: Visit, problem: Problem) -> Array:
    """The objectives, and -inf for a start that may not win.

    A chance collapse has an unbounded likelihood, so it must not beat a regular maximum. But the
    best of the rest may be no maximum at all, and only a saddle point with identical states.
    """
    objectives, regular = _finite(visits.objective), _regular(visits, problem)
    if not problem.can_collapse:
        return objectives
    # An unvisited state ties with a saddle point, and among equals the first is reported.
    best = jnp.stack([regular.argmax(), jnp.argmax(regular >= regular.max() - SAME_OPTIMUM)])
    is_saddle = jax.vmap(emit_alike, (0, None))(member(visits.model, best), problem.data).any()
    return jnp.where((regular.max() > -jnp.inf) & ~is_saddle, regular, objectives)


def _regular(visits: Visit, problem: Problem) -> Array:
    """The objectives, and -inf where a state has collapsed by chance."""
    if not problem.can_collapse:
        return _finite(visits.objective)
    collapsed = jax.vmap(problem.collapsed_by_chance)(visits.model).any(1)
    return jnp.where(collapsed, -jnp.inf, _finite(visits.objective))


def _finite(objectives: Array) -> Array:
    return jnp.where(jnp.isfinite(objectives), objectives, -jnp.inf)


def _rounding(objective: Array) -> Array:
    return 2 * jnp.finfo(objective.dtype).eps * jnp.abs(objective)


def _iterate(climb: _Climb, problem: Problem, tolerance: Array) -> _Climb:
    model = climb.following
    expected, following = iterated(model, problem)
    objective = expected.log_likelihood + problem.log_prior(model)
    gain = objective - climb.here.objective
    # Gains shrink geometrically near a maximum, so their sum can be foreseen (Aitken).
    to_come = gain / (1 - gain / climb.gain)
    converged = (gain < climb.gain) & (climb.gain < jnp.inf) & (jnp.abs(to_come) < tolerance)
    converged |= jnp.abs(gain) <= _rounding(objective)
    here = Visit(model, objective, expected.occupancy, converged & jnp.isfinite(objective))
    return _Climb(here, following, gain)


class _Cycle(NamedTuple):
    """What a start remembers of two plain iterations and a long step.

    Attributes:
        earlier: The model that was visited before `here`.
        plain: What follows if the long step does not pay.
        furthest: The limit on the next long step.
        objective: That before the last long step.
    """

    earlier: HMM
    plain: HMM
    furthest: Array
    objective: Array


def _in_a_cycle(
    phase: Array, before: _Climb, after: _Climb, cycle: _Cycle, problem: Problem, tolerance: Array
) -> tuple[_Climb, _Cycle]:
    """An iteration from `before` to `after`, as a cycle's first, second or long step."""
    path = (cycle.earlier, after.here.model, after.following)
    far, length = extrapolated(path, cycle.furthest, problem)
    # The gains after a long step shrink too fast to foretell those to come.
    has_stopped = after.here.converged & (after.here.objective - cycle.objective < tolerance)
    unconverged = after._replace(here=after.here._replace(converged=jnp.array(False)))

    first = unconverged, cycle._replace(earlier=after.here.model)
    furthest = jnp.minimum(jnp.maximum(cycle.furthest, 4 * length), _FURTHEST)
    second = (
        after._replace(here=after.here._replace(converged=has_stopped), following=far),
        cycle._replace(plain=after.following, furthest=furthest, objective=after.here.objective),
    )
    shorter = cycle._replace(furthest=jnp.maximum(cycle.furthest / 16, 2))
    long = select(
        after.gain >= 0, (unconverged, cycle), (before._replace(following=cycle.plain), shorter)
    )
    return select(phase == 0, first, select(phase == 1, second, long))


def _climb(
    climbs: _Climb,
    history: Array,
    span: Array,
    problem: Problem,
    tolerance: Array,
    extrapolates: bool,
) -> tuple[_Climb, Array]:
    """Run a tile over the iterations of `span`, or until it has nothing to gain."""
    is_after_trial = span[0] > 0

    def turn(carry: Any) -> Any:
        iteration, climbs, cycles, history = carry

        def step(climb: _Climb, cycle: Any) -> Any:
            plain = _iterate(climb, problem, tolerance), cycle
            if cycle is None:
                return plain
            long = _in_a_cycle((iteration - span[0]) % 3, climb, *plain, problem, tolerance)
            return select(is_after_trial, long, plain)

        moved, cycles = jax.vmap(step)(climbs, cycles)
        history = history.at[:, iteration].set(
            jnp.where(climbs.running, moved.here.objective, jnp.nan)
        )
        return iteration + 1, select(climbs.running, moved, climbs), cycles, history

    def worthwhile(carry: Any) -> Array:
        iteration, climbs, _, _ = carry
        # After its trial, a start is given up if even its present gains would never catch up.
        reach = climbs.here.objective + jnp.abs(climbs.gain) * (span[1] - iteration)
        hopeless = is_after_trial & (reach < _regular(climbs.here, problem).max() - SAME_OPTIMUM)
        return jnp.asarray((iteration <= span[1]) & (climbs.running & ~hopeless).any())

    first = _Cycle(
        climbs.following, climbs.following, jnp.full_like(climbs.gain, 4), climbs.here.objective
    )
    carry = (span[0], climbs, first if extrapolates else None, history)
    _, climbs, _, history = lax.while_loop(worthwhile, turn, carry)
    return climbs, history

"""The recursions as a textbook has them: one `lax.scan` each, in log space.

They test the tuned kernels, and supply the derivatives that those kernels lack.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.numerics import accurate_sum, finite_or_zero, log_sum_exp, safe_log
from jaxhmm.recursions.on_demand import scan_with_moves
from jaxhmm.recursions.trellis import Trellis

# Whether a sequence begins, the step's own matrix if it has one, and whether it is no padding.
Move = tuple[Array, Array | None, Array | None]


def _scan(
    step: Callable[[Array, Any, Move], Any],
    start: Array,
    inputs: Any,
    trellis: Trellis,
    reverse: bool = False,
) -> Any:
    """`lax.scan` of `step(carry, the step's inputs, its move)`."""

    def with_move(carry: Array, pair: Any) -> Any:
        (inputs, begins, is_real), own = pair
        return step(carry, inputs, (begins, own, is_real))

    by_step = (inputs, trellis.begins, trellis.is_real)
    moves = trellis.with_dense_moves().transition if trellis.varies else None
    return scan_with_moves(with_move, start, by_step, moves, reverse)


def _log_moves(trellis: Trellis, move: Move) -> Array:
    """log P(state now | state before). A new sequence ignores the state before."""
    restart, own, is_real = move
    moves = jnp.where(restart, trellis.initial, trellis.transition if own is None else own)
    if is_real is not None:
        moves = jnp.where(is_real, moves, jnp.eye(len(moves), dtype=moves.dtype))
    return safe_log(moves)


def _forward(trellis: Trellis) -> tuple[Array, Array]:
    """log P(state | the past and the present), and log P(observation | the past), by step."""

    def step(before: Array, evidence: Array, move: Move) -> tuple[Array, tuple[Array, Array]]:
        joint = log_sum_exp(before[:, None] + _log_moves(trellis, move), axis=0) + evidence
        total = log_sum_exp(joint)
        now = joint - finite_or_zero(total)
        return now, (now, total)

    anywhere = safe_log(jnp.zeros_like(trellis.initial).at[0].set(1))
    filters, totals = _scan(step, anywhere, trellis.log_evidence(), trellis)[1]
    return filters, totals


def log_likelihood(trellis: Trellis) -> Array:
    return accurate_sum(_forward(trellis)[1])


def log_filtered(trellis: Trellis) -> Array:
    return jax.nn.log_softmax(_forward(trellis)[0])


def smoothed(trellis: Trellis) -> Array:
    def step(future: Array, evidence: Array, move: Move) -> tuple[Array, Array]:
        before = log_sum_exp(_log_moves(trellis, move) + evidence + future)
        return before - lax.stop_gradient(before.max()), future

    flat = jnp.zeros_like(trellis.initial)
    _, future = _scan(step, flat, trellis.log_evidence(), trellis, reverse=True)
    return jax.nn.softmax(log_filtered(trellis) + future)


def pairs(trellis: Trellis) -> Array:
    """[step, state before, state]: the smoothed state, and then its origin."""
    trellis = trellis.whole()
    moves = jnp.roll(log_filtered(trellis), 1, 0)[:, :, None] + safe_log(trellis.transition)
    reachable = (moves != -jnp.inf).any(1, keepdims=True)
    origin = jax.nn.softmax(jnp.where(reachable, moves, 0), axis=1)
    return origin * smoothed(trellis)[:, None]


def sample_path(key: Array, trellis: Trellis) -> Array:
    """Forward filtering, backward sampling."""

    def step(onward: Array, inputs: tuple[Array, Array], move: Move) -> tuple[Array, Array]:
        key, filtered = inputs
        state = jax.random.categorical(key, filtered + onward)
        return _log_moves(trellis, move)[:, state], state

    inputs = (jax.random.split(key, trellis.steps), log_filtered(trellis))
    flat = jnp.zeros_like(trellis.initial)
    return jnp.asarray(_scan(step, flat, inputs, trellis, reverse=True)[1])


def viterbi(trellis: Trellis) -> Array:
    def forward(best: Array, evidence: Array, move: Move) -> tuple[Array, Array]:
        scores = best[:, None] + _log_moves(trellis, move)
        best = scores.max(0) + evidence
        return best - best.max(), scores.argmax(0)

    last, origins = _scan(forward, jnp.zeros_like(trellis.initial), trellis.log_evidence(), trellis)
    path = lax.scan(lambda s, origin: (origin[s], s), last.argmax(), origins, reverse=True)[1]
    return jnp.where(jnp.isfinite(last.max()), path, -1)

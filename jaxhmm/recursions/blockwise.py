"""The recursions on a trellis with `MovesOnDemand`, in memory of order steps x states.

Each block is a small trellis for the tuned kernels. The prediction for its first step is folded
into that step's evidence. It ends with the next block's first step, where the filter is the next
prediction, and the evidence is the message from the future. Both pass between blocks as logs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxhmm._jax.generators import subkeys
from jaxhmm._jax.numerics import accurate_sum, finite_or_zero, safe_log, weighted_log
from jaxhmm.recursions.on_demand import MovesOnDemand, end_to_end, in_blocks
from jaxhmm.recursions.trellis import Gradient, Trellis


class Kernels(NamedTuple):
    """The recursions on one block."""

    log_likelihood: Callable[[Trellis], Array]
    log_filtered: Callable[[Trellis], Array]
    smoothed: Callable[[Trellis], Array]
    gradient: Callable[[Trellis], Gradient]
    sample_path: Callable[[Array, Trellis], Array]


class _Block(NamedTuple):
    """Its arrays have a row for each of its own steps, and may have an axis of blocks in front.

    Attributes:
        evidence: [step, state] log-likelihoods.
        rows: Those of the move out of each step.
        is_move: [step]: false if that move leads to padding.
    """

    evidence: Array
    rows: Array
    is_move: Array

    @classmethod
    def all_of(cls, trellis: Trellis) -> "_Block":
        moves = trellis.on_demand
        assert moves is not None
        length = trellis.steps if trellis.length is None else trellis.length
        is_move = jnp.arange(1, trellis.steps + 1) < length
        steps = cls(trellis.log_evidence(), jnp.roll(moves.rows, -1, 0), is_move)
        blocks: _Block = in_blocks(steps, moves.block - 1)
        return blocks

    def moves(self, make: Partial) -> Array:
        """With one in front for the first step, which has none. Padding moves at random."""
        states = self.evidence.shape[-1]
        moves = jnp.where(self.is_move[:, None, None], make(self.rows), 1 / states)
        return jnp.pad(moves, [(1, 0), (0, 0), (0, 0)], constant_values=1 / states)

    def trellis(self, moves: Array, log_first: Array, log_future: Array) -> Trellis:
        states = len(log_first)
        first = self.evidence[0] + log_first + math.log(states)
        evidence = jnp.vstack([first, self.evidence[1:], log_future])
        return Trellis(jnp.full_like(log_first, 1 / states), moves, evidence)


class _Forward(NamedTuple):
    log_likelihood: Array
    log_firsts: Array  # [block, state]
    log_filters: Array  # [block, step, state]


def _forward(kernels: Kernels, make: Partial, log_initial: Array, blocks: _Block) -> _Forward:
    def step(log_first: Array, block: _Block) -> tuple[Array, Any]:
        trellis = block.trellis(block.moves(make), log_first, jnp.zeros_like(log_first))
        filters = kernels.log_filtered(trellis)
        return filters[-1], (kernels.log_likelihood(trellis), log_first, filters[:-1])

    totals, *rest = lax.scan(step, log_initial, blocks)[1]
    # The blocks after an impossible one are NaN.
    return _Forward(jnp.where((totals == -jnp.inf).any(), -jnp.inf, accurate_sum(totals)), *rest)


def _parts(trellis: Trellis) -> tuple[Partial, Array, _Block]:
    assert trellis.on_demand is not None
    return trellis.on_demand.make, safe_log(trellis.initial), _Block.all_of(trellis)


def _message(smoothed: Array, log_first: Array) -> Array:
    """To the block before. A state is lost from it only if its posterior probability is nil."""
    return safe_log(smoothed) - finite_or_zero(log_first)


def log_filtered(kernels: Kernels, trellis: Trellis) -> Array:
    return jnp.asarray(end_to_end(_forward(kernels, *_parts(trellis)).log_filters, trellis.steps))


def forward_backward(kernels: Kernels, trellis: Trellis) -> tuple[Array, Array, Array]:
    """The log-likelihood, the [time, state] log filters, and the smoothed probabilities."""
    make, log_initial, blocks = _parts(trellis)
    forward = _forward(kernels, make, log_initial, blocks)

    def step(log_future: Array, inputs: tuple[_Block, Array]) -> tuple[Array, Array]:
        block, log_first = inputs
        smoothed = kernels.smoothed(block.trellis(block.moves(make), log_first, log_future))
        return _message(smoothed[0], log_first), smoothed[:-1]

    inputs = (blocks, forward.log_firsts)
    _, smoothed = lax.scan(step, jnp.zeros_like(log_initial), inputs, reverse=True)
    log_filters, smoothed = end_to_end((forward.log_filters, smoothed), trellis.steps)
    return forward.log_likelihood, log_filters, smoothed


def sample_path(kernels: Kernels, key: Array, trellis: Trellis) -> Array:
    make, log_initial, blocks = _parts(trellis)
    log_firsts = _forward(kernels, make, log_initial, blocks).log_firsts

    def step(log_future: Array, inputs: tuple[Array, _Block, Array]) -> tuple[Array, Array]:
        key, block, log_first = inputs
        path = kernels.sample_path(key, block.trellis(block.moves(make), log_first, log_future))
        return safe_log(jax.nn.one_hot(path[0], len(log_first), dtype=log_first.dtype)), path[:-1]

    inputs = (subkeys(key, len(log_firsts)), blocks, log_firsts)
    _, paths = lax.scan(step, jnp.zeros_like(log_initial), inputs, reverse=True)
    return jnp.asarray(end_to_end(paths, trellis.steps))


def log_likelihood(kernels: Kernels, trellis: Trellis) -> Array:
    """Its gradient makes each block's matrices again on the way back, and so stores none."""
    return _log_likelihood(kernels, *_parts(trellis))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_likelihood(kernels: Kernels, make: Partial, log_initial: Array, blocks: _Block) -> Array:
    return _forward(kernels, make, log_initial, blocks).log_likelihood


def _keeping_predictions(
    kernels: Kernels, make: Partial, log_initial: Array, blocks: _Block
) -> Any:
    # Under `vjp`, a reverse rule within `make` gives way to plain code, which a Hessian needs.
    plain = Partial(lambda make, rows: jax.vjp(make, rows)[0], make)
    forward = _forward(kernels, plain, log_initial, blocks)
    return forward.log_likelihood, (make, blocks, forward.log_firsts)


def _pulled_back(kernels: Kernels, kept: Any, scale: Array) -> tuple[Partial, Array, Any]:
    make, blocks, log_firsts = kept

    def step(carry: tuple[Array, Partial], inputs: tuple[_Block, Array]) -> Any:
        log_future, by_parameters = carry
        block, log_first = inputs
        moves, pull = jax.vjp(lambda f, x: block._replace(rows=x).moves(f), make, block.rows)
        slope = kernels.gradient(block.trellis(moves, log_first, log_future))
        own, by_rows = pull(scale * slope.transition)
        carry = (_message(slope.evidence[0], log_first), jax.tree.map(jnp.add, by_parameters, own))
        return carry, (scale * slope.evidence[:-1], by_rows)

    start = jax.tree.map(jnp.zeros_like, (log_firsts[0], make))
    (_, by_parameters), by_step = lax.scan(step, start, (blocks, log_firsts), reverse=True)
    by_evidence, by_rows = by_step
    nothing: Any = None
    return by_parameters, by_evidence[0, 0], _Block(by_evidence, by_rows, nothing)


_log_likelihood.defvjp(_keeping_predictions, _pulled_back)


def expected_log_moves(
    moves: MovesOnDemand, earlier: MovesOnDemand, log_filters: Array, smoothed: Array
) -> Array:
    """The mean log probability of a path's `moves`, over the posterior under the `earlier` ones.

    Args:
        moves: Only their parameters have a derivative.
        earlier: They have the same rows.
        log_filters: [time, state], under the earlier moves.
        smoothed: [time, state] probabilities under those, and 0 for padding.
    """
    blocks = in_blocks((moves.rows[1:], log_filters[:-1], smoothed[1:]), moves.block)
    return _expected_log_moves(moves.make, earlier.make, blocks)


def _with_gradient(make: Partial, earlier: Partial, blocks: Any) -> tuple[Array, Partial]:
    def step(_: None, block: Any) -> tuple[None, Any]:
        rows, before, smoothed = block
        joint = before[:, :, None] + safe_log(earlier(rows))
        is_reached = (joint > -jnp.inf).any(1, keepdims=True)
        pairs = jnp.where(is_reached, jax.nn.softmax(joint, 1), 0) * smoothed[:, None]
        return None, jax.value_and_grad(lambda f: weighted_log(pairs, f(rows)).sum())(make)

    total: tuple[Array, Partial] = jax.tree.map(accurate_sum, lax.scan(step, None, blocks)[1])
    return total


@jax.custom_vjp
def _expected_log_moves(make: Partial, earlier: Partial, blocks: Any) -> Array:
    return _with_gradient(make, earlier, blocks)[0]


_expected_log_moves.defvjp(
    _with_gradient, lambda slope, scale: (jax.tree.map(lambda x: scale * x, slope), None, None)
)

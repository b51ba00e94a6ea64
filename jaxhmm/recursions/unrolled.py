"""The two forward passes of a small model, in the shape that a GPU needs.

There each turn of a loop launches kernels and goes through memory. XLA fuses many steps into one
kernel only if every entry is an array of its own, so here matrices are lists of [lane] arrays.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import member
from jaxhmm._jax.generators import Stream
from jaxhmm._jax.numerics import compensated_add
from jaxhmm.recursions.arithmetic import Logarithmic, largest
from jaxhmm.recursions.choosing import choose, next_uniform
from jaxhmm.recursions.lanes import Lanes, look_up
from jaxhmm.recursions.packing import MOST_PACKED_STATES
from jaxhmm.recursions.stepwise import InLanes

Vector = list[Array]


def suits(lanes: Lanes) -> bool:
    small = lanes.states <= MOST_PACKED_STATES and not lanes.varies
    cheap = type(lanes.arithmetic) is not Logarithmic
    return small and cheap and not lanes.layout.strategy.for_cpu


class _Step:
    """One step's evidence and transition matrix, entry by entry."""

    def __init__(self, lanes: Lanes, step: Array, data: Any, restart: Array | None) -> None:
        self.arithmetic = lanes.arithmetic
        states = range(lanes.states)
        self.real = lanes.steps.is_real(step)
        restart = lanes.steps.opens & (step == 0) if restart is None else restart
        self.columns = [
            [jnp.where(restart, lanes.initial[j], lanes.transition[i, j]) for i in states]
            for j in states
        ]
        if lanes.log_scale is None:
            if isinstance(lanes.evidence, InLanes):
                data = [lanes.evidence.of_one_state(j, data) for j in states]
            logs = [x.astype(lanes.transition.dtype) for x in data]
            self.log_scale = largest(logs)
            self.evidence = [self.arithmetic.from_log(x - self.log_scale) for x in logs]
        else:
            self.log_scale = look_up(lanes.log_scale, data)
            self.evidence = [look_up(lanes.evidence[:, j], data) for j in states]

    def terms(self, before: Vector) -> list[Vector]:
        """For each state, what each origin adds to its prediction."""
        return [list(map(self.arithmetic.times, before, column)) for column in self.columns]

    def advance(self, filters: list[Vector]) -> tuple[list[Vector], Array]:
        """`Lanes.advance`, for filters that share one scale."""
        times = self.arithmetic.times
        total = self.arithmetic.total
        factor, log_factor = self.arithmetic.rescaling([x for row in filters for x in row])
        scaled = [times(x, factor) for x in self.evidence]
        after = [list(map(times, map(total, self.terms(row)), scaled)) for row in filters]
        after = jax.tree.map(lambda new, old: jnp.where(self.real, new, old), after, filters)
        return after, jnp.where(self.real, log_factor + self.log_scale, 0)


def _scan(lanes: Lanes, body: Callable[[Any, list[_Step]], Any], carry: Any, unroll: int) -> Any:
    """`lax.scan` over groups of `unroll` steps."""
    layout = lanes.layout
    steps = lanes.steps
    chunks = layout.strategy.chunks
    shared: list[Any] = [lanes.initial, lanes.transition, lanes.log_scale]
    if isinstance(lanes.evidence, InLanes):
        data: Any = lanes.evidence.features
        shared.append(dataclasses.replace(lanes.evidence, features=[]))
    else:
        data = lanes.evidence if steps.codes is None else steps.codes
        shared.append(None if steps.codes is None else lanes.evidence)
    # Spread over the chunks inside the loop, so that no kernel reads them once for each lane.
    by_member = jax.tree.map(lambda x: jnp.moveaxis(x[..., ::chunks], -1, 0), shared)

    def turn(carry: Any, inputs: tuple[Array, Any, Array | None]) -> Any:
        numbers, data, restart = inputs
        initial, transition, log_scale, table = jax.tree.map(layout.spread, by_member)
        local = Lanes(initial, transition, table, log_scale, steps, lanes.arithmetic, layout)
        group = [_Step(local, numbers[0] + i, *member((data, restart), i)) for i in range(unroll)]
        return body(carry, group)

    inputs = (jnp.arange(layout.chunk_steps, dtype=jnp.int32), data, steps.restart)
    return lax.scan(
        turn, carry, jax.tree.map(lambda x: x.reshape(-1, unroll, *x.shape[1:]), inputs)
    )


def transfer(lanes: Lanes) -> tuple[Array, Array]:
    """Each lane's [state before, last state] matrix, and the log of the scale taken out of it."""

    def body(carry: Any, group: list[_Step]) -> Any:
        rows, running = carry
        for step in group:
            rows, log_scale = step.advance(rows)
            running = compensated_add(running, log_scale)
        return (rows, running), None

    identity = [list(lanes.certain(state)) for state in range(lanes.states)]
    zero = jnp.zeros_like(identity[0][0])
    (rows, (log_scale, _)), _ = _scan(
        lanes, body, (identity, (zero, zero)), lanes.layout.strategy.unroll
    )
    return jnp.array(rows), log_scale


def origins(
    lanes: Lanes, entry: Array, stream: Stream | None
) -> tuple[Array, Array, Stream | None]:
    """Each step's byte of origins, the last filter, and the stream, as in `paths`."""

    def body(carry: Any, group: list[_Step]) -> Any:
        before, stream = carry
        fields = []
        for i, step in enumerate(group):
            stream, uniform = next_uniform(stream)
            chosen = [choose(lanes.arithmetic, terms, uniform) for terms in step.terms(before)]
            fields.append([x << 2 * j + 8 * (i % 4) for j, x in enumerate(chosen)])
            (before,), _ = step.advance([before])
        words = [
            functools.reduce(operator.or_, [x for row in fields[i : i + 4] for x in row])
            for i in range(0, len(group), 4)
        ]
        return (before, None if stream is None else list(stream)), jnp.stack(words)

    start = list(entry), None if stream is None else list(stream)
    # One filter is less work a step than a matrix of them, so twice the steps fit a kernel.
    (last, after), words = _scan(lanes, body, start, 2 * lanes.layout.strategy.unroll)
    shifted = words[:, :, None] >> jnp.arange(0, 32, 8, dtype=jnp.int32)[:, None]
    by_step = shifted.astype(jnp.uint8).reshape(lanes.layout.chunk_steps, -1)
    return by_step, jnp.stack(last), None if after is None else jnp.stack(after)

"""A long step along the path that EM is crawling on (SQUAREM; Varadhan and Roland 2008)."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.point.problem import Problem
from jaxhmm.model.coordinates import settle
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter, parameters_of, with_values

_MOST_FALL = 20  # of a probability. From far nearer to 0, EM would take long to bring it back


def _on_a_line(p: Parameter) -> Array:
    """Probabilities as they are, since the log of one that dies away would outweigh all else."""
    return p.value if p.transform.has_zeros else p.transform.to_link(p.value)


def extrapolated(
    path: tuple[HMM, HMM, HMM], furthest: Array, problem: Problem
) -> tuple[HMM, Array]:
    """A model beyond three that follow each other under EM, and the length of the step.

    A length of 1 gives the last of them, and none is beyond `furthest`.
    """
    last = path[-1]
    first, second, third = ([_on_a_line(p) for p in parameters_of(model)] for model in path)
    moves = [y - x for x, y in zip(first, second, strict=True)]
    bends = [z - y - move for y, z, move in zip(second, third, moves, strict=True)]
    units: list[Any] = [1] * len(moves)
    for i, (p, sd) in enumerate(
        zip(parameters_of(last.emission), last.emission.observation_sds(), strict=True), 1
    ):
        units[i] = (
            1
            if p.transform.is_row
            else sd
            if p.transform.has_zeros
            else sd / p.transform.slope(p.value)
        )

    def size(arrays: list[Array]) -> Array:
        return jnp.sqrt(
            sum(jnp.nansum((x / unit) ** 2) for x, unit in zip(arrays, units, strict=True))
        )

    length = jnp.clip(jnp.nan_to_num(size(moves) / size(bends), nan=1), 1, furthest)
    arrays = []
    for p, x, move, bend in zip(parameters_of(last), first, moves, bends, strict=True):
        far = x + 2 * length * move + length**2 * bend
        arrays.append(
            jnp.maximum(far, p.value / _MOST_FALL)
            if p.transform.has_zeros
            else p.transform.from_link(far)
        )
    return problem.floored(settle(last, problem.held, with_values(last, arrays))), length

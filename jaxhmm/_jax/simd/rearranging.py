"""JAX's operations that only move entries about, done by NumPy on their labels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxhmm._jax.simd.program import Unsupported
from jaxhmm._jax.simd.registers import Labels


def _broadcast(
    x: Labels, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any
) -> Labels:
    if list(broadcast_dimensions) != sorted(broadcast_dimensions):
        raise Unsupported("a broadcast that transposes")
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Labels, start_indices: Any, limit_indices: Any, strides: Any) -> Labels:
    parts = tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    return np.asarray(x[parts])


def _reshape(x: Labels, new_sizes: Any, dimensions: Any, **_: Any) -> Labels:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _pad(x: Labels, filler: Labels, padding_config: Any) -> Labels:
    if any(min(low, high) < 0 or between for low, high, between in padding_config):
        raise Unsupported("padding that cuts, or lies between entries")
    return np.pad(x, [ends[:2] for ends in padding_config], constant_values=filler)


# Each gives an array, or a list of them.
REARRANGING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": _reshape,
    "pad": _pad,
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "tile": lambda x, reps: np.tile(x, reps),
    "concatenate": lambda *x, dimension: np.concatenate(x, dimension),
    "stack": lambda *x, axis: np.stack(x, axis),
    "unstack": lambda x, axis: list(map(np.asarray, np.moveaxis(x, axis, 0))),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
}

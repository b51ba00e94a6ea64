"""Small arrays, whose every entry is a value of its own in the program.

Such an array is held as a NumPy array of the same shape, with a label for each entry: which value
it is, and which lane of it. NumPy can then slice, stack and transpose it at no cost to the program,
and an operation that would mix two lanes is noticed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxhmm._jax.simd.program import Program, Unsupported, Value, constant

Labels = np.ndarray

_MOST_VECTORS = 512  # in one array; more would take too long to compile
MOST_NUMBERS = 64  # the same without vectors, where XLA's code gains by those across the states


def without_repeats(labels: Labels) -> Labels:
    """With size 1 along the axes that were broadcast."""
    return labels[(*(slice(None) if stride else slice(1) for stride in labels.strides), ...)]


class Registers:
    """A label is (value's number) * (lanes + 1) + (lane + 1, or 0 if all lanes share it)."""

    def __init__(self, program: Program) -> None:
        self._lanes = program.lanes
        self.most_values = _MOST_VECTORS if program.width >= 4 else MOST_NUMBERS
        self._values: list[Value] = []
        self._numbers: dict[Value, int] = {}

    def _number(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._values)
            self._values.append(value)
        return self._numbers[value]

    def check_size(self, labels: Any) -> None:
        if labels.size > self.most_values * self._lanes:
            raise Unsupported("a large array outside a loop")

    def labels(self, values: list[Value], shape: tuple[int, ...]) -> Labels:
        """From the values in row-major order. Vectors lie along the last axis."""
        labels = np.array(list(map(self._number, values)), np.int64) * (self._lanes + 1)
        if values and values[0].varies:
            labels = labels[:, None] + np.arange(1, self._lanes + 1)
        return labels.reshape(shape)

    def of_constant(self, array: Any, dtype: np.dtype) -> Labels:
        array = np.asarray(array)
        self.check_size(array)
        return self.labels([constant(x, dtype) for x in array.ravel()], array.shape)

    def values(self, labels: Labels, has_lanes: bool) -> list[Value]:
        """The inverse of `labels`. With `has_lanes`, there is one value for each row of lanes."""
        self.check_size(labels)
        numbers, lanes = np.divmod(
            labels.reshape(-1, self._lanes if has_lanes else 1), self._lanes + 1
        )
        own_lanes = np.arange(1, self._lanes + 1) if has_lanes else 0
        if (numbers != numbers[:, :1]).any() or ((lanes != 0) & (lanes != own_lanes)).any():
            raise Unsupported("an array whose lanes are not along its last axis")
        return [self._values[number] for number in numbers[:, 0]]

    def elementwise(self, operation: Callable[[list[Value]], Value], *arrays: Labels) -> Labels:
        """Write the operation once for each distinct set of operands."""
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        operands = np.broadcast_arrays(*map(without_repeats, arrays))
        self.check_size(operands[0])
        numbers, lanes = np.divmod(np.stack(operands).reshape(len(arrays), -1), self._lanes + 1)
        lane = lanes.max(0)
        if ((lanes != 0) & (lanes != lane)).any():
            raise Unsupported("an operation across lanes")
        keys = np.ravel_multi_index(tuple(numbers), [len(self._values)] * len(arrays))
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        if len(firsts) > self.most_values:
            raise Unsupported("a large array outside a loop")
        results = [operation([self._values[x] for x in numbers[:, i]]) for i in firsts]
        labels = np.array(list(map(self._number, results)), np.int64)[which] * (self._lanes + 1)
        lane *= np.array([x.varies for x in results], bool)[which]  # x**0 is shared
        return np.broadcast_to((labels + lane).reshape(operands[0].shape), shape)

"""Arrays that stay in memory: a kernel's arguments and results, and what its loops carry."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxhmm._jax.simd.instructions import instruction
from jaxhmm._jax.simd.program import INDEX, Program, Unsupported, Value, constant
from jaxhmm._jax.simd.registers import Labels, Registers, without_repeats

_BYTE = np.dtype(np.uint8)
_MOST_ON_THE_STACK = 2**14  # bytes for one array
_LINE = 64  # bytes


@dataclass(eq=False)
class Place:
    """Room for `count` values. Its address is settled last, once it is known if it is a result.

    Attributes:
        name: Of its address. `NAME.row` is the type whose size is the distance between two values.
        dtype: Of a number.
        count: Of its values.
        has_lanes: Whether each value is a vector.
        depth: That of the loop which may overwrite it, or None for an argument or a result.
        version: It counts the writes, so that no array is read after it was overwritten.
        array: The number of the kernel's argument or result that it is, if any.
        is_filled_by_index: Whether a part of it was ever written at a traced index.
    """

    name: str
    dtype: np.dtype
    count: int
    has_lanes: bool
    depth: int | None
    version: int = 0
    array: int | None = None
    is_filled_by_index: bool = False


class Stored(NamedTuple):
    """An array that a `Place` held at that version."""

    place: Place
    version: int
    shape: tuple[int, ...]

    @property
    def value_axes(self) -> tuple[int, ...]:
        """The shape without the lanes."""
        return self.shape[:-1] if self.place.has_lanes else self.shape


AnyArray = Labels | Stored


class Memory:
    """Reads and writes. Every index is clamped as in JAX, so that none leaves its array."""

    def __init__(self, program: Program, registers: Registers) -> None:
        self.program = program
        self.registers = registers
        self.depth = 0  # of the loop that is being written
        self._places: list[Place] = []
        self._arguments: dict[Place, list[Value]] = {}  # with their values, once loaded

    def has_lanes(self, shape: tuple[int, ...]) -> bool:
        return self.program.lanes > 1 and shape[-1:] == (self.program.lanes,)

    def new(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        has_lanes = self.has_lanes(shape)
        count = math.prod(shape[:-1] if has_lanes else shape)
        place = Place(self.program.new_name(), dtype, count, has_lanes, self.depth)
        self._places.append(place)
        return Stored(place, 0, shape)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        """Room that a loop is to fill. Nothing is written into it first."""
        stored = self.new(shape, dtype)
        stored.place.is_filled_by_index = True
        return stored

    def argument(self, number: int, shape: tuple[int, ...], dtype: np.dtype) -> Stored:
        stored = self.new(shape, dtype)
        stored.place.array = number
        stored.place.depth = None
        self._arguments[stored.place] = []
        return stored

    def make_result(self, number: int, array: AnyArray, dtype: np.dtype) -> None:
        place = self.writable(array, dtype).place
        place.array = number
        place.depth = None

    def writable(self, array: AnyArray, dtype: np.dtype) -> Stored:
        """The array in a place that may be overwritten: its own if it has one, or a copy."""
        if isinstance(array, Stored) and array.place.depth == self.depth:
            _check_current(array)
            return array
        copy = self.new(array.shape, dtype)
        self.write(copy, array)
        return copy

    def overwritten(self, array: Stored) -> Stored:
        array.place.version += 1
        return array._replace(version=array.place.version)

    def read(self, array: AnyArray) -> Labels:
        if not isinstance(array, Stored):
            return array
        _check_current(array)
        place = array.place
        if place.count > self.registers.most_values:
            raise Unsupported("a large array outside a loop")
        if place not in self._arguments:
            values = [self._load(place, str(i)) for i in range(place.count)]
            return self.registers.labels(values, array.shape)
        if not self._arguments[place]:  # loaded once, before any loop
            with self.program.writing_to(self.program.opening):
                self._arguments[place] = [self._load(place, str(i)) for i in range(place.count)]
        return self.registers.labels(self._arguments[place], array.shape)

    def write(self, target: Stored, array: AnyArray) -> None:
        """The whole of it."""
        program, place = self.program, target.place
        if isinstance(array, Stored) and place.count > self.registers.most_values:
            _check_current(array)
            with program.counting(place.count) as index:
                self._store(place, index, self._load(array.place, index))
            return
        labels = self.read(array)
        if target.value_axes and len(without_repeats(labels)) == 1 and len(labels) > 16:
            row = self.registers.values(labels[0], place.has_lanes)
            with program.counting(len(labels)) as turn:
                first = program.assign(f"mul nsw i64 {turn}, {len(row)}")
                for i, value in enumerate(row):
                    self._store(place, program.assign(f"add nsw i64 {first}, {i}"), value)
            return
        for i, value in enumerate(self.registers.values(labels, place.has_lanes)):
            self._store(place, str(i), value)

    def read_part(self, array: Stored, starts: list[Value], shape: tuple[int, ...]) -> Labels:
        _check_current(array)
        # Neighbouring numbers of an array without lanes can be the lanes of a single vector.
        is_one_vector = self.program.width == self.program.lanes
        is_window = is_one_vector and self.has_lanes(shape) and not array.place.has_lanes
        indices = self._indices(array, starts, shape)[:: self.program.lanes if is_window else 1]
        values = [self._load(array.place, x, is_window) for x in indices]
        return self.registers.labels(values, shape)

    def read_rows_by_lane(self, table: Stored, rows: Labels) -> Labels:
        """table[rows[lane], ..., lane]. The table's last axis may also have size 1."""
        _check_current(table)
        program, place = self.program, table.place
        if place.dtype.kind != "f" or not self.has_lanes(rows.shape):
            raise Unsupported("a look-up of this kind")
        row = self._clamped(self.registers.values(rows, True)[0], table.shape[0] - 1)
        columns = place.count // table.shape[0]
        first = instruction(program, "mul", [row, constant(columns, INDEX)])
        lane = program.lane_numbers() if place.has_lanes else constant(0, INDEX)
        indices = f"{program.typed(program.as_vector(first))}, i32 0, {program.typed(lane)}"
        values = []
        for column in range(columns):
            start = self._address(place, str(column))
            each = program.assign(f"getelementptr {place.name}.row, ptr {start}, {indices}")
            values.append(program.gathered(each, place.dtype))
        return self.registers.labels(values, (*table.shape[1:-1], program.lanes))

    def _clamped(self, index: Value, highest: int) -> Value:
        index = instruction(self.program, "max", [self._as(index, INDEX), constant(0, INDEX)])
        return instruction(self.program, "min", [index, constant(highest, INDEX)])

    def write_part(self, array: Stored, starts: list[Value], part: Labels) -> Stored:
        values = self.registers.values(part, array.place.has_lanes)
        for index, value in zip(self._indices(array, starts, part.shape), values, strict=True):
            self._store(array.place, index, value)
        array.place.is_filled_by_index = True
        return self.overwritten(array)

    def _indices(self, array: Stored, starts: list[Value], shape: tuple[int, ...]) -> list[str]:
        """Of the values of a part, in row-major order."""
        program, axes = self.program, array.value_axes
        if array.place.has_lanes and shape[-1] != program.lanes:
            raise Unsupported("a part of the lanes")
        shape = shape[: len(axes)]
        if math.prod(shape) > self.registers.most_values:
            raise Unsupported("a large part of an array")
        strides = [math.prod(axes[axis + 1 :]) for axis in range(len(axes))]
        first = "0"
        for start, size, whole, stride in zip(starts, shape, axes, strides, strict=False):
            if size < whole:
                start = self._clamped(start, whole - size)
                offset = program.assign(f"mul nsw i64 {start.name}, {stride}")
                first = program.assign(f"add nsw i64 {first}, {offset}")
        offsets = (np.dot(x, strides) for x in itertools.product(*map(range, shape)))
        return [program.assign(f"add nsw i64 {first}, {int(x)}") for x in offsets]

    def _address(self, place: Place, index: str) -> str:
        return self.program.assign(f"getelementptr {place.name}.row, ptr {place.name}, i64 {index}")

    def _as(self, value: Value, dtype: np.dtype) -> Value:
        return instruction(self.program, "convert_element_type", [value], new_dtype=dtype)

    def _load(self, place: Place, index: str, is_window: bool = False) -> Value:
        is_vector = place.has_lanes or is_window
        dtype = in_memory(place.dtype)
        kind = self.program.type_of(dtype, is_vector)
        name = self.program.assign(
            f"load {kind}, ptr {self._address(place, index)}, align {dtype.itemsize}"
        )
        return self._as(Value(name, dtype, is_vector), place.dtype)

    def _store(self, place: Place, index: str, value: Value) -> None:
        value = self.program.as_vector(value) if place.has_lanes else value
        value = self._as(value, in_memory(place.dtype))
        address = f"ptr {self._address(place, index)}, align {value.dtype.itemsize}"
        self.program.write(f"store {self.program.typed(value)}, {address}")

    def settle(self, scratch: int) -> int:
        """Give every place its address. The large ones lie in the array numbered `scratch`.

        Returns:
            The bytes that this array needs.
        """
        program = self.program
        addresses = []
        used = 0
        for place in self._places:
            dtype = in_memory(place.dtype)
            stride = program.width if place.has_lanes else 1
            size = place.count * stride * dtype.itemsize
            if place.array is not None:
                stride = program.lanes if place.has_lanes else 1
                first = "%first_lane" if place.has_lanes else 0
                start = f"{program.type_of(dtype, False)}, ptr %array{place.array}, i64 {first}"
                addresses.append(f"{place.name} = getelementptr {start}")
            elif size <= _MOST_ON_THE_STACK:
                room = f"[{place.count} x {program.type_of(dtype, place.has_lanes)}]"
                program.setup.append(f"{place.name} = alloca {room}, align {_LINE}")
            else:
                start = f"i8, ptr %array{scratch}, i64 {used}"
                addresses.append(f"{place.name} = getelementptr {start}")
                used += -(-size // _LINE) * _LINE
            row = f"[{stride} x {program.type_of(dtype, False)}]"
            program.declarations.add(f"{place.name}.row = type {{{row}}}")
        program.opening[:0] = addresses
        return used


def in_memory(dtype: Any) -> np.dtype:
    return _BYTE if dtype == np.bool_ else dtype


def _check_current(array: Stored) -> None:
    if array.version != array.place.version:
        raise Unsupported("an array that is read after it was overwritten")

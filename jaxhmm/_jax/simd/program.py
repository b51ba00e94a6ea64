"""The text of an LLVM function, as it is written line by line."""

import contextlib
import functools
import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Unsupported(Exception):
    """The traced function does something that has no translation, so XLA must compile it."""


class Value(NamedTuple):
    """A number that all lanes share or, if it `varies`, a vector with one for each lane."""

    name: str
    dtype: np.dtype
    varies: bool = False


class Kernel(NamedTuple):
    """An LLVM function of the addresses of its arguments, its results and its scratch space."""

    text: str
    scratch_bytes: int


INDEX = np.dtype(np.int64)

_MOST_LINES = 20_000  # LLVM's time grows faster than their number


@functools.cache
def element_type(dtype: np.dtype) -> str:
    if dtype == np.bool_:
        return "i1"
    if dtype in (np.float32, np.float64):
        return "float" if dtype == np.float32 else "double"
    if dtype in (np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64):
        return f"i{8 * dtype.itemsize}"
    raise Unsupported(f"numbers of type {dtype}")


def constant(number: Any, dtype: np.dtype) -> Value:
    number = np.asarray(number).astype(dtype).item()
    if dtype.kind != "f":
        return Value(str(int(number)), dtype)
    number = np.nan if number != number else number  # LLVM refuses some kinds of NaN
    return Value("0x" + struct.pack(">d", number).hex(), dtype)


class Program:
    """A function that runs `lanes` lanes, a vector of `width` of them at a time.

    Attributes:
        setup: The lines that run once.
        opening: Those that run first for each vector. Its first lane is `%first_lane`.
        body: The rest.
        declarations: Of its types, and of the built-in functions that it calls.
    """

    def __init__(self, lanes: int, width: int) -> None:
        self.lanes = lanes
        self.width = width
        self.setup: list[str] = []
        self.opening: list[str] = []
        self.body: list[str] = []
        self.declarations: set[str] = set()
        self._lines = self.body
        self._known: dict[str, str] = {}
        self._numbers = itertools.count()

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def write(self, line: str) -> None:
        if len(self.body) > _MOST_LINES:
            raise Unsupported("too many operations")
        self._lines.append(line)

    def assign(self, expression: str) -> str:
        """The name of its result. Within a stretch without branches, arithmetic is written once."""
        if expression in self._known:
            return self._known[expression]
        name = self.new_name()
        self.write(f"{name} = {expression}")
        if not expression.startswith("load") and "@llvm.masked.gather" not in expression:
            self._known[expression] = name
        return name

    def _begin(self, label: str) -> None:
        self.write(f"{label[1:]}:")
        self._known = {}

    @contextlib.contextmanager
    def writing_to(self, lines: list[str]) -> Iterator[None]:
        previous = self._lines, self._known
        self._lines, self._known = lines, {}
        try:
            yield
        finally:
            self._lines, self._known = previous

    def type_of(self, dtype: np.dtype, varies: bool) -> str:
        element = element_type(dtype)
        return f"<{self.width} x {element}>" if varies else element

    def typed(self, value: Value) -> str:
        return f"{self.type_of(value.dtype, value.varies)} {value.name}"

    def as_vector(self, value: Value) -> Value:
        if value.varies:
            return value
        vector = self.type_of(value.dtype, True)
        if not value.name.startswith("%"):
            return Value(f"splat ({self.typed(value)})", value.dtype, True)
        first = self.assign(f"insertelement {vector} poison, {self.typed(value)}, i32 0")
        everywhere = f"<{self.width} x i32> zeroinitializer"
        name = self.assign(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")
        return Value(name, value.dtype, True)

    def call(self, function: str, *arguments: Value, is_reduction: bool = False) -> Value:
        """One of LLVM's built-in functions, whose result is of its first argument's type."""
        _, dtype, varies = arguments[0]
        suffix = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else element_type(dtype)
        name = f"@llvm.{function}.{f'v{self.width}' if varies else ''}{suffix}"
        varies &= not is_reduction
        result = self.type_of(dtype, varies)
        types = ", ".join(self.type_of(x.dtype, x.varies) for x in arguments)
        self.declarations.add(f"declare {result} {name}({types})")
        given = ", ".join(map(self.typed, arguments))
        return Value(self.assign(f"call {result} {name}({given})"), dtype, varies)

    def lane_numbers(self) -> Value:
        """Within the vector."""
        return Value(f"<{', '.join(f'i64 {i}' for i in range(self.width))}>", INDEX, True)

    def gathered(self, addresses: str, dtype: np.dtype) -> Value:
        """A vector of the floats at a vector of addresses."""
        vector = self.type_of(dtype, True)
        pointers, mask = f"<{self.width} x ptr>", f"<{self.width} x i1>"
        name = f"@llvm.masked.gather.v{self.width}f{8 * dtype.itemsize}.v{self.width}p0"
        self.declarations.add(f"declare {vector} {name}({pointers}, i32, {mask}, {vector})")
        given = f"{pointers} {addresses}, i32 4, {mask} splat (i1 1), {vector} poison"
        return Value(self.assign(f"call {vector} {name}({given})"), dtype, True)

    @contextlib.contextmanager
    def loop(self) -> Iterator[str]:
        """Repeats what is written inside it. Gives the label of its end, for `leave_unless`."""
        start, end = self.new_name(), self.new_name()
        self.write(f"br label {start}")
        self._begin(start)
        yield end
        self.write(f"br label {start}")
        self._begin(end)

    def leave_unless(self, condition: str, end: str) -> None:
        onward = self.new_name()
        self.write(f"br i1 {condition}, label {onward}, label {end}")
        self._begin(onward)

    @contextlib.contextmanager
    def only_if(self, condition: str) -> Iterator[None]:
        end = self.new_name()
        self.leave_unless(condition, end)
        yield
        self.write(f"br label {end}")
        self._begin(end)

    @contextlib.contextmanager
    def counting(self, count: int) -> Iterator[str]:
        """A loop of `count` turns. Gives the number of the turn."""
        counter = self.new_name()
        self.setup.append(f"{counter} = alloca i64")
        self.write(f"store i64 0, ptr {counter}")
        with self.loop() as end:
            turn = self.assign(f"load i64, ptr {counter}")
            self.leave_unless(self.assign(f"icmp slt i64 {turn}, {count}"), end)
            yield turn
            self.write(f"store i64 {self.assign(f'add nsw i64 {turn}, 1')}, ptr {counter}")

    def text(self, arrays: int) -> str:
        """The function `@kernel`, which takes the addresses `%array0`, `%array1` and so on."""
        parameters = ", ".join(f"ptr %array{i}" for i in range(arrays))
        lines = [
            *sorted(self.declarations),
            f"define internal void @kernel({parameters}) noinline alignstack(64) {{",
            "start:",
            *self.setup,
            "br label %vector",
            "vector:",
            "%first_lane = phi i64 [0, %start], [%next_lane, %vector_done]",
            *self.opening,
            *self.body,
            "br label %vector_done",
            "vector_done:",
            f"%next_lane = add i64 %first_lane, {self.width}",
            f"%has_more = icmp slt i64 %next_lane, {self.lanes}",
            "br i1 %has_more, label %vector, label %done",
            "done:",
            "ret void",
            "}",
        ]
        return "\n".join(lines)

"""Transposing a matrix by shuffles of whole vectors. XLA's CPU code moves a number at a time."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import once
from jaxhmm._jax.simd.calling import as_kernel
from jaxhmm._jax.simd.instructions import instruction
from jaxhmm._jax.simd.memory import in_memory
from jaxhmm._jax.simd.program import INDEX, Kernel, Program, Unsupported, Value, constant

_BLOCK = 8  # rows and columns that are shuffled at once


def transposed(matrix: Array, shape: tuple[int, int], period: int = 1) -> Array:
    """`matrix.T`, cut or padded to a `shape`.

    Args:
        matrix: [row, column].
        shape: At least its columns, and at most its rows.
        period: Padding repeats this many last columns of the matrix, a whole number of times.
    """
    matrix = jnp.asarray(matrix)  # NumPy would do some of the work before it is traced

    def by_xla() -> Array:
        kept = matrix[: shape[1]]
        padding = jnp.tile(kept[:, -period:], (1, (shape[0] - kept.shape[1]) // period))
        return once(jnp.concatenate([kept, padding], 1).T.ravel()).reshape(shape)

    return as_kernel(by_xla, _Transposition(period))


@dataclass(frozen=True)
class _Transposition:
    period: int

    def __call__(self, jaxpr: Any) -> Kernel:
        ((_, columns),) = (x.aval.shape for x in jaxpr.invars)
        result = jaxpr.outvars[0].aval
        padded_columns, rows = result.shape
        if min(rows, columns) < _BLOCK:
            raise Unsupported("a matrix too narrow to shuffle")
        program = Program(_BLOCK, _BLOCK)
        dtype = in_memory(result.dtype)
        source = _Matrix(program, "%array0", dtype, columns)
        target = _Matrix(program, "%array1", dtype, rows)

        # The shorter side is the inner loop, so that the lines that it touches stay in the cache.
        # Two blocks use up a line, which is evicted at once if rows are a power of two apart.
        outer, inner = sorted([rows, columns], reverse=True)
        with (
            program.counting(-(-outer // (2 * _BLOCK))) as pair,
            program.counting(-(-inner // _BLOCK)) as j,
            program.counting(2) as half,
        ):
            i = program.assign(f"add nsw i64 {program.assign(f'shl nsw i64 {pair}, 1')}, {half}")
            starts = [_start(program, i, outer), _start(program, j, inner)]
            row, column = starts if outer == rows else starts[::-1]
            block = [source.load(row, k, column) for k in range(_BLOCK)]
            for k, vector in enumerate(_transposed_block(program, source.vector, block)):
                target.store(column, k, row, vector)

        with (
            program.counting(padded_columns - columns) as extra,
            program.counting(-(-rows // _BLOCK)) as j,
        ):
            row = _start(program, j, rows)
            target.store(extra, columns, row, target.load(extra, columns - self.period, row))
        return Kernel(program.text(3), 0)


def _start(program: Program, block: str, size: int) -> str:
    """The last block overlaps the one before it, unless the size is a multiple of a block."""
    first = Value(program.assign(f"mul nsw i64 {block}, {_BLOCK}"), INDEX)
    return instruction(program, "min", [first, constant(size - _BLOCK, INDEX)]).name


@dataclass(frozen=True)
class _Matrix:
    """Vectors of a row-major matrix, at row `first + below` from a column on."""

    program: Program
    address: str
    dtype: np.dtype
    columns: int

    @property
    def vector(self) -> str:
        return self.program.type_of(self.dtype, True)

    def _at(self, first: str, below: int, column: str) -> str:
        row = self.program.assign(f"add nsw i64 {first}, {below}")
        rows = f"[{self.columns} x {self.program.type_of(self.dtype, False)}]"
        entry = f"getelementptr {rows}, ptr {self.address}, i64 {row}, i64 {column}"
        return f"ptr {self.program.assign(entry)}, align {self.dtype.itemsize}"

    def load(self, first: str, below: int, column: str) -> str:
        return self.program.assign(f"load {self.vector}, {self._at(first, below, column)}")

    def store(self, first: str, below: int, column: str, vector: str) -> None:
        self.program.write(f"store {self.vector} {vector}, {self._at(first, below, column)}")


def _transposed_block(program: Program, vector: str, rows: list[str]) -> list[str]:
    """Each round swaps one bit of the row's number with the same bit of the column's."""

    def shuffled(upper: str, lower: str, picks: list[int]) -> str:
        mask = f"<{_BLOCK} x i32> <{', '.join(f'i32 {x}' for x in picks)}>"
        return program.assign(f"shufflevector {vector} {upper}, {vector} {lower}, {mask}")

    rows = list(rows)
    for bit in (4, 2, 1):
        stays_above = [_BLOCK + k - bit if k & bit else k for k in range(_BLOCK)]
        goes_below = [x + bit for x in stays_above]
        for above in (k for k in range(_BLOCK) if not k & bit):
            pair = rows[above], rows[above + bit]
            rows[above] = shuffled(*pair, stays_above)
            rows[above + bit] = shuffled(*pair, goes_below)
    return rows

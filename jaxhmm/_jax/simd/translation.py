"""From a traced function of lanes to the text of an LLVM function."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxhmm._jax.simd import instructions
from jaxhmm._jax.simd.memory import AnyArray, Memory, Stored
from jaxhmm._jax.simd.program import Kernel, Program, Unsupported, Value
from jaxhmm._jax.simd.rearranging import REARRANGING
from jaxhmm._jax.simd.registers import Labels, Registers

_UNCHANGED = {"copy", "stop_gradient", "optimization_barrier", "xla_metadata_value"}
_CALLS = {
    "jit": "jaxpr",
    "kernel": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_REDUCTIONS = {f"reduce_{name}": name for name in ("max", "min", "and", "or")} | {
    "reduce_sum": "add"
}


def translated(jaxpr: Any, lanes: int, width: int) -> Kernel:
    """The function, as it runs on `width` of its lanes at a time.

    Args:
        jaxpr: It has no constants. Arrays whose last axis has size `lanes` differ by lane.
        lanes: A multiple of `width`.
        width: The lanes in a vector.

    Raises:
        Unsupported: If it mixes lanes, or has an operation without a translation.
    """
    program = Program(lanes, width)
    translator = _Translator(program)
    memory = translator.memory
    arguments = [memory.argument(i, x.aval.shape, _dtype(x)) for i, x in enumerate(jaxpr.invars)]
    results = translator.run(jaxpr, arguments)
    for i, (result, variable) in enumerate(zip(results, jaxpr.outvars, strict=True)):
        memory.make_result(len(arguments) + i, result, _dtype(variable))
    scratch = len(arguments) + len(results)
    scratch_bytes = memory.settle(scratch)
    return Kernel(program.text(scratch + 1), scratch_bytes)


def _dtype(variable: Any) -> np.dtype:
    if not isinstance(variable.aval.dtype, np.dtype):
        raise Unsupported(f"an array of {variable.aval.dtype}")
    return variable.aval.dtype


class _Translator:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.registers = Registers(program)
        self.memory = Memory(program, self.registers)

    def run(self, traced: Any, arguments: Sequence[AnyArray]) -> list[AnyArray]:
        """Write a jaxpr's operations, and give its results."""
        jaxpr = getattr(traced, "jaxpr", traced)
        arrays: dict[Any, AnyArray] = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True):
            if isinstance(value, jax.core.Tracer):
                raise Unsupported("a traced constant")
            arrays[variable] = self.registers.of_constant(value, _dtype(variable))

        def array_of(x: Any) -> AnyArray:
            if isinstance(x, Literal):
                return self.registers.of_constant(x.val, _dtype(x))
            return arrays[x]

        for equation in jaxpr.eqns:
            results = self._applied(equation, list(map(array_of, equation.invars)))
            results = results if isinstance(results, list) else [results]
            arrays.update(zip(equation.outvars, results, strict=True))
        return list(map(array_of, jaxpr.outvars))

    def _applied(self, equation: JaxprEqn, arrays: list[AnyArray]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        if name in _UNCHANGED:
            return arrays
        if name == "jit" and parameters["name"] == "rows_by_lane":
            table = self._stored(arrays[0], equation.invars[0])
            return self.memory.read_rows_by_lane(table, self.memory.read(arrays[1]))
        if name in _CALLS:
            return self.run(parameters[_CALLS[name]], arrays)
        if name in ("while", "scan"):
            return (self._while if name == "while" else self._scan)(equation, arrays)
        if name == "cond":
            return self._cond(equation, arrays)
        if name == "empty":
            return self.memory.empty(parameters["shape"], _dtype(equation.outvars[0]))
        if name in ("dynamic_slice", "dynamic_update_slice"):
            return self._at_an_index(equation, arrays)
        if name == "reshape" and self._is_reshaped_in_place(equation, arrays[0]):
            return arrays[0]._replace(shape=parameters["new_sizes"])  # type: ignore[union-attr]
        return self._in_registers(equation, list(map(self.memory.read, arrays)))

    def _is_reshaped_in_place(self, equation: JaxprEqn, array: AnyArray) -> bool:
        if not isinstance(array, Stored) or equation.params["dimensions"] is not None:
            return False
        return self.memory.has_lanes(equation.params["new_sizes"]) == array.place.has_lanes

    def _in_registers(self, equation: JaxprEqn, arrays: list[Labels]) -> Any:
        name, parameters = equation.primitive.name, equation.params
        result: Any = equation.outvars[0].aval
        if name in REARRANGING:
            if name != "broadcast_in_dim":  # which takes no room
                self.registers.check_size(result)
            return REARRANGING[name](*arrays, **parameters)
        if name in instructions.NAMES:
            return self._elementwise(name, *arrays, **parameters)
        if name in _REDUCTIONS:
            return self._reduced(_REDUCTIONS[name], arrays[0], parameters["axes"])
        if name == "iota":
            self.registers.check_size(result)
            counts = np.indices(result.shape)[parameters["dimension"]]
            return self.registers.of_constant(counts, result.dtype)
        raise Unsupported(name)

    def _elementwise(self, name: str, *arrays: Labels, **parameters: Any) -> Labels:
        def operation(operands: list[Value]) -> Value:
            return instructions.instruction(self.program, name, operands, **parameters)

        return self.registers.elementwise(operation, *arrays)

    def _reduced(self, name: str, array: Labels, axes: tuple[int, ...]) -> Labels:
        self.registers.check_size(array)
        if not array.size:
            raise Unsupported("a reduction of nothing")
        is_whole = len(axes) == array.ndim and self.memory.has_lanes(array.shape)
        if is_whole and name in ("and", "or"):
            # No lane's results depend on the others, so a vector may loop and branch by itself.
            (vector,) = self.registers.values(self._reduced(name, array, axes[:-1]), True)
            vector = self.program.as_vector(vector)
            found = self.program.call(f"vector.reduce.{name}", vector, is_reduction=True)
            return self.registers.labels([found], ())
        moved = np.moveaxis(array, axes, range(len(axes)))
        terms = moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])
        return functools.reduce(functools.partial(self._elementwise, name), map(np.asarray, terms))

    def _number(self, array: AnyArray) -> Value:
        return self.registers.values(self.memory.read(array), has_lanes=False)[0]

    def _stored(self, array: AnyArray, variable: Any) -> Stored:
        if isinstance(array, Stored):
            return array
        return self.memory.writable(array, _dtype(variable))

    def _at_an_index(self, equation: JaxprEqn, arrays: list[AnyArray]) -> AnyArray:
        memory, variable = self.memory, equation.invars[0]
        if equation.primitive.name == "dynamic_slice":
            whole = self._stored(arrays[0], variable)
            starts = list(map(self._number, arrays[1:]))
            return memory.read_part(whole, starts, equation.params["slice_sizes"])
        part = memory.read(arrays[1])
        starts = list(map(self._number, arrays[2:]))
        return memory.write_part(memory.writable(arrays[0], _dtype(variable)), starts, part)

    def _stays_in_memory(self, array: Stored) -> bool:
        return array.place.is_filled_by_index or array.place.count > self.registers.most_values

    def _carried(self, arrays: Sequence[AnyArray], variables: Sequence[Any]) -> list[Stored]:
        """A loop's own places. LLVM turns those that have no traced index into registers."""
        memory = self.memory
        carried = []
        for array, variable in zip(arrays, variables, strict=True):
            if isinstance(array, Stored) and not self._stays_in_memory(array):
                copy = memory.new(array.shape, array.place.dtype)
                memory.write(copy, array)
                array = copy
            carried.append(memory.overwritten(memory.writable(array, _dtype(variable))))
        return carried

    @contextlib.contextmanager
    def _inside_a_loop(self, own: list[Stored]) -> Iterator[None]:
        """There only its `own` places can be overwritten, since the next turn reads the others."""

        def move(levels: int) -> None:
            self.memory.depth += levels
            for array in own:
                array.place.depth = self.memory.depth

        move(1)
        yield
        move(-1)

    def _carry_on(self, carried: list[Stored], results: Sequence[AnyArray]) -> None:
        """All are read before any is written, since a loop may swap two of them."""
        changed = [
            (own, self.memory.read(result))
            for own, result in zip(carried, results, strict=True)
            if not (isinstance(result, Stored) and result == _latest(own))
        ]
        for own, labels in changed:
            self.memory.write(own, labels)

    def _after_a_loop(self, carried: list[Stored]) -> list[AnyArray]:
        latest = [self.memory.overwritten(x) for x in carried]
        return [x if self._stays_in_memory(x) else self.memory.read(x) for x in latest]

    def _while(self, equation: JaxprEqn, arrays: list[AnyArray]) -> list[AnyArray]:
        parameters = equation.params
        of_test = parameters["cond_nconsts"]
        fixed = of_test + parameters["body_nconsts"]
        carried = self._carried(arrays[fixed:], equation.outvars)
        with self._inside_a_loop(carried), self.program.loop() as end:
            (goes_on,) = self.run(parameters["cond_jaxpr"], [*arrays[:of_test], *carried])
            if goes_on.shape:
                raise Unsupported("a loop under vmap")
            self.program.leave_unless(self._number(goes_on).name, end)
            results = self.run(parameters["body_jaxpr"], [*arrays[of_test:fixed], *carried])
            self._carry_on(carried, results)
        return self._after_a_loop(carried)

    def _cond(self, equation: JaxprEqn, arrays: list[AnyArray]) -> list[AnyArray]:
        """For its places, a branch is a loop that runs once or not at all."""
        index, *operands = arrays
        variables: list[Any] = equation.outvars
        results = [self.memory.new(x.aval.shape, _dtype(x)) for x in variables]
        chosen = self._number(index)
        for number, branch in enumerate(equation.params["branches"]):
            is_taken = self.program.assign(f"icmp eq {self.program.typed(chosen)}, {number}")
            with self._inside_a_loop(results), self.program.only_if(is_taken):
                self._carry_on(results, self.run(branch, operands))
        return self._after_a_loop(results)

    def _scan(self, equation: JaxprEqn, arrays: list[AnyArray]) -> list[AnyArray]:
        """Only as `fori_loop` makes it: with no arrays that it scans over, or stacks."""
        body = equation.params["jaxpr"]
        inside = [*body.in_avals, *body.out_avals]
        outside: list[Any] = [*equation.invars, *equation.outvars]
        if any(x.shape != y.aval.shape for x, y in zip(inside, outside, strict=True)):
            raise Unsupported("a scan over arrays")
        fixed = len(arrays) - len(equation.outvars)
        carried = self._carried(arrays[fixed:], equation.outvars)
        with self._inside_a_loop(carried), self.program.counting(equation.params["length"]):
            self._carry_on(carried, self.run(body, [*arrays[:fixed], *carried]))
        return self._after_a_loop(carried)


def _latest(array: Stored) -> Stored:
    return array._replace(version=array.place.version)

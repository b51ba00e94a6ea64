"""JAX's elementwise operations as LLVM instructions, with the results that XLA gives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxhmm._jax.simd.elementary import FROM_ARITHMETIC
from jaxhmm._jax.simd.program import Program, Unsupported, Value, constant

_BOOL = np.dtype(bool)

# By the kind of number: float, signed, unsigned or boolean. "contract" allows a fused multiply-add.
_BINARY = {
    "add": {"f": "fadd contract", "i": "add", "u": "add"},
    "add_any": {"f": "fadd contract"},
    "sub": {"f": "fsub contract", "i": "sub", "u": "sub"},
    "mul": {"f": "fmul contract", "i": "mul", "u": "mul"},
    "div": {"f": "fdiv", "i": "sdiv", "u": "udiv"},
    "rem": {"i": "srem", "u": "urem"},
    "and": dict.fromkeys("iub", "and"),
    "or": dict.fromkeys("iub", "or"),
    "xor": dict.fromkeys("iub", "xor"),
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_BUILT_IN = {
    "floor": {"f": "floor"},
    "sqrt": {"f": "sqrt"},
}


def instruction(program: Program, name: str, operands: list[Value], **parameters: Any) -> Value:
    """Write one operation on numbers or vectors.

    Args:
        program: Where it is written.
        name: That of a JAX primitive.
        operands: Its inputs.
        **parameters: Those of the primitive.
    """
    if parameters.pop("out_dtype", None) is not None:
        raise Unsupported("a product of another type")
    parameters.pop("accuracy", None)
    if name in FROM_ARITHMETIC:
        dtypes = tuple(x.dtype for x in operands)
        return _written_out(program, _traced(name, dtypes, *parameters.items()), operands)
    if name == "add" and (zero := constant(0, operands[0].dtype)) in operands:
        return operands[operands[0] == zero]  # as in XLA; LLVM would keep it for the sake of -0
    if any(x.varies for x in operands):
        # A condition that all lanes share becomes a branch, which skips the case not taken.
        kept = operands[: name == "select_n"]
        operands = kept + list(map(program.as_vector, operands[len(kept) :]))
    first = operands[0]
    if name in _BINARY:
        return _binary(program, name, *operands)
    if name in _COMPARISONS:
        return _compared(program, name, *operands)
    if name in _SHIFTS:
        return _shifted(program, name, *operands)
    if name in _BUILT_IN:
        return program.call(_for_kind(_BUILT_IN, name, first), first)
    if name in _OTHERS:
        return _OTHERS[name](program, *operands, **parameters)
    raise Unsupported(name)


@functools.cache
def _traced(name: str, dtypes: tuple[np.dtype, ...], *parameters: tuple[str, Any]) -> Any:
    function = functools.partial(FROM_ARITHMETIC[name], **dict(parameters))
    with jax.enable_x64(max(x.itemsize for x in dtypes) == 8), jax.disable_jit():
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct((), x) for x in dtypes)).jaxpr


def _written_out(program: Program, jaxpr: Any, operands: list[Value]) -> Value:
    """A traced function of single numbers."""
    values = dict(zip(jaxpr.invars, operands, strict=True))

    def value_of(x: Any) -> Value:
        dtype = x.aval.dtype
        return constant(x.val, dtype) if isinstance(x, Literal) else values[x]

    for equation in jaxpr.eqns:
        inputs = list(map(value_of, equation.invars))
        result = instruction(program, equation.primitive.name, inputs, **equation.params)
        values[equation.outvars[0]] = result
    return value_of(jaxpr.outvars[0])


def _for_kind(table: dict[str, dict[str, str]], name: str, x: Value) -> str:
    if x.dtype.kind not in table[name]:
        raise Unsupported(f"{name} of {x.dtype}")
    return table[name][x.dtype.kind]


def _with_number(program: Program, name: str, x: Value, number: Any) -> Value:
    return instruction(program, name, [x, constant(number, x.dtype)])


def _binary(program: Program, name: str, x: Value, y: Value) -> Value:
    if name in ("div", "rem") and x.dtype.kind != "f":
        return _divided(program, name, x, y)
    operation = _for_kind(_BINARY, name, x)
    return x._replace(name=program.assign(f"{operation} {program.typed(x)}, {y.name}"))


def _divided(program: Program, name: str, x: Value, y: Value) -> Value:
    """Of integers. XLA has results for a divisor of 0 or -1, where the processor may stop."""
    is_zero = _with_number(program, "eq", y, 0)
    is_minus_one = constant(False, _BOOL)
    if x.dtype.kind == "i":
        is_minus_one = _with_number(program, "eq", y, -1)
    is_unsafe = instruction(program, "or", [is_zero, is_minus_one])
    divisor = instruction(program, "select_n", [is_unsafe, y, constant(1, y.dtype)])
    operation = _for_kind(_BINARY, name, x)
    result = x._replace(name=program.assign(f"{operation} {program.typed(x)}, {divisor.name}"))
    if name == "rem":
        return instruction(program, "select_n", [is_zero, result, x])
    result = instruction(program, "select_n", [is_minus_one, result, _negative(program, x)])
    return instruction(program, "select_n", [is_zero, result, constant(-1, x.dtype)])


def _compared(program: Program, name: str, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        test = "fcmp une" if name == "ne" else f"fcmp o{name}"  # with a NaN, only "ne" is true
    elif name in ("eq", "ne"):
        test = f"icmp {name}"
    else:
        test = f"icmp {'s' if x.dtype.kind == 'i' else 'u'}{name}"
    return Value(program.assign(f"{test} {program.typed(x)}, {y.name}"), _BOOL, x.varies)


def _shifted(program: Program, name: str, x: Value, count: Value) -> Value:
    """LLVM leaves a shift by all the bits or more undefined."""
    bits = 8 * x.dtype.itemsize
    unsigned = count._replace(dtype=np.dtype(f"uint{bits}"))
    is_inside = _with_number(program, "lt", unsigned, bits)
    shifted = x._replace(name=program.assign(f"{_SHIFTS[name]} {program.typed(x)}, {count.name}"))
    beyond = constant(0, x.dtype)
    if name == "shift_right_arithmetic":
        signed = x._replace(dtype=np.dtype(f"int{bits}"))
        is_negative = _with_number(program, "lt", signed, 0)
        beyond = instruction(program, "select_n", [is_negative, beyond, constant(-1, x.dtype)])
    return instruction(program, "select_n", [is_inside, beyond, shifted])


def _select(program: Program, condition: Value, *cases: Value) -> Value:
    if condition.dtype != _BOOL or len(cases) != 2:
        raise Unsupported("a choice by a number")
    given = ", ".join(map(program.typed, (condition, cases[1], cases[0])))
    return cases[0]._replace(name=program.assign(f"select {given}"))


def _extreme(comparison: str) -> Callable[..., Value]:
    def extreme(program: Program, x: Value, y: Value) -> Value:
        best = _select(program, _compared(program, comparison, x, y), y, x)
        if x.dtype.kind != "f":
            return best
        return _select(program, _compared(program, "ne", x, x), best, x)  # a NaN in either wins

    return extreme


def _negative(program: Program, x: Value) -> Value:
    if x.dtype.kind == "f":
        return x._replace(name=program.assign(f"fneg {program.typed(x)}"))
    return instruction(program, "sub", [constant(0, x.dtype), x])


def _absolute(program: Program, x: Value) -> Value:
    if x.dtype.kind == "f":
        return program.call("fabs", x)
    return _select(program, _with_number(program, "lt", x, 0), x, _negative(program, x))


def _set_bits(program: Program, x: Value) -> Value:
    """By byte, and then one product adds the bytes up. With AVX2 that beats LLVM's own way."""
    size = x.dtype.itemsize
    if not x.varies or size != 4:
        return program.call("ctpop", x)
    count = size * program.width
    in_bytes = f"<{count} x i8>"
    program.declarations.add(f"declare {in_bytes} @llvm.ctpop.v{count}i8({in_bytes})")
    name = program.assign(f"bitcast {program.typed(x)} to {in_bytes}")
    name = program.assign(f"call {in_bytes} @llvm.ctpop.v{count}i8({in_bytes} {name})")
    name = program.assign(f"bitcast {in_bytes} {name} to {program.type_of(x.dtype, True)}")
    summed = _with_number(program, "mul", x._replace(name=name), 0x01010101)
    return _with_number(program, "shift_right_logical", summed, 24)


def _is_finite(program: Program, x: Value) -> Value:
    return _with_number(program, "lt", program.call("fabs", x), np.inf)


def _rounded(program: Program, x: Value, rounding_method: lax.RoundingMethod) -> Value:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return program.call("rint" if to_even else "round", x)


def _cast(program: Program, operation: str, x: Value, dtype: np.dtype) -> Value:
    name = program.assign(f"{operation} {program.typed(x)} to {program.type_of(dtype, x.varies)}")
    return Value(name, dtype, x.varies)


def _same_bits(program: Program, x: Value, new_dtype: np.dtype) -> Value:
    if new_dtype.itemsize != x.dtype.itemsize:
        raise Unsupported("bits of another size")
    return _cast(program, "bitcast", x, new_dtype)


def _converted(program: Program, x: Value, new_dtype: np.dtype, **_: Any) -> Value:
    old, new = x.dtype, np.dtype(new_dtype)
    if old == new:
        return x
    if new == _BOOL:
        return _with_number(program, "ne", x, 0)
    if old.kind == "f" and new.kind == "f":
        return _cast(program, "fpext" if new.itemsize > old.itemsize else "fptrunc", x, new)
    if old.kind == "f":  # LLVM leaves it undefined out of range
        raise Unsupported("a float as an integer")
    if new.kind == "f":
        return _cast(program, "sitofp" if old.kind == "i" else "uitofp", x, new)
    if old == _BOOL or new.itemsize > old.itemsize:
        return _cast(program, "sext" if old.kind == "i" else "zext", x, new)
    if new.itemsize == old.itemsize:
        return x._replace(dtype=new)
    return _cast(program, "trunc", _fenced(program, x) if x.varies else x, new)


def _fenced(program: Program, x: Value) -> Value:
    """Or LLVM would narrow all that leads to it, and pack each comparison into bytes by itself."""
    as_float = _same_bits(program, x, np.dtype(f"float{8 * x.dtype.itemsize}"))
    return _same_bits(program, program.call("arithmetic.fence", as_float), x.dtype)


_OTHERS: dict[str, Callable[..., Value]] = {
    "select_n": _select,
    "max": _extreme("gt"),
    "min": _extreme("lt"),
    "neg": _negative,
    "abs": _absolute,
    "population_count": _set_bits,
    "not": lambda program, x: _with_number(program, "xor", x, -1),
    "is_finite": _is_finite,
    "round": _rounded,
    "bitcast_convert_type": _same_bits,
    "convert_element_type": _converted,
}

NAMES = frozenset({*_BINARY, *_COMPARISONS, *_SHIFTS, *_BUILT_IN, *_OTHERS, *FROM_ARITHMETIC})

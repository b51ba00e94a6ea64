"""Arithmetic on columns: the tree of listed operations, and its value."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jaxhmm.errors import InputError, listed, suggestion

Get = Callable[[str, int], Any]  # (column, lag) -> [step] numbers or codes, NaN where missing
Levels = Mapping[str, tuple[int | str, ...]]  # the categories of each categorical column

# By the name in a formula: the function of NumPy and JAX, and its number of arguments.
FUNCTIONS = {
    **{x: (x, 1) for x in ("abs", "ceil", "cos", "exp", "expm1", "floor", "log", "log10")},
    **{x: (x, 1) for x in ("log1p", "log2", "sign", "sin", "sqrt", "tan", "tanh")},
    "pmax": ("maximum", 2),
    "pmin": ("minimum", 2),
}
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True)
class Column:
    name: str
    lag: int = 0

    @property
    def label(self) -> str:
        if self.lag > 1:
            return f"lag({self.name}, {self.lag})"
        return f"lag({self.name})" if self.lag else self.name


@dataclass(frozen=True)
class Operation:
    function: str  # its name in NumPy and JAX
    arguments: tuple["Expression", ...]


@dataclass(frozen=True)
class HasLabel:
    """1 where a categorical column has this label, and 0 elsewhere."""

    column: Column
    label: str


Expression = Column | Operation | HasLabel | float


def columns_in(expression: Expression) -> Iterator[Column]:
    if isinstance(expression, Column):
        yield expression
    elif isinstance(expression, HasLabel):
        yield expression.column
    elif isinstance(expression, Operation):
        for argument in expression.arguments:
            yield from columns_in(argument)


def value_of(expression: Expression, get: Get, levels: Levels, xp: Any) -> Any:
    """[step] numbers. What it gives where a column is missing is undefined."""
    if isinstance(expression, float):
        return expression
    if isinstance(expression, HasLabel):
        codes = get(expression.column.name, expression.column.lag)
        return 1.0 * (codes == _code_of(expression, levels))
    if isinstance(expression, Column):
        values = get(expression.name, expression.lag)
        if expression.name not in levels:
            return values
        numbers = xp.asarray(_as_numbers(expression.name, levels))
        return numbers[xp.nan_to_num(values).astype(int)]

    arguments = [value_of(x, get, levels, xp) for x in expression.arguments]
    result = getattr(xp, expression.function)(*arguments)
    if expression.function in COMPARISONS:  # which would hide an undefined argument
        return xp.where(xp.isnan(arguments[0]) | xp.isnan(arguments[1]), xp.nan, 1.0 * result)
    return result


def _code_of(test: HasLabel, levels: Levels) -> int:
    name = test.column.name
    if name not in levels:
        raise InputError(f"{name} holds numbers, so compare it with one, without quotation marks")
    labels = list(map(str, levels[name]))
    if test.label not in labels:
        raise InputError(
            f"{name} is never {test.label!r}{suggestion(test.label, labels)}. "
            f"Its categories are: {listed(labels, 20)}"
        )
    return labels.index(test.label)


def _as_numbers(name: str, levels: Levels) -> list[float]:
    try:
        return [float(str(label).replace(",", ".")) for label in levels[name]]
    except ValueError:
        raise InputError(
            f"{name} holds labels ({listed(levels[name], 3)}), which cannot be used as numbers"
        ) from None

"""One factor of a term, such as log(lag(x)) or bs(x, df=5), from its tokens.

Python's parser supplies the syntax tree, and sees no name or label of the user's. Only the nodes
that are listed here are accepted, and nothing is compiled.
"""

import ast
import re
from dataclasses import dataclass, field

from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.formulas.expressions import (
    FUNCTIONS,
    Column,
    Expression,
    HasLabel,
    Operation,
    columns_in,
)
from jaxhmm.model.formulas.tokens import BACKTICKS, MOST_DEPTH, Token

MOST_COLUMNS = 50
MOST_LAG = 1000
MOST_POWER = 20
MOST_DEGREE = 5

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
# The arguments after the first, of the functions that have settings.
_SETTINGS = {"I": (), "C": (), "lag": ("k",), "bs": ("df", "degree"), "cyclic": ("period",)}


@dataclass(frozen=True)
class Factor:
    """Lags are pushed down to the columns, so log(lag(x)) and lag(log(x)) are one factor.

    Attributes:
        kind: "plain" for a column, "number" for arithmetic, or else "C", "bs", "cyclic" or "ar".
        argument: What it is a function of.
        label: For the names of its columns.
        df: A spline's number of columns.
        degree: A spline's.
        period: A cycle's.
    """

    kind: str
    argument: Expression
    label: str = field(compare=False)
    df: int = 0
    degree: int = 0
    period: float = 0.0

    @property
    def variables(self) -> list[tuple[str, int]]:
        """The (column, lag) pairs that it reads."""
        return [(x.name, x.lag) for x in columns_in(self.argument)]


def parse_factor(tokens: list[Token]) -> Factor:
    """From the tokens of a name, or of a call with its parentheses."""
    if len(tokens) == 1:
        return Factor("plain", Column(tokens[0].text), tokens[0].text)
    words = [f"w{i}" if x.kind in ("name", "label") else x.text for i, x in enumerate(tokens)]
    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"the arguments of {tokens[0].text}() cannot be read. {BACKTICKS}"
        ) from None
    factor = _Reader(tokens).factor(tree)
    if not factor.variables:
        raise InputError(f"{factor.label} names no column")
    return factor


@dataclass(frozen=True)
class _Reader:
    tokens: list[Token]

    def factor(self, tree: ast.expr) -> Factor:
        node = tree
        lag = 0
        while self.function_of(node) == "lag":
            node, settings = self.arguments(node)
            lag += _whole("a lag", settings.get("k", 1), 1, MOST_LAG)
        kind = self.function_of(node)
        if kind not in ("C", "bs", "cyclic"):
            argument = self.expression(node, lag, 0)
            return Factor(
                "plain" if isinstance(node, ast.Name) else "number", argument, self.label(tree)
            )

        inner, settings = self.arguments(node)
        argument = self.expression(inner, lag, 0)
        if kind == "C":
            if not isinstance(argument, Column):
                raise InputError("C() takes a column or its lag. For a comparison, write I(x > 0)")
            return Factor(kind, argument, argument.label)
        if kind == "cyclic":
            if settings.get("period", 0) <= 0:
                raise InputError("cyclic() needs a period above 0, as in cyclic(hour, 24)")
            return Factor(kind, argument, self.label(tree), period=settings["period"])
        degree = _whole("a spline's degree", settings.get("degree", 3), 1, MOST_DEGREE)
        df = _whole("a spline's df", settings.get("df", degree), degree, MOST_COLUMNS)
        return Factor("bs", argument, self.label(tree), df, degree)

    def expression(self, node: ast.expr, lag: int, depth: int) -> Expression:
        if depth > MOST_DEPTH:
            raise InputError(f"it is nested more than {MOST_DEPTH} deep")
        if (number := _number(node)) is not None:
            return number
        match node:
            case ast.Name(word):
                return self.column(word, lag)
            case ast.Call():
                return self.call(node, lag, depth + 1)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Name(word)]) if (
                self.token(word).kind == "label"
            ):
                column = self.expression(left, lag, depth + 1)
                if not isinstance(column, Column):
                    raise InputError("only a column or its lag can be compared with a label")
                return Operation(
                    _OPERATORS[type(test)], (HasLabel(column, self.token(word).text), 1.0)
                )
            case ast.BinOp(_, ast.Pow(), power) if abs(_number(power) or 0) > MOST_POWER:
                raise InputError(f"a power may be at most {MOST_POWER}")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self.operation(_OPERATORS[type(operator)], [left, right], lag, depth + 1)
            case ast.Compare(left, [test], [right]):
                return self.operation(_OPERATORS[type(test)], [left, right], lag, depth + 1)
            case ast.UnaryOp(sign, operand):
                return self.operation(_OPERATORS[type(sign)], [operand], lag, depth + 1)
        raise InputError(
            "a function's argument may hold only columns, numbers, + - * / **, one comparison "
            "at a time, and other functions"
        )

    def operation(self, function: str, nodes: list[ast.expr], lag: int, depth: int) -> Operation:
        return Operation(function, tuple(self.expression(x, lag, depth) for x in nodes))

    def column(self, word: str, lag: int) -> Column:
        token = self.token(word)
        if token.kind == "label":
            raise InputError(
                f'quotation marks are for a label, as in I(group == "a"), but {token.text!r} '
                f"is not compared with a column. {BACKTICKS}"
            )
        return Column(token.text, _whole("a lag", lag, 0, MOST_LAG))

    def call(self, node: ast.Call, lag: int, depth: int) -> Expression:
        name = self.function_of(node)
        if name in FUNCTIONS:
            function, count = FUNCTIONS[name]
            if len(node.args) != count or node.keywords:
                raise InputError(f"{name}() takes {'one argument' if count == 1 else 'two'}")
            return self.operation(function, node.args, lag, depth)
        if name in ("I", "lag"):
            inner, settings = self.arguments(node)
            further = _whole("a lag", settings.get("k", 1), 1, MOST_LAG) if name == "lag" else 0
            return self.expression(inner, lag + further, depth)
        if name == "ar":
            raise InputError(
                "ar() is a term by itself, with its order, as in ar(2) or shared(ar(2))"
            )
        if name == "shared":
            raise InputError("shared() goes around a whole term, as in shared(log(x))")
        if name in _SETTINGS:
            raise InputError(f"{name}() makes columns of its own, so only lag() can go around it")
        known = sorted([*FUNCTIONS, *_SETTINGS, "shared"], key=str.casefold)
        raise InputError(
            f"{name} is not a function{suggestion(name, known)}. "
            f"The functions are: {listed(known, 40)}"
        )

    def function_of(self, node: ast.expr) -> str:
        """The name of the function, or nothing if the node is not a call."""
        if not isinstance(node, ast.Call):
            return ""
        if not isinstance(node.func, ast.Name):
            raise InputError("a ( follows something that is not a function. Is a * missing?")
        return self.token(node.func.id).text

    def arguments(self, node: ast.expr) -> tuple[ast.expr, dict[str, float]]:
        """A call's first argument, and its settings by name."""
        assert isinstance(node, ast.Call)
        function = self.function_of(node)
        names = _SETTINGS[function]
        given = list(zip(names, node.args[1:], strict=False))
        given += [(self.token(x.arg).text if x.arg else "", x.value) for x in node.keywords]
        settings = {name: x for name, value in given if (x := _number(value)) is not None}
        is_complete = len(settings) == len(node.args) - 1 + len(node.keywords)
        if not node.args or not is_complete or settings.keys() - set(names):
            numbers = f", and then a number for {' and for '.join(names)}" if names else ""
            raise InputError(f"{function}() takes one column or expression{numbers}")
        return node.args[0], settings

    def token(self, word: str) -> Token:
        return self.tokens[int(word[1:])]

    def label(self, tree: ast.expr) -> str:
        """The factor with its spaces in the usual places."""

        def restored(word: re.Match[str]) -> str:
            token = self.token(word[0])
            return f'"{token.text}"' if token.kind == "label" else token.text

        return re.sub(r"w\d+", restored, ast.unparse(tree).replace(" ** ", "**"))


def _number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int() | float() as value):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -float(value)
    return None


def _whole(what: str, value: float, least: int, most: int) -> int:
    if value % 1 or not least <= value <= most:
        raise InputError(
            f"{what} is {value:g}, but must be a whole number from {max(least, 1)} to {most:,}"
        )
    return int(value)

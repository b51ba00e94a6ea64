"""A formula together with what it learnt from the data, so that any table is encoded alike."""

import dataclasses
import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.model.formulas import splines
from jaxhmm.model.formulas.contrasts import Product, products_of
from jaxhmm.model.formulas.expressions import Column, Get, Levels, value_of
from jaxhmm.model.formulas.factors import Factor
from jaxhmm.model.formulas.independence import check_independent, scale_of
from jaxhmm.model.formulas.parsing import Formula, naming_formula, parse_formula

_TARGET = re.compile(r"transition|initial|stays\.(mean|size)|emission(\.outcomes\[\d+\])?\.\w+")


@dataclass(frozen=True)
class Design:
    """The columns that act on one of a model's arrays. The intercept is not among them.

    Attributes:
        text: The formula.
        target: The array as Python reaches it in an `HMM`, such as "emission.outcomes[1].mean".
        is_implied: Whether all of it came from `covariate` or `multilevel`, and none was typed.
        levels: Each categorical column that it reads, with its categories.
        knots: Of each spline, with the two ends of its range.
        centre: [column] raw values at the reference point.
        scale: [column] raw change that is one unit in `matrix`.
    """

    text: str
    target: str
    is_implied: bool = False
    levels: tuple[tuple[str, tuple[int | str, ...]], ...] = ()
    knots: tuple[tuple[float, ...], ...] = ()
    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        sizes = [x.df - x.degree + 2 for x in self._splines]
        with naming_formula(self.text):
            numbers = [*self.centre, *self.scale, *(x for knots in self.knots for x in knots)]
            is_sound = (
                _TARGET.fullmatch(self.target)
                and len(self.centre) == len(self.scale) == len(self._products)
                and all(map(math.isfinite, numbers))
                and all(x > 0 for x in self.scale)
                and list(map(len, self.knots)) == sizes
                and all(list(x) == sorted(x) for x in self.knots)
            )
            if not is_sound:
                raise InputError("the target, knots, centres or scales do not suit the terms")

    @classmethod
    def unscaled(
        cls,
        text: str,
        target: str,
        get: Get,
        levels: Levels,
        is_implied: bool = False,
        like: Sequence["Design"] = (),
    ) -> "Design":
        """A design whose `matrix` gives the raw columns.

        Args:
            text: The formula.
            target: The array that it acts on.
            get: The data, as for `matrix`. The knots of splines are its quantiles.
            levels: The categories of each categorical column.
            is_implied: Whether it came from `covariate` or `multilevel`.
            like: A spline that one of these has too takes its knots, and so has the same columns.
        """
        given = {x.label: at for own in like for x, at in zip(own._splines, own.knots, strict=True)}
        formula = parse_formula(text)
        own = {name: tuple(levels[name]) for name, _ in formula.variables if name in levels}
        knots = []
        with naming_formula(text), np.errstate(all="ignore"):
            count = len(products_of(formula.terms, own))
            for factor in formula.factors:
                if factor.kind in ("number", "bs", "cyclic"):  # this also refuses labels in sums
                    values = value_of(factor.argument, get, own, np)
                if factor.kind == "bs":
                    present = values[_is_present(factor.variables, get, np)]
                    knots.append(given.get(factor.label) or _knots(factor, present))
        pairs = tuple(own.items())
        return cls(text, target, is_implied, pairs, tuple(knots), (0.0,) * count, (1.0,) * count)

    def standardised(self, raw: np.ndarray, reference: Mapping[str, float]) -> "Design":
        """An unscaled design with its centres and scales.

        Args:
            raw: [step, column] from `matrix`, at the steps where the terms can act.
            reference: Each column's number, or its category's code, at the reference point.

        Raises:
            InputError: If a term is constant, or follows from the others.
        """
        if not self.names:
            return self
        centre = self.matrix(lambda name, lag: np.array([float(reference[name])]))[0]
        with naming_formula(self.text):
            scale = np.array([scale_of(*x) for x in zip(self.names, raw.T, strict=True)])
            read = [set(self.variables_of(i)) for i in range(len(self.names))]
            is_derived = [own <= set().union(*read[:i]) for i, own in enumerate(read)]
            check_independent(self.names, (raw - raw.mean(0)) / scale, is_derived)
            if not np.isfinite(centre).all():
                raise InputError(
                    f"{self.names[np.isfinite(centre).argmin()]} is not finite where its columns "
                    "are at their means. Give it a column of its own in the table"
                )
        return dataclasses.replace(self, centre=tuple(centre.tolist()), scale=tuple(scale.tolist()))

    @cached_property
    def formula(self) -> Formula:
        return parse_formula(self.text)

    @property
    def has_offsets(self) -> bool:
        """Whether it has (1 | id)."""
        return self.formula.subject is not None

    @property
    def names(self) -> tuple[str, ...]:
        """[column], such as "x", "g = b" or "cyclic(hour, 24)[sin]"."""
        return tuple(x.name for x in self._products)

    @property
    def shared(self) -> tuple[bool, ...]:
        """[column]: whether all states have one coefficient."""
        return tuple(x.is_shared for x in self._products)

    @property
    def ar_lags(self) -> tuple[int, ...]:
        """[column]: the lag of one that ar() made, and 0 for any other."""
        factors = [x.parts[0][0] for x in self._products]
        return tuple(x.variables[0][1] if x.kind == "ar" else 0 for x in factors)

    def presence(self, get: Get, xp: Any = np) -> Any:
        """[step, column]: whether it has a value.

        A row has all or none. But with ar() each column stands alone, since the mean of a step
        that has no earlier values is still needed at the next.
        """
        needs = [self.variables] * len(self.names)
        if any(self.ar_lags):
            needs = [self.variables_of(i) for i in range(len(self.names))]
        masks = {x: _is_present(x, get, xp) for x in needs}
        return xp.stack([masks[x] for x in needs], -1)

    @property
    def variables(self) -> tuple[tuple[str, int], ...]:
        """The (column, lag) pairs that `matrix` asks for."""
        return self.formula.variables

    def variables_of(self, column: int) -> tuple[tuple[str, int], ...]:
        """The (column, lag) pairs that one of its own columns is made from."""
        parts = self._products[column].parts
        return tuple(dict.fromkeys(x for factor, _ in parts for x in factor.variables))

    def matrix(self, get: Get, xp: Any = np, steps: int = 1) -> Any:
        """The standardised columns, (raw - centre) / scale.

        Args:
            get: From a column's name and a lag to its [step] numbers, or its categories' codes,
                with NaN where they are missing. Any other shape will do in place of [step].
            xp: `numpy`, or `jax.numpy` for tracing.
            steps: The number of rows, if the design has no columns to tell it.

        Returns:
            [step, column], with NaN where `presence` is false.
        """
        if not self._products:
            return xp.zeros((steps, 0))
        factors = dict.fromkeys(factor for x in self._products for factor, _ in x.parts)
        with np.errstate(all="ignore"):
            own = {factor: self._columns_of(factor, get, xp) for factor in factors}
            raw = [
                functools.reduce(operator.mul, [own[factor][i] for factor, i in x.parts])
                for x in self._products
            ]
            result = (xp.stack(raw, -1) - xp.asarray(self.centre)) / xp.asarray(self.scale)
        return xp.where(self.presence(get, xp), result, xp.nan)

    def beyond_splines(self, get: Get) -> list[tuple[str, float, float, np.ndarray]]:
        """For each spline: its name, its fitted range, and [step] whether a value is outside."""
        found = []
        for factor, (low, *_, high) in zip(self._splines, self.knots, strict=True):
            with np.errstate(all="ignore"):
                values = value_of(factor.argument, get, dict(self.levels), np)
            found.append((factor.label, low, high, (values < low) | (values > high)))
        return found

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Design":
        """The text is parsed and checked again, as if it had been typed."""
        try:
            return cls(
                text=str(stored["text"]),
                target=str(stored["target"]),
                is_implied=bool(stored["is_implied"]),
                levels=tuple((str(name), tuple(labels)) for name, labels in stored["levels"]),
                knots=tuple(tuple(map(float, knots)) for knots in stored["knots"]),
                centre=tuple(map(float, stored["centre"])),
                scale=tuple(map(float, stored["scale"])),
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError("a stored formula is damaged") from None

    @cached_property
    def _products(self) -> tuple[Product, ...]:
        return products_of(self.formula.terms, dict(self.levels))

    @property
    def _splines(self) -> list[Factor]:
        return [x for x in self.formula.factors if x.kind == "bs"]

    def _columns_of(self, factor: Factor, get: Get, xp: Any) -> list[Any]:
        levels = dict(self.levels)
        if factor.kind == "C":
            assert isinstance(factor.argument, Column)
            codes = get(factor.argument.name, factor.argument.lag)
            return [1.0 * (codes == code) for code in range(len(levels[factor.argument.name]))]
        values = value_of(factor.argument, get, levels, xp)
        if factor.kind == "bs":
            return splines.basis(values, self.knots[self._splines.index(factor)], factor.degree, xp)
        if factor.kind == "cyclic":
            angle = 2 * math.pi * (values % factor.period) / factor.period
            # Otherwise, what rounding leaves of sin(pi) would be scaled up to a real column.
            return [xp.where(abs(x) < 1e-14, 0.0, x) for x in (xp.sin(angle), xp.cos(angle))]
        return [values]


def _is_present(variables: Sequence[tuple[str, int]], get: Get, xp: Any) -> Any:
    """[step]: whether none of the variables is missing."""
    return functools.reduce(operator.and_, [~xp.isnan(get(*x)) for x in variables])


def _knots(factor: Factor, values: np.ndarray) -> tuple[float, ...]:
    values = values[np.isfinite(values)]
    if (count := len(np.unique(values))) <= factor.df:
        raise InputError(
            f"{factor.label} needs more than {factor.df} different values, but has {count}"
        )
    return splines.knots_for(values, factor.df, factor.degree)

"""The terms that a formula adds to a parameter's link, with their values.

Their arrays begin with the axes [state, entry]. An entry is the state moved to, a category, or
the parameter's one number.
"""

import abc
from typing import Any

import equinox as eqx
from jax import Array

from jaxhmm._jax.indexing import rows_by_index
from jaxhmm.model.parameters import Parameterised, parameter
from jaxhmm.model.transforms import Constraint


class LinkTerm(Parameterised):
    """What is added to the link of one of a model's arrays at each step.

    Attributes:
        target: The array as Python reaches it, such as "initial" or "emission.mean".
    """

    target: str = eqx.field(static=True)

    @abc.abstractmethod
    def shift(self, covariates: Any) -> Any:
        """[time, state, entry], from the data's [time, column] covariates. NumPy stays NumPy."""

    @property
    @abc.abstractmethod
    def columns_needed(self) -> int:
        """The fewest columns that the covariates can have."""

    @property
    def order(self) -> int:
        """How many earlier states it depends on."""
        return 0


class Slopes(LinkTerm):
    """A regression on some neighbouring columns of the covariates.

    Attributes:
        first: The first of those columns.
        coefficients: [state, entry, column].
    """

    first: int = eqx.field(static=True)
    coefficients: Array = parameter(Constraint.REAL, axes=3)

    @property
    def columns_needed(self) -> int:
        return self.first + self.coefficients.shape[-1]

    def shift(self, covariates: Any) -> Any:
        own = covariates[:, self.first : self.columns_needed].astype(self.coefficients.dtype)
        # Column by column, so that XLA fuses it with what follows.
        return sum(own[:, i, None, None] * self.coefficients[..., i] for i in range(own.shape[1]))


class AutoregressiveSlopes(Slopes):
    """Slopes of which some are on the outcome's earlier deviations from its mean.

    Attributes:
        lags: For each column: how many steps earlier that deviation is, or 0 for any other term.
        centres: Those by which the columns were standardised.
        scales: Likewise.
    """

    lags: tuple[int, ...] = eqx.field(static=True, default=())
    centres: tuple[float, ...] = eqx.field(static=True, default=())
    scales: tuple[float, ...] = eqx.field(static=True, default=())

    @property
    def order(self) -> int:
        return max(self.lags)


class GivenShift(LinkTerm):
    """A shift that has been worked out already.

    Attributes:
        values: [time, state, entry].
    """

    values: Array = parameter(Constraint.REAL, axes=3)

    @property
    def columns_needed(self) -> int:
        return 0

    def shift(self, covariates: Any) -> Any:
        return self.values


class Offsets(LinkTerm):
    """A normal offset for each subject. The covariates' last column has each step's subject.

    Attributes:
        values: [state, entry, subject].
        sd: [state, entry] between subjects. It is 0 for an entry that has no offsets.
    """

    values: Array = parameter(Constraint.REAL, axes=3)
    sd: Array = parameter(Constraint.NONNEGATIVE, axes=2)

    @property
    def columns_needed(self) -> int:
        return 1

    def shift(self, covariates: Any) -> Any:
        return rows_by_index(self.values.transpose(2, 0, 1), covariates[:, -1].astype("int32"))

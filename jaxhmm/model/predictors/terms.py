"""Any parameter is link⁻¹(intercept + terms). A plain one has no terms."""

from typing import Any, ClassVar, NamedTuple, TypeVar

import equinox as eqx

from jaxhmm.model.parameters import Parameter


class Term(eqx.Module):
    """What a predictor adds to a parameter's link. It holds its covariates and its prior.

    Attributes:
        by_subject: Whether each sequence gets its own value of the parameter.
    """

    by_subject: ClassVar[bool] = False

    def check(self, model: Any, parameter: Parameter) -> None:
        """Refuse a model whose `parameter` cannot have this term."""


Kind = TypeVar("Kind", bound=Term)


class Predictor(NamedTuple):
    """One of a model's arrays, which is the intercept, and the terms that act on it."""

    parameter: Parameter
    terms: tuple[Term, ...]

    def term(self, kind: type[Kind]) -> Kind | None:
        return next((term for term in self.terms if isinstance(term, kind)), None)

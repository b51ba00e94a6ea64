"""An offset for each subject, drawn from a group distribution (as in mHMMbayes)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.matrices import inverse, product, times_matrix
from jaxhmm.errors import InputError
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.predictors.terms import Term

MOST_CATEGORIES = 64  # each row has a dense covariance matrix


class SubjectOffsets(Term):
    """Each subject's links are normal, around a regression on the subject's covariates."""

    by_subject: ClassVar[bool] = True

    design: Any  # [subject, 1 + covariate]
    prior: GroupPrior

    def check(self, model: HMM, parameter: Parameter) -> None:
        name = parameter.name
        value = parameter.value
        if len(self.design) < 2:
            raise InputError("a multilevel model needs at least 2 subjects, each with a sequence")
        if model.effects is not None:
            raise InputError("a multilevel model cannot have covariates that vary in time")
        if model.columns_needed:
            raise InputError(
                f"the subjects of this {type(model).__name__} need jaxhmm.fit, with (1 | id) in a "
                "formula"
            )
        if not model.chain.tied.trivial:
            raise InputError("a multilevel model cannot have copies")
        if value.shape[-1] > MOST_CATEGORIES:
            raise InputError(
                f"{name} has {value.shape[-1]} columns, above the multilevel limit of "
                f"{MOST_CATEGORIES}"
            )
        if parameter.transform.has_zeros and is_concrete(value) and np.min(np.asarray(value)) <= 0:
            raise InputError(f"{name} has a zero, which has no logarithm for subjects to differ in")


class Group(NamedTuple):
    """A subject's row, on the link scale, is Normal(its design @ coefficients, covariance)."""

    coefficients: Array  # [row, 1 + covariate, coordinate]
    covariance: Array  # [row, coordinate, coordinate]

    @classmethod
    def around(cls, links: Array, sd: Array, terms: int) -> "Group":
        """With no effects and no correlations, from [row, coordinate] links and sds."""
        coefficients = jnp.pad(links[:, None], [(0, 0), (0, terms - 1), (0, 0)])
        return cls(coefficients, sd[..., None] ** 2 * jnp.eye(links.shape[1], dtype=links.dtype))

    def means(self, design: Array) -> Array:
        """[subject, row, coordinate]."""
        return product(design, self.coefficients).swapaxes(0, 1)

    def log_density(self, design: Array) -> Callable[[Array], Array]:
        """From the subjects' links to [subject, row] log densities, up to a constant."""
        means = self.means(design)
        precision = inverse(self.covariance)
        return lambda x: -(times_matrix(x - means, precision) * (x - means)).sum(-1) / 2


def varying(model: HMM) -> list[Parameter]:
    """The parameters that can differ between subjects. They are the model's first arrays."""
    return [p for p in parameters_of(model) if p.name.startswith(BLOCKS)]


def to_rows(parameter: Parameter, value: Any) -> Any:
    """A value of `parameter` as [..., row, coordinate] links. Each state's vector is a row.

    The states' rates, means or sds together are one, so that a subject can be high in all of them.
    """
    links = parameter.transform.to_link(value)
    return links if parameter.axes == 2 else links[..., None, :]


def from_rows(parameter: Parameter, rows: Any) -> Any:
    return parameter.transform.from_link(rows if parameter.axes == 2 else rows[..., 0, :])


def links_of(model: HMM) -> list[Array]:
    return [to_rows(p, p.value) for p in varying(model)]


def with_links(model: HMM, links: list[Any]) -> HMM:
    """A given initial distribution is the same for every subject, and for the group."""
    values = list(map(from_rows, varying(model), links))
    if model.initial is not None:
        values.append(model.initial + 0 * values[0][..., 0])
    return with_values(model, values)

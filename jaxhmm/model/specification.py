"""What is to be fitted: a model's form, the terms of its predictors, and its prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.predictors.step_covariates import StepCovariates
from jaxhmm.model.predictors.subject_offsets import SubjectOffsets, varying
from jaxhmm.model.predictors.terms import Predictor, Term
from jaxhmm.model.prior import Prior


@dataclass(frozen=True)
class Part:
    """The transitions, one outcome, the initial distribution, or the states' labels as a whole.

    Attributes:
        block: "transition", "emission", "initial", "labels", or "all" for the whole model.
        places: Its arrays, among those of `parameters_of(model)`.
        outcome: Its place among the outcomes, if it is one.
    """

    block: str
    places: range
    outcome: int = 0

    def family(self, model: HMM) -> Any:
        return outcomes_of(model.emission)[self.outcome]

    def replaced(self, model: HMM, arrays: Any) -> HMM:
        """The model with the leaves of `arrays` as this part's."""
        leaves = jax.tree.leaves(model)
        for place, new in zip(self.places, jax.tree.leaves(arrays), strict=True):
            leaves[place] = new.astype(leaves[place].dtype)
        return with_values(model, leaves)


class Specification(eqx.Module):
    """Its arrays may have a leading axis, as in a flat batch.

    Attributes:
        model: Gives the shapes, the structural zeros and any fixed initial distribution, and is
            the first start.
        prior: None for maximum likelihood.
        terms: Those of each parameter that has any, by its name.
        constraints: The entries that are fixed or shared. None if there are only zeros.
    """

    model: HMM
    prior: Prior | None
    terms: dict[str, tuple[Term, ...]]
    constraints: Constraints | None = None

    @classmethod
    def of(cls, model: HMM, prior: Prior | None) -> "Specification":
        return cls(
            model, prior, {} if model.effects is None else {"transition": (StepCovariates(),)}
        )

    def with_term(self, name: str, term: Term) -> "Specification":
        term.check(self.model, next(p for p in parameters_of(self.model) if p.name == name))
        terms = self.terms | {name: (*self.terms.get(name, ()), term)}
        return Specification(self.model, self.prior, terms, self.constraints)

    def with_subjects(
        self, subjects: int, covariates: Mapping[str, Any], prior: Any
    ) -> "Specification":
        """With an offset for each subject in every transition and emission.

        Args:
            subjects: How many there are.
            covariates: [subject, covariate] values for "transition", for "emission", or for both.
            prior: A `GroupPrior`, or None for the default.
        """
        prior = GroupPrior() if prior is None else prior
        if not isinstance(prior, GroupPrior):
            raise InputError("the prior of a multilevel model must be a jaxhmm.GroupPrior")
        xp: Any = np if is_concrete(covariates) else jnp
        specification = self
        for p in varying(self.model):
            values = covariates.get(p.name.partition(".")[0], np.empty((subjects, 0)))
            design = xp.hstack([np.ones((subjects, 1)), values])
            specification = specification.with_term(p.name, SubjectOffsets(design, prior))
        return specification

    def with_model(self, model: HMM) -> "Specification":
        return Specification(model, self.prior, self.terms, self.constraints)

    @property
    def by_subject(self) -> bool:
        """Whether each sequence has parameters of its own."""
        return any(term.by_subject for terms in self.terms.values() for term in terms)

    @property
    def has_fixed_initial(self) -> bool:
        """Whether a sampler holds the initial distribution at its given value."""
        return self.model.initial is not None and (self.prior is None or self.prior.initial is None)

    def parts(self) -> list[Part]:
        """In the order in which a sweep updates them."""
        parts = [Part("transition", range(1))]
        first = 1
        for i, family in enumerate(outcomes_of(self.model.emission)):
            stop = first + len(jax.tree.leaves(family))
            parts.append(Part("emission", range(first, stop), i))
            first = stop
        if self.model.initial is not None:
            parts.append(Part("initial", range(first, first + 1)))
        return [*parts, Part("labels", range(first))]

    def predictors(self, part: Part) -> list[Predictor]:
        parameters = parameters_of(self.model)[part.places.start : part.places.stop]
        return [Predictor(p, self.terms.get(p.name, ())) for p in parameters]

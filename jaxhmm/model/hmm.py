"""The hidden Markov model."""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.modules import unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.conjugate import dirichlet_log_density
from jaxhmm.model.display import as_html
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.supplied import Supplied
from jaxhmm.model.parameters import Parameterised, parameter, parameters_of, required, with_values
from jaxhmm.model.predictors.link_terms import LinkTerm, Slopes
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.chain import MarkovChain, as_copies, check_chain_shapes
from jaxhmm.model.transitions.histories import ChainWithHistories
from jaxhmm.model.transitions.stays import Stays

BLOCKS = ("transition", "emission")
MOST_STATES = 64  # in a study, or a fit to a table


class HMM(Parameterised):
    """A hidden Markov model. All its arrays may share leading batch axes.

    Attributes:
        transition: [from, to] probabilities. Each row sums to 1.
        emission: A family, such as `Categorical(probs)`, with parameters for each state.
        initial: [state] probabilities. Without it, each sequence starts in the stationary
            distribution.
        copies: A whole number for each state. Above 1, it makes that state's stays negative
            binomial.
        effects: [from, to, covariate]: what a unit of a covariate adds to the log weight of a move.
            They belong to the data's first covariates.
        terms: What the formulas of a fit to a table add to the other links. `fit` makes them.

    Raises:
        InputError: If the shapes disagree, or a concrete value breaks its constraint.
    """

    transition: Array = parameter(Constraint.SIMPLEX, axes=2)
    emission: Emission = required()
    initial: Array | None = parameter(Constraint.SIMPLEX, default=None)
    copies: tuple[int, ...] | None = eqx.field(static=True, default=None, converter=as_copies)
    effects: Array | None = parameter(Constraint.REAL, axes=3, default=None)
    terms: tuple[LinkTerm, ...] = ()

    def __check_init__(self) -> None:
        check_chain_shapes(self.transition, self.initial, self.copies)
        if not isinstance(self.emission, Emission):
            raise InputError("emission must be a family, such as jaxhmm.Categorical(probs)")
        if self.effects is not None and self.effects.shape[:-1] != self.transition.shape:
            raise InputError(
                f"effects has shape {self.effects.shape}, but must be [from, to, covariate]"
            )
        leading = self.transition.shape[:-1]
        for name, value, _, axes, _ in parameters_of(self.emission):
            if value.ndim != len(leading) + axes - 1 or value.shape[: len(leading)] != leading:
                wanted = ", ".join([*map(str, leading)] + ["any"] * (axes - 1))
                raise InputError(
                    f"emission {name} has shape {value.shape}, but a transition matrix of shape "
                    f"{self.transition.shape} needs ({wanted})"
                )

    @property
    def states(self) -> int:
        """The number of states."""
        return self.transition.shape[-1]

    @property
    def chain(self) -> MarkovChain:
        """The hidden chain alone."""
        fields = {"transition": self.transition, "initial": self.initial, "copies": self.copies}
        if order := max((term.order for term in self.terms), default=0):
            return unchecked(ChainWithHistories, order=order, **fields)
        return unchecked(MarkovChain, **fields)

    @property
    def all_terms(self) -> tuple[LinkTerm, ...]:
        """Its `effects` as a term, and then its `terms`: in the order of their arrays."""
        if self.effects is None:
            return self.terms
        effects = unchecked(Slopes, target="transition", first=0, coefficients=self.effects)
        return (effects, *self.terms)

    def terms_on(self, prefix: str) -> list[LinkTerm]:
        return [term for term in self.all_terms if term.target.startswith(prefix)]

    # What a model in continuous time, or a semi-Markov one, does otherwise.

    @property
    def stay_distribution(self) -> Stays | None:
        """None if the stays have no parameters of their own, and follow from `transition`."""
        return None

    @property
    def columns_needed(self) -> int:
        """The fewest columns of covariates that its data can have."""
        return max((term.columns_needed for term in self.all_terms), default=0)

    def moves_from(self, matrices: Array, covariates: Array) -> Array:
        """The matrices over the copies, from `transition` or from its value at each step."""
        return self.chain.tied.expand(matrices)

    def possible_moves(self) -> np.ndarray:
        """[from, to]: whether one step can lead there, for a concrete model."""
        return np.asarray(self.transition) > 0

    def log_prior_of_moves(self, concentration: Array, first_guess: Any) -> Array:
        return dirichlet_log_density(concentration, self.transition)

    def replace(self, **fields: Any) -> "HMM":
        """A copy with other values for some of its fields.

        Args:
            **fields: The new values by name, such as `initial=[0.5, 0.5]`.

        Returns:
            The new model, checked as any other is.
        """
        current = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return type(self)(**current | fields)

    def _repr_html_(self) -> str | None:
        return as_html({"value": self})


@functools.singledispatch
def as_hmm(model: HMM | MarkovChain) -> HMM:
    """A bare chain becomes a model whose observations are [time, state] log-likelihoods."""
    if isinstance(model, MarkovChain):
        emission = Supplied(model.states)
        return unchecked(HMM, emission=emission, effects=None, terms=(), **vars(model))
    return model


def check_model(model: Any) -> None:
    if not isinstance(model, HMM):
        raise InputError(f"model must be a jaxhmm.HMM, not {type(model).__name__}")
    model.chain.check()


def in_one_precision(model: HMM, dtype: Any = None) -> HMM:
    """The model with every array in `dtype`, or in the widest type among them."""
    leaves = jax.tree.leaves(model)
    dtype = dtype or jnp.result_type(*leaves)
    same: HMM = with_values(model, [jnp.asarray(leaf, dtype) for leaf in leaves])
    return same

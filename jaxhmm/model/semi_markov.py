"""A hidden semi-Markov model: its stays have a distribution with parameters of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.supplied import Supplied
from jaxhmm.model.hmm import HMM, as_hmm
from jaxhmm.model.parameters import (
    Parameterised,
    parameter,
    parameters_of,
    required,
    whole_number,
    with_values,
)
from jaxhmm.model.predictors.by_step import shifted_arrays
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.ages import SemiMarkovChain
from jaxhmm.model.transitions.stay_error import error_of_sequences
from jaxhmm.model.transitions.stays import Stays


class _FirstFields(Parameterised):
    """As the last base class, it puts `stays` before the terms, which must be the last arrays."""

    transition: Array = parameter(Constraint.SIMPLEX, axes=2)
    emission: Emission = required()
    stays: Stays = required()


class SemiMarkovHMM(HMM, _FirstFields):
    """A hidden semi-Markov model. All its arrays may share leading batch axes.

    Attributes:
        transition: [from, to] probabilities of the state that follows a stay. The diagonal is 0.
        emission: A family, such as `Categorical(probs)`, with parameters for each state.
        stays: `PoissonStays` or `NegativeBinomialStays`.
        initial: [state] probabilities, for a sequence that begins with a new stay. Without it,
            each sequence starts in the stationary distribution, some way into a stay.
        copies: It must be None.
        effects: [from, to, covariate]: what a unit of a covariate adds to the log weight of a move.
            They belong to the data's first covariates.
        terms: What the formulas of a fit to a table add to the other links. `fit` makes them.

    Raises:
        InputError: If the shapes disagree, or a concrete value breaks its constraint.
    """

    def __check_init__(self) -> None:
        if not isinstance(self.stays, Stays):
            raise InputError(
                "stays must be jaxhmm.PoissonStays(mean) or "
                "jaxhmm.NegativeBinomialStays(mean, size)"
            )
        if self.stays.mean.shape != self.transition.shape[:-1]:
            raise InputError(
                f"stays.mean has shape {self.stays.mean.shape}, but transition needs "
                f"{self.transition.shape[:-1]}"
            )
        if self.copies is not None:
            raise InputError("copies and stays both say how long a stay lasts. Give one of them")
        if is_concrete(self.transition):
            repeats = np.diagonal(np.asarray(self.transition), 0, -2, -1)
            if repeats.any():
                *_, state = place = tuple(np.argwhere(repeats)[0])
                raise InputError(
                    f"transition[{state}, {state}] is {repeats[place]:g}, but must be 0: with "
                    "stays, it gives the state that follows a stay, which is another one"
                )

    @classmethod
    def like(cls, model: HMM, stays: Stays) -> "SemiMarkovHMM":
        """With the rest of a NumPy model, and even odds between the states that can follow."""
        embedded = (1 - np.eye(model.states)) / (model.states - 1)
        return changed(model, cls, transition=embedded, stays=stays, copies=None)

    @property
    def chain(self) -> SemiMarkovChain:
        """The hidden chain alone."""
        return unchecked(
            SemiMarkovChain,
            transition=self.transition,
            initial=self.initial,
            copies=None,
            stays=self.stays,
            order=max((term.order for term in self.terms), default=0),
        )

    @property
    def stay_distribution(self) -> Stays:
        return self.stays

    def stays_by_step(self, covariates: Any) -> Stays:
        """With a leading axis of time on each array that has terms."""
        varying = shifted_arrays(self, self.terms_on("stays"), covariates)
        arrays = [varying.get(f"stays.{p.name}", p.value) for p in parameters_of(self.stays)]
        return with_values(self.stays, arrays)

    def for_each_step(
        self, function: Callable[[SemiMarkovChain], Array], embedded: Array, covariates: Array
    ) -> Array:
        """`function` of each step's own chain, stacked over time if they differ.

        Args:
            function: Of one chain.
            embedded: `transition`, or its value at each step.
            covariates: [time, column].
        """
        terms = [*self.terms_on("transition"), *self.terms_on("stays")]
        if not terms:
            return function(changed(self.chain, transition=embedded))
        rows: Any = slice(None)
        if isinstance(terms[0], Offsets) and all(isinstance(x, Offsets) for x in terms):
            # Hazards are dear, and here a subject's steps all have the same ones.
            rows = covariates[:, -1].astype(jnp.int32)
            covariates = jnp.arange(terms[0].values.shape[-1])[:, None]
            embedded = shifted_arrays(self, terms, covariates).get("transition", embedded)
        chain = changed(self.chain, transition=embedded, stays=self.stays_by_step(covariates))
        axes = [0 if p.value.ndim > p.axes else None for p in parameters_of(chain)]
        of_one = jax.vmap(lambda arrays: function(with_values(chain, arrays)), (axes,))
        return of_one(jax.tree.leaves(chain))[rows]

    def moves_from(self, matrices: Array, covariates: Array) -> Array:
        """A stay ends with the hazard that the step's own parameters give to its age."""
        return self.for_each_step(SemiMarkovChain.moves, matrices, covariates)

    def approximation_error(self, length: int | Sequence[int]) -> Any:
        """A bound on what the geometric tail of long stays changes.

        Args:
            length: The number of steps, or a list with one for each sequence.

        Returns:
            A number from 0 to 1, or one for each model of a batch. No event in such data, about
            their states or their observations, has a probability that is off by more.
        """
        if not is_concrete(self.stays):
            raise InputError("approximation_error runs on the host, so call it outside jit")
        each = np.atleast_1d(np.array(length, object))
        lengths = np.array([whole_number("length", x, 1) for x in each], int)
        return error_of_sequences(self.stays, lengths, self.initial is None)[()]


@as_hmm.register
def _with_supplied_evidence(chain: SemiMarkovChain) -> HMM:
    fields = {name: x for name, x in vars(chain).items() if name != "order"}
    emission = Supplied(chain.states)
    return unchecked(SemiMarkovHMM, emission=emission, effects=None, terms=(), **fields)

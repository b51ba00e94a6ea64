"""A hidden Markov model whose chain runs in continuous time."""

import warnings
from typing import Any, NoReturn

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.supplied import Supplied
from jaxhmm.model.hmm import HMM, as_hmm
from jaxhmm.model.own_columns import WithOwnColumns, inserted
from jaxhmm.model.parameters import checked, exactly, parameter
from jaxhmm.model.predictors.link_terms import LinkTerm, Offsets
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import off_diagonal, with_diagonal
from jaxhmm.model.transitions.chain import MarkovChain, check_single, reaches
from jaxhmm.model.transitions.exponential import transitions_over

_MOVES_IN_AN_INTERVAL = 0.3  # at the first guess, which is the centre of the prior too
_SD_OF_LOGS = 2.0


class ContinuousChain(MarkovChain):
    """Its `transition` has the rates, from which `stationary` and `mean_stay` follow."""

    def log_probability(self, path: Any) -> NoReturn:
        raise InputError("in continuous time a path needs times: use jaxhmm.path_log_probability")

    def stay_probability(self, lengths: Any) -> NoReturn:
        raise InputError("in continuous time a stay is exponential, with the mean mean_stay()")


# Equinox warns that a class with its own __init__ skips __post_init__. This one calls it.
with warnings.catch_warnings(action="ignore"):

    class ContinuousHMM(WithOwnColumns):
        """A hidden Markov model in continuous time. Its data are `Sequences` with `times`.

        Args:
            intensity: [from, to] rates of moves, by unit of time. Each row sums to 0.
            emission: A family, with parameters for each state.
            initial: [state] probabilities at a sequence's first time. Without it, each starts in
                the stationary distribution.
            effects: [from, to, covariate]: what a unit of a covariate adds to the log of a rate,
                throughout the interval that ends at its row.
            terms: What the formulas of a fit to a table add to the links. `fit` makes them.
            clock: In a model from `fit`, the column of the covariates that holds the intervals.

        Attributes:
            transition: The `intensity`, under the name that `fixed` takes.
            copies: Always None.

        Raises:
            InputError: If the shapes disagree, or a concrete value breaks its constraint.
        """

        transition: Array = parameter(Constraint.INTENSITY, axes=2)
        clock: int | None = eqx.field(static=True, default=None)

        def __init__(
            self,
            intensity: Any,
            emission: Emission,
            initial: Any = None,
            effects: Any = None,
            *,
            terms: tuple[LinkTerm, ...] = (),
            clock: int | None = None,
        ) -> None:
            exactly("intensity", intensity, Constraint.INTENSITY)  # so that an error has its name
            self.transition = intensity
            self.emission = emission
            self.initial = initial
            self.copies = None
            self.effects = effects
            self.terms = terms
            self.clock = clock
            self.__post_init__()

        @classmethod
        def like(cls, model: HMM, clock: int, usual_interval: float) -> "ContinuousHMM":
            """With the rest of a NumPy model, and intensities that suit such intervals."""
            rate = _MOVES_IN_AN_INTERVAL / usual_interval / max(model.states - 1, 1)
            intensity = with_diagonal(np.full(model.transition.shape, rate))
            return changed(model, cls, transition=intensity, clock=clock)

        def replace(self, **fields: Any) -> "ContinuousHMM":
            """A copy with other values for some of the arguments, checked as any other is."""
            names = ("intensity", "emission", "initial", "effects", "terms", "clock")
            if "transition" in fields:
                fields["intensity"] = fields.pop("transition")
            return type(self)(**{name: getattr(self, name) for name in names} | fields)

        @property
        def intensity(self) -> Array:
            """[from, to] rates of moves."""
            return self.transition

        def transition_over(self, interval: Any) -> Array:
            """exp(intensity x interval). With `effects`, that is for covariates of 0.

            Args:
                interval: A length of time, or [...] of them.

            Returns:
                [..., from, to] probabilities.
            """
            check_single(self.transition)
            return _over(self.transition, checked("interval", interval, Constraint.NONNEGATIVE))

        @property
        def chain(self) -> MarkovChain:
            """The hidden chain alone."""
            rates = off_diagonal(self.transition)
            return changed(super().chain, ContinuousChain, transition=rates)

        @property
        def _clock(self) -> int:
            return self.columns_of_effects if self.clock is None else self.clock

        @property
        def columns_needed(self) -> int:
            has_subjects = any(isinstance(term, Offsets) for term in self.terms)
            return max(super().columns_needed, self._clock + 1 + has_subjects)

        def own_columns(self, given: int, intervals: Any) -> int:
            if intervals is None and (self.clock is None or given <= self.clock):
                raise InputError(
                    "a model in continuous time needs the times of its data: pass "
                    "Sequences([y], times=[t])"
                )
            return int(intervals is not None)

        def with_own_columns(self, data: Any, intervals: Any) -> Any:
            idle = jnp.arange(len(data.values)) == 0 if data.restart is None else data.restart
            idle |= jnp.arange(len(idle)) >= data.real_steps
            return data._replace(covariates=self.with_clock(data.covariates, intervals, idle))

        def with_clock(self, covariates: Any, intervals: Any, idle: Any = False) -> Any:
            """The covariates with the intervals among them, which are NaN where time goes back.

            Args:
                covariates: [..., time, covariate], or None.
                intervals: [..., time], or None if the covariates have them already.
                idle: [time]: true for a step that takes no move.
            """
            if intervals is None:
                return covariates
            column = jnp.where(idle | (intervals > 0), intervals, jnp.nan)[..., None]
            return inserted(covariates if self.all_terms else None, column, self._clock)

        def moves_from(self, matrices: Array, covariates: Array) -> Array:
            intervals = covariates[:, self._clock]
            moves = transitions_over(matrices, intervals)
            # A first step and padding take no move, but zeros there would call for log space.
            return jnp.where(intervals[:, None, None] == 0, 1 / self.states, moves)

        def possible_moves(self) -> np.ndarray:
            return reaches(self.transition)

        def log_prior_of_moves(self, concentration: Array, first_guess: Any) -> Array:
            """Each rate's log is normal, around that of the first guess."""
            is_rate = first_guess > 0
            logs = jnp.log(jnp.where(is_rate, self.transition, 1))
            centres = jnp.log(jnp.where(is_rate, first_guess, 1))
            return (norm.logpdf(logs, centres, _SD_OF_LOGS) - logs).sum(where=is_rate)


@as_hmm.register
def _with_supplied_evidence(chain: ContinuousChain) -> HMM:
    fields = vars(chain) | {"transition": with_diagonal(chain.transition), "clock": None}
    emission = Supplied(chain.states)
    return unchecked(ContinuousHMM, emission=emission, effects=None, terms=(), **fields)


@compiled()
def _over(intensity: Array, intervals: Array) -> Array:
    moves = transitions_over(intensity, intervals.ravel())
    return moves.reshape(*intervals.shape, *intensity.shape)


def check_steps_or_times(model: HMM, name: str, steps: Any, times: Any) -> None:
    """Refuse the wrong one of the two. `name` is that of the argument with the `steps`."""
    if isinstance(model, ContinuousHMM):
        if times is None or steps is not None:
            raise InputError(f"a model in continuous time takes times= in place of {name}")
    elif times is not None:
        raise InputError(f"times are for a ContinuousHMM. This model counts steps, so give {name}")

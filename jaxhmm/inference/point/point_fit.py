"""What EM and gradient fits share: their result, and reporting its troubles."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.numerics import nan_unless
from jaxhmm.errors import FitWarning
from jaxhmm.inference.estimable import warn_without_moves
from jaxhmm.inference.exact import check_possible
from jaxhmm.inference.point.problem import Problem
from jaxhmm.inference.point.redundancy import redundant_states
from jaxhmm.model.display import as_html
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.precision import in_float64
from jaxhmm.model.prior import Prior, restricted

SAME_OPTIMUM = 0.01  # starts whose objectives differ by less have reached the same value
_UNVISITED = 1e-3  # expected steps
_FEW = 10  # expected steps
_NAN_IF_INVALID = (
    *("model", "log_likelihood", "objective", "converged"),
    *("history", "start_models", "start_objectives"),
)


class Visit(NamedTuple):
    """A point that a fit has evaluated."""

    model: HMM
    objective: Any
    occupancy: Any  # [state]: expected steps
    converged: Any

    @classmethod
    def pending(cls, model: HMM) -> "Visit":
        nothing = jnp.zeros_like(model.transition[0])
        return cls(model, nothing[0] - jnp.inf, nothing, jnp.array(False))


class PointFit(eqx.Module):
    """A maximum of the likelihood or of the posterior, as `em` and `optimise` return it.

    Attributes:
        model: The estimates.
        log_likelihood: log P(y) under `model`.
        objective: The log-likelihood plus the log prior, if there is one.
        converged: Whether the tolerance was met, with no redundant state.
        iterations: How many the fit ran, from the start that won.
        history: [iterations + 1]: the best objective at the start and after each iteration. Under
            a trace it is padded with NaN.
        start_models: Where each start ended, with the start as the first axis of each array.
        start_objectives: [start]: the objective there.
        unvisited: [state]: the data give it no weight, so its parameters are not estimates.
        slight: [state]: it rests on so few steps that it may be an accident of the data.
        collapsed: [state]: a parameter of it sits on its floor.
        redundant: [state]: nothing tells it from another state, as at a saddle point.
    """

    model: HMM
    log_likelihood: Array
    objective: Array
    converged: Array
    iterations: Array
    history: Array
    start_models: HMM
    start_objectives: Array
    unvisited: Array
    slight: Array
    collapsed: Array
    redundant: Array

    @classmethod
    def at(
        cls, end: Visit, problem: Problem, valid: Array, history: Array, ends: Visit
    ) -> "PointFit":
        valid &= end.objective > -jnp.inf
        fit = cls.of(
            end,
            history=history,
            start_models=ends.model,
            start_objectives=ends.objective,
            log_prior=problem.log_prior(end.model),
            is_unbounded=problem.is_unbounded,
            collapsed=problem.collapsed(end.model),
            redundant=redundant_states(end.model, problem.data),
        )
        blanked = nan_unless(valid, {name: getattr(fit, name) for name in _NAN_IF_INVALID})
        return dataclasses.replace(fit, **blanked)

    @classmethod
    def of(
        cls, end: Visit, *, log_prior: Any, is_unbounded: Any, redundant: Any, **fields: Any
    ) -> "PointFit":
        """From NumPy or JAX arrays. The other `fields` are taken as they are."""
        is_visited = end.occupancy >= _UNVISITED
        is_rare = (end.occupancy < _FEW) & (end.occupancy < end.occupancy.sum() / 10)
        history = fields["history"][1:]
        return cls(
            model=end.model,
            log_likelihood=end.objective - log_prior,
            objective=end.objective,
            converged=end.converged & ~(redundant & is_visited).any(),
            iterations=(history == history).sum(),  # those that are not NaN
            unvisited=end.occupancy < _UNVISITED,
            slight=is_unbounded & is_visited & is_rare,
            redundant=redundant & is_visited,
            **fields,
        )

    @property
    def starts_at_best(self) -> Array:
        """How many starts came within 0.01 of this fit's objective."""
        return (abs(self.start_objectives - self.objective[..., None]) < SAME_OPTIMUM).sum(-1)

    def notices(self) -> list[str]:
        """What a reader of this one fit should know, in words."""
        found = []
        if redundant := np.flatnonzero(self.redundant).tolist():
            found.append(
                f"States {redundant} are identical, so this is a saddle point, or the data need "
                "fewer states. Start from states that differ, as em does by default."
            )
        elif not self.converged:
            found.append(
                f"The fit had not converged after {int(self.iterations)} iterations. Raise "
                "max_iterations, or fit again from this fit's model."
            )
        if unvisited := np.flatnonzero(self.unvisited).tolist():
            found.append(
                f"States {unvisited} are never visited, so the data say nothing about their "
                "parameters. Try fewer states."
            )
        if collapsed := np.flatnonzero(self.collapsed).tolist():
            found.append(
                f"States {collapsed} have collapsed onto identical values, where the likelihood "
                "has no maximum, and were stopped at a floor. Use a prior, or fewer states."
            )
        if slight := np.flatnonzero(self.slight & ~self.collapsed).tolist():
            found.append(
                f"States {slight} rest on fewer than {_FEW} steps, and may fit a chance cluster. "
                "Compare a fit with prior=jaxhmm.Prior()."
            )
        return found

    def _in_words(self) -> list[str]:
        return [
            f"Log-likelihood {self.log_likelihood:.4f} after {self.iterations} iterations. "
            f"{self.starts_at_best} of {len(self.start_objectives)} starts reached it.",
            *self.notices(),
        ]

    def _repr_html_(self) -> str | None:
        is_batch = np.ndim(self.objective) > 0
        return None if is_batch else as_html({"estimate": self.model}, self._in_words())

    def __repr__(self) -> str:
        if np.ndim(self.objective) or not isinstance(self.objective, np.ndarray):
            return super().__repr__()
        lines = self._in_words()
        for parameter in parameters_of(self.model):
            numbers = np.array2string(np.asarray(parameter.value), precision=4, suppress_small=True)
            lines += [f"{parameter.name}:", numbers]
        return "\n".join(lines)


def run_fit(
    function: Callable[..., PointFit], model: HMM, y: Data, prior: Prior | None, *rest: Any
) -> PointFit:
    """`function(model, y, prior, *rest)`. A concrete fit reports its troubles."""
    fit: PointFit = in_float64(function, model, y, prior, *rest)
    if not isinstance(fit.objective, np.ndarray):
        return fit
    warn_without_moves(model, y)
    if not np.isfinite(fit.objective):
        check_possible(model if prior is None else restricted(prior, model, y), y)
    for notice in fit.notices():
        warnings.warn(notice, FitWarning, stacklevel=3)
    return eqx.tree_at(lambda fit: fit.history, fit, fit.history[: int(fit.iterations) + 1])

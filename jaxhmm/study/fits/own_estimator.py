"""An estimator that is a function of the user's."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member_or_shared, stacked
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import InputError
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.point.information import Uncertainty
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.tokens import quoted
from jaxhmm.model.hmm import HMM
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.aligned_summaries import Convergence, summaries_of
from jaxhmm.posterior.draws import Drawn, Posterior
from jaxhmm.posterior.summaries import Summary
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.study.fits.fitting import Fitting, Posed
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.functions import Failure, UsersFunction
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.generator import Simulated
from jaxhmm.study.truth.truth import Truth


@dataclass(frozen=True, eq=False)
class OwnFitting(Fitting):
    """Its data have the covariates raw, in the order of their names."""

    function: UsersFunction

    @classmethod
    def of(
        cls, settings: Settings, truth: Truth, options: FitOptions, function: UsersFunction
    ) -> "OwnFitting":
        columns = options.columns
        if names := list(truth.layout.covariates):  # for a model with `effects`
            text = f"transition ~ {' + '.join(map(quoted, names))}"
            design = Design.unscaled(text, "transition", lambda name, lag: np.zeros(1), {})
            columns = dataclasses.replace(columns, designs=(design,))
        return cls(
            settings, truth, options, columns, Specification(truth.model, None, {}), True, function
        )

    def posed(self, replicates: Simulated) -> Posed:
        y: Any = self.outcomes_in(replicates.y)
        lengths = self.truth.layout.lengths
        covariates = (
            np.stack(list(replicates.covariates.values()), -1) if replicates.covariates else None
        )
        known = replicates.known if self.columns.known else None
        further = (covariates, known, replicates.intervals)
        if len(lengths) > 1 or jax.tree.leaves(further) or self.truth.damage.hides:
            y = Sequences.end_to_end(y, np.tile(lengths, (len(y), 1)), *further)
        return Posed(as_batch(self.specification), y, {})

    def estimator(self, strategy: Strategy) -> Estimator:
        settings = self.settings
        convergence = Convergence(settings.max_rhat, settings.min_ess, has_fixed_entries=True)
        return _OwnEstimator(self.function, convergence, settings.relabel)


@dataclass(frozen=True)
class _OwnEstimator(Estimator):
    function: UsersFunction
    convergence: Convergence
    relabel: bool

    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Any]:
        """An estimate or a `Failure` for each wanted member."""
        arguments = [member_or_shared((batch.chain_keys[:, 0], batch.y), i) for i in wanted]
        results = self.function.on_each(arguments, len(batch.chain_keys))
        return [x if isinstance(x, Failure) else self._estimate(x) for x in results]

    def _estimate(self, result: Any) -> Estimate | Failure:
        errors = None
        if type(result) is tuple and len(result) == 2 and isinstance(result[1], Uncertainty):
            result, errors = result
        model = result.draws if isinstance(result, Posterior) else getattr(result, "model", result)
        if not isinstance(model, HMM) or model.transition.ndim > (4 if errors is None else 2):
            raise InputError(
                "the estimator must return an HMM, an HMM and its standard_errors, or an HMM of "
                f"draws, but returned {type(result).__name__}"
            )
        if model.terms:
            raise InputError(
                "the estimator returned a model with formulas. State those under [fit]"
            )
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(model)):
            return Failure("the estimate is not finite")
        if model.transition.ndim == 2:
            return _of_a_point(model, errors, bool(getattr(result, "converged", True)))
        drawn = Drawn(model if model.transition.ndim == 4 else as_batch(model))
        allowed = Orders.unrestricted(model.states)
        found = summaries_of(as_batch(drawn), self.relabel)(0, allowed)
        converged = self.convergence.is_met(found)
        return Estimate(
            found.model, found.centre, allowed, found.switched, converged, found.drawn, None
        )


def _of_a_point(model: HMM, errors: Uncertainty | None, converged: bool) -> Estimate:
    blank = jax.tree.map(lambda x: np.full_like(x, np.nan), model)
    summary = Summary(model, blank, blank, blank, blank, blank)
    if errors is not None:
        summary = summary._replace(lower=errors.lower, upper=errors.upper, sd=errors.standard_error)
    drawn = Drawn(as_batch(as_batch(model)))
    allowed = Orders.unrestricted(model.states)
    details = SimpleNamespace(errors=errors)
    return Estimate(stacked(summary), model, allowed, False, converged, lambda: drawn, details)

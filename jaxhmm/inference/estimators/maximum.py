"""The maximum of the likelihood or of the posterior, with Wald intervals."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, each, in_tiles, member, stacked
from jaxhmm._jax.compiling import compiled, on_cpu, surely_scalable
from jaxhmm._jax.generators import from_words
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.point.gradient import optimise
from jaxhmm.inference.point.information import Uncertainty, standard_errors
from jaxhmm.inference.point.point_fit import PointFit
from jaxhmm.inference.starts import Search
from jaxhmm.model.hmm import BLOCKS, in_one_precision
from jaxhmm.model.observations import Data
from jaxhmm.model.prior import Prior, match, stays_scalable
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.summaries import LEVEL, Summary
from jaxhmm.posterior.symmetry import Orders, Symmetry

_MOST_EM_ITERATIONS = 5000
_EM_TOLERANCE = 1e-6
_EM_LANES = 16


class Maximum(NamedTuple):
    fit: PointFit
    errors: Uncertainty | None


@dataclass(frozen=True)
class Maximiser(Estimator):
    """It always works in float64.

    Attributes:
        method: "em", or "gradient" for L-BFGS from a rough search by EM.
        search: Where it starts.
        fixed: What keeps the value that the specification's model has, such as "initial".
        is_rough: Whether only a model near the maximum is needed, without intervals.
        has_intervals: False to spare their cost.
    """

    method: str
    search: Search
    fixed: tuple[str, ...] = ()
    is_rough: bool = False
    has_intervals: bool = True

    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Estimate | None]:
        specifications, y = batch.specifications, batch.y
        # A gradient fit can go far nearer to a probability of 0 than EM does.
        scalable = self.method == "em" and stays_scalable(
            specifications.model, specifications.prior
        )
        with jax.enable_x64(True), surely_scalable(scalable):
            found = jax.device_get(_maxima(specifications, y, batch.start_keys, estimator=self))
        return [point_estimate(*member(found, i)) for i in wanted]

    def climb(self, key: Array, specification: Specification, y: Data) -> PointFit:
        """From one traced data set."""
        model, prior = in_one_precision(specification.model, float), specification.prior
        model = model if prior is None else prior.with_initial(model)
        problem = (key, model, y, prior, self.fixed)
        if self.is_rough and model.effects is None:
            return self.search.run(*problem)
        if self.method == "em":
            return self.search.run(*problem, _MOST_EM_ITERATIONS, _EM_TOLERANCE, extrapolates=True)
        if (self.search.starts, self.search.given) == (1, BLOCKS):
            return optimise(model, y, prior=prior, fixed=self.fixed)

        near = self.search.run(*problem)
        fit = optimise(near.model.replace(effects=model.effects), y, prior=prior, fixed=self.fixed)
        # Its starts are those of the search, moved by what the last climb added.
        ends = near.start_objectives + fit.objective - near.objective
        return dataclasses.replace(fit, start_models=near.start_models, start_objectives=ends)


@compiled("estimator")
def _maxima(
    specifications: Specification, y: Data, keys: Array, *, estimator: Maximiser
) -> tuple[Maximum, Symmetry]:
    def one(specification: Specification, y: Data, keys: Array) -> tuple[Maximum, Symmetry]:
        fit, prior = estimator.climb(from_words(keys[0]), specification, y), specification.prior
        errors = None
        if estimator.has_intervals and not estimator.is_rough:
            errors = standard_errors(fit.model, y, level=LEVEL, prior=prior, fixed=estimator.fixed)
        matched, start = match(prior or Prior(), in_one_precision(specification.model, float), y)
        return Maximum(fit, errors), Symmetry.of(start, matched, getattr(y, "states", None))

    # EM's loop waits for the slowest of all its starts, so it takes no more than fill its lanes.
    width = len(keys)
    if on_cpu() and estimator.method == "em":
        width = min(max(_EM_LANES // estimator.search.starts, 1), width)
    return in_tiles(functools.partial(each, one), width, specifications, y, keys)


def point_estimate(maximum: Maximum, symmetry: Symmetry) -> Estimate | None:
    model, errors = maximum.fit.model, maximum.errors
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(model)):
        return None
    blank = jax.tree.map(lambda x: np.full_like(x, np.nan), model)
    summary = Summary(model, blank, blank, blank, blank, blank)
    if errors is not None:
        summary = summary._replace(lower=errors.lower, upper=errors.upper, sd=errors.standard_error)
    return Estimate(
        summaries=stacked(summary),
        centre=model,
        allowed=Orders.allowed_by(symmetry),
        switched=False,
        converged=bool(maximum.fit.converged),
        drawn=lambda: Drawn(as_batch(as_batch(model))),
        details=maximum,
    )

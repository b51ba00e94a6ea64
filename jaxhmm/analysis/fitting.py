"""Fitting one model to a table's data, by any method."""

import warnings
from collections.abc import Callable

import jax
import numpy as np

from jaxhmm.analysis import estimates, notices
from jaxhmm.analysis.fitted import LEVEL, Settings
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sampling import Chains, sample
from jaxhmm.analysis.searching import dispersed, modes, point_fit
from jaxhmm.analysis.steps import state_probabilities
from jaxhmm.batching import as_batch, member
from jaxhmm.compiling import side_by_side
from jaxhmm.errors import InputError
from jaxhmm.inference.gibbs import Schedule
from jaxhmm.inference.information import standard_errors
from jaxhmm.inference.point_fit import FitWarning
from jaxhmm.model import HMM
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.symmetry import Orders, Symmetry
from jaxhmm.prior import Prior, check_prior, match
from jaxhmm.sequences import Sequences
from jaxhmm.tables.dataset import Dataset

MOST_KEPT_VALUES = 2**28  # chains x draws x parameters
MOST_STEPS_BY_STATES = 2**28
MOST_POINT_PARAMETERS = 5000  # whose covariance is a dense matrix


class Fitter:
    """Checks a request when it is made. Its methods must run with float64 turned on."""

    def __init__(
        self,
        data: Dataset,
        states: int,
        copies: tuple[int, ...] | None,
        prior: Prior | None,
        settings: Settings,
        progress: Callable[[str], None],
    ) -> None:
        self.data, self.settings, self.progress = data, settings, progress
        self.blank, estimated = (
            data.blank_model(states, settings.initial, copies),
            settings.initial == "estimated",
        )
        self._check_size()
        if prior is not None:
            check_prior(prior, self.blank, for_mode=settings.method != "gibbs")
            if prior.initial is not None and not estimated:
                raise InputError('a prior on the initial distribution needs initial="estimated"')
        if settings.method == "gibbs":
            prior = prior or Prior()
            first = 1.0 if estimated and prior.initial is None else prior.initial
            prior = Prior(prior.transition, prior.emission, first)
        self.prior = prior

    def _check_size(self) -> None:
        settings, size = self.settings, sum(x.size for x in jax.tree.leaves(self.blank))
        cells = len(self.data.values) * self.blank.chain.tied.total
        if settings.method == "gibbs":
            kept = settings.chains * settings.draws * size
            limit = (kept, MOST_KEPT_VALUES, "numbers in its draws. Lower --draws")
        else:
            limit = (size, MOST_POINT_PARAMETERS, "parameters. Use --method gibbs")
        for found, most, what in (limit, (cells, MOST_STEPS_BY_STATES, "steps times states")):
            if found > most:
                raise InputError(f"this fit has {found:,}, above the limit of {most:,}, {what}")

    def fit(self) -> Fit:
        self.progress(f"Searching for the main mode with {self.blank.states} states")
        return self._bayesian() if self.settings.method == "gibbs" else self._point()

    def refit(self, fit: Fit, y: Sequences) -> HMM:
        """[chain, draw] draws from a part of the data."""
        self.progress(f"Scoring {self.blank.states} states on held-out data")
        if self.prior is None or not fit.is_bayesian:
            return as_batch(as_batch(point_fit(self.blank, y, self.prior, self.settings).model))
        chains = Chains(member(fit.draws, (slice(None), -1)), y, self.prior, self.settings.seed)
        return chains.run(Schedule(64, 300, 8), lambda _: None).draws

    def _bayesian(self) -> Fit:
        prior, settings, y = self.prior, self.settings, self.data.sequences()
        assert prior is not None

        def starts() -> HMM:
            return dispersed(modes(self.blank, y, prior, settings), self.blank, y, settings.seed)

        # One block from anywhere has the sampler compiled while the search runs.
        anywhere = jax.tree.map(
            lambda x: np.repeat(np.asarray(x)[None], settings.chains, 0), self.blank
        )

        def compile_ahead() -> None:
            Chains(anywhere, y, prior, 0).block()
            next(state_probabilities(anywhere, y))

        start, _ = side_by_side(starts, compile_ahead)
        posterior, settings = sample(
            Chains(start, y, prior, settings.seed), settings, self.progress
        )

        mean = jax.tree.map(lambda x: x.mean((0, 1)), posterior.draws)
        order = estimates.stated_order(mean, Orders.allowed_by(member(posterior.symmetry, 0)))
        draws = reordered(
            posterior.draws, np.broadcast_to(order, posterior.draws.transition.shape[:3])
        )
        table = estimates.of_draws(draws, self.data.outcomes)
        return Fit(
            self.data, settings, draws, table, None, tuple(notices.of_draws(draws, table, settings))
        )

    def _point(self) -> Fit:
        y = self.data.sequences()
        fit = point_fit(self.blank, y, self.prior, self.settings)
        order = estimates.stated_order(
            fit.model, Orders.allowed_by(_symmetry(self.prior or Prior(), self.blank, y))
        )
        model = reordered(fit.model, order)
        self.progress("Working out the intervals")
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            errors = standard_errors(model, y, level=LEVEL, prior=self.prior)
        table = estimates.of_point(model, errors, self.data.outcomes)
        found = tuple(notices.of_point(fit, order, table, bool(errors.at_maximum)))
        draws = as_batch(as_batch(model))
        return Fit(self.data, self.settings, draws, table, float(fit.log_likelihood), found)


@jax.jit
def _symmetry(prior: Prior, model: HMM, y: Sequences) -> Symmetry:
    matched, within = match(prior, model, y)
    return Symmetry.of(within, matched, None)

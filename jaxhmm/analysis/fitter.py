"""Fitting one model to a table's data, by any method."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled, side_by_side
from jaxhmm.analysis import estimates, notices
from jaxhmm.analysis.fitted import LEVEL, Drawn, Settings
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sampling import Chains, MultilevelChains, PooledChains, sample
from jaxhmm.analysis.searching import dispersed, modes, point_fit
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.covariates import BLOCKS, terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import FitWarning, InputError
from jaxhmm.inference.mcmc.gibbs import Schedule
from jaxhmm.inference.mcmc.multilevel import check_multilevel
from jaxhmm.inference.mcmc.updates.offsets import Problem, State, pose
from jaxhmm.inference.point.information import standard_errors
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, check_prior, match, smoothing_prior
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.symmetry import Orders, Symmetry

MOST_KEPT_VALUES = 2**28  # chains x draws x parameters
MOST_STEPS_BY_STATES = 2**28
MOST_POINT_PARAMETERS = 5000  # whose covariance is a dense matrix


class Fitter:
    """Checks a request when it is made. Its methods must run with float64 turned on."""

    def __init__(
        self,
        data: Dataset,
        states: int,
        copies: Any,
        prior: Any,
        settings: Settings,
        progress: Callable[[str], None],
    ) -> None:
        self.data, self.settings, self.progress = data, settings, progress
        self.blank, estimated = (
            data.blank_model(states, settings.initial, copies),
            settings.initial == "estimated",
        )
        self._check_size()
        self.group_prior = None
        if data.columns.by_subject:
            check_multilevel(self.blank, len(data.lengths))
            self.group_prior, prior = GroupPrior() if prior is None else prior, None
            if not isinstance(self.group_prior, GroupPrior):
                raise InputError("the prior of a multilevel model must be a jaxhmm.GroupPrior")
        if prior is not None:
            check_prior(prior, self.blank, for_mode=settings.method != "gibbs")
            if prior.initial is not None and not estimated:
                raise InputError('a prior on the initial distribution needs initial="estimated"')
        if settings.method == "gibbs":
            prior = prior or Prior()
            first = 1.0 if estimated and prior.initial is None else prior.initial
            prior = Prior(prior.transition, prior.emission, first, prior.effects)
        self.prior = prior

    def _check_size(self) -> None:
        settings, size = self.settings, sum(x.size for x in jax.tree.leaves(self.blank))
        by_step = self.data.columns.by_subject or self.blank.effects is not None
        cells = len(self.data.values) * self.blank.chain.tied.total ** (1 + by_step)
        if settings.method == "gibbs":
            limit = (
                settings.chains * settings.draws * size,
                MOST_KEPT_VALUES,
                "numbers in its draws",
            )
        else:
            limit = (size, MOST_POINT_PARAMETERS, "parameters, too many for a point fit")
        for found, most, what in (
            limit,
            (cells, MOST_STEPS_BY_STATES, "steps times states" + " squared" * by_step),
        ):
            if found > most:
                raise InputError(f"this fit has {found:,} {what}. The limit is {most:,}")

    def fit(self) -> Fit:
        self.progress(f"Searching for the main mode with {self.blank.states} states")
        return self._bayesian() if self.settings.method == "gibbs" else self._point()

    def refit(self, y: Sequences) -> Drawn:
        """From a part of the data, which may lack a category that the rest has."""
        self.progress(f"Scoring {self.blank.states} states on held-out data")
        if self.settings.method == "gibbs":
            return self._started(y).run(Schedule(64, 200, 4), lambda _: None)
        prior = self.prior or smoothing_prior(self.blank)
        return Drawn(
            as_batch(as_batch(point_fit(self.blank, y, prior, self.settings, rough=True).model))
        )

    def _chains(self, starts: HMM, centre: HMM, y: Sequences) -> Chains:
        if self.group_prior is None:
            return PooledChains(starts, y, self.prior, self.settings.seed)
        x, columns = self.data.covariates, self.data.columns.covariates
        designs = tuple(
            None if x is None else x[:, [i for i, *_ in terms_of(columns, b)]] for b in BLOCKS
        )
        state, problem = jax.device_get(_posed(starts, centre, y, designs, self.group_prior))
        return MultilevelChains(state, problem, centre, self.settings.seed)

    def _started(self, y: Sequences) -> Chains:
        def search() -> tuple[HMM, HMM]:
            centres = modes(self.blank, y, self.prior, self.settings)
            if self.group_prior is not None:  # one labelling for all chains, and for good
                best = member(centres, 0)
                best = reordered(
                    best, estimates.stated_order(best, Orders.unrestricted(best.states))
                )
                centres = _repeated(best, self.settings.chains)
            return dispersed(centres, self.blank, y, self.settings.seed), member(centres, 0)

        # One block from anywhere has the sampler compiled while the search runs.
        blanks = _repeated(self.blank, self.settings.chains)
        (starts, centre), _ = side_by_side(
            search, lambda: self._chains(blanks, self.blank, y).block()
        )
        return self._chains(starts, centre, y)

    def _bayesian(self) -> Fit:
        chains = self._started(self.data.sequences())
        drawn, settings = sample(chains, self.settings, self.progress)
        if isinstance(chains, PooledChains):
            order = estimates.stated_order(
                drawn.model, Orders.allowed_by(member(chains.symmetry, 0))
            )
            drawn = Drawn(
                reordered(drawn.draws, np.broadcast_to(order, drawn.draws.transition.shape[:3]))
            )
        table, subjects = estimates.of_draws(drawn, self.data), None
        found = notices.of_draws(drawn, self.data, table, settings)
        if drawn.subjects is not None:
            subjects = estimates.of_subjects(drawn.subjects, self.data)
            found += notices.of_subjects(drawn, self.data, subjects)
        return Fit(self.data, settings, drawn, table, subjects, None, (*self.data.doubts, *found))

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
        table = estimates.of_point(model, errors, self.data)
        found = (*self.data.doubts, *notices.of_point(fit, order, table, bool(errors.at_maximum)))
        drawn = Drawn(as_batch(as_batch(model)))
        return Fit(self.data, self.settings, drawn, table, None, float(fit.log_likelihood), found)


def _repeated(model: HMM, count: int) -> HMM:
    repeated: HMM = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], count, 0), model)
    return repeated


@compiled()
def _posed(
    starts: HMM, centre: HMM, y: Sequences, designs: Any, prior: GroupPrior
) -> tuple[State, Problem]:
    """The chains start apart, but share one prior."""
    states = jax.vmap(lambda start: pose(start, y, designs, prior)[0])(starts)
    return states, pose(centre, y, designs, prior, starts.initial is not None)[1]


@compiled()
def _symmetry(prior: Prior, model: HMM, y: Sequences) -> Symmetry:
    matched, within = match(prior, model, y)
    return Symmetry.of(within, matched, None)

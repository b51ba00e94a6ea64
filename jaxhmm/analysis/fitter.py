"""Fitting one model to a table's data: an estimator on a batch of one, with a fit's defaults."""

import dataclasses

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiling_quickly, free_programs_if_many, on_cpu
from jaxhmm._jax.generators import words_from
from jaxhmm._jax.modules import changed
from jaxhmm.analysis import estimates, notices
from jaxhmm.analysis.contradictions import (
    refuse_impossible,
)
from jaxhmm.analysis.first_stays import sequences_begin_new_stays
from jaxhmm.analysis.fitted import CONVERGENCE, Settings, is_small
from jaxhmm.analysis.formulation import Formulation
from jaxhmm.analysis.given import (
    started,
)
from jaxhmm.analysis.longest_stay import TailError, longest_needed
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sufficiency import check_densities
from jaxhmm.data.sequences import Padded, capacity_for
from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.estimators.general import GeneralBayesian, GeneralMaximiser, GeneralSearch
from jaxhmm.inference.estimators.maximum import Maximiser
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.inference.mcmc.updates.marginal import NoPaths
from jaxhmm.inference.point.em import usual_starts
from jaxhmm.inference.point.label_search import labels_matter
from jaxhmm.inference.starts import Search
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import smoothing_prior
from jaxhmm.model.semi_markov import SemiMarkovHMM
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.matching import stated_order
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.recursions.strategy import Strategy

_HAMILTONIAN_WORK = 20  # a sweep of the general update costs about this many conjugate ones
_MOST_SWEEPS = 48_000
_MOST_WORK = 3e9  # chains x sweeps x values x copies, beyond which chains are not extended
_PARAMETER_WORK = 500  # drawing one model's parameters costs about as much as this many steps
_ROOM_FOR_THE_POSTERIOR = 1.3  # the ages of its draws, over those that its mode needs
_FOR_HELD_OUT = Schedule(draws=64, warmup=200, thin=4)


class Fitter:
    """Its methods must run with float64 turned on."""

    def __init__(self, form: Formulation, progress: Progress) -> None:
        self.form = form
        self.data = form.data
        self.progress = progress

    @property
    def settings(self) -> Settings:
        return self.form.settings

    def _general_search(self) -> GeneralSearch:
        form = self.form
        start = None
        if form.start is not None:
            start = form.constraints.imposed_on(started(form.model, form.start), form.model)
        return GeneralSearch(start, float((form.priors.group or GroupPrior()).scale))

    def _general_estimator(self) -> Estimator:
        settings = self.settings
        search = self._general_search()
        if settings.method != "gibbs":
            return GeneralMaximiser(settings.method, search)
        convergence = CONVERGENCE._replace(has_fixed_entries=True)
        return GeneralBayesian(search, Blocks(NoPaths()), *self._lengths(), convergence)

    def _lengths(self) -> tuple[Schedule, int]:
        """The chains' first schedule, and the sweeps up to which they may be extended."""
        settings = self.settings
        schedule = Schedule.checked(settings.draws, settings.warmup, settings.thin or 1)
        models = 1
        if self.form.specification.by_subject:
            models = len(self.data.lengths) * len(self.form.specification.terms)
        steps = self.data.values.size + _PARAMETER_WORK * models
        work = settings.chains * steps * self.form.blank.chain.tied.total
        work *= _HAMILTONIAN_WORK if self.form.is_general else 1
        affordable = min(_MOST_SWEEPS, int(_MOST_WORK / work))
        return schedule, affordable if settings.thin is None else schedule.sweeps

    def _estimator(self) -> Estimator:
        if self.form.is_general:
            return self._general_estimator()
        settings = self.settings
        has_known = self.data.known is not None
        tries_labels = labels_matter(
            self.form.specification, has_fixed_initial=False, has_known=has_known
        )
        search = Search(usual_starts(len(self.data.values)), tries_labels=tries_labels)
        if settings.method != "gibbs":
            return Maximiser(settings.method, search)
        arrangement: Arrangement = Pooled()
        if on_cpu() and is_small(
            self.data, self.form.blank
        ):  # such code gains nothing by spare lanes
            arrangement = Pooled(Strategy(settings.chains))
        if self.form.specification.by_subject:
            arrangement = BySubject.of(
                np.array(list(map(capacity_for, self.data.lengths.tolist())))
            )
        return Bayesian(search, Blocks(arrangement), *self._lengths(), CONVERGENCE)

    def _estimate(
        self, estimator: Estimator, specification: Specification, y: Padded, progress: Progress
    ) -> Estimate:
        chains = self.settings.chains if self.settings.method == "gibbs" else 1
        start_keys, chain_keys = words_from(self.settings.seed, chains, 2).swapaxes(0, 1)
        batch = as_batch(Batch(jax.device_get(specification), y, start_keys, chain_keys))
        free_programs_if_many()
        with compiling_quickly(is_small(self.data, self.form.blank) and not self.form.is_general):
            estimate = estimator.alone(batch, progress)
        if estimate is None:
            check_densities(self.data)
            refuse_impossible(self.data, self.form.model)
        return estimate

    def fit(self) -> Fit:
        """It leaves `form` with the longest stay that the fit has."""
        if self.settings.stays is None:
            return self._fit_once()
        is_chosen = self.form.request.settings.longest_stay is None
        if is_chosen and self.settings.method == "gibbs":
            self.choose_longest_stay()
        while True:
            fit = self._fit_once()
            # Medians, since a size's posterior is skewed towards the stays that need fewer ages.
            stays = jax.tree.map(lambda x: np.median(x, (0, 1)), fit.draws.stay_distribution)
            model = changed(fit.model, stays=stays)
            if self._now_begins_new_stays(model):
                continue
            error = TailError.of(model, self.data)
            longest = longest_needed(model, self.data, error)
            if error.is_negligible or not is_chosen or longest <= model.stays.longest:
                return dataclasses.replace(fit, notices=(*fit.notices, *error.notices(model)))
            self.form = self.form.with_settings(longest_stay=longest)

    def choose_longest_stay(self) -> None:
        """From the posterior mode, which is found far sooner than chains are run."""
        while True:
            self.progress(f"Finding how long the stays of {self.form.blank.states} states are")
            estimator = GeneralMaximiser("gradient", self._general_search(), is_rough=True)
            y = self.data.padded()
            mode = self._estimate(estimator, self.form.specification, y, silently).centre
            assert isinstance(mode, SemiMarkovHMM)
            if self._now_begins_new_stays(mode):
                continue
            error = TailError.of(mode, self.data)
            longest = longest_needed(mode, self.data, error, _ROOM_FOR_THE_POSTERIOR)
            if longest <= mode.stays.longest < 2 * longest:  # not worth compiling anew
                return
            self.form = self.form.with_settings(longest_stay=longest)
            if error.is_negligible or longest < mode.stays.longest:
                return

    def _now_begins_new_stays(self, model: HMM) -> bool:
        """Give up a stationary start that nobody asked for, if the data speak against it."""
        is_open = model.initial is None and not self.form.request.settings.initial
        if is_changed := is_open and sequences_begin_new_stays(model, self.data):
            self.form = self.form.with_settings(initial="estimated")
        return is_changed

    def _fit_once(self) -> Fit:
        self.progress(f"Searching for the main mode with {self.form.blank.states} states")
        y = self.data.padded()
        estimate = self._estimate(self._estimator(), self.form.specification, y, self.progress)
        return (
            self._bayesian(estimate) if self.settings.method == "gibbs" else self._point(estimate)
        )

    def refit(self, hidden: np.ndarray) -> Drawn:
        """Roughly, and without the `hidden` steps, which may hold all of a category."""
        self.progress(f"Scoring {self.form.blank.states} states on held-out data")
        estimator, specification = self._estimator(), self.form.specification
        if isinstance(estimator, Bayesian):
            estimator = dataclasses.replace(estimator, schedule=_FOR_HELD_OUT, max_sweeps=0)
        else:
            assert isinstance(estimator, Maximiser | GeneralMaximiser)
            estimator = dataclasses.replace(estimator, is_rough=True)
            prior = specification.prior or smoothing_prior(self.form.blank)
            specification = dataclasses.replace(specification, prior=prior)
        return self._estimate(estimator, specification, self.data.padded(hidden), silently).drawn()

    def _bayesian(self, estimate: Estimate) -> Fit:
        drawn, schedule = estimate.drawn(), estimate.details
        settings = self.settings._replace(warmup=schedule.warmup, thin=schedule.thin)
        if drawn.groups is None and self.form.start is None:  # a group's chains began in that order
            drawn = Drawn(reordered(drawn.draws, stated_order(drawn.model, estimate.allowed)))
        table = estimates.of_draws(drawn, self.data)
        found = notices.of_draws(drawn, self.data, table, settings)
        subjects = estimates.of_subjects(drawn, self.data)
        if subjects is not None:
            found += notices.of_subjects(drawn, self.data, subjects)
        return Fit(self.data, settings, drawn, table, subjects, None, (*self.data.doubts, *found))

    def _point(self, estimate: Estimate) -> Fit:
        fit, errors = estimate.details
        # The general estimator has put them in order itself, before it took the curvature.
        order = np.arange(fit.model.states)
        order = order if self.form.is_general else stated_order(fit.model, estimate.allowed)
        summaries = reordered(estimate.summaries, order)
        covariance = errors.covariance
        if not self.form.is_general:
            entries = (order[:, None] * len(order) + order).ravel()  # of the transition matrix
            covariance = covariance[np.ix_(entries, entries)]
        table = estimates.of_point(summaries, covariance, bool(errors.at_maximum), self.data)
        found = notices.of_point(fit, order, table, bool(errors.at_maximum))
        return Fit(
            data=self.data,
            settings=self.settings,
            drawn=Drawn(as_batch(as_batch(member(summaries, 0)))),
            estimates=table,
            subjects=None,
            log_likelihood=float(fit.log_likelihood),
            notices=(*self.data.doubts, *found),
            covariance=covariance if self.form.blank.columns_needed else None,
        )

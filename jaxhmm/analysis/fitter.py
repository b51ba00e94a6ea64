"""Fitting one model to a table's data: an estimator on a batch of one, with a fit's defaults."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiling_quickly, free_programs_if_many, on_cpu
from jaxhmm._jax.generators import words_from
from jaxhmm.analysis import estimates, notices
from jaxhmm.analysis.fitted import CONVERGENCE, Settings, is_small
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sufficiency import check_densities
from jaxhmm.data.sequences import Padded, capacity_for
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.estimators.maximum import Maximiser
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.inference.point.em import usual_starts
from jaxhmm.inference.point.label_search import labels_matter
from jaxhmm.inference.starts import Search
from jaxhmm.model.hmm import BLOCKS
from jaxhmm.model.precision import check_precision
from jaxhmm.model.prior import Prior, check_prior, smoothing_prior
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.matching import stated_order
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.recursions.strategy import Strategy

MOST_KEPT_VALUES = 2**28  # chains x draws x parameters
MOST_STEPS_BY_STATES = 2**28
MOST_POINT_PARAMETERS = 5000  # whose covariance is a dense matrix

_MOST_SWEEPS = 48_000
_MOST_WORK = 3e9  # chains x sweeps x values x copies, beyond which chains are not extended
_PARAMETER_WORK = 500  # drawing one model's parameters costs about as much as this many steps
_FOR_HELD_OUT = Schedule(draws=64, warmup=200, thin=4)


class Fitter:
    """Checks a request when it is made. Its methods must run with float64 turned on."""

    def __init__(
        self,
        data: Dataset,
        states: int,
        copies: Any,
        prior: Any,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self.data, self.settings, self.progress = data, settings, progress
        self.blank = jax.device_get(data.blank_model(states, settings.initial, copies))
        self._check_size()
        self.specification = self._specification(prior)
        check_precision(self.blank, data.sequences())

    def _check_size(self) -> None:
        settings = self.settings
        parameters = sum(x.size for x in jax.tree.leaves(self.blank))
        if settings.method == "gibbs":
            kept = settings.chains * settings.draws * parameters
            _check_limit(kept, MOST_KEPT_VALUES, "numbers in its draws")
        else:
            _check_limit(parameters, MOST_POINT_PARAMETERS, "parameters, too many for a point fit")
        by_step = self.data.columns.by_subject or self.blank.effects is not None
        cells = len(self.data.values) * self.blank.chain.tied.total ** (1 + by_step)
        _check_limit(cells, MOST_STEPS_BY_STATES, "steps times states" + " squared" * by_step)

    def _specification(self, prior: Any) -> Specification:
        data = self.data
        if not data.columns.by_subject:
            return Specification.of(self.blank, self._checked_prior(prior))
        by_block = {}
        for block in BLOCKS if data.covariates is not None else ():
            columns = [i for i, *_ in terms_of(data.columns.covariates, block)]
            by_block[block] = np.asarray(data.covariates)[:, columns]
        pooled = Specification.of(self.blank, self._checked_prior(None))
        return pooled.with_subjects(len(data.lengths), by_block, prior)

    def _checked_prior(self, prior: Any) -> Prior | None:
        is_bayesian = self.settings.method == "gibbs"
        is_estimated = self.settings.initial == "estimated"
        if prior is not None:
            check_prior(prior, self.blank, for_mode=not is_bayesian)
            if prior.initial is not None and not is_estimated:
                raise InputError('a prior on the initial distribution needs initial="estimated"')
        if not is_bayesian:
            return prior
        prior = prior or Prior()
        initial = 1.0 if is_estimated and prior.initial is None else prior.initial
        return Prior(prior.transition, prior.emission, initial, prior.effects)

    def _estimator(self) -> Estimator:
        settings = self.settings
        tries_labels = labels_matter(self.specification, has_fixed_initial=False)
        search = Search(usual_starts(len(self.data.values)), tries_labels=tries_labels)
        if settings.method != "gibbs":
            return Maximiser(settings.method, search)
        arrangement: Arrangement = Pooled()
        if on_cpu() and is_small(self.data, self.blank):  # such code gains nothing by spare lanes
            arrangement = Pooled(Strategy(settings.chains))
        if self.specification.by_subject:
            arrangement = BySubject.of(
                np.array(list(map(capacity_for, self.data.lengths.tolist())))
            )
        schedule = Schedule.checked(settings.draws, settings.warmup, settings.thin or 1)
        affordable = min(_MOST_SWEEPS, int(_MOST_WORK / self._work_of_a_sweep()))
        max_sweeps = affordable if settings.thin is None else schedule.sweeps
        return Bayesian(search, Blocks(arrangement), schedule, max_sweeps, CONVERGENCE)

    def _work_of_a_sweep(self) -> int:
        models = 1
        if self.specification.by_subject:
            models = len(self.data.lengths) * len(self.specification.terms)
        steps = self.data.values.size + _PARAMETER_WORK * models
        work = self.settings.chains * steps * self.blank.chain.tied.total
        return int(work if self.blank.effects is None else 10 * work)

    def _estimate(
        self, estimator: Estimator, specification: Specification, y: Padded, progress: Progress
    ) -> Estimate:
        chains = self.settings.chains if self.settings.method == "gibbs" else 1
        start_keys, chain_keys = words_from(self.settings.seed, chains, 2).swapaxes(0, 1)
        batch = as_batch(Batch(jax.device_get(specification), y, start_keys, chain_keys))
        free_programs_if_many()
        with compiling_quickly(is_small(self.data, self.blank)):
            estimate = estimator.alone(batch, progress)
        if estimate is None:
            check_densities(self.data)
            raise InputError("the data are impossible under the zeros of the prior")
        return estimate

    def fit(self) -> Fit:
        self.progress(f"Searching for the main mode with {self.blank.states} states")
        y = self.data.padded()
        estimate = self._estimate(self._estimator(), self.specification, y, self.progress)
        return (
            self._bayesian(estimate) if self.settings.method == "gibbs" else self._point(estimate)
        )

    def refit(self, hidden: np.ndarray) -> Drawn:
        """Roughly, and without the `hidden` steps, which may hold all of a category."""
        self.progress(f"Scoring {self.blank.states} states on held-out data")
        estimator, specification = self._estimator(), self.specification
        if isinstance(estimator, Bayesian):
            estimator = dataclasses.replace(estimator, schedule=_FOR_HELD_OUT, max_sweeps=0)
        else:
            assert isinstance(estimator, Maximiser)
            estimator = dataclasses.replace(estimator, is_rough=True)
            prior = specification.prior or smoothing_prior(self.blank)
            specification = Specification.of(self.blank, prior)
        return self._estimate(estimator, specification, self.data.padded(hidden), silently).drawn()

    def _bayesian(self, estimate: Estimate) -> Fit:
        drawn, schedule = estimate.drawn(), estimate.details
        settings = self.settings._replace(warmup=schedule.warmup, thin=schedule.thin)
        if drawn.groups is None:  # a group's chains began in the stated order
            drawn = Drawn(reordered(drawn.draws, stated_order(drawn.model, estimate.allowed)))
        table, subjects = estimates.of_draws(drawn, self.data), None
        found = notices.of_draws(drawn, self.data, table, settings)
        if drawn.subjects is not None:
            subjects = estimates.of_subjects(drawn.subjects, self.data)
            found += notices.of_subjects(drawn, self.data, subjects)
        return Fit(self.data, settings, drawn, table, subjects, None, (*self.data.doubts, *found))

    def _point(self, estimate: Estimate) -> Fit:
        fit, errors = estimate.details
        order = stated_order(fit.model, estimate.allowed)
        summaries = reordered(estimate.summaries, order)
        entries = (order[:, None] * len(order) + order).ravel()  # of the transition matrix
        covariance = errors.covariance[np.ix_(entries, entries)]
        if errors.at_maximum:
            covariance = np.nan_to_num(covariance)
        table = estimates.of_point(summaries, covariance, self.data)
        found = (*self.data.doubts, *notices.of_point(fit, order, table, bool(errors.at_maximum)))
        drawn = Drawn(as_batch(as_batch(member(summaries, 0))))
        return Fit(self.data, self.settings, drawn, table, None, float(fit.log_likelihood), found)


def _check_limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise InputError(f"this fit has {found:,} {what}. The limit is {most:,}")

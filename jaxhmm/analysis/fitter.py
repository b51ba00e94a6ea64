"""Fitting one model to a table's data: an estimator on a batch of one, with a fit's defaults."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiling_quickly, free_programs_if_many, on_cpu
from jaxhmm._jax.generators import words_from
from jaxhmm.analysis import estimates, form, notices
from jaxhmm.analysis.contradictions import (
    check_known_states,
    check_one_stationary,
    is_irreducible,
    refuse_impossible,
)
from jaxhmm.analysis.fitted import CONVERGENCE, Settings, is_small
from jaxhmm.analysis.given import (
    ModelFile,
    Priors,
    arrays_of,
    checked_start,
    concentrations,
    started,
)
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.sufficiency import check_densities
from jaxhmm.data.sequences import Padded, capacity_for
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.estimators.general import GeneralBayesian, GeneralMaximiser, GeneralSearch
from jaxhmm.inference.estimators.maximum import Maximiser
from jaxhmm.inference.general.subjects import Places
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.inference.mcmc.updates.marginal import NoPaths
from jaxhmm.inference.point.em import usual_starts
from jaxhmm.inference.point.label_search import labels_matter
from jaxhmm.inference.starts import Search
from jaxhmm.model.hmm import BLOCKS
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.precision import check_precision
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, check_prior, smoothing_prior
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.matching import stated_order
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.recursions.strategy import Strategy

MOST_KEPT_VALUES = 2**28  # chains x draws x parameters
MOST_STEPS_BY_STATES = 2**28
MOST_POINT_PARAMETERS = 5000  # whose covariance is a dense matrix
MOST_GENERAL_PARAMETERS = 1000  # each start of a search has such a matrix

_HAMILTONIAN_WORK = 20  # a sweep of the general update costs about this many conjugate ones
_MOST_SWEEPS = 48_000
_MOST_WORK = 3e9  # chains x sweeps x values x copies, beyond which chains are not extended
_PARAMETER_WORK = 500  # drawing one model's parameters costs about as much as this many steps
_FOR_HELD_OUT = Schedule(draws=64, warmup=200, thin=4)


class Request(NamedTuple):
    """All that `fit` is asked for, besides the data and the number of states.

    Attributes:
        settings: The method, the constraints and the chains' lengths.
        copies: One number, one for each state, or None.
        priors: Those from Python.
        start: An `HMM` to start from, or None.
        file: A model file, which supplies the priors and the start that Python does not.
    """

    settings: Settings
    copies: Any
    priors: Priors
    start: Any
    file: ModelFile | None

    def suits_plain_multilevel(self, columns: Columns) -> bool:
        """Whether every parameter can have correlated offsets, by the conjugate machinery."""
        settings = self.settings
        in_file = self.file.keys.get("prior", {}) if self.file else {}
        has_prior = self.priors.model is not None or any(key != "group" for key in in_file)
        has_copies = self.copies is not None and np.any(np.array(self.copies, object) != 1)
        if settings.shared or settings.fix or settings.has_start or has_prior or has_copies:
            return False
        methods = ("statistics", "maximise", "default_prior")
        return all(x.kind.defines(method) for x in columns.outcomes for method in methods)


class Fitter:
    """Checks a request when it is made. Its methods must run with float64 turned on."""

    def __init__(self, data: Dataset, states: int, request: Request, progress: Progress) -> None:
        self.data = data
        self.settings = request.settings
        self.progress = progress
        copies = request.copies
        copies = (copies,) * states if copies is not None and np.ndim(copies) == 0 else copies

        # Whether a stationary start will do depends on the constraints, so they come first.
        self.blank = form.blank_model(data, states, "estimated", copies)
        self._check_size()
        self.priors, self.start = self._given(request)
        check_known_states(data, states)
        check_precision(self.blank, data.sequences())
        self._constrain()
        self.settings = self.settings._replace(initial=self._kind_of_start())
        if self.settings.initial == "stationary":
            self.blank = form.blank_model(data, states, "stationary", copies)
            self._constrain()
        self.is_general = self.start is not None or not (
            data.columns.by_subject or form.has_closed_forms(self.model, self.constraints)
        )
        self.specification = self._specification()

    def _check_size(self) -> None:
        settings = self.settings
        parameters = sum(x.size for x in jax.tree.leaves(self.blank))
        if settings.method == "gibbs":
            kept = settings.chains * settings.draws * parameters
            _check_limit(kept, MOST_KEPT_VALUES, "numbers in its draws")
        else:
            _check_limit(parameters, MOST_POINT_PARAMETERS, "parameters, too many for a point fit")
        by_step = self.data.columns.by_subject or bool(self.blank.all_terms)
        cells = len(self.data.values) * self.blank.chain.tied.total ** (1 + by_step)
        _check_limit(cells, MOST_STEPS_BY_STATES, "steps times states" + " squared" * by_step)

    def _given(self, request: Request) -> tuple[Priors, dict[str, np.ndarray] | None]:
        priors, file = request.priors, request.file
        start = None
        if request.start is not None:
            start = checked_start(arrays_of(request.start), self.blank)
        try:
            if file is not None:
                own = file.priors(self.blank)
                priors = Priors(priors.model or own.model, priors.group or own.group)
                if start is None and file.has_start:
                    start = checked_start(file.start(self.blank, self.data), self.blank)
        except InputError as error:
            raise InputError(f"{file and file.path}: {error}") from None
        if priors.model is not None:
            check_prior(priors.model, self.blank, for_mode=self.settings.method != "gibbs")
        return priors, start

    def _constrain(self) -> None:
        """Set `model`, which suits all the data and has the fixed values, and `constraints`."""
        model = form.with_guesses(self.blank, self.data)
        model = form.with_zeros(model, self.start or {})
        model = form.with_zeros(model, concentrations(self.priors.model))
        settings = self.settings
        model, self.constraints = form.constrained(model, self.data, settings.shared, settings.fix)
        self.model = form.with_sds_between(model, self.constraints)

    def _kind_of_start(self) -> str:
        """The initial distribution is estimated wherever the stationary one cannot be meant."""
        columns, prior = self.data.columns, self.priors.model
        needs = {
            "--fix on": any(x.strip().lower().startswith("initial") for x in self.settings.fix),
            "a formula for": bool(self.blank.terms_on("initial")),
            "a prior on": prior is not None and prior.initial is not None,
            "a start for": "initial" in (self.start or {}),
        }
        causes = [cause for cause, is_given in needs.items() if is_given]
        if self.settings.initial == "stationary":
            if causes and causes[0] != "a start for":
                raise InputError(f'{causes[0]} the initial distribution needs initial="estimated"')
            check_one_stationary(self.model.transition)
        if self.settings.initial or causes or not is_irreducible(self.model.transition):
            return self.settings.initial or "estimated"
        has_own = columns.by_subject or (
            self.blank.effects is None and bool(self.blank.terms_on("transition"))
        )
        return "stationary" if len(self.data.lengths) == 1 or has_own else "estimated"

    def _specification(self) -> Specification:
        data = self.data
        prior, group = self.priors
        if self.settings.method == "gibbs":
            prior = prior or Prior()
            is_flat = self.settings.initial == "estimated" and prior.initial is None
            initial = 1.0 if is_flat else prior.initial
            prior = Prior(prior.transition, prior.emission, initial, prior.effects)
        if data.columns.by_subject:
            by_block = {}
            for block in BLOCKS if data.covariates is not None else ():
                columns = [i for i, *_ in terms_of(data.columns.covariates, block)]
                by_block[block] = np.asarray(data.covariates)[:, columns]
            return Specification.of(self.blank, prior).with_subjects(
                len(data.lengths), by_block, group
            )

        if group is not None and data.subject_of_sequence is None:
            raise InputError(
                "a GroupPrior needs subjects: give --multilevel, or (1 | id) in a formula"
            )
        if group is not None and (group.conjugate(True) or group.conjugate(False)):
            raise InputError(
                "the conjugate group prior is for a plain --multilevel. Subjects' offsets in "
                "formulas take only its scale"
            )
        if not self.is_general:
            zeros = {p.name: p.value for p in parameters_of(self.model)}
            return Specification.of(form.with_zeros(self.blank, zeros), prior)
        free = Places.of(self.constraints.coordinates(self.model)).common.size
        if not free:
            raise InputError("--fix leaves nothing to estimate")
        _check_limit(free, MOST_GENERAL_PARAMETERS, "free parameters besides subjects' offsets")
        return Specification(self.model, prior, {}, self.constraints)

    def _general_estimator(self) -> Estimator:
        settings = self.settings
        start = self.start and self.constraints.imposed_on(
            started(self.model, self.start), self.model
        )
        search = GeneralSearch(start or None, float((self.priors.group or GroupPrior()).scale))
        if settings.method != "gibbs":
            return GeneralMaximiser(settings.method, search)
        convergence = CONVERGENCE._replace(has_fixed_entries=True)
        return GeneralBayesian(search, Blocks(NoPaths()), *self._lengths(), convergence)

    def _lengths(self) -> tuple[Schedule, int]:
        """The chains' first schedule, and the sweeps up to which they may be extended."""
        settings = self.settings
        schedule = Schedule.checked(settings.draws, settings.warmup, settings.thin or 1)
        models = 1
        if self.specification.by_subject:
            models = len(self.data.lengths) * len(self.specification.terms)
        steps = self.data.values.size + _PARAMETER_WORK * models
        work = settings.chains * steps * self.blank.chain.tied.total
        work *= _HAMILTONIAN_WORK if self.is_general else 1
        affordable = min(_MOST_SWEEPS, int(_MOST_WORK / work))
        return schedule, affordable if settings.thin is None else schedule.sweeps

    def _estimator(self) -> Estimator:
        if self.is_general:
            return self._general_estimator()
        settings = self.settings
        tries_labels = labels_matter(self.specification, has_fixed_initial=False)
        tries_labels |= self.data.known is not None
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
        return Bayesian(search, Blocks(arrangement), *self._lengths(), CONVERGENCE)

    def _estimate(
        self, estimator: Estimator, specification: Specification, y: Padded, progress: Progress
    ) -> Estimate:
        chains = self.settings.chains if self.settings.method == "gibbs" else 1
        start_keys, chain_keys = words_from(self.settings.seed, chains, 2).swapaxes(0, 1)
        batch = as_batch(Batch(jax.device_get(specification), y, start_keys, chain_keys))
        free_programs_if_many()
        with compiling_quickly(is_small(self.data, self.blank) and not self.is_general):
            estimate = estimator.alone(batch, progress)
        if estimate is None:
            check_densities(self.data)
            refuse_impossible(self.data, self.model)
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
            assert isinstance(estimator, Maximiser | GeneralMaximiser)
            estimator = dataclasses.replace(estimator, is_rough=True)
            prior = specification.prior or smoothing_prior(self.blank)
            specification = dataclasses.replace(specification, prior=prior)
        return self._estimate(estimator, specification, self.data.padded(hidden), silently).drawn()

    def _bayesian(self, estimate: Estimate) -> Fit:
        drawn, schedule = estimate.drawn(), estimate.details
        settings = self.settings._replace(warmup=schedule.warmup, thin=schedule.thin)
        if drawn.groups is None and self.start is None:  # a group's chains began in that order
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
        order = order if self.is_general else stated_order(fit.model, estimate.allowed)
        summaries = reordered(estimate.summaries, order)
        covariance = errors.covariance
        if not self.is_general:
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
            covariance=covariance if self.blank.all_terms else None,
        )


def _check_limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise InputError(f"this fit has {found:,} {what}. The limit is {most:,}")

"""A fitted model that is formulated as `fit` formulates one, from a pilot data set.

The pilot settles the shapes, and the centres and scales of the terms, so that all replicates
share their compiled programs. Each has its own first guesses and its own prior, as in `fit`.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member, stacked
from jaxhmm._jax.modules import changed
from jaxhmm.analysis import fitted, form
from jaxhmm.analysis.fitter import Fitter
from jaxhmm.analysis.formulation import Formulation, Request
from jaxhmm.analysis.given import Priors, started
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.encoding import encode, learn_designs
from jaxhmm.data.tables.variables import Variables
from jaxhmm.errors import InputError
from jaxhmm.inference.estimators.estimator import Estimator, silently
from jaxhmm.inference.estimators.general import GeneralBayesian, GeneralMaximiser, GeneralSearch
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.updates.marginal import NoPaths
from jaxhmm.inference.starts import Search
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.specification import Specification
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.study.fits import start
from jaxhmm.study.fits.chain_length import schedule_of
from jaxhmm.study.fits.fitting import Fitting, Posed
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.fits.support import refusals_of
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.effects import column_named
from jaxhmm.study.truth.generator import Simulated
from jaxhmm.study.truth.truth import Truth


@dataclass(frozen=True, eq=False)
class FormulatedFitting(Fitting):
    """It works in float64.

    Attributes:
        formulation: Of the pilot.
    """

    formulation: Formulation

    @classmethod
    def of(
        cls,
        settings: Settings,
        truth: Truth,
        options: FitOptions,
        has_intervals: bool,
        pilot: Simulated,
    ) -> "FormulatedFitting":
        request = _request(settings, truth, options)
        data = _dataset(options.columns, truth, options, pilot)
        for refusal in refusals_of(data.sequences().values[None], options.emission).values():
            raise InputError(f"the truth gives other data than the fit can take: {refusal}")
        formulation = Formulation(data, options.states, request)
        if formulation.settings.stays and settings.fit.longest_stay is None:
            fitter = Fitter(formulation, silently)
            fitter.choose_longest_stay()
            formulation = fitter.form
        specification = formulation.specification
        if options.is_general:
            model, constraints = formulation.model, formulation.constraints
            specification = Specification(model, specification.prior, {}, constraints)
        specification = jax.device_get(specification)
        shared = (settings, truth, options, data.columns, specification, has_intervals)
        return cls(*shared, formulation)

    def posed(self, replicates: Simulated) -> Posed:
        refusals = refusals_of(self.outcomes_in(replicates.y), self.specification.model.emission)
        members = []
        for place in range(len(replicates.y)):
            own = (self.specification, self.formulation.data.sequences())
            try:
                own = own if place in refusals else self._posed_alone(member(replicates, place))
            except InputError as error:
                refusals[place] = str(error)
            members.append(own)
        return Posed(*stacked(members), refusals)

    def _posed_alone(self, replicate: Simulated) -> tuple[Specification, Any]:
        data = _dataset(self.columns, self.truth, self.options, replicate)
        if not self.options.is_general:
            own = Formulation(data, self.options.states, self.formulation.request).specification
            return jax.device_get(own), data.sequences()
        if not data.observed.any(0).all():
            raise InputError("an outcome is missing at every step")
        pilot = self.formulation
        model = pilot.constraints.imposed_on(form.with_guesses(pilot.model, data), pilot.model)
        return self.specification.with_model(model), data.sequences()

    def estimator(self, strategy: Strategy) -> Estimator:
        settings = self.settings
        if not self.options.is_general:
            return self.closed_form_estimator(Search(settings.starts), strategy)
        pilot = self.formulation
        first = None
        if pilot.start is not None:
            first = pilot.constraints.imposed_on(started(pilot.model, pilot.start), pilot.model)
        search = GeneralSearch(first, float(start.group_prior_of(settings).scale), settings.starts)
        if settings.method != "gibbs":
            return GeneralMaximiser(settings.method, search, has_intervals=self.has_intervals)
        return GeneralBayesian(search, Blocks(NoPaths()), **self.stopping())


def _request(settings: Settings, truth: Truth, options: FitOptions) -> Request:
    columns = options.columns
    schedule = schedule_of(settings, options.is_general)
    initial = start.start_initial(settings, truth, options.states)
    fix = options.fix
    if settings.initial == "fixed":
        shares = np.asarray(initial, float)
        fix += tuple(f"initial[{i}]={x}" for i, x in enumerate(shares / shares.sum(), 1))
    prior = None
    if start.has_own_prior(settings) or (settings.prior and settings.method != "gibbs"):
        prior = start.prior_of(settings, options.emission)
    has_subjects = columns.by_subject or columns.subject is not None
    own = fitted.Settings(
        method=settings.method,
        initial="stationary" if initial is None else "estimated",
        seed=0,
        chains=settings.chains,
        draws=schedule.draws,
        warmup=schedule.warmup,
        thin=schedule.thin,
        shared=options.shared,
        fix=fix,
        stays=options.stays,
        longest_stay=settings.fit.longest_stay,
    )
    priors = Priors(prior, start.group_prior_of(settings) if has_subjects else None)
    return Request(own, options.copies, priors, _start(settings, truth, options), None)


def _start(settings: Settings, truth: Truth, options: FitOptions) -> HMM | None:
    if not settings.given_start:
        return None
    if options.columns.by_subject:
        raise InputError("a multilevel fit with covariates takes no start")
    if settings.start != "truth":
        if options.columns.continuous:
            raise InputError('in continuous time, the only start is start = "truth"')
        return start.start_of(settings, truth, options)
    emission = start.start_emission(settings, truth, options)
    initial = start.start_initial(settings, truth, options.states)
    model: HMM = changed(without_terms(truth.model), emission=emission, initial=initial)
    return model


def _dataset(columns: Columns, truth: Truth, options: FitOptions, replicate: Simulated) -> Dataset:
    """One replicate as `fit` would read it. Columns without designs learn them from it."""
    layout = truth.layout
    y = replicate.y.reshape(layout.steps, -1).astype(float)
    names = [name for outcome in truth.columns.outcomes for name in outcome.columns]
    table = layout.with_time(replicate.covariates, replicate.intervals)
    table |= dict(zip(names, y.T, strict=True))
    intervals = replicate.intervals
    if intervals is None:
        intervals = 1.0 * (layout.position > 0)
    data = Dataset(
        columns=columns,
        values=np.column_stack([table[name] for x in columns.outcomes for name in x.columns]),
        lengths=layout.lengths,
        names=list(range(1, len(layout.lengths) + 1)),
        rows=pd.DataFrame(),
        steps=np.arange(0),
        known=replicate.known if columns.known else None,
        subject_names=list(range(1, layout.subjects + 1)) if columns.subject else [],
        subject_of_sequence=layout.subject_of_sequence if columns.subject else None,
        intervals=np.asarray(intervals, float) if columns.continuous else None,
    )
    variables = np.empty((layout.steps, len(columns.covariates)))
    for i, x in enumerate(columns.covariates):
        variables[:, i] = column_named(x.name, table)
    if columns.by_subject:
        return _with_subjects_covariates(data, variables[data.starts])
    return _with_terms(data, variables, truth) if columns.by_target() else data


def _with_subjects_covariates(data: Dataset, variables: np.ndarray) -> Dataset:
    pairs = list(zip(data.columns.covariates, variables.T, strict=True))
    covariates = tuple(x.standardised(values) for x, values in pairs)
    terms = np.hstack([x.columns(values) for x, (_, values) in zip(covariates, pairs, strict=True)])
    columns = dataclasses.replace(data.columns, covariates=covariates)
    return dataclasses.replace(data, columns=columns, covariates=terms)


def _with_terms(data: Dataset, variables: np.ndarray, truth: Truth) -> Dataset:
    columns = data.columns
    if not columns.designs:
        found = Variables(columns, variables, data.lengths)
        columns = learn_designs(
            found, data.observed, lambda step: f"step {step + 1}", truth.columns.designs
        )
    encoded = encode(columns, variables, data.lengths)
    widths = [len(outcome.columns) for outcome in data.outcomes]
    values = np.where(np.repeat(encoded.lacks_terms, widths, axis=1), np.nan, data.values)
    return dataclasses.replace(
        data, columns=columns, values=values, variables=variables, covariates=encoded.covariates
    )

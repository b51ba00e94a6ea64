"""One fitted model of a scenario: how replicates become a batch, and what estimates from it."""

import abc
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.data.tables.columns import Columns
from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Estimator
from jaxhmm.inference.estimators.maximum import Maximiser
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.inference.starts import Search
from jaxhmm.model.observations import Data
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.aligned_summaries import Convergence
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.study.fits.chain_length import schedule_of
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.generator import Simulated
from jaxhmm.study.truth.truth import Truth


class Posed(NamedTuple):
    """A flat batch of replicates, as an estimator takes them.

    Attributes:
        specifications: What to fit to them.
        y: Their data, as the fitted model sees them.
        refusals: By a replicate's place, why its data cannot be fitted. Others stand in for them.
    """

    specifications: Specification
    y: Data
    refusals: dict[int, str]


@dataclass(frozen=True, eq=False)
class Fitting(abc.ABC):
    """Its methods must be called in the scenario's precision.

    Attributes:
        settings: The scenario's.
        truth: Gives the layout of the data.
        options: The fitted model's form.
        columns: Those of `options`, with the designs of any formulas.
        specification: What is fitted to a typical replicate, in NumPy.
        has_intervals: False for a point fit of which only the criteria are needed.
    """

    settings: Settings
    truth: Truth
    options: FitOptions
    columns: Columns
    specification: Specification
    has_intervals: bool

    @abc.abstractmethod
    def posed(self, replicates: Simulated) -> Posed: ...

    @abc.abstractmethod
    def estimator(self, strategy: Strategy) -> Estimator:
        """`strategy` says how a batch of Gibbs chains is put into lanes."""

    @property
    def schedule(self) -> Schedule:
        return schedule_of(self.settings, self.options.is_general)

    @property
    def may_be_widened(self) -> bool:
        """Whether a batch may give its estimates more symbols than its specification has."""
        return False

    def outcomes_in(self, y: np.ndarray) -> np.ndarray:
        """[replicate, step, ...] values of the outcomes that are fitted."""
        owners = np.array(self.truth.damage.owners)
        if self.options.places == tuple(range(owners[-1] + 1)):
            return y
        chosen = np.concatenate([np.flatnonzero(owners == i) for i in self.options.places])
        return y[..., chosen if len(chosen) > 1 else chosen[0]]

    def stopping(self) -> dict[str, Any]:
        """The fields of `Bayesian` that say how long chains run, and how they are summarised."""
        settings = self.settings
        is_general = self.options.is_general
        return {
            "schedule": self.schedule,
            "max_sweeps": settings.sweeps or settings.max_sweeps,
            "convergence": Convergence(settings.max_rhat, settings.min_ess, is_general),
            "relabel": settings.relabel,
        }

    def closed_form_estimator(self, search: Search, strategy: Strategy) -> Estimator:
        settings = self.settings
        if settings.method != "gibbs":
            fixed = ("initial",) if settings.initial == "fixed" else ()
            return Maximiser(settings.method, search, fixed, has_intervals=self.has_intervals)
        arrangement: Arrangement = Pooled(strategy)
        if self.specification.by_subject:
            arrangement = BySubject.of(self.truth.layout.lengths)
        blocks = Blocks(arrangement, on_device=not strategy.for_cpu)
        return Bayesian(search, blocks, **self.stopping())

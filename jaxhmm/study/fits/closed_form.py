"""A fitted model with closed forms and no covariates. All replicates share its specification."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch
from jaxhmm.data.sequences import Sequences
from jaxhmm.inference.estimators.estimator import Estimator
from jaxhmm.inference.point.label_search import labels_matter
from jaxhmm.inference.starts import Search
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.study.fits.fitting import Fitting, Posed
from jaxhmm.study.fits.options import FitOptions
from jaxhmm.study.fits.start import specification_of
from jaxhmm.study.fits.support import refusals_of
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.generator import Simulated
from jaxhmm.study.truth.truth import Truth


@dataclass(frozen=True, eq=False)
class ClosedFormFitting(Fitting):
    @classmethod
    def of(
        cls, settings: Settings, truth: Truth, options: FitOptions, has_intervals: bool
    ) -> "ClosedFormFitting":
        specification = jax.device_get(specification_of(settings, truth, options))
        return cls(settings, truth, options, options.columns, specification, has_intervals)

    @property
    def search(self) -> Search:
        settings = self.settings
        has_known = self.columns.known is not None
        tries_labels = labels_matter(self.specification, settings.initial == "fixed", has_known)
        return Search(settings.starts, settings.given_start, tries_labels)

    @property
    def may_be_widened(self) -> bool:
        return True

    def posed(self, replicates: Simulated) -> Posed:
        y: Any = self.outcomes_in(replicates.y)
        refusals = refusals_of(y, self.specification.model.emission)
        lengths = self.truth.layout.lengths
        known = replicates.known if self.columns.known else None
        may_have_gaps = self.truth.damage.hides or self.settings.generator is not None
        if len(lengths) > 1 or may_have_gaps or known is not None:
            y = Sequences.end_to_end(y, np.tile(lengths, (len(y), 1)), None, known)
        return Posed(as_batch(self.specification), y, refusals)

    def estimator(self, strategy: Strategy) -> Estimator:
        return self.closed_form_estimator(self.search, strategy)

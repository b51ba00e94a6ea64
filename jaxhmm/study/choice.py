"""The estimator that a scenario's settings ask for."""

import numpy as np

from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Estimator
from jaxhmm.inference.estimators.maximum import Maximiser
from jaxhmm.inference.mcmc.blocks import Blocks
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.posterior.aligned_summaries import Convergence
from jaxhmm.study.batches import Batching
from jaxhmm.study.scenario import Scenario


def estimator_of(scenario: Scenario, batching: Batching) -> Estimator:
    settings = scenario.settings
    if settings.method != "gibbs":
        fixed = ("initial",) if settings.initial == "fixed" else ()
        return Maximiser(settings.method, scenario.search, fixed)
    arrangement: Arrangement = Pooled(batching.strategy)
    if scenario.specification.by_subject:
        arrangement = BySubject.of(np.full(settings.sequences, settings.length))
    return Bayesian(
        search=scenario.search,
        blocks=Blocks(arrangement, keep_subjects=False, on_device=not batching.strategy.for_cpu),
        schedule=scenario.schedule,
        max_sweeps=scenario.max_sweeps or scenario.schedule.sweeps,
        convergence=Convergence(settings.max_rhat, settings.min_ess),
        relabel=settings.relabel,
    )

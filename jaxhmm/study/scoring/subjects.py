"""How well each subject's own parameters are recovered."""

import numpy as np

from jaxhmm._jax.batching import as_batch
from jaxhmm._jax.modules import changed
from jaxhmm.analysis.estimates import subjects_own
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.summaries import tails_of
from jaxhmm.study.scoring.names import short
from jaxhmm.study.scoring.parameters import Comparison


def subjects_measures(comparison: Comparison, true: HMM) -> dict[str, float]:
    """For each array that truly differs: the RMSE and the coverage, over subjects and entries.

    Args:
        comparison: A fit without subjects gives them all its one estimate.
        true: The replicate's model, with its subjects' offsets.
    """
    truth = comparison.fitting.truth
    assert truth.subjects is not None
    if comparison.fitting.columns.by_subject and comparison.fitting.columns.covariates:
        return {}  # such subjects' own parameters include the effects of their covariates
    differing = truth.subjects.covariances()
    names = comparison.target.names
    true_own = subjects_own(Drawn(as_batch(as_batch(true))))
    wanted = {names[name]: x[0, 0] for name, x in true_own.items() if name in differing}

    draws = comparison.quantities(comparison.draws)
    at_reference = draws.plain_models
    subjects = comparison.drawn.subjects
    own = subjects_own(
        Drawn(
            changed(at_reference, terms=draws.models.terms),
            subjects=subjects and reordered(subjects, comparison.order),
        )
    )
    found = {}
    for p in parameters_of(at_reference):
        name = draws.names[p.name]
        if name not in wanted:
            continue
        values = p.transform.on_a_line(own.get(p.name, p.value[:, :, None]), (0, 1))
        if values.shape[2] not in (1, len(wanted[name])):
            continue
        errors = values - wanted[name]
        if p.transform.is_circular:
            errors -= 2 * np.pi * np.round(errors.mean((0, 1)) / (2 * np.pi))
        is_free = np.ptp(wanted[name], 0) > 0
        if not is_free.any():  # there is only one subject, or one kind was drawn for all
            continue
        errors = errors[:, :, :, is_free]
        found[f"subjects_rmse_{short(name)}"] = np.sqrt((errors.mean((0, 1)) ** 2).mean())
        if not comparison.is_point:
            lower, upper = np.quantile(errors, tails_of(comparison.fitting.settings.level), (0, 1))
            found[f"subjects_coverage_{short(name)}"] = ((lower <= 0) & (upper >= 0)).mean()
    return found

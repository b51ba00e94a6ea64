"""The work of one batch: generate, estimate and score; or go on with chains that fell short."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import member_or_shared
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.observations import Data
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.study.batches import Batching, Piece
from jaxhmm.study.fits.fitting import Fitting
from jaxhmm.study.functions import Failure
from jaxhmm.study.replicates import Case, Generated, batch_of
from jaxhmm.study.scores import SECONDS, Scores
from jaxhmm.study.scoring.choosing import choices, criteria_of
from jaxhmm.study.scoring.decoding import agreement, best_paths, model_for_the_data
from jaxhmm.study.scoring.own_measures import Replicate, own_measures
from jaxhmm.study.scoring.parameters import Comparison, truth_alone
from jaxhmm.study.scoring.ranks import ranks_of
from jaxhmm.study.scoring.subjects import subjects_measures

_IMPOSSIBLE = "the data are impossible under the fitted model, or gave no finite estimate"


class Pending(NamedTuple):
    """A replicate whose chains should go on."""

    case: Case
    unfinished: Any


class Fitted(NamedTuple):
    case: Case
    estimate: Estimate | Failure


def begun(pieces: list[Piece], batching: Batching, seed: int) -> list[Fitted]:
    """The pieces' replicates, after their first stage."""
    scenario = pieces[0].scenario
    generated = batch_of(pieces, batching, seed)
    cases = list(generated.cases.values())
    started = time.perf_counter()
    fittings = scenario.fittings
    # Neighbouring batches begin with different fits, and so compile those side by side.
    turn = pieces[0].replicates.start // batching.replicates % len(fittings)
    with scenario.precision():
        estimates = {
            x: _estimates(x, generated, batching) for x in fittings[turn:] + fittings[:turn]
        }
    if len(fittings) > 1:
        chosen = _choices(estimates, batching)
        cases = [case._replace(measures=x) for case, x in zip(cases, chosen, strict=True)]
    return _timed(cases, [estimate for estimate, _ in estimates[fittings[0]]], started)


def extended(pending: Sequence[Pending], batching: Batching) -> list[Fitted]:
    cases = [x.case for x in pending]
    scenario = cases[0].scenario
    started = time.perf_counter()
    with scenario.precision():
        estimator = scenario.fittings[0].estimator(batching.strategy)
        estimates = estimator.extend([x.unfinished for x in pending])
    return _timed(cases, [x or Failure(_IMPOSSIBLE) for x in estimates], started)


def _timed(cases: list[Case], estimates: list[Estimate | Failure], started: float) -> list[Fitted]:
    """Each replicate gets an equal share of its batch's time."""
    share = (time.perf_counter() - started) / len(cases)
    return [
        Fitted(
            x._replace(measures=x.measures | {SECONDS: x.measures.get(SECONDS, 0) + share}),
            estimate,
        )
        for x, estimate in zip(cases, estimates, strict=True)
    ]


def _estimates(
    fitting: Fitting, generated: Generated, batching: Batching
) -> list[tuple[Estimate | Failure, Data]]:
    """For each replicate: its estimate, and its data as that fit saw them."""
    batch = generated.batch
    cases = generated.cases
    if fitting is not next(iter(cases.values())).scenario.fittings[0]:
        posed = fitting.posed(generated.simulated)
        batch = batch._replace(specifications=posed.specifications, y=posed.y)
    wanted = [place for place, case in cases.items() if not case.failure]
    estimates = fitting.estimator(batching.strategy).begin(batch, wanted) if wanted else []
    by_place = dict(zip(wanted, estimates, strict=True))
    return [
        (by_place.get(place) or Failure(x.failure or _IMPOSSIBLE), member_or_shared(batch.y, place))
        for place, x in cases.items()
    ]


def _choices(estimates: dict[Fitting, list[Any]], batching: Batching) -> list[dict[str, float]]:
    """For each replicate, the criteria of a point fit with each number of states."""
    with jax.enable_x64(True):
        criteria = {
            fitting.options.states: criteria_of(fitting, own, batching.replicates)
            for fitting, own in estimates.items()
            if fitting.settings.method != "gibbs"
        }
    return [
        choices(dict(zip(criteria, own, strict=True)))
        for own in zip(*criteria.values(), strict=True)
    ]


def comparison_of(case: Case, estimate: Estimate) -> Comparison | None:
    """None if the fit has another number of states than the truth."""
    has_same_states = estimate.centre.states == case.scenario.truth.model.states
    return Comparison(estimate, case.scenario.fittings[0], case.target) if has_same_states else None


def scored(fitted: Sequence[Fitted], batching: Batching) -> list[Scores | Pending]:
    """For each replicate, its scores, or its chains if they should go on."""
    results: list[Any] = []
    finished = {}
    for place, (case, estimate) in enumerate(fitted):
        if isinstance(estimate, Failure):
            with jax.enable_x64(True):
                table = truth_alone(case.target)
            results.append(
                Scores.of_one(case.number, *table, {"failed": True}, {}, estimate.reason)
            )
        elif estimate.unfinished is not None:
            results.append(Pending(case, estimate.unfinished))
        else:
            results.append(None)
            finished[place] = (case, estimate)
    for place, scores in zip(finished, _scores(list(finished.values()), batching), strict=True):
        results[place] = scores
    return results


def _scores(finished: list[tuple[Case, Estimate]], batching: Batching) -> list[Scores]:
    if not finished:
        return []
    scenario = finished[0][0].scenario
    size = batching.replicates * batching.pieces
    models = [model_for_the_data(x, scenario.fittings[0].columns.by_subject) for _, x in finished]
    with jax.enable_x64(models[0].transition.dtype == np.float64):
        paths = best_paths(models, [case.y for case, _ in finished], size, with_surprise=False)

    parts = []
    replicates = []
    for (case, estimate), model, (path, _) in zip(finished, models, paths, strict=True):
        steps = case.scenario.truth.layout.steps
        true = case.simulated.states[:steps]
        path = path[:steps]
        comparison = comparison_of(case, estimate)
        with jax.enable_x64(True):
            parts.append(_of_one(case, estimate, comparison, true, path))
        if comparison is not None and scenario.settings.measures:
            model = reordered(model, comparison.order)
            path = np.argsort(comparison.order)[path]
        replicates.append(Replicate(case.y, true, case.simulated.model, model, path))

    with scenario.precision():
        own = own_measures(scenario, replicates, size)
    return [x.with_more(*more) for x, more in zip(parts, own, strict=True)]


def _of_one(
    case: Case,
    estimate: Estimate,
    comparison: Comparison | None,
    true: np.ndarray,
    path: np.ndarray,
) -> Scores:
    """From its `true` states and its decoded `path`."""
    flags = {"switched_midway": estimate.switched, "not_converged": not estimate.converged}
    if comparison is None:
        measures = agreement(true, path, None) | case.measures
        return Scores.of_one(case.number, *truth_alone(case.target), flags, measures)
    scenario = case.scenario
    measures = agreement(true, path, comparison.order) | case.measures
    if scenario.truth.prior is not None:
        measures |= ranks_of(comparison)
    if scenario.truth.subjects is not None and scenario.settings.generator is None:
        measures |= subjects_measures(comparison, case.simulated.model)
    return Scores.of_one(case.number, *comparison.table(), flags | comparison.flags, measures)

"""The estimators of any model: with formulas, constraints, or families without closed forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member, member_or_shared, stacked
from jaxhmm._jax.compiling import compiled, compiling_quickly, surely_scalable
from jaxhmm.inference.estimators.bayesian import Bayesian
from jaxhmm.inference.estimators.estimator import Batch, Estimate, Estimator, Progress, silently
from jaxhmm.inference.estimators.maximum import Maximum, point_estimate
from jaxhmm.inference.general.abreast import (
    Abreast,
    climbed_abreast,
    of_each,
    refined_abreast,
    searched_abreast,
)
from jaxhmm.inference.general.climbs import Climbed
from jaxhmm.inference.general.curvature import slope_and_information, with_eigenvalues_above
from jaxhmm.inference.general.labels import symmetry_of
from jaxhmm.inference.general.objective import Objective, Target, is_scalable, side_by_side_in_lanes
from jaxhmm.inference.general.search import Ends, ModeSearch, Survey
from jaxhmm.inference.general.subjects import Places, approximated, with_offsets_fitted
from jaxhmm.inference.mcmc.blocks import Chains
from jaxhmm.inference.mcmc.sampler import Sampler
from jaxhmm.inference.mcmc.update import State
from jaxhmm.inference.mcmc.updates.marginal import MarginalUpdate, Tuning
from jaxhmm.inference.point.information import Uncertainty, from_curvature
from jaxhmm.inference.point.point_fit import PointFit, Visit
from jaxhmm.inference.point.redundancy import redundant_states
from jaxhmm.inference.starts import rival_modes
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.link_prior import LinkPrior
from jaxhmm.model.observations import Observations
from jaxhmm.model.prior import Prior
from jaxhmm.model.specification import Part
from jaxhmm.posterior.matching import stated_order
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.summaries import LEVEL
from jaxhmm.posterior.symmetry import Orders, Symmetry

_MOST_ITERATIONS = 1500
_MOST_COLLAPSES = 4  # of the best ends, before one is reported all the same
_LEAST_INFORMATION = 0.1
_SPREAD = 1.5  # of the chains' starts, in posterior sds


class _Found(NamedTuple):
    search: ModeSearch
    ends: Any  # `Ends`, once it has been searched
    places: Places
    symmetry: Symmetry
    allowed: Orders


def _unsearched(objective: Objective, symmetry: Symmetry, survey: Survey, keys: Any) -> _Found:
    """One data set's search, ready to run. Its ends are filled in later."""
    places = Places.of(objective.target.coordinates)
    rng = np.random.default_rng(np.asarray(keys)[0])
    search = ModeSearch(objective, places.pooled, rng, survey)
    return _Found(search, None, places, symmetry, Orders.allowed_by(symmetry))


class _Chosen(NamedTuple):
    """The end that is reported, its last climb, its rank, and the objective centred on it."""

    end: Ends
    last: Climbed
    rank: int
    objective: Objective


@dataclass(frozen=True, eq=False)
class GeneralSearch:
    """How the main mode is found. The specification's model suits all the data in every state.

    Attributes:
        start: A NumPy model from which to climb, in place of a search. It keeps its labels.
        between_scale: That of the half-t prior on each sd between subjects.
        starts: A fixed number of them, with which a batch is searched side by side. By default,
            each data set's search goes on while its ends disagree.
    """

    start: HMM | None = None
    between_scale: float = 1.0
    starts: int | None = None

    def run(self, batch: Batch, wanted: Sequence[int], jacobian: bool) -> dict[int, _Found]:
        """By their places, for the wanted members of the batch whose data are possible."""
        problems = [self._objective_and_symmetry(batch, i, jacobian) for i in wanted]
        surveys = of_each(Survey.of, [objective for objective, _ in problems])
        posed = {
            i: _unsearched(*problem, survey, member_or_shared(batch, i).start_keys)
            for i, problem, survey in zip(wanted, problems, surveys, strict=True)
            if survey.is_possible
        }
        every = self._ends(list(posed.values())) if posed else []
        found = {
            i: x._replace(ends=ends) for (i, x), ends in zip(posed.items(), every, strict=True)
        }
        return {i: x for i, x in found.items() if x.ends.value[0] > -np.inf}

    def _objective_and_symmetry(
        self, batch: Batch, index: int, jacobian: bool
    ) -> tuple[Objective, Symmetry]:
        specification, y, *_ = jax.device_get(member_or_shared(batch, index))
        model = specification.model
        constraints = specification.constraints or Constraints.none(model)
        prior = LinkPrior.of(
            specification.prior or Prior(), model, y, constraints, self.between_scale
        )
        used = None if specification.prior is None else prior
        kind = Objective if self.starts is None else Abreast
        objective = kind.of(model, y, constraints, used, jacobian)
        if self.starts is None:  # a batch of one leaves a core idle
            objective.compile()
        return objective, symmetry_of(model, constraints, prior.matched, objective.data.known)

    def _ends(self, posed: list[_Found]) -> list[Ends]:
        searches = [x.search for x in posed]
        if self.start is not None:
            points = [x.objective.vector_of(self.start)[None] for x in searches]
            if self.starts is None:
                return list(map(ModeSearch.climbed, searches, points))
            return climbed_abreast(searches, points)
        tries = [x.allowed != Orders.unrestricted(x.search.copies.states) for x in posed]
        if self.starts is None:
            return list(map(ModeSearch.run, searches, tries))
        return searched_abreast(searches, self.starts, tries)

    def refined(
        self, found: list[_Found], method: str, iterations: int
    ) -> list[tuple[Ends, Climbed]]:
        """Each one's best end, to the last digits."""
        searches = [x.search for x in found]
        models = [self.ordered(x, 0) for x in found]
        if self.starts is None or not found:
            return [
                x.refined(model, method, iterations)
                for x, model in zip(searches, models, strict=True)
            ]
        return refined_abreast(searches, models, method, iterations)

    def ordered(self, found: _Found, end: int) -> HMM:
        """One end's model, with its states in the order in which a fit reports them."""
        model = member(found.ends.models, end)
        if self.start is None:
            model = reordered(model, stated_order(model, found.allowed))
        objective = found.search.objective
        return objective.constraints.imposed_on(model, objective.template)


@dataclass(frozen=True)
class GeneralMaximiser(Estimator):
    """It must run in float64.

    Attributes:
        method: "em", or "gradient" for BFGS: what climbs from the end of the search.
        search: Where it starts.
        is_rough: Whether only a model near the maximum is needed, without intervals.
        has_intervals: False to spare their cost.
    """

    method: str
    search: GeneralSearch
    is_rough: bool = False
    has_intervals: bool = True

    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Estimate | None]:
        with surely_scalable(is_scalable(member(batch.specifications.model, 0))):
            found = self.search.run(batch, wanted, jacobian=False)
            best = self.search.refined(list(found.values()), self.method, self._iterations)
            chosen = [self._chosen(x, *own) for x, own in zip(found.values(), best, strict=True)]
            visits = of_each(_visits, [x.objective for x in chosen])
            estimates = {
                i: point_estimate(self._maximum(x, own, steps), x.symmetry)
                for (i, x), own, steps in zip(found.items(), chosen, visits, strict=True)
            }
        return list(map(estimates.get, wanted))

    @property
    def _iterations(self) -> int:
        return 0 if self.is_rough else _MOST_ITERATIONS

    def _chosen(self, found: _Found, refined: Ends, last: Climbed) -> _Chosen:
        """From the best end once it is `refined`. If that collapses, the next best take over."""
        search, ends = found.search, found.ends
        for index in range(min(len(ends.value), _MOST_COLLAPSES)):
            if index:
                model = self.search.ordered(found, index)
                refined, last = search.refined(model, self.method, self._iterations)
            end = member(refined, 0)
            if not end.collapsed.any():
                break

        # Centred anew, so that no row's reference is a probability that has gone to 0.
        return _Chosen(end, last, index, search.objective.around(end.models))

    def _maximum(self, found: _Found, chosen: _Chosen, visits: np.ndarray) -> Maximum:
        end, last, index, objective = chosen
        ends = found.ends
        x = np.zeros(objective.size)
        with compiling_quickly():
            log_prior, redundant = jax.device_get(_details(objective.target, objective.data))
        families = outcomes_of(end.models.emission)
        fit = PointFit.of(
            Visit(end.models, end.value, visits, last.converged[0]),
            history=np.full(last.iterations + 1, end.value),
            start_models=ends.models,
            start_objectives=ends.value + (end.value - ends.value[index]),
            log_prior=log_prior,
            is_unbounded=objective.target.prior is None
            and not all(x.is_discrete for x in families),
            collapsed=end.collapsed,
            redundant=redundant,
        )
        if self.is_rough or not self.has_intervals:
            return Maximum(fit, None)
        slope, information = slope_and_information(objective, x, np.eye(len(x)))
        with compiling_quickly():
            errors = _uncertainty(objective.target, slope, -information)
        return Maximum(fit, jax.device_get(errors))


def _visits(objective: Objective) -> np.ndarray:
    """[point, state]: the expected steps, at the template."""
    copies = objective.template.chain.tied
    by_copy = np.asarray(objective.expect(objective.at_the_template())[1].states).sum(1)
    return np.asarray(by_copy @ np.eye(copies.states)[copies.owner])


@compiled()
def _details(target: Target, data: Observations) -> tuple[Array, Array]:
    x = 0 * target.origin
    return target.log_prior(x), redundant_states(target.model_at(x), data)


@compiled()
def _uncertainty(target: Target, slope: Array, curvature: Array) -> Uncertainty:
    x = 0 * target.origin
    return from_curvature(target.coordinates, target.model_at, x, slope, curvature, True, LEVEL)


@dataclass(frozen=True)
class GeneralBayesian(Bayesian):
    """Chains whose one update is `MarginalUpdate`. It must run in float64."""

    search: Any  # a GeneralSearch

    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Estimate | None]:
        scalable = is_scalable(member(batch.specifications.model, 0))
        with surely_scalable(scalable):
            found = self.search.run(batch, wanted, jacobian=True)
            members = {i: self._chains(x, batch, i) for i, x in found.items()}
        if not members:
            return [None] * len(wanted)
        # Any member fills the other places, so that the batch keeps its shapes.
        filler = next(iter(members.values()))
        chains = stacked(members.get(i, filler) for i in range(len(batch.chain_keys)))
        estimates = self._stage(chains, None, list(members), scalable, progress)
        return list(map(dict(zip(members, estimates, strict=True)).get, wanted))

    def _chains(self, found: _Found, batch: Batch, index: int) -> Chains:
        _, y, start_keys, chain_keys = member_or_shared(batch, index)
        lanes = len(batch.chain_keys) * len(chain_keys)
        update, states = self._posed(found, start_keys, lanes)
        sampler = Sampler((update,), found.symmetry, np.array(True))
        chains: Chains = jax.device_get(Chains(sampler, y, chain_keys, states))
        return chains

    def _posed(self, found: _Found, keys: np.ndarray, lanes: int) -> tuple[MarginalUpdate, State]:
        """The update, and each chain's state: near the best mode, or near one that rivals it."""
        ends, places = found.ends, found.places
        is_usable = ~ends.collapsed.any(1) & ~ends.is_doubtful
        is_usable[0] = True
        gaps = np.where(is_usable, ends.value[0] - ends.value, np.inf)
        chosen = rival_modes(gaps, 1 if places.offsets.size else len(keys))
        models = [self.search.ordered(found, i) for i in chosen]

        objective = found.search.objective.around(models[0])
        mode = with_offsets_fitted(objective, np.zeros(objective.size), places)
        standardised, information = approximated(objective, mode, places)
        covariance = np.linalg.inv(with_eigenvalues_above(information, _LEAST_INFORMATION))
        covariance = (covariance + covariance.T) / 2
        update = MarginalUpdate(
            part=Part("all", range(0)),
            target=objective.target,
            standardised=standardised,
            covariance=covariance,
            is_angle=objective.target.coordinates.where(lambda p: p.transform.is_circular)[
                places.common
            ],
            strategy=side_by_side_in_lanes(lanes),
        )

        centres = [mode[places.common]] + [objective.vector_of(model) for model in models[1:]]
        tunings = []
        for i, rng in enumerate(map(np.random.default_rng, keys)):
            shift = _SPREAD * rng.multivariate_normal(np.zeros(len(covariance)), covariance)
            common = centres[i % len(centres)] + shift / max(np.abs(shift).max(), 1)
            position = np.append(common, rng.standard_normal(places.offsets.size))
            tunings.append(Tuning.first(position, covariance, self.schedule.warmup))
        return update, State(stacked(models[:1] * len(keys)), {}, stacked(tunings))

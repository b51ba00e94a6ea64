"""The two steps of EM, and the function that the second one maximises."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.compiling import compiled
from jaxhmm.conjugate import mode_counts
from jaxhmm.constraints import Fixed, held_entries, settle, settle_rows, with_zeros_held
from jaxhmm.emissions.family import Emission
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.errors import InputError
from jaxhmm.inference.exact import explain_failure
from jaxhmm.inference.spikes import find_spikes, holds_spike
from jaxhmm.model import HMM, in_one_precision
from jaxhmm.numerics import accurate_sum, poisoned, safe_log, weighted_log
from jaxhmm.observations import Data, Observations, checked_data, observe, trellis_of, values_of
from jaxhmm.parameters import Constraint, Parameter, parameters_of, with_values
from jaxhmm.precision import precisely
from jaxhmm.prior import MatchedPrior, Prior, check_prior, match
from jaxhmm.recursions import tuned
from jaxhmm.transitions.counts import ChainCounts, log_first_states, log_moves
from jaxhmm.transitions.maximise import maximise_transition


class Expectations(NamedTuple):
    """What the E step finds. The counts are expected ones, given the data.

    `weights` is [time, state]: the smoothed probabilities. For `Categorical` data without known
    states, they are summed by symbol, to [symbol, state], with a last row for missing values.
    `advances[state]` counts moves from one copy to the next, in a model with copies.
    """

    log_likelihood: Array
    initial: Array
    transition: Array
    advances: Array | None
    weights: Array

    @property
    def occupancy(self) -> Array:
        """[state]: the expected number of steps."""
        arrivals = self.initial + self.transition.sum(-2)
        return arrivals if self.advances is None else arrivals + self.advances


class Problem(NamedTuple):
    """All that stays the same during a point fit."""

    data: Observations
    prior: MatchedPrior | None
    held: HMM
    floors: Any
    spikes: list[Array | None]  # for each outcome

    def log_prior(self, model: HMM) -> Array | float:
        return 0.0 if self.prior is None else self.prior.log_density(model)

    def floored(self, model: HMM) -> HMM:
        def lift(x: Array, floor: Array, held: Array) -> Array:
            return jnp.where(held | (x >= floor), x, floor)

        return model.replace(
            emission=jax.tree.map(lift, model.emission, self.floors, self.held.emission)
        )

    def as_start(self, model: HMM) -> HMM:
        """A probability that an earlier fit left near 0 could not grow again, so it is lifted."""

        def lifted(p: Parameter, held: Array) -> Array:
            if p.constraint not in (Constraint.SIMPLEX, Constraint.NONNEGATIVE):
                return p.value
            value = jnp.where(~held & (p.value < 1e-12), 1e-4, p.value)
            return (
                settle_rows(p.value, held, value) if p.constraint is Constraint.SIMPLEX else value
            )

        values = map(lifted, parameters_of(model), jax.tree.leaves(self.held))
        return self.floored(with_values(model, list(values)))

    def collapsed(self, model: HMM) -> Array:
        """[state]: whether one of its emission parameters sits on its floor."""
        return _on_floor(model.emission, self.floors, self.held.emission)

    def collapsed_by_chance(self, model: HMM) -> Array:
        """[state]: whether it has collapsed onto a value that is no spike of the data."""
        families = map(outcomes_of, (model.emission, self.floors, self.held.emission))
        by_outcome = [
            _on_floor(outcome, floors, held) & ~holds_spike(outcome, spikes)
            for outcome, floors, held, spikes in zip(*families, self.spikes, strict=True)
        ]
        return jnp.stack(by_outcome).any(0)

    @property
    def is_unbounded(self) -> Array:
        """Whether a state can raise the objective without end by closing in on a few values."""
        floors = jnp.stack([jnp.isfinite(x).any() for x in jax.tree.leaves(self.floors)])
        return floors.any() & (self.prior is None)


def _on_floor(emission: Emission, floors: Emission, held: Emission) -> Array:
    arrays = map(jax.tree.leaves, (emission, floors, held))
    on_floor = [(x <= floor) & ~is_held for x, floor, is_held in zip(*arrays, strict=True)]
    return jnp.hstack([x.reshape(emission.states, -1) for x in on_floor]).any(1)


def check_problem(model: HMM, y: Data, prior: Prior | None, fixed: Fixed) -> tuple[HMM, Data, HMM]:
    """A point fit's checked start, data and masks."""
    y = checked_data(model, y)
    if prior is not None:
        check_prior(prior, model, for_mode=True)
        model = prior.with_initial(model)
    return model, y, held_entries(model, fixed)


def pose(model: HMM, y: Data, prior: Prior | None, held: HMM) -> tuple[Problem, HMM, Array]:
    """The problem, the start within the prior's zeros, and whether the input is valid."""
    model, matched = in_one_precision(model), None
    if prior is not None:
        matched, model = match(prior, model, y)
    data, valid = observe(model, y)
    floors = model.emission.floors(values_of(y))
    spikes = find_spikes(model.emission, values_of(y))
    return Problem(data, matched, with_zeros_held(held, model), floors, spikes), model, valid


def _refuse_effects(model: HMM) -> None:
    if model.effects is not None:
        raise InputError("EM has no M step for the effects of covariates. Use a gradient fit")


def expect(model: HMM, data: Observations) -> Expectations:
    _refuse_effects(model)
    trellis, copies = trellis_of(model, data), model.chain.tied
    slope = tuned.gradient(trellis)
    counts = ChainCounts.tied(
        copies, trellis.initial * slope.initial, trellis.transition * slope.transition
    )
    weights = slope.evidence if trellis.codes is None else trellis.evidence * slope.evidence
    return Expectations(slope.log_likelihood, *counts, copies.merge(weights))


def maximise_emission(model: HMM, problem: Problem, statistics: Any) -> HMM:
    current, held = model.emission, problem.held.emission
    if problem.prior is None:
        proposed = current.maximise(statistics, held)
    else:
        proposed = problem.prior.emission.mode(current, statistics, held)
    return problem.floored(model.replace(emission=settle(current, held, proposed)))


def maximise(model: HMM, problem: Problem, expected: Expectations) -> HMM:
    data, prior, held, *_ = problem
    counts, initial = ChainCounts(*expected[1:4]), model.initial
    if prior is not None:
        counts = counts._replace(transition=counts.transition + mode_counts(prior.transition))
    if initial is not None and held.initial is not None:
        extra = 0 if prior is None or prior.initial is None else mode_counts(prior.initial)
        initial = settle_rows(initial, held.initial, counts.initial + extra)
    settled = functools.partial(settle_rows, model.transition, held.transition)
    transition = maximise_transition(
        model.transition, counts, model.chain.tied, initial is None, settled
    )
    summarise = data.table_statistics if data.is_coded(model.emission) else data.statistics
    model = maximise_emission(model, problem, summarise(model.emission, expected.weights))
    return model.replace(transition=transition, initial=initial)


def _check_fits(model: HMM, data: Observations, expected: Expectations) -> None:
    _refuse_effects(model)
    rows = len(data.table(model.emission)) if data.is_coded(model.emission) else len(data.values)
    if expected.weights.shape != (rows, model.states):
        raise InputError("the expectations come from other data, or from another kind of model")


def e_step(model: HMM, y: Data) -> Expectations:
    """The expected counts of first states, transitions and emissions, and the log-likelihood."""
    y = checked_data(model, y)
    expected = precisely(_e_step, model, y)
    explain_failure(model, y, expected.initial)
    return expected


@compiled()
def _e_step(model: HMM, y: Data) -> Expectations:
    model = in_one_precision(model)
    data, valid = observe(model, y)
    expected = expect(model, data)
    return poisoned(valid & (expected.log_likelihood > -jnp.inf), expected)


def m_step(
    model: HMM, y: Data, expected: Expectations, *, prior: Prior | None = None, fixed: Fixed = ()
) -> HMM:
    """The model that maximises `expected_log_likelihood`, plus the log prior if there is one."""
    model, y, held = check_problem(model, y, prior, fixed)
    return precisely(_m_step, model, y, expected, prior, held, fitting=True)


@compiled()
def _m_step(model: HMM, y: Data, expected: Expectations, prior: Prior | None, held: HMM) -> HMM:
    problem, model, _ = pose(model, y, prior, held)
    _check_fits(model, problem.data, expected)
    return poisoned(expected.log_likelihood > -jnp.inf, maximise(model, problem, expected))


def expected_log_likelihood(model: HMM, y: Data, expected: Expectations) -> Array:
    """The mean of log P(path, y) under `model`, over the paths that `expected` describes."""
    return precisely(_expected_log_likelihood, model, checked_data(model, y), expected)


@compiled()
def _expected_log_likelihood(model: HMM, y: Data, expected: Expectations) -> Array:
    model = in_one_precision(model)
    data, valid = observe(model, y)
    _check_fits(model, data, expected)
    if model.initial is None:
        total = log_first_states(model.chain.tied, model.transition, expected.initial)
    else:
        total = weighted_log(expected.initial, model.initial).sum()
    total += log_moves(model.transition, ChainCounts(*expected[1:4]))
    coded = data.is_coded(model.emission)
    evidence = safe_log(data.table(model.emission)) if coded else data.log_evidence(model.emission)
    total += accurate_sum(expected.weights * jnp.where(expected.weights == 0, 0, evidence)).sum()
    return poisoned(valid, total)

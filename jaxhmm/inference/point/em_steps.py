"""The two steps of EM, and the function that the second one maximises."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.numerics import accurate_sum, nan_unless, safe_log, weighted_log
from jaxhmm._jax.simd.calling import in_vectors
from jaxhmm.errors import InputError
from jaxhmm.inference.exact import explain_failure
from jaxhmm.inference.point.problem import Problem, check_problem, pose
from jaxhmm.inference.point.transition_step import maximise_transition
from jaxhmm.model.conjugate import mode_counts
from jaxhmm.model.coordinates import Fixed, settle
from jaxhmm.model.families.registry import by_outcome, outcomes_of
from jaxhmm.model.families.scoring import climb
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import (
    Data,
    Observations,
    checked_data,
    observe,
    tuned_trellis_of,
)
from jaxhmm.model.precision import precisely
from jaxhmm.model.prior import Prior
from jaxhmm.model.transforms import SIMPLEX
from jaxhmm.model.transitions.counts import ChainCounts, log_first_states, log_moves
from jaxhmm.recursions import tuned
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.weighted_sums import sums


class Expectations(NamedTuple):
    """What the E step finds. The counts are expected ones, given the data.

    Attributes:
        log_likelihood: log P(y), a scalar.
        initial: [state] counts of the sequences' first states.
        transition: [from, to] counts of moves.
        advances: [state] counts of moves from one copy to the next. None without copies.
        weights: [time, state] smoothed probabilities. For `Categorical` data without known states,
            they are summed by symbol, to [symbol, state], with a last row for missing values.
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


def check_has_m_step(model: HMM) -> None:
    if model.stay_distribution is not None:
        raise InputError(
            "a SemiMarkovHMM's stays have no M step in closed form. Use jaxhmm.optimise, or "
            'jaxhmm.fit with stays and method="em"'
        )
    if model.columns_needed:
        what = "the effects of covariates have"
        what = what if type(model) is HMM else f"this {type(model).__name__} has"
        raise InputError(
            f'{what} no M step in closed form. Use jaxhmm.optimise, or jaxhmm.fit with method="em"'
        )


def expect(model: HMM, data: Observations, summed: Stepwise | None = None) -> Expectations:
    """With `summed`, its sums at the smoothed probabilities take the place of the weights."""
    check_has_m_step(model)
    trellis = tuned_trellis_of(model, data)
    copies = model.chain.tied
    slope = tuned.gradient(trellis, summed=summed)
    counts = ChainCounts.tied(
        copies, trellis.initial * slope.initial, trellis.transition * slope.transition
    )
    weights = slope.evidence if trellis.codes is None else trellis.evidence * slope.evidence
    return Expectations(slope.log_likelihood, *counts, copies.merge(weights))


def maximise_emission(model: HMM, problem: Problem, statistics: Any, weights: Array) -> HMM:
    """From the families' statistics and, for a family that has none, the [time, state] weights."""
    emission = model.emission
    prior = problem.prior
    proposed = []
    for i, family in enumerate(outcomes_of(emission)):
        held = outcomes_of(problem.held.emission)[i]
        own_prior = None if prior is None else by_outcome(emission, prior.emission)[i]
        if family.is_conjugate:
            own = by_outcome(emission, statistics)[i]
            best = own_prior.mode(family, own, held) if own_prior else family.maximise(own, held)
        else:
            data = problem.data.weighted(emission, weights)[i]
            best = own_prior.mode(family, data, held) if own_prior else climb(family, data, held)
            best = select(problem.peaked(model)[i], family, best)
        proposed.append(best)
    settled = settle(emission, problem.held.emission, proposed)
    return problem.floored(model.replace(emission=settled))


def iterated(model: HMM, problem: Problem) -> tuple[Expectations, HMM]:
    """Both steps. Where the statistics are all that is needed, no weights are kept."""
    data = problem.data
    emission = model.emission
    is_conjugate = all(family.is_conjugate for family in outcomes_of(emission))
    summed = None
    if is_conjugate and model.chain.tied.trivial and not data.is_coded(emission):
        summed = data.stepwise_statistics(emission)
    expected = expect(model, data, summed)
    statistics = _statistics(model, data, expected) if summed is None else expected.weights
    return expected, _maximised(model, problem, expected, statistics)


def _statistics(model: HMM, data: Observations, expected: Expectations) -> Any:
    emission = model.emission
    if data.is_coded(emission):
        return data.table_statistics(emission, expected.weights)
    if (summed := data.stepwise_statistics(emission)) is not None:
        return sums(summed, expected.weights)
    return data.statistics(emission, expected.weights)


def _maximised(model: HMM, problem: Problem, expected: Expectations, statistics: Any) -> HMM:
    prior = problem.prior
    held = problem.held
    counts = ChainCounts(*expected[1:4])
    initial = model.initial
    if prior is not None:
        counts = counts._replace(transition=counts.transition + mode_counts(prior.transition))
    if initial is not None and held.initial is not None:
        extra = 0 if prior is None or prior.initial is None else mode_counts(prior.initial)
        initial = SIMPLEX.settled(initial, held.initial, counts.initial + extra)
    settled = functools.partial(SIMPLEX.settled, model.transition, held.transition)
    transition = maximise_transition(
        model.transition, counts, model.chain.tied, initial is None, settled
    )
    model = maximise_emission(model, problem, statistics, expected.weights)
    return model.replace(transition=transition, initial=initial)


def _check_fits(model: HMM, data: Observations, expected: Expectations) -> None:
    check_has_m_step(model)
    rows = len(data.table(model.emission)) if data.is_coded(model.emission) else len(data.values)
    if expected.weights.shape != (rows, model.states):
        raise InputError("the expectations come from other data, or from another kind of model")


def e_step(model: HMM, y: Data) -> Expectations:
    """The E step of EM.

    Args:
        model: The current parameters. It must have no `effects`.
        y: [time, ...] observations, or `Sequences`.

    Returns:
        The expected counts of first states, transitions and emissions, and the log-likelihood.
    """
    y = checked_data(model, y)
    expected = precisely(_e_step, model, y)
    explain_failure(model, y, expected.initial)
    return expected


@compiled()
def _e_step(model: HMM, y: Data) -> Expectations:
    model = in_one_precision(model)
    data, valid = observe(model, y)
    expected = expect(model, data)
    return nan_unless(valid & (expected.log_likelihood > -jnp.inf), expected)


def m_step(
    model: HMM, y: Data, expected: Expectations, *, prior: Prior | None = None, fixed: Fixed = ()
) -> HMM:
    """The M step of EM.

    Args:
        model: The model that `e_step` was given. Its exact zeros stay zero.
        y: The data that `e_step` was given.
        expected: What `e_step` returned.
        prior: If given, its log-density is added to what is maximised.
        fixed: What to hold at its value in `model`: names such as "emission.sd", or a mapping from
            names to masks.

    Returns:
        The model that maximises `expected_log_likelihood`, plus the log prior if there is one. A
        part without a closed-form maximum takes steps of Fisher scoring towards it.
    """
    model, y, held = check_problem(model, y, prior, fixed)
    return precisely(_m_step, model, y, expected, prior, held, fitting=True)


@compiled()
def _m_step(model: HMM, y: Data, expected: Expectations, prior: Prior | None, held: HMM) -> HMM:
    problem, model, _ = pose(model, y, prior, held)
    _check_fits(model, problem.data, expected)
    statistics = _statistics(model, problem.data, expected)

    def best() -> HMM:
        found: HMM = _maximised(model, problem, expected, statistics)
        return nan_unless(expected.log_likelihood > -jnp.inf, found)

    # A closed form is many tiny operations, which XLA takes longer to schedule than to run.
    return in_vectors(best, lanes=1)


def expected_log_likelihood(model: HMM, y: Data, expected: Expectations) -> Array:
    """The mean of log P(path, y) under `model`, over the paths that `expected` describes.

    Args:
        model: The parameters at which to evaluate it.
        y: The data that `e_step` was given.
        expected: What `e_step` returned, for this model or another of the same form.

    Returns:
        A scalar: the Q function of EM.
    """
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
    return nan_unless(valid, total)

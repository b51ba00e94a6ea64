"""Fitting by gradients, and the log-posterior for other libraries' samplers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import as_batch, select
from jaxhmm._jax.compiling import compiled, is_concrete
from jaxhmm._jax.iterating import iterated_while
from jaxhmm._jax.modules import changed
from jaxhmm.errors import InputError
from jaxhmm.inference.estimable import check_variation
from jaxhmm.inference.exact import log_likelihood
from jaxhmm.inference.point.descents import LBFGS, ByOptax, Point
from jaxhmm.inference.point.optimisers import Optimiser
from jaxhmm.inference.point.point_fit import PointFit, Visit, run_fit
from jaxhmm.inference.point.problem import Problem, check_problem, pose
from jaxhmm.inference.point.scales import Scales
from jaxhmm.model.coordinates import Coordinates, Fixed, held_entries, settle
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, checked_data, tuned_trellis_of
from jaxhmm.model.parameters import checked, parameters_of, whole_number
from jaxhmm.model.precision import check_precision
from jaxhmm.model.predictors.step_covariates import covariate_sds, effects_times
from jaxhmm.model.prior import Prior, check_prior, match, restricted
from jaxhmm.model.transforms import Constraint
from jaxhmm.recursions import tuned


def optimise(
    model: HMM,
    y: Data,
    optimiser: Any = None,
    *,
    prior: Prior | None = None,
    fixed: Fixed = (),
    max_iterations: int = 2000,
    tolerance: float = 1e-6,
) -> PointFit:
    """The nearest maximum of the likelihood or, given a `prior`, of the posterior.

    Args:
        model: The start. Its exact zeros stay zero. A given `initial` is estimated unless it is
            fixed. Outside `jit` and `vmap`, its stays get more ages if their estimates need them.
        y: [time, ...] observations, or `Sequences`.
        optimiser: Any Optax optimiser, and L-BFGS by default. It minimises the negative objective
            per step, over `Coordinates`.
        prior: None for maximum likelihood.
        fixed: What to hold at its value in `model`: names such as "emission.sd", or a mapping from
            names to masks.
        max_iterations: Reaching this many is not convergence.
        tolerance: The fit has converged when no entry of the objective's gradient exceeds this
            times the square root of the number of steps.

    Returns:
        The fit at the best point that was visited. Trouble is issued as a `FitWarning`.
    """
    import optax  # slow to import

    if optimiser is not None and not isinstance(optimiser, optax.GradientTransformation):
        raise InputError("optimiser must be an Optax optimiser, such as optax.adam(0.05)")
    run = functools.partial(
        _optimise,
        rule=LBFGS() if optimiser is None else ByOptax(Optimiser(optimiser)),
        max_iterations=whole_number("max_iterations", max_iterations, 0, 10**6),
    )
    tolerance_array = checked("tolerance", tolerance, Constraint.NONNEGATIVE)
    while True:
        model, y, held = check_problem(model, y, prior, fixed)
        fit = run_fit(run, model, y, prior, held, tolerance_array)
        stays = fit.model.stay_distribution
        if stays is None or not is_concrete(stays) or stays.ages_needed <= stays.longest:
            return fit
        model = changed(fit.model, stays=stays.with_longest(stays.ages_needed))


def objective_of(model: HMM, problem: Problem, log_weights: Array | None = None) -> Array:
    """The log-likelihood plus the log prior.

    `log_weights` is [state] zeros, which are added to each step's log-likelihoods. The derivative
    with respect to them is each state's expected number of steps.
    """
    trellis = tuned_trellis_of(model, problem.data)
    if log_weights is not None:
        log_weights = model.chain.tied.repeat(log_weights)
        if (densities := trellis.densities) is not None:
            evidence: Any = densities.then(jnp.add, log_weights)
        elif trellis.codes is None:  # log-likelihoods by step
            evidence = trellis.evidence + log_weights
        else:  # a table of likelihoods by symbol
            evidence = trellis.evidence * (1 + log_weights)
        trellis = trellis._replace(evidence=evidence)
    return tuned.log_likelihood(trellis) + problem.log_prior(model)


@compiled("rule", "max_iterations")
def _optimise(
    model: HMM,
    y: Data,
    prior: Prior | None,
    held: HMM,
    tolerance: Array,
    *,
    rule: LBFGS | ByOptax,
    max_iterations: int,
) -> PointFit:
    problem, model, valid = pose(model, y, prior, held)
    model = problem.as_start(model)
    units = covariate_sds(problem.data.covariates)
    steps = len(problem.data.values)
    start = effects_times(model, units)
    coordinates = Coordinates.holding(start, problem.held)
    precision = math.sqrt(jnp.finfo(model.transition.dtype).eps)
    flat_enough = jnp.maximum(tolerance, 10 * precision) / math.sqrt(steps)

    def model_at(vector: Array) -> HMM:
        return problem.floored(effects_times(coordinates.to_model(vector), 1 / units))

    def loss(vector: Array, log_weights: Array | None = None) -> Array:
        value = -objective_of(model_at(vector), problem, log_weights) / steps
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def iterate(carry: Any) -> Any:
        iteration, vector, state, best, history, _ = carry
        value, (slope, shares) = jax.value_and_grad(loss, (0, 1))(vector, 0 * best.occupancy)
        converged = jnp.abs(slope).max() <= flat_enough
        here = Visit(model_at(vector), -value * steps, -shares * steps, converged)
        point = Point(vector, value, slope)
        # An optimiser may overshoot, so the best point is kept, and not the last.
        slack = precision * jnp.abs(here.objective) * converged
        is_best = point.is_finite & (here.objective >= best.objective - slack)
        best = select(is_best, here, best)
        vector, state, can_go_on = rule.step(point, state, loss, Scales.of(coordinates, -shares))
        history = history.at[iteration].set(best.objective)
        return iteration + 1, vector, state, best, history, can_go_on & ~best.converged

    first = coordinates.to_vector(start)
    state = rule.init(first)
    history = jnp.full(max_iterations + 1, jnp.nan, first.dtype)
    *_, best, history, _ = iterated_while(
        lambda carry: (carry[0] <= max_iterations) & carry[-1],
        iterate,
        (jnp.int32(0), first, state, Visit.pending(model), history, True),
    )
    best = best._replace(model=settle(model, problem.held, best.model))  # so that no zero is made
    return PointFit.at(best, problem, valid, history, as_batch(best))


def log_posterior(
    model: HMM, y: Data, *, prior: Prior | None = None, fixed: Fixed = ()
) -> tuple[Callable[[Array], Array], Coordinates]:
    """The unnormalised log-density of the posterior that `gibbs` samples, and its coordinates.

    Args:
        model: Gives the shapes, the structural zeros, and the values of what is held. A given
            `initial` is held, unless `prior.initial` is set.
        y: [time, ...] observations, or `Sequences`.
        prior: By default, flat for probabilities and each family's own for the rest.
        fixed: What to hold at its value in `model`: names such as "emission.sd", or a mapping from
            names to masks.

    Returns:
        A function from an unconstrained [size] vector to its log-density, and the `Coordinates`
        between such vectors and models. The density includes the Jacobian, as BlackJAX takes it.
        NumPyro's `potential_fn` is its negative.
    """
    y = checked_data(model, y)
    prior = Prior() if prior is None else prior
    check_prior(prior, model)
    check_precision(model, y)
    if prior.emission is None:
        check_variation(model, y)
    # Evaluated now even under jit, so that the zeros are known and get no coordinates.
    with jax.ensure_compile_time_eval():
        model = restricted(prior, model, jnp.ones((1, *model.emission.event_shape)))
    held = held_entries(model, fixed)
    if model.initial is not None and prior.initial is None:
        held = jax.tree.map(operator.or_, held, held_entries(model, "initial"))
    coordinates = Coordinates.holding(model, held)
    matched, _ = jax.jit(match)(prior, model, y)

    def log_density(vector: Array) -> Array:
        current = coordinates.to_model(vector)
        total = log_likelihood(current, y) + matched.log_density(current)
        # A vector made under a trace has unused places, which need a proper density too.
        unused = jnp.where(coordinates.active, 0, vector)
        total += coordinates.log_jacobian(vector) - (unused**2).sum() / 2
        return jnp.where(_overflows(current, total), -jnp.inf, total)

    return log_density, coordinates


def _overflows(model: HMM, log_density: Array) -> Array:
    """Whether a point lies so far out that a derivative there is beyond the largest float."""
    limit = math.sqrt(jnp.finfo(log_density.dtype).max) / 20
    beyond = [log_density < -limit]
    for p in parameters_of(model):
        beyond.append((jnp.abs(p.value) > limit).any())
        if p.transform.is_positive and not p.transform.has_zeros:
            beyond.append((p.value < 1 / limit).any())
    return jnp.stack(beyond).any()

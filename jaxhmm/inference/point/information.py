"""Standard errors and intervals from the observed information."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.matrices import cholesky, inverse
from jaxhmm._jax.numerics import nan_unless
from jaxhmm.errors import FitWarning, InputError
from jaxhmm.inference.exact import explain_failure
from jaxhmm.inference.point.gradient import objective_of
from jaxhmm.inference.point.problem import check_problem, pose
from jaxhmm.model.coordinates import Coordinates, Fixed
from jaxhmm.model.display import as_html
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.precision import in_float64
from jaxhmm.model.predictors.step_covariates import covariate_sds, effects_times
from jaxhmm.model.prior import Prior

# With less information than this, a coordinate's standard error would be 10 or more.
_LEAST_INFORMATION = 0.01
_MOST_GAIN_AT_A_MAXIMUM = 0.05
_VALUES_AT_ONCE = 2**22


class Uncertainty(NamedTuple):
    """What `standard_errors` returns.

    A held entry has a standard error of 0. An entry on the boundary, or one that the data say
    nothing about, has NaN; the others are then conditional on it.

    Attributes:
        standard_error: An `HMM` with the standard error in place of each parameter.
        lower: The same, with the lower end of each interval.
        upper: The same, with the upper end.
        covariance: [entry, entry], over all the model's entries, in the order of
            `jax.flatten_util.ravel_pytree(model)`.
        at_maximum: Whether the model is at a strict maximum. If not, all the others are NaN.
    """

    standard_error: HMM
    lower: HMM
    upper: HMM
    covariance: Array
    at_maximum: Array

    def _repr_html_(self) -> str | None:
        return as_html({name: getattr(self, name) for name in ("standard_error", "lower", "upper")})


def standard_errors(
    model: HMM, y: Data, *, level: float = 0.95, prior: Prior | None = None, fixed: Fixed = ()
) -> Uncertainty:
    """Standard errors and intervals of a point fit, from the observed information.

    Intervals are Wald intervals on the logit scale for probabilities, and on the log scale for
    positive numbers, so they stay within the constraints.

    Args:
        model: A fitted model, such as `PointFit.model`.
        y: The data that it was fitted to.
        level: The intervals' nominal coverage, between 0 and 1.
        prior: The prior that it was fitted with, if any.
        fixed: What was held in that fit.

    Returns:
        The standard errors, the intervals and the covariance. Away from a strict maximum all are
        NaN, with a `FitWarning`.
    """
    if not 0 < level < 1:
        raise InputError(f"level is {level}, but must lie between 0 and 1")
    model, y, held = check_problem(model, y, prior, fixed)
    result: Uncertainty = in_float64(functools.partial(_errors, level=level), model, y, prior, held)
    if isinstance(result.at_maximum, np.ndarray) and not result.at_maximum:
        explain_failure(model, y, np.nan)
        warnings.warn(
            "The model is not at a strict maximum, so it has no standard errors. Fit it first, "
            "with the same prior and fixed. A fitted one is not identified: try fewer states.",
            FitWarning,
            stacklevel=2,
        )
    return result


@compiled("level")
def _errors(model: HMM, y: Data, prior: Prior | None, held: HMM, *, level: float) -> Uncertainty:
    problem, model, valid = pose(model, y, prior, held)
    units = covariate_sds(problem.data.covariates)
    coordinates = Coordinates.holding(effects_times(model, units), problem.held)
    vector = coordinates.to_vector(coordinates.template)

    def model_at(x: Array) -> HMM:
        return effects_times(coordinates.to_model(x), 1 / units)

    slope_at = jax.grad(lambda x: objective_of(model_at(x), problem))

    # The reference scan keeps [time, state, state] for each direction, so only a few go at once.
    at_once = _VALUES_AT_ONCE // (len(problem.data.values) * model.chain.tied.total**2)
    identity = jnp.eye(len(vector), dtype=vector.dtype)
    slopes, curvature = lax.map(
        lambda direction: jax.jvp(slope_at, (vector,), (direction,)),
        identity,
        batch_size=min(at_once, len(vector)) if at_once >= len(vector) else None,
    )
    return from_curvature(coordinates, model_at, vector, slopes[0], curvature, valid, level)


def from_curvature(
    coordinates: Coordinates,
    model_at: Callable[[Array], HMM],
    vector: Array,
    slope: Array,
    curvature: Array,
    valid: Array | bool,
    level: float,
) -> Uncertainty:
    """From the objective's first and second derivatives at `vector`, by the delta method."""
    identity = jnp.eye(len(vector), dtype=vector.dtype)
    information = -(curvature + curvature.T) / 2
    informed = coordinates.active & (jnp.abs(jnp.diagonal(information)) >= _LEAST_INFORMATION)
    both = informed[:, None] & informed
    scale = lax.rsqrt(jnp.where(informed, jnp.abs(jnp.diagonal(information)), 1))
    axes = inverse(cholesky(jnp.where(both, information * scale * scale[:, None], identity))).T
    root = jnp.where(informed[:, None], scale[:, None] * axes, 0)
    gain = (jnp.matmul(slope, root, precision="highest") ** 2).sum() / 2
    # This is the smallest eigenvalue, to within a factor of their number.
    identified = 1 / (axes**2).sum(1).max() > max(1e-7, 100 * float(jnp.finfo(vector.dtype).eps))
    at_maximum = valid & identified & (gain < _MOST_GAIN_AT_A_MAXIMUM)

    loadings = jax.vmap(lambda x: jax.jvp(model_at, (vector,), (x,))[1], 1, -1)(root)
    uninformed = coordinates.unflatten((coordinates.active & ~informed).astype(vector.dtype))
    model = model_at(vector)
    parameters = parameters_of(model)
    arrays = map(jax.tree.leaves, (loadings, coordinates.held, uninformed))
    rows = list(map(_blanked, parameters, *arrays))
    errors = [jnp.sqrt((row**2).sum(-1)) for row in rows]
    z = ndtri((1 + level) / 2)
    lower = [interval_end(p, -z * error) for p, error in zip(parameters, errors, strict=True)]
    upper = [interval_end(p, z * error) for p, error in zip(parameters, errors, strict=True)]
    stacked = jnp.vstack([row.reshape(-1, len(vector)) for row in rows])
    covariance = jnp.matmul(stacked, stacked.T, precision="highest")
    models = [with_values(model, values) for values in (errors, lower, upper)]
    return Uncertainty._make([*nan_unless(at_maximum, [*models, covariance]), at_maximum])


def _blanked(parameter: Parameter, loading: Array, held: Array, uninformed: Array) -> Array:
    """NaN for an entry without information, and for one that its row's sum then determines."""
    blank = uninformed > 0
    if parameter.transform.is_row:
        blank |= ~held & blank.any(-1, keepdims=True) & (loading == 0).all(-1)
    return jnp.where(blank[..., None], jnp.nan, loading)


def interval_end(parameter: Parameter, distance: Array) -> Array:
    """About the estimate plus `distance`, and within its constraint."""
    end = parameter.transform.interval_end(parameter.value, distance)
    return jnp.where(distance == 0, parameter.value, end)

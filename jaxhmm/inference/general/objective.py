"""The objective of any model, and its E and M steps, for a tile of points at a time.

By Fisher's identity the gradient of the log-likelihood is that of the expected complete
log-likelihood at its own weights. So two small programs serve EM, quasi-Newton climbs and the
curvature alike, and the loops around them run on the host, where they cost no compiling.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxhmm._jax.batching import as_batch
from jaxhmm._jax.compiling import compiled, compiling_quickly, on_cpu, side_by_side, surely_scalable
from jaxhmm._jax.numerics import weighted_log
from jaxhmm.model.age_trellis import age_trellis_of, goes_by_age
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.coordinates import Coordinates
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.link_prior import LinkPrior
from jaxhmm.model.observations import Data, Observations, observe_like, tuned_trellis_of
from jaxhmm.model.predictors.autoregression import for_each_history
from jaxhmm.model.predictors.by_step import for_each_step
from jaxhmm.recursions import blockwise, by_age, tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from jaxhmm.recursions.weighted_sums import weighted_total

_SMALLEST = 1e-60
_WIDE_TILE = 16
_NARROW_TILE = 4
_MOST_CELLS_FOR_A_WIDE_TILE = 2**17  # steps x copies squared


class Weights(NamedTuple):
    """What an E step expects of the path through the copies. Each has the point in front."""

    initial: Any  # [copy]
    transition: Any  # [copy, copy]; [time, copy, copy] if the matrix varies; or `Origins`
    states: Any  # [time, copy]


class Origins(NamedTuple):
    """All that it takes to work out the expected moves again, where those are made on demand.

    Attributes:
        log_filters: [time, copy].
        x: The point of the E step.
        is_guess: Whether only the zeros of that point's moves count.
    """

    log_filters: Any
    x: Any
    is_guess: Any


class Target(NamedTuple):
    """A function of the free coordinates, which count from those of their template.

    Attributes:
        coordinates: Between vectors and models.
        origin: The template's own vector.
        prior: None for maximum likelihood.
        jacobian: 1 for the density of the coordinates, or 0 for that of the parameters.
    """

    coordinates: Coordinates
    origin: Any
    prior: LinkPrior | None
    jacobian: Any

    def model_at(self, x: Array) -> HMM:
        return self.coordinates.to_model(self.origin + x)

    def log_prior(self, x: Array) -> Array:
        if self.prior is None:
            return jnp.zeros((), x.dtype)
        density = self.prior.log_density(self.model_at(x), self.coordinates)
        return density + self.jacobian * self.coordinates.log_jacobian(self.origin + x)

    def trellis_at(self, x: Array, data: Observations) -> Trellis:
        """No probability but a structural zero is so small that it would need log space."""
        model = self.model_at(x)
        if goes_by_age(model):
            trellis: Trellis = age_trellis_of(model, data)
        else:
            trellis = tuned_trellis_of(model, data, dense=True)
        transition: Any
        if (moves := trellis.stepwise_moves) is not None:
            transition = dataclasses.replace(moves, least=_SMALLEST)
        elif trellis.on_demand:
            transition = trellis.on_demand.then(_floored)
        else:
            transition = _floored(trellis.transition)
        return trellis._replace(initial=_floored(trellis.initial), transition=transition)

    def log_likelihood(self, x: Array, data: Observations, strategy: Strategy | None) -> Array:
        trellis = self.trellis_at(x, data)
        if isinstance(trellis, by_age.AgeTrellis):
            return by_age.log_likelihood(trellis)
        return tuned.log_likelihood(trellis, strategy)


def _floored(probabilities: Array) -> Array:
    return jnp.where((probabilities > 0) & (probabilities < _SMALLEST), _SMALLEST, probabilities)


def is_scalable(model: HMM) -> bool:
    """Whether `Target.trellis_at` can reach every state from every other, for a NumPy model.

    A history of states that underflows is not needed later, since it is forgotten in a few steps.
    """
    rows = jax.tree.leaves((model.possible_moves(), model.initial))
    return max(model.chain.tied.counts) == 1 and all(x.min() > 0 for x in rows)


@dataclass(frozen=True)
class Objective:
    """For one data set, in float64. Its methods take [point, coordinate] tiles of `width` points.

    Attributes:
        target: The prior and the coordinates, in NumPy.
        data: The observations, likewise.
        constraints: What is held or shared.
    """

    target: Target
    data: Observations
    constraints: Constraints

    @classmethod
    def of(
        cls, model: HMM, y: Data, constraints: Constraints, prior: LinkPrior | None, jacobian: bool
    ) -> "Objective":
        with compiling_quickly():
            data = jax.device_get(_observed(model, y))
        target = _target(model, constraints, prior, np.float64(jacobian))
        return cls(target, data, constraints)

    @functools.cached_property
    def arguments(self) -> tuple[Target, Observations]:
        """As its programs take them."""
        on_the_device: tuple[Target, Observations] = jax.device_put((self.target, self.data))
        return on_the_device

    @property
    def has_rivals(self) -> bool:
        """Whether the points of a tile are on one data set, so that only the best one counts."""
        return True

    def around(self, model: HMM) -> "Objective":
        """The same, in coordinates that are centred on a NumPy model and scaled to it."""
        target = _target(model, self.constraints, self.target.prior, self.target.jacobian)
        return dataclasses.replace(self, target=target)

    def compile(self) -> None:
        """Its programs, side by side."""
        x = self.at_the_template()
        shapes = jax.eval_shape(_expect, *self.arguments, x)[1]
        weights = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
        in_threads(
            lambda: (self.expect(x), self.models_and_peaks(x)), lambda: self.complete(x, weights)
        )

    @property
    def template(self) -> HMM:
        return self.target.coordinates.template

    @property
    def size(self) -> int:
        return self.target.coordinates.size

    @property
    def steps(self) -> int:
        return int(self.data.real_steps)

    @property
    def cells(self) -> int:
        """The work of one evaluation."""
        model = self.target.coordinates.template
        copies = model.chain.tied
        moves = 1 + copies.states if goes_by_age(model) else sum(copies.counts)  # from each copy
        return len(self.data.values) * copies.total * moves

    @property
    def width(self) -> int:
        return _WIDE_TILE if self.cells <= _MOST_CELLS_FOR_A_WIDE_TILE else _NARROW_TILE

    def at_the_template(self) -> np.ndarray:
        return np.zeros((self.width, self.size))

    def expect(self, x: np.ndarray) -> tuple[np.ndarray, Weights]:
        """The objective at each point, and the E step's weights there."""
        values, weights = _expect(*self.arguments, x)
        return _defined(values), weights

    def complete(self, x: np.ndarray, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """What an M step maximises at those weights, and its gradient."""
        return finite_only(*jax.device_get(_complete(*self.arguments, x, weights)))

    def value_and_slope(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, weights = self.expect(x)
        complete, slopes = self.complete(x, weights)
        return np.where(np.isfinite(complete), values, -np.inf), slopes

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The gradients at any number of points."""
        return np.concatenate([self.value_and_slope(tile)[1] for tile in self.tiles(x)])[: len(x)]

    def tiles(self, rows: np.ndarray) -> np.ndarray:
        """[tile, point, ...]. The first rows fill up the last tile."""
        return np.resize(rows, (-(-len(rows) // self.width), self.width, *rows.shape[1:]))

    def models_and_peaks(self, x: np.ndarray) -> tuple[HMM, np.ndarray]:
        """The models, and [point, outcome, state] highest log-densities of continuous outcomes."""
        with compiling_quickly():
            found: tuple[HMM, np.ndarray] = jax.device_get(_describe(*self.arguments, x))
        return found

    def vector_of(self, model: HMM) -> np.ndarray:
        with compiling_quickly():
            return np.asarray(_vector(self.target.coordinates, model)) - self.target.origin


def in_threads(*calls: Callable[[], Any]) -> list[Any]:
    """Their results. XLA keeps each of these programs on one core."""
    is_scalable = surely_scalable.value  # that promise belongs to one thread

    def run(call: Callable[[], Any]) -> Any:
        with surely_scalable(is_scalable):
            return call()

    return side_by_side(*(functools.partial(run, call) for call in calls))


def side_by_side_in_lanes(points: int) -> Strategy | None:
    """On a CPU, cutting so few trellises into chunks would cost more than it gains."""
    return Strategy(points) if on_cpu() else None


def _defined(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return np.where(np.isfinite(values), values, -np.inf)


def finite_only(values: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a value of -inf wherever it or its gradient is not finite."""
    return np.where(np.isfinite(slopes).all(1), _defined(values), -np.inf), np.nan_to_num(slopes)


def _target(model: HMM, constraints: Constraints, prior: LinkPrior | None, jacobian: Any) -> Target:
    coordinates = constraints.coordinates(model)
    with compiling_quickly():
        origin = np.asarray(_vector(coordinates, model))
    return Target(coordinates, origin, prior, jacobian)


@compiled()
def _observed(model: HMM, y: Data) -> Observations:
    return observe_like(model, y)[0]


@compiled()
def _vector(coordinates: Coordinates, model: HMM) -> Array:
    return coordinates.to_vector(model)


def _at_each_point(
    function: Callable[..., Any], target: Target, data: Observations, *tiles: Any
) -> Any:
    """`function(target, data, *rows)`. The points share the first two, or each has its own."""
    axis = 0 if target.origin.ndim == 2 else None
    return jax.vmap(function, (axis, axis, *[0] * len(tiles)))(target, data, *tiles)


@compiled()
def _expect(target: Target, data: Observations, tile: Array) -> tuple[Array, Weights]:
    def at(target: Target, data: Observations, x: Array) -> tuple[Array, Weights]:
        trellis = target.trellis_at(x, data)
        strategy = side_by_side_in_lanes(len(tile))
        is_real = (jnp.arange(trellis.steps) < data.real_steps)[:, None]
        if trellis.on_demand:
            total, filters, states = blockwise.forward_backward(tuned.on_a_block(strategy), trellis)
            weights = Weights(states[0], Origins(filters, x, False), jnp.where(is_real, states, 0))
            return total + target.log_prior(x), weights
        if isinstance(trellis, by_age.AgeTrellis):
            slope = by_age.gradient(trellis)
            moves = trellis.transition * slope.transition
        else:
            slope, moves = tuned.gradient_and_moves(trellis, strategy)
        if trellis.varies:
            moves = jnp.where(is_real[..., None], moves, 0)
        states = jnp.where(is_real, slope.evidence, 0)
        weights = Weights(trellis.initial * slope.initial, moves, states)
        return slope.log_likelihood + target.log_prior(x), weights

    return _at_each_point(at, target, data, tile)


@compiled()
def _complete(
    target: Target, data: Observations, tile: Array, weights: Weights
) -> tuple[Array, Array]:
    def at(target: Target, data: Observations, x: Array, weights: Weights) -> Array:
        trellis = target.trellis_at(x, data)
        if (densities := trellis.densities) is not None:
            emissions = weighted_total(densities, weights.states)
        else:
            emissions = (weights.states * jnp.where(weights.states > 0, trellis.evidence, 0)).sum()
        first = weighted_log(weights.initial, trellis.initial).sum()
        return first + of_moves(target, data, trellis, weights) + emissions + target.log_prior(x)

    def of_moves(target: Target, data: Observations, trellis: Trellis, weights: Weights) -> Array:
        if (moves := trellis.stepwise_moves) is not None:
            by_entry = weights.transition.reshape(trellis.steps, -1)
            return weighted_total(moves.log_probabilities(), by_entry)
        if not trellis.on_demand:
            return weighted_log(weights.transition, trellis.transition).sum()
        log_filters, x, is_guess = weights.transition
        earlier = target.trellis_at(x, data).on_demand
        assert earlier is not None
        earlier = earlier.then(Partial(_zeros_only_if, is_guess))
        return blockwise.expected_log_moves(trellis.on_demand, earlier, log_filters, weights.states)

    return _at_each_point(jax.value_and_grad(at, 2), target, data, tile, weights)


def _zeros_only_if(is_guess: Array, moves: Array) -> Array:
    return jnp.where(is_guess, moves > 0, moves)


@compiled()
def _describe(target: Target, data: Observations, tile: Array) -> tuple[HMM, Array]:
    def densities(emission: Emission, step: Observations) -> Array:
        """[outcome, state], and -inf for one that is discrete or missing."""
        parts = as_batch(step).weighted(emission, jnp.ones((1, emission.states)))
        return jnp.stack(
            [
                jnp.where(
                    (x.weights > 0) & (not family.is_discrete), family.log_density(x.y), -jnp.inf
                )[0]
                for family, x in zip(outcomes_of(emission), parts, strict=True)
            ]
        )

    def at(target: Target, data: Observations, x: Array) -> tuple[HMM, Array]:
        model = target.model_at(x)
        steps = Observations(data.values, data.present, None, None)
        covariates = data.values if data.covariates is None else data.covariates

        def peaks(model: HMM) -> Array:
            return jnp.max(for_each_step(densities, model, covariates, steps), 0)

        return model, for_each_history(peaks, model, covariates).max(-1)

    return _at_each_point(at, target, data, tile)

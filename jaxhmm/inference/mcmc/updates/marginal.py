"""The general update: a Hamiltonian move of all the free parameters, with the path summed out.

It suits any model. Its mass matrix begins as the curvature at the mode. During the warm-up it
learns from the draws, and the step size is tuned; after that both are fixed, and the move is exact.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.batching import each, member, select
from jaxhmm._jax.compiling import on_cpu
from jaxhmm._jax.matrices import product
from jaxhmm.inference.general.objective import Target
from jaxhmm.inference.general.subjects import Standardised
from jaxhmm.inference.mcmc.update import Path, State, Update
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, Observations, observe_like
from jaxhmm.recursions.strategy import Strategy

_ACCEPTANCE = 0.85
_FIRST_STEP_SIZE = 0.3
_DURATIONS = (1.0, 2.6)  # of a trajectory. A normal posterior takes pi / 2 to forget its start
_MOST_LEAPS = 64
_MOST_LEAPS_ON_A_GPU = 12  # all are run, since a loop of unknown length waits for the host


class Tuning(NamedTuple):
    """What one chain carries from sweep to sweep.

    Attributes:
        position: The vector that `Standardised` maps to the chain's model.
        root: [common, common]: a root of the inverse mass matrix. The offsets' is the identity.
        log_step_size: That of the longest leaps.
        to_tune: How many sweeps of the warm-up are left.
        tuned: How many have passed since the mass matrix last changed.
        count, mean, squares: Welford's moments of the common coordinates.
    """

    position: Any
    root: Any
    log_step_size: Any
    to_tune: Any
    tuned: Any
    count: Any
    mean: Any
    squares: Any

    @classmethod
    def first(cls, position: np.ndarray, covariance: np.ndarray, warmup: int) -> "Tuning":
        zero = np.float64(0)
        return cls(
            position=position,
            root=np.linalg.cholesky(covariance),
            log_step_size=np.log(_FIRST_STEP_SIZE),
            to_tune=np.float64(warmup),
            tuned=zero,
            count=zero - warmup // 10,  # the first draws still show their start
            mean=np.zeros(len(covariance)),
            squares=np.zeros_like(covariance),
        )

    def after(self, position: Array, acceptance: Array, is_angle: Array) -> "Tuning":
        """With the sweep's result, from which it learns if the warm-up is not over."""
        gain = jnp.where(self.to_tune > 0, (1 + self.tuned / 5) ** -0.75, 0)
        count = self.count + 1
        common = position[: len(self.mean)]
        # Whole turns of an angle say nothing about the posterior's width.
        deviation = (
            jnp.where(is_angle, (common + jnp.pi) % (2 * jnp.pi) - jnp.pi, common) - self.mean
        )
        share = 1 / jnp.maximum(count, 1)
        return self._replace(
            position=position,
            log_step_size=self.log_step_size + gain * (acceptance - _ACCEPTANCE),
            to_tune=self.to_tune - 1,
            tuned=self.tuned + 1,
            count=count,
            mean=self.mean + share * deviation,
            squares=self.squares + (1 - share) * deviation * deviation[:, None],
        )


class MarginalUpdate(Update):
    """It reads no path, and so is run with `NoPaths`.

    Attributes:
        target: The posterior of the coordinates.
        standardised: From a chain's position to those.
        covariance: [common, common] from the curvature at the mode.
        is_angle: [common] mask.
        strategy: How the chains' trellises are put into lanes.
    """

    target: Target
    standardised: Standardised
    covariance: Any
    is_angle: Any
    strategy: Strategy | None = eqx.field(static=True)

    def model_at(self, position: Array) -> HMM:
        return self.target.model_at(self.standardised.coordinates(position)[0])

    def log_density(self, position: Array, data: Observations) -> Array:
        x, log_jacobian = self.standardised.coordinates(position)
        likelihood = self.target.log_likelihood(x, data, self.strategy)
        return likelihood + self.target.log_prior(x) + log_jacobian

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        tuning: Tuning = state.tuning
        momentum_key, uniform_key = jax.random.split(key)
        momentum = jax.random.normal(momentum_key, tuning.position.shape)
        threshold, duration, jitter = jax.random.uniform(uniform_key, (3,))
        # Now and then the leaps are much shorter, which gets a chain out of a narrow corner.
        size = jnp.exp(tuning.log_step_size - 1.2 * jitter**6)
        duration = _DURATIONS[0] + duration * (_DURATIONS[1] - _DURATIONS[0])
        most = _MOST_LEAPS if on_cpu() else _MOST_LEAPS_ON_A_GPU
        leaps = jnp.clip(jnp.round(duration / jnp.exp(tuning.log_step_size)), 1, most)

        end, log_ratio = self._trajectory(tuning, momentum, size, leaps, path.data)
        acceptance = jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)
        is_accepted = threshold < acceptance
        position = jnp.where(is_accepted, end, tuning.position)
        tuning = tuning.after(position, acceptance, self.is_angle)
        return State(self.model_at(position), {}, tuning), is_accepted

    def _trajectory(
        self, tuning: Tuning, momentum: Array, size: Array, leaps: Array, data: Observations
    ) -> tuple[Array, Array]:
        """Where the leapfrog method ends, and the log of its Metropolis ratio."""

        def times(matrix: Array, vector: Array) -> Array:
            return jnp.append(product(matrix, vector[: len(matrix)]), vector[len(matrix) :])

        def leap(carry: Any) -> Any:
            done, position, momentum, first, _ = carry
            height, slope = jax.value_and_grad(self.log_density)(position, data)
            kick = jnp.where((done == 0) | (done == leaps), size / 2, size)
            momentum += kick * times(tuning.root.T, slope)
            position += jnp.where(done < leaps, size, 0) * times(tuning.root, momentum)
            return done + 1, position, momentum, jnp.where(done == 0, height, first), height

        zero = jnp.zeros_like(size)
        start = (zero, tuning.position, momentum, zero, zero)
        if on_cpu():
            ended = lax.while_loop(lambda x: x[0] <= leaps, leap, start)
        else:
            turns = _MOST_LEAPS_ON_A_GPU + 1
            ended = lax.fori_loop(0, turns, lambda _, x: select(x[0] <= leaps, leap(x), x), start)
        _, end, last_momentum, first, last = ended
        return end, last - first + kinetic_energy(momentum) - kinetic_energy(last_momentum)

    def in_warmup(self, state: State) -> State:
        """The chains' covariance so far, shrunk towards the curvature's, becomes the mass."""
        tuning: Tuning = state.tuning
        draws = np.maximum(tuning.count - 1, 0).sum()
        weight = 10 + 3 * len(self.covariance)
        covariance = (tuning.squares.sum(0) + weight * self.covariance) / (draws + weight)
        root = np.broadcast_to(np.linalg.cholesky(covariance), tuning.root.shape)
        return state._replace(tuning=tuning._replace(root=root, tuned=0 * tuning.tuned))


def kinetic_energy(momentum: Array) -> Array:
    return (momentum**2).sum() / 2


@dataclass(frozen=True)
class NoPaths:
    """The arrangement of chains whose one update needs only the data."""

    def strategy(self, size: int, steps: int, states: int) -> Strategy:
        return Strategy(size)

    def paths(self, strategy: Strategy, models: HMM, y: Data) -> "_OnlyData":
        like = member(models, 0)
        return _OnlyData(each(lambda own: observe_like(like, own)[0], y))


class _OnlyData(NamedTuple):
    data: Observations

    def draw(self, keys: Array, models: HMM, log_space: bool | None) -> tuple[Path, Array]:
        nothing: Any = None
        return Path(nothing, [], nothing, self.data), jnp.ones(len(keys), bool)

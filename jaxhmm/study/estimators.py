"""Fitting one batch of replicates."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, broadcast, each
from jaxhmm._jax.compiling import compiled
from jaxhmm.inference.mcmc.gibbs import run_chains
from jaxhmm.inference.mcmc.subject_paths import run_multilevel
from jaxhmm.inference.mcmc.updates.offsets import Problem, State, pose
from jaxhmm.inference.point.em import em
from jaxhmm.inference.point.gradient import optimise
from jaxhmm.inference.point.information import standard_errors
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import unchecked, with_values
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, match, smoothing_prior, stays_scalable
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.symmetry import Symmetry
from jaxhmm.recursions.arithmetic import surely_scalable
from jaxhmm.study.batches import Batching, Piece
from jaxhmm.study.replicates import Replicates, Shape, set_up
from jaxhmm.study.scenario import Scenario


class PointEstimates(NamedTuple):
    """Each has the replicate as its first axis."""

    estimate: HMM
    lower: HMM
    upper: HMM
    sd: HMM
    converged: Array
    symmetry: Symmetry


def _widened(scenario: Scenario, symbols: int) -> tuple[HMM, HMM, Any]:
    """The truth, start and prior. Symbols that the batch adds are structural zeros."""
    truth, start, prior = jax.device_get((scenario.truth, scenario.start, scenario.prior))
    if not scenario.is_plain:
        return truth, start, prior
    given = jax.tree.leaves(prior.emission) or [np.ones((), start.transition.dtype)]
    prior = unchecked(Prior, **vars(prior) | {"emission": given[0]})

    def widened(tree: Any) -> Any:
        shapes = [x.shape for x in jax.tree.leaves(start)]
        pairs = zip(jax.tree.leaves(tree), [*shapes, (start.states,)], strict=False)
        transition, emission, *initial = (np.broadcast_to(x, shape) for x, shape in pairs)
        emission = np.pad(emission, [(0, 0), (0, symbols - emission.shape[1])])
        return with_values(tree, [transition, emission, *initial])

    return widened(truth), widened(start), widened(prior)


def replicates_of(piece: Piece, batching: Batching, seed: int) -> tuple[Replicates, Any]:
    """A full piece, which begins with the replicates that were asked for, and their prior."""
    scenario, settings, first = piece.scenario, piece.scenario.settings, piece.replicates.start
    truth, start, prior = _widened(scenario, batching.symbols)
    chains = settings.chains if settings.method == "gibbs" else 1
    shape = Shape(batching.capacity, settings.sequences, chains, scenario.random_start)
    numbers = np.arange(first, first + batching.replicates, dtype=np.uint32)
    missing = np.float32(settings.missing) if settings.missing else None
    key = scenario.key(seed)
    replicates = set_up(key, numbers, truth, start, missing, scenario.between, shape=shape)
    return replicates, as_batch(prior)


@jax.jit
def _joined(pieces: list[Any]) -> Any:
    full = [broadcast(piece, len(piece[0])) for piece in pieces]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *full)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _parted(posterior: Posterior, pieces: int, replicates: int) -> list[Posterior]:
    def part(x: Array, index: int) -> Array:
        return x.reshape(pieces, replicates, -1, *x.shape[1:])[index]

    return [jax.tree.map(functools.partial(part, index=i), posterior) for i in range(pieces)]


@compiled("starts", "chains", "estimated")
def _pooled_starts(
    keys: Array,
    start: HMM,
    y: Data,
    prior: GroupPrior,
    *,
    starts: int,
    chains: int,
    estimated: bool,
) -> tuple[State, Problem]:
    """A replicate's chains all start at one pooled fit, or at the start that the design gives."""

    def one(key: Array, start: HMM, y: Data) -> tuple[State, Problem]:
        if starts:
            free = Prior(initial=1.0).with_initial(start)
            pooled = em(
                key,
                free,
                y,
                starts=starts,
                prior=smoothing_prior(free),
                max_iterations=60,
                tolerance=0.01,
            )
            start = pooled.model.replace(initial=start.initial)
        return pose(start, y, (None, None), prior, estimated)

    keys, y, start = jax.tree.map(lambda x: x[::chains], (keys, y, start))
    return jax.tree.map(lambda x: jnp.repeat(x, chains, 0), each(one, keys, start, y))


def _sample_groups(piece: Piece, batching: Batching, seed: int) -> Posterior:
    (keys, start, y, _), _ = replicates_of(piece, batching, seed)
    scenario, settings = piece.scenario, piece.scenario.settings
    options = {"starts": settings.starts * bool(scenario.random_start), "chains": settings.chains}
    posed = _pooled_starts(
        keys, start, y, scenario.group_prior, estimated=settings.initial == "estimated", **options
    )
    lengths = (settings.length,) * settings.sequences
    draws, _ = run_multilevel(
        keys, *posed, lengths=lengths, schedule=scenario.schedule, keep_subjects=False
    )
    alike = np.ones((len(keys), draws.states, draws.states))
    return Posterior(
        draws, draws.transition[:, -1].sum((1, 2)) / draws.states, Symmetry(alike, alike)
    )


def sample(batch: list[Piece], batching: Batching, seed: int) -> list[Posterior]:
    """A full piece for each of the batch, with the leading axes [replicate, chain]."""
    if batch[0].scenario.settings.multilevel:
        return _parted(_sample_groups(batch[0], batching, seed), 1, batching.replicates)
    inputs = []
    for piece in batch:
        (keys, starts, y, _), prior = replicates_of(piece, batching, seed)
        length = (
            np.array([piece.scenario.settings.length], "i") if piece.scenario.is_plain else None
        )
        inputs.append((keys, starts, y, prior, length))
    inputs += inputs[-1:] * (batching.pieces - len(batch))
    arguments = inputs[0] if batching.pieces == 1 else _joined(inputs)
    schedule = batch[0].scenario.schedule
    posterior = run_chains(*arguments, schedule=schedule, strategy=batching.strategy)
    return _parted(posterior, batching.pieces, batching.replicates)[: len(batch)]


@compiled("method", "starts", "fixed")
def _point_fits(*batch: Any, method: str, starts: int, fixed: tuple[str, ...]) -> PointEstimates:
    def one(key: Array, start: HMM, y: Data, prior: Prior | None) -> PointEstimates:
        given: dict[str, Any] = {"prior": prior, "fixed": fixed}
        start = in_one_precision(start, float)
        if method == "em":
            fit = em(key, start, y, starts=starts, **given)
        else:
            near = (
                start
                if starts == 1
                else em(key, start, y, starts=starts, max_iterations=40, **given).model
            )
            fit = optimise(near, y, **given)
        errors = standard_errors(fit.model, y, **given)
        matched, within = match(prior or Prior(), start, y)
        ends = (errors.lower, errors.upper, errors.standard_error)
        return PointEstimates(fit.model, *ends, fit.converged, Symmetry.of(within, matched, None))

    return each(one, *batch)


def estimate(piece: Piece, batching: Batching, seed: int) -> PointEstimates:
    """The data are simulated as they are for Gibbs, and fitted in float64."""
    (keys, starts, y, _), prior = replicates_of(piece, batching, seed)
    scenario, settings = piece.scenario, piece.scenario.settings
    options = {"method": settings.method, "starts": settings.starts}
    fixed = ("initial",) if settings.initial == "fixed" else ()
    scalable = settings.method == "em" and stays_scalable(scenario.start, scenario.prior)
    with jax.enable_x64(True), surely_scalable(scalable):
        fits: PointEstimates = jax.device_get(
            _point_fits(keys, starts, y, prior, fixed=fixed, **options)
        )
    return fits

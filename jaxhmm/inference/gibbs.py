"""The Gibbs sampler: draw the whole path, count, and draw the parameters."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm import conjugate
from jaxhmm.batching import batch_size, broadcast, each, folding, in_tiles, member, select
from jaxhmm.compiling import compiled, is_concrete
from jaxhmm.errors import InputError
from jaxhmm.generators import subkeys, typed_key
from jaxhmm.inference.estimable import check_variation, warn_without_moves
from jaxhmm.inference.exact import check_possible, explain_failure
from jaxhmm.inference.tile_data import TileData
from jaxhmm.model import HMM, in_one_precision
from jaxhmm.numerics import poisoned
from jaxhmm.observations import Data, checked_data, observe_like
from jaxhmm.parameters import whole_number
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.symmetry import Symmetry
from jaxhmm.precision import precisely
from jaxhmm.prior import MatchedPrior, Prior, check_prior, match, restricted
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import Strategy, choose
from jaxhmm.sequences import Sequences
from jaxhmm.transitions.counts import ChainCounts
from jaxhmm.transitions.draw import draw_transition
from jaxhmm.transitions.regression import Moves, draw_regression

_BLOCK = 50  # sweeps


@dataclass(frozen=True)
class Schedule:
    draws: int
    warmup: int
    thin: int

    @classmethod
    def checked(cls, draws: int, warmup: int, thin: int) -> "Schedule":
        counts = ("draws", draws, 1), ("warmup", warmup, 0), ("thin", thin, 1)
        schedule = cls(*(whole_number(*count) for count in counts))
        if schedule.sweeps >= 2**31:
            raise InputError(f"{schedule.sweeps} sweeps are above the limit of {2**31 - 1}")
        return schedule

    @property
    def sweeps(self) -> int:
        return self.warmup + self.draws * self.thin


def gibbs(
    key: Array,
    model: HMM,
    y: Data,
    *,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    prior: Prior | None = None,
) -> Posterior:
    """One chain from the posterior of the parameters, started at `model`.

    It runs `warmup` sweeps, and then keeps every `thin`-th sweep until it has `draws`. Exact
    zeros in `model` stay zero. A given `model.initial` is held fixed unless `prior.initial` is
    set. The draws keep the labels that the chain gave them: see `relabel`.

    Use `jax.vmap` for more chains or more data sets; they run side by side. Under a trace,
    a chain on invalid or impossible data has NaN draws.
    """
    schedule = Schedule.checked(draws, warmup, thin)
    y, prior = checked_data(model, y), Prior() if prior is None else prior
    check_prior(prior, model)
    if prior.emission is None:
        check_variation(model, y)
    warn_without_moves(model, y)

    def run(model: HMM, y: Data, key: Array, prior: Prior) -> Posterior:
        if is_concrete(model, y, prior):
            arrays = jax.device_get(jax.tree.leaves((model, prior)))
            if any(np.any(x == 0) for x in arrays):
                check_possible(restricted(prior, model, y), y)
        return folding(functools.partial(run_chains, schedule=schedule), key, model, y, prior)

    posterior: Posterior = precisely(run, model, y, typed_key(key), prior, fitting=True)
    explain_failure(model, y, posterior.acceptance)
    return posterior


@compiled("schedule", "strategy")
def run_chains(
    keys: Array,
    models: HMM,
    y: Data,
    priors: Prior,
    length: Array | None = None,
    *,
    schedule: Schedule,
    strategy: Strategy | None = None,
) -> Posterior:
    """`gibbs` on a flat batch, unchecked. Steps from `length[member]` on are ignored."""
    models = in_one_precision(models)
    size, steps = batch_size(keys, models, y, priors), jax.tree.leaves(y)[0].shape[1]
    strategy = strategy or choose(size, steps, models.chain.tied.total)
    sequences = len(y) if isinstance(y, Sequences) else 1

    def on_tile(
        keys: Array, models: HMM, y: Data, priors: Prior, length: Array | None
    ) -> Posterior:
        matched, starts = each(match, priors, models, y)
        observations, valid = each(functools.partial(observe_like, member(models, 0)), y)
        data = TileData(Layout(strategy, steps), member(starts, 0), observations, length)
        valid &= each(lambda model: model.chain.is_defined(), starts)
        keys, starts, matched, valid = broadcast((keys, starts, matched, valid), strategy.width)
        draws, acceptance, possible = _run(keys, starts, matched, data, sequences, schedule)
        draws, acceptance = jax.vmap(poisoned)(valid & possible, (draws, acceptance))
        return Posterior(draws, acceptance, each(Symmetry.of, starts, matched, observations.known))

    return in_tiles(on_tile, strategy.width, keys, models, y, priors, length)


def _run(
    keys: Array, start: HMM, prior: MatchedPrior, data: TileData, sequences: int, schedule: Schedule
) -> tuple[HMM, Array, Array]:
    """The draws, the acceptance rate after warm-up, and whether every sweep found a path."""
    update = functools.partial(_draw_parameters, sequences=sequences)
    blocks = -(-schedule.sweeps // _BLOCK)
    size = -(-schedule.sweeps // blocks)

    def sweep(model: HMM, index: Array, log_space: bool | None) -> Any:
        path_keys, *parameter_keys = subkeys(keys, 4, index)
        counts, statistics, found, moves = data.draw_path(path_keys, model, log_space)
        model, moved = each(update, parameter_keys, model, prior, counts, statistics, moves)
        return model, (model, moved, found)

    def run_block(model: HMM, indices: Array, possible: Array) -> Any:
        if data.layout.strategy.for_cpu:
            return lax.scan(functools.partial(sweep, log_space=None), model, indices)[1]

        # A branch makes a GPU wait for the host, so there is one a block and not one a sweep.
        hoped = lax.scan(functools.partial(sweep, log_space=False), model, indices)[1]
        stands = (jnp.cumsum(~hoped[2], 0) == 0) | ~possible

        # A member goes over to log space where it first needed it. Starting it afresh would
        # discard just the draws that came near zero, and so bias the chain.
        def mend(model: HMM, inputs: Any) -> Any:
            index, stands, hoped = inputs
            result = select(stands, hoped, sweep(model, index, log_space=True)[1])
            return result[0], result

        inputs = (indices, stands, hoped)
        return lax.cond(stands.all(), lambda: hoped, lambda: lax.scan(mend, model, inputs)[1])

    def add_block(block: Array, state: Any) -> Any:
        model, kept, accepted, possible = state
        indices = block * size + jnp.arange(size)
        models, moved, found = run_block(model, indices, possible)
        model = member(models, -1)

        done = indices + 1 - schedule.warmup
        counted = (done > 0) & (indices < schedule.sweeps)
        is_kept = counted & (done % schedule.thin == 0)
        slots = jnp.where(is_kept, done // schedule.thin - 1, schedule.draws)
        kept = jax.tree.map(lambda rows, x: rows.at[slots].set(x, mode="drop"), kept, models)
        accepted += (moved & counted[:, None]).sum(0, dtype=accepted.dtype)
        return model, kept, accepted, possible & found.all(0)

    kept = jax.tree.map(lambda x: jnp.zeros((schedule.draws, *x.shape), x.dtype), start)
    state = (start, kept, jnp.zeros(len(keys), jnp.int32), jnp.ones(len(keys), bool))
    _, kept, accepted, possible = lax.fori_loop(0, blocks, add_block, state)
    draws = jax.tree.map(lambda x: x.swapaxes(0, 1), kept)
    return draws, accepted / (schedule.draws * schedule.thin), possible


def _draw_parameters(
    keys: list[Array],
    model: HMM,
    prior: MatchedPrior,
    counts: ChainCounts,
    statistics: Any,
    moves: Moves | None,
    sequences: int,
) -> tuple[HMM, Array]:
    effects, starts = model.effects, sequences if model.initial is None else 0
    if effects is None or prior.effects is None or moves is None:
        transition, moved = draw_transition(
            keys[0], model.transition, prior.transition, counts, model.chain.tied, starts
        )
    else:
        current, firsts = (model.transition, effects), counts.initial if starts else None
        transition, effects, moved = draw_regression(
            keys[0], current, (prior.transition, prior.effects), moves, firsts
        )
    emission = prior.emission.draw(keys[1], model.emission, statistics)
    initial = model.initial
    if prior.initial is not None:
        concentration = conjugate.posterior_concentration(prior.initial, counts.initial)
        initial = conjugate.dirichlet(keys[2], concentration)
    drawn = model.replace(
        transition=transition, emission=emission, initial=initial, effects=effects
    )
    return in_one_precision(drawn, model.transition.dtype), moved

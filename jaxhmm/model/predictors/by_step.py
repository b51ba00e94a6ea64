"""A model's parameters at each step, once the terms of its formulas have been added."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxhmm._jax.batching import as_batch
from jaxhmm._jax.hoisting import Hoisted
from jaxhmm._jax.modules import changed
from jaxhmm._jax.numerics import safe_log
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.families.family import Emission
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.link_terms import LinkTerm, Offsets
from jaxhmm.recursions.on_demand import MovesOnDemand, block_for
from jaxhmm.recursions.stepwise_moves import StepwiseMoves

_MOST_STEPWISE_STATES = 8  # the sums over a row are written out
_MOST_STEPWISE_TERMS = 12  # each has a loop of its own to compile


def shifted_arrays(model: HMM, terms: Iterable[LinkTerm], covariates: Any) -> dict[str, Any]:
    """By name, the [time, ...] values of each array on which one of the `terms` acts."""
    shifts: dict[str, Any] = {}
    for term in terms:
        shifts[term.target] = shifts.get(term.target, 0) + term.shift(covariates)
    return {
        p.name: p.transform.shifted(p.value, shifts[p.name].reshape(-1, *p.value.shape))
        for p in parameters_of(model)
        if p.name in shifts
    }


def emission_by_step(model: HMM, covariates: Any) -> Emission:
    """The family with a leading axis of time on each array that has terms."""
    terms = [term for term in model.terms if term.target.startswith("emission")]
    varying = shifted_arrays(model, terms, covariates)
    arrays = [varying.get(f"emission.{p.name}", p.value) for p in parameters_of(model.emission)]
    return with_values(model.emission, arrays)


def for_each_step(
    function: Callable[..., Any], model: HMM, covariates: Array, *by_step: Any
) -> Any:
    """`function(that step's family, *its row of each of by_step)`, stacked over time."""
    emission = emission_by_step(model, covariates)
    axes = [0 if p.value.ndim > p.axes else None for p in parameters_of(emission)]

    def at_one_step(arrays: list[Array], rows: tuple[Any, ...]) -> Any:
        return function(with_values(emission, arrays), *rows)

    return jax.vmap(at_one_step, (axes, 0), axis_size=len(covariates))(
        jax.tree.leaves(emission), by_step
    )


def draw_by_step(
    keys: Array, model: HMM, covariates: Array, states: Array, like: Array | None
) -> Array:
    """An observation for each step of a path. `like` is data that they stand in for."""

    def emit(family: Emission, key: Array, state: Array, like: Array | None) -> Array:
        if like is None:
            return family.sample(key, state[None])[0]
        return family.sample_like(key, state[None], as_batch(like))[0]

    return jnp.asarray(for_each_step(emit, model, covariates, keys, states, like))


def moves_by_step(model: HMM, covariates: Array) -> Array:
    """[time, copy, copy]: the matrix of the move into each step. Without terms, [copy, copy]."""
    varying = shifted_arrays(model, model.terms_on("transition"), covariates)
    return model.moves_from(varying.get("transition", model.transition), covariates)


def stepwise_moves(model: HMM, covariates: Array) -> StepwiseMoves | None:
    """`moves_by_step`, if the kernels can work them out, and all sequences start alike."""
    terms = model.terms_on("transition")
    is_plain = type(model) is HMM and model.chain.tied.trivial and not model.terms_on("initial")
    is_small = (
        model.states <= _MOST_STEPWISE_STATES and model.columns_needed <= _MOST_STEPWISE_TERMS
    )
    if not terms or not is_plain or not is_small or any(isinstance(x, Offsets) for x in terms):
        return None

    def log_weights(model: HMM, covariates: Array) -> Array:
        shift = sum(term.shift(covariates) for term in model.terms_on("transition"))
        return (safe_log(model.transition) + shift).reshape(len(covariates), -1)

    hoisted = Hoisted.of(log_weights, model, covariates)
    return None if hoisted is None else StepwiseMoves.of(hoisted, model, covariates)


def firsts_by_step(model: HMM, covariates: Array) -> Array | None:
    """[time, copy]: how a sequence that begins at each step starts. None if all start alike.

    A stationary start is that of the reference point, with the subject's own offsets.
    """
    if terms := model.terms_on("initial"):
        return model.chain.tied.entering(shifted_arrays(model, terms, covariates)["initial"])
    offsets = [term for term in model.terms_on("transition") if isinstance(term, Offsets)]
    if model.initial is not None or not offsets:
        return None

    def settled(transition: Array) -> Array:
        return jnp.asarray(changed(model, transition=transition).chain.over_copies()[0])

    subjects = jnp.arange(offsets[0].values.shape[-1])[:, None]
    by_subject = jax.vmap(settled)(shifted_arrays(model, offsets, subjects)["transition"])
    return by_subject[covariates[:, -1].astype(jnp.int32)]


def chain_by_step(
    model: HMM, covariates: Array, restart: Array | None
) -> tuple[Array, Array, Array | None]:
    """The first distribution, the matrices and the restarts, as a `Trellis` takes them.

    Where sequences start differently, each start is a move whose rows are all alike. Long data in
    continuous time have `MovesOnDemand`, whose starts are always such moves.
    """
    block = block_for(model.states)
    if isinstance(model, ContinuousHMM) and len(covariates) > block:
        begins = jnp.zeros(len(covariates)) if restart is None else restart
        rows = jnp.column_stack([begins.astype(covariates.dtype), covariates])
        on_demand: Any = MovesOnDemand.evenly(Partial(_moves_or_starts, model), rows, block)
        return _starts(model, covariates[:1])[0], on_demand, None
    moves = moves_by_step(model, covariates)
    firsts = firsts_by_step(model, covariates)
    if firsts is None:
        return model.chain.over_copies()[0], moves, restart
    if restart is not None:
        moves = jnp.where(restart[:, None, None], firsts[:, None], moves)
    return firsts[0], moves, None


def _starts(model: HMM, covariates: Array) -> Array:
    """As `firsts_by_step`, but [1, copy] if all start alike."""
    firsts = firsts_by_step(model, covariates)
    return model.chain.over_copies()[0][None] if firsts is None else firsts


def _moves_or_starts(model: HMM, rows: Array) -> Array:
    """From rows that say whether a sequence begins, and then have the covariates."""
    covariates = rows[:, 1:]
    begins = rows[:, :1, None] > 0
    return jnp.where(begins, _starts(model, covariates)[:, None], moves_by_step(model, covariates))

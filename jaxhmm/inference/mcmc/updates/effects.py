"""Transitions that depend on covariates, by a multinomial logit for each row."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.numerics import safe_log
from jaxhmm.inference.mcmc.first_states import accepted_rows
from jaxhmm.inference.mcmc.laplace import Proposal
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.conjugate import to_simplex
from jaxhmm.model.predictors.step_covariates import StepCovariates, has_effect
from jaxhmm.model.specification import Part


class Effects(Update):
    """The transition matrix and the effects of covariates on it, row by row."""

    priority: ClassVar[int] = 1

    concentration: Array
    sd: Array  # of each covariate's effects

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        if part.block != "transition" or setting.prior.effects is None:
            return None
        (predictor,) = setting.specification.predictors(part)
        if not predictor.term(StepCovariates):
            return None
        return cls(part, setting.prior.transition, setting.prior.effects)

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        model, data = state.model, path.data
        assert model.effects is not None and data.covariates is not None
        begins = jnp.arange(len(path.states)) == 0 if data.restart is None else data.restart
        moves = Moves(path.states, data.covariates, ~begins & (path.states >= 0))
        firsts = path.counts.initial if model.initial is None else None
        current, prior = (model.transition, model.effects), (self.concentration, self.sd)
        transition, effects, moved = draw_regression(key, current, prior, moves, firsts)
        return state._replace(model=model.replace(transition=transition, effects=effects)), moved


def _einsum(formula: str, *arrays: Array) -> Array:
    return jnp.einsum(formula, *arrays, precision="highest")


class Moves(NamedTuple):
    path: Array
    covariates: Array
    continues: Array  # [time]: False where a sequence begins, and for padding


def draw_regression(
    key: Array,
    current: tuple[Array, Array],
    prior: tuple[Array, Array],
    moves: Moves,
    firsts: Array | None,
) -> tuple[Array, Array, Array]:
    """The next transition matrix and effects, and whether any row moved.

    `prior` is the concentrations and the effects' sds. `firsts` counts stationary first states.
    """
    (transition, effects), (concentration, sd) = current, prior
    states, dtype, allowed = len(transition), transition.dtype, concentration > 0
    free = has_effect(concentration)[..., None]
    design = jnp.column_stack([jnp.ones(len(moves.path), dtype), moves.covariates.astype(dtype)])
    arrived = jax.nn.one_hot(moves.path, states, dtype=dtype)
    left = jnp.where(moves.continues[:, None], jnp.roll(arrived, 1, 0), 0)

    # A Dirichlet prior acts as that many moves at covariates of 0, from each state.
    design = jnp.vstack(
        [design, jnp.zeros_like(design, shape=(states, design.shape[1])).at[:, 0].set(1)]
    )
    left, arrived = (
        jnp.vstack([left, jnp.eye(states, dtype=dtype)]),
        jnp.vstack([arrived, concentration]),
    )
    ridge = jnp.where(
        free, jnp.pad(jnp.broadcast_to(sd**-2, effects.shape), [(0, 0), (0, 0), (1, 0)]), 1
    )
    shape, total = ridge.shape, arrived.sum(1, keepdims=True)
    ridge, mask = ridge.reshape(states, -1), jnp.broadcast_to(free, shape).reshape(states, -1)
    origin = left.argmax(1)

    def log_rows(x: Array) -> Array:
        logits = (jnp.where(mask, x, 0).reshape(shape)[origin] * design[:, None]).sum(-1)
        return jax.nn.log_softmax(jnp.where(allowed[origin], logits, -jnp.inf))

    def derivatives(x: Array) -> tuple[Array, Array]:
        rows = jnp.exp(log_rows(x))
        slope = _einsum("ti,tj,tc->ijc", left, arrived - total * rows, design).reshape(x.shape)
        spread = (total * rows)[:, :, None] * (jnp.eye(states, dtype=dtype) - rows[:, None])
        squares = left[:, :, None, None] * (design[:, :, None] * design[:, None])[:, None]
        precision = _einsum("tjk,ticd->ijckd", spread, squares).reshape(*x.shape, -1)
        precision = precision * (mask[:, :, None] & mask[:, None]) + jax.vmap(jnp.diag)(ridge)
        return slope * mask - ridge * x, precision

    def against_reference(x: Array) -> Array:
        reference = jnp.where(allowed[..., None] & ~free, x, 0).sum(1, keepdims=True)
        return jnp.where(free, x - reference, 0).reshape(states, -1)

    def packed(rows: Array, effects: Array) -> Array:
        return against_reference(jnp.concatenate([safe_log(rows)[..., None], effects], -1))

    counts = _einsum("ti,tj->ij", left, arrived)
    proposal = Proposal.around_mode(packed(counts, 0 * effects), derivatives, 1.0)
    old, (new, threshold) = packed(transition, effects), proposal.draw(key)
    # An entry without a coordinate is a dummy standard normal, drawn afresh for both points.
    dummies = jax.random.normal(jax.random.fold_in(key, 1), old.shape, dtype)
    old = jnp.where(mask, old, dummies)
    gains = jnp.where(allowed[origin], arrived * (log_rows(new) - log_rows(old)), 0).sum(1)
    gain = (left * gains[:, None]).sum(0) - (ridge * (new**2 - old**2)).sum(1) / 2
    margin = gain - proposal.log_density(new) + proposal.log_density(old) - threshold

    old, new = (jnp.where(mask, x, 0).reshape(shape) for x in (old, new))
    rows = to_simplex(new[..., 0], allowed)
    accepted = accepted_rows(transition, rows, margin, firsts)
    effects = jnp.where(accepted[:, None, None], new, old)[..., 1:]
    return jnp.where(accepted[:, None], rows, transition), effects, accepted.any()

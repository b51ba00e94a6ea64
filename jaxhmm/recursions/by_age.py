"""The likelihood of a chain whose copies are the ages of its stays.

A stay either grows older or gives way to the first age of another. So a step costs states x copies,
where a dense matrix costs copies squared. It works in log space, so nothing underflows.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.numerics import log_sum_exp, safe_log
from jaxhmm.recursions.trellis import Gradient, Trellis


class AgeTrellis(Trellis):
    """Each state has equally many copies, which are its ages in order. The evidence has no codes.

    `transition` is [copy, 1 + state], or that for each step: the probability of growing older, and
    then those of a new stay in each state. The last age stays as it is in place of growing older.
    `initial` is [copy], or [time, copy] if sequences start differently.
    """

    __slots__ = ()

    @property
    def varies(self) -> bool:
        return self.transition.ndim == 3


def log_likelihood(trellis: AgeTrellis) -> Array:
    """It is -inf for impossible data."""
    states = trellis.transition.shape[-1] - 1
    log_moves = safe_log(jnp.swapaxes(trellis.transition, -1, -2))
    log_firsts = safe_log(trellis.initial)
    has_own_firsts = log_firsts.ndim == 2

    def step(before: Array, given: tuple[Array, ...]) -> tuple[Array, None]:
        evidence, own_moves, own_firsts, begins, is_real = given
        moved = before + (log_moves if own_moves is None else own_moves)
        older = moved[0].reshape(states, -1)
        new = log_sum_exp(moved[1:])
        oldest = log_sum_exp(older[:, -2:])
        after = jnp.column_stack([new, older[:, :-2], oldest]).ravel()
        if begins is not None:
            firsts = log_firsts if own_firsts is None else own_firsts
            after = jnp.where(begins, log_sum_exp(before) + firsts, after)
        after += evidence
        return after if is_real is None else jnp.where(is_real, after, before), None

    by_step = (
        trellis.evidence,
        log_moves if trellis.varies else None,
        log_firsts if has_own_firsts else None,
        trellis.restart,
        trellis.is_real,
    )
    first = (log_firsts[0] if has_own_firsts else log_firsts) + trellis.evidence[0]
    last, _ = lax.scan(step, first, jax.tree.map(lambda x: x[1:], by_step))
    return log_sum_exp(last)


def gradient(trellis: AgeTrellis) -> Gradient:
    def total(*arrays: Array) -> Array:
        return log_likelihood(AgeTrellis._make(arrays + trellis[3:]))

    value, derivatives = jax.value_and_grad(total, (0, 1, 2))(*trellis[:3])
    return Gradient(value, *derivatives)

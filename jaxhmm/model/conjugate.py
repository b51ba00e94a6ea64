"""Gamma and Dirichlet draws that hold for any concentration, from 0 to billions."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxhmm._jax.batching import batch_size, folding, member, select
from jaxhmm._jax.compiling import on_cpu, once
from jaxhmm._jax.generators import threefry_rounds, to_uniform
from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.numerics import SMALLEST_PROBABILITY, over_rows, weighted_log
from jaxhmm._jax.simd.calling import loop_in_vectors

# A proposal fails with probability below 0.049, so all of these fail with one below 1e-15.
_PROPOSALS_WITHOUT_A_LOOP = 12
_LANES = 16


def log_gamma(key: Array, shape: Array) -> Array:
    """The logs of independent Gamma(shape, 1) draws. A shape of 0 gives -inf."""
    return folding(_log_gammas, key, shape.ravel()).reshape(shape.shape)


@jax.jit
def _log_gammas(keys: Array, shapes: Array) -> Array:
    """[member, entry], from a flat batch."""
    size, entries = batch_size(keys, shapes), shapes.shape[1]
    words = jax.random.key_data(keys)
    columns = [words[:, :1], words[:, 1:], jnp.arange(entries, dtype=jnp.uint32), shapes]
    if not on_cpu():
        return _marsaglia_tsang(*jnp.broadcast_arrays(*columns))

    # All the draws are put in rows of lanes, and a row's proposals go on until its last is taken.
    def in_rows(x: Array) -> Array:
        x = jnp.broadcast_to(x, (size, entries)).ravel()
        return jnp.pad(x, (0, -len(x) % _LANES)).reshape(-1, _LANES)

    rows = list(map(in_rows, columns))

    def draw_row(row: Array, drawn: Array) -> Array:
        return put(drawn, row, _marsaglia_tsang(*(at(x, row) for x in rows)))

    drawn = loop_in_vectors(
        lambda: lax.fori_loop(0, len(rows[0]), draw_row, jnp.zeros_like(rows[-1])), _LANES
    )
    return drawn.ravel()[: size * entries].reshape(size, entries)


class _Proposal(NamedTuple):
    """It is accepted if its margin is below 0.

    Attributes:
        log_root: log(1 + w).
        margin: A uniform's log, less that of the chance of acceptance. Given acceptance, it is
            again the log of a uniform, whatever w is.
    """

    log_root: Array
    margin: Array


def _marsaglia_tsang(first_word: Array, second_word: Array, entry: Array, shape: Array) -> Array:
    """Their method of 2000: d * (1 + w)**3 for an accepted w.

    A draw's random numbers follow from the two words of its key, and the number of its entry.
    """
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def propose(attempt: Array) -> _Proposal:
        first, second = map(to_uniform, threefry_rounds(first_word, second_word, attempt, entry))
        w = math.sqrt(2) / 3 * lax.erf_inv(2 * first - 1).astype(d.dtype) / jnp.sqrt(d)
        # The usual bound, rearranged so that its large terms do not cancel in float32.
        log_root = jnp.log1p(w)
        bound = 3 * d * (log_root - w * (1 - w * (1 / 2 - w / 3)))
        return _Proposal(log_root, jnp.where(w > -1, jnp.log(second) - bound, 0))

    def unless_accepted(earlier: _Proposal, later: _Proposal) -> _Proposal:
        return select(earlier.margin < 0, earlier, later)

    def try_again(state: tuple[Any, _Proposal]) -> tuple[Any, _Proposal]:
        attempt, earlier = state
        return attempt + 1, unless_accepted(earlier, propose(attempt))

    needs_none = ~((d > 0) & (d < 1e37))
    found = _Proposal(jnp.zeros_like(d), jnp.where(needs_none, -jnp.ones_like(d), 0))
    if on_cpu():
        _, found = lax.while_loop(
            lambda state: (state[1].margin >= 0).any(), try_again, (jnp.int32(1), found)
        )
    else:
        proposals = propose(jnp.arange(1, _PROPOSALS_WITHOUT_A_LOOP + 1)[:, None, None])
        for i in range(_PROPOSALS_WITHOUT_A_LOOP):
            found = unless_accepted(found, member(proposals, i))
        found = unless_accepted(found, _Proposal(jnp.zeros_like(d), -jnp.ones_like(d)))
    # A shape below 1 was raised by 1. The log of a uniform over that shape lowers it again.
    return jnp.log(d) + 3 * found.log_root + jnp.where(shape < 1, found.margin / shape, 0)


def to_simplex(log_weights: Array, allowed: Array) -> Array:
    """Rows that sum to 1, exactly zero where not `allowed` and never zero elsewhere."""
    lowest = jnp.finfo(log_weights.dtype).min
    logs = jnp.where(allowed, jnp.maximum(log_weights, lowest), -jnp.inf)
    top = once(lax.stop_gradient(over_rows(jnp.maximum, logs)))
    weights = once(jnp.exp(logs - top))
    rows = weights / once(over_rows(jnp.add, weights))
    return jnp.where(allowed, jnp.maximum(rows, SMALLEST_PROBABILITY), 0)


def posterior_concentration(concentration: Array, counts: Array) -> Array:
    return jnp.where(concentration > 0, concentration + counts, 0)


def dirichlet(key: Array, concentration: Array) -> Array:
    """One draw for each row. A concentration of 0 is a structural zero."""
    return to_simplex(log_gamma(key, concentration), concentration > 0)


def mode_counts(concentration: Array) -> Array:
    """What a Dirichlet prior adds to the counts at the posterior mode."""
    return jnp.where(concentration > 0, concentration - 1, 0)


def with_inner_mode(concentration: Array) -> Array:
    """At least half a count in every cell that is not a structural zero."""
    return jnp.where(concentration > 0, jnp.maximum(concentration, 1) + 0.5, 0)


def dirichlet_log_density(concentration: Array, rows: Array) -> Array:
    """Summed over the rows, each on the simplex of its entries that are not structural zeros."""
    constant = gammaln(jnp.where(concentration > 0, concentration, 1)).sum()
    constant -= gammaln(concentration.sum(-1)).sum()
    return weighted_log(mode_counts(concentration), rows).sum() - constant

"""The search for stays that can be spread over their copies in several ways.

A *candidate* is the best path that entered the present state at a given step. It has a score for
each copy, and which candidate is best depends on how the stay goes on. But one that is no better
than another at any copy can never win, and is dropped. So is one that is too far behind for its
`outlook`.

Ordinary data leave a few candidates for each copy, and a long gap up to one for each step. So there
is room for one a step, in pages, and only the pages in use are worked on. Whatever is written there
depends on what was just read, or XLA could not order the two, and would copy all the pages.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.numerics import log_sum_exp
from jaxhmm.recursions.state_paths.grouped import Best, Grouped
from jaxhmm.recursions.state_paths.outlook import log_product

Carry = TypeVar("Carry")

_PAGE = 16  # candidates of each state
_SPARE = 1024  # places, for those that differ only in their histories and are tied but for rounding


def _places(page: Array) -> Array:
    return page * _PAGE + jnp.arange(_PAGE)


class Candidates(NamedTuple):
    """A place that holds none has scores of -inf.

    Attributes:
        scores: [page, state, copy, place]
        stays: [page, state, place]: the number of each one's present stay.
        used: The places from this one on, counted through the pages, are stale.
    """

    scores: Array
    stays: Array
    used: Array

    @classmethod
    def empty(cls, grouped: Grouped) -> "Candidates":
        pages = -(-(grouped.steps + 4 * grouped.copies + _SPARE) // _PAGE)
        scores = jnp.full((pages, grouped.states, grouped.copies, _PAGE), -jnp.inf, jnp.float64)
        return cls(scores, jnp.zeros((pages, grouped.states, _PAGE), jnp.int64), jnp.int64(0))

    @property
    def room(self) -> int:
        return len(self.scores) * _PAGE

    def page(self, index: Array) -> tuple[Array, Array]:
        """Its [state, copy, place] scores and [state, place] stays."""
        is_used = _places(index) < self.used
        return jnp.where(is_used, at(self.scores, index), -jnp.inf), at(self.stays, index)

    def over_pages(self, body: Callable[[Array, Carry], Carry], start: Carry) -> Carry:
        last: Carry = lax.fori_loop(0, (self.used + _PAGE - 1) // _PAGE, body, start)
        return last

    def best(self, of_page: Callable[[Array, Array], Best], *shape: int) -> Best:
        """The best, over the pages, of a function of a page's scores and stays."""
        return self.over_pages(
            lambda index, best: best.unless_beaten_by(of_page(*self.page(index))),
            Best.of_none(*shape),
        )

    def with_one(self, place: Array, scores: Array, stays: Array) -> "Candidates":
        """With one for each state written at that place. It counts once `used` covers it."""
        page, place = lax.div(place, _PAGE), lax.rem(place, _PAGE)
        return self._replace(
            scores=lax.dynamic_update_slice(
                self.scores, scores[None, ..., None], (page, 0, 0, place)
            ),
            stays=lax.dynamic_update_slice(self.stays, stays[None, :, None], (page, 0, place)),
        )


_Search = tuple[Array, Candidates, Array]  # the next step, the candidates and the origins


def _advanced(
    grouped: Grouped, step: Array, candidates: Candidates, origins: Array
) -> tuple[Candidates, Array]:
    """Every candidate stays on, and each entry gets a new one."""
    moves = grouped.moves_at(step)
    evidence = grouped.evidence_at(step)

    def enter(entry: Array, carry: tuple[Candidates, Array]) -> tuple[Candidates, Array]:
        candidates, origins = carry
        entered = functools.partial(grouped.entered, moves=moves, entry=entry)
        best = candidates.best(entered, grouped.states)
        scores = jnp.where(grouped.is_entry(entry), best.score[:, None] + evidence, -jnp.inf)
        stays = jnp.where(best.score > -jnp.inf, grouped.stays(step, entry), -1)
        return (
            candidates.with_one(candidates.used + entry, scores, stays),
            grouped.with_origins(origins, step, entry, best.stay),
        )

    def stay(index: Array, scores: Array) -> Array:
        before = at(scores, index)
        after = grouped.stayed(before, moves) + evidence[:, :, None]
        is_old = _places(index) < candidates.used
        return put(scores, index, jnp.where(is_old, after, before))

    candidates, origins = lax.fori_loop(0, grouped.entry_count, enter, (candidates, origins))
    scores = candidates.over_pages(stay, candidates.scores)
    return Candidates(scores, candidates.stays, candidates.used + grouped.entry_count), origins


def _is_dominated(
    index: Array, candidates: Candidates, last_repeating: Array, advantages: Array
) -> Array:
    """[state, place], for the page of that index. Among equals, only the oldest is not."""
    scores, stays = candidates.page(index)
    at_most = log_sum_exp(log_product(scores, advantages[:, :, None]), 1)

    def by_page(other: Array, is_dominated: Array) -> Array:
        rivals, rival_stays = candidates.page(other)
        is_as_good = (rivals[..., None] >= scores[:, :, None]).all(1)  # [state, rival, place]
        is_better = (rivals[..., None] > scores[:, :, None]).any(1)
        is_older = rival_stays[..., None] < stays[:, None]
        at_least = rivals[jnp.arange(len(rivals)), last_repeating].max(1, keepdims=True)
        return is_dominated | (is_as_good & (is_better | is_older)).any(1) | (at_most < at_least)

    return candidates.over_pages(by_page, jnp.zeros(stays.shape, bool))


def _pruned(candidates: Candidates, last_repeating: Array, advantages: Array) -> Candidates:
    """With -inf for those that are dominated, given this step's [state, copy] `log_advantages`."""

    def prune(index: Array, candidates: Candidates) -> Candidates:
        is_dominated = _is_dominated(index, candidates, last_repeating, advantages)
        scores = jnp.where(is_dominated[:, None], -jnp.inf, candidates.page(index)[0])
        return candidates._replace(scores=put(candidates.scores, index, scores))

    return candidates.over_pages(prune, candidates)


def _packed(candidates: Candidates) -> Candidates:
    """With each state's possible candidates moved to the front."""
    state = jnp.arange(candidates.scores.shape[1])[:, None]

    def move(index: Array, carry: tuple[Candidates, Array]) -> tuple[Candidates, Array]:
        candidates, counts = carry
        scores, stays = candidates.page(index)
        is_possible = (scores > -jnp.inf).any(1)
        places = counts[:, None] + is_possible.cumsum(1, dtype=jnp.int32) - 1
        page, place = jnp.divmod(jnp.where(is_possible, places, candidates.room), _PAGE)
        moved = candidates._replace(
            scores=candidates.scores.at[page, state, :, place].set(scores.mT, mode="drop"),
            stays=candidates.stays.at[page, state, place].set(stays, mode="drop"),
        )
        return moved, counts + is_possible.sum(1)

    moved, counts = candidates.over_pages(move, (candidates, jnp.zeros(len(state), jnp.int64)))

    def clear_the_rest(index: Array, scores: Array) -> Array:
        is_filled = _places(index) < counts[:, None, None]
        return put(scores, index, jnp.where(is_filled, at(scores, index), -jnp.inf))

    moved = moved._replace(used=counts.max())
    return moved._replace(scores=moved.over_pages(clear_the_rest, moved.scores))


def search(
    advantages: Array,
    grouped: Grouped,
    first: Array,
    stop: Array,
    candidates: Candidates,
    origins: Array,
) -> tuple[Best, Candidates, Array]:
    """The best path of one sequence.

    Args:
        advantages: From `log_advantages`.
        grouped: The trellis.
        first: The sequence's first step.
        stop: The step after its last.
        candidates: Only their room is used.
        origins: [stay]: the stay before each.

    Returns:
        The path's end, whose score is -inf if there is no path or the room ran out; the room; and
        the origins with those of this sequence.
    """

    def goes_on(carry: _Search, limit: Array | int) -> Array:
        step, candidates, _ = carry
        return (step < stop) & (candidates.used + grouped.entry_count <= limit)

    def one_step(carry: _Search) -> _Search:
        return carry[0] + 1, *_advanced(grouped, *carry)

    # Pruning compares every pair, so it waits until their number has grown by half.
    def one_round(carry: _Search) -> _Search:
        wanted = 3 * carry[1].used // 2 + 4 * grouped.entry_count
        limit = jnp.minimum((wanted // _PAGE + 1) * _PAGE, candidates.room)
        step, grown, origins = lax.while_loop(lambda x: goes_on(x, limit), one_step, carry)
        pruned = _pruned(grown, grouped.last_repeating, at(advantages, step - 1))
        return step, _packed(pruned), origins

    begun = candidates.with_one(jnp.int64(0), grouped.first_scores(first), grouped.stays(first, 0))
    start = (first + 1, begun._replace(used=jnp.int64(1)), origins)
    step, last, origins = lax.while_loop(lambda x: goes_on(x, candidates.room), one_round, start)
    end = last.best(grouped.ended)
    return end._replace(score=jnp.where(step == stop, end.score, -jnp.inf)), last, origins

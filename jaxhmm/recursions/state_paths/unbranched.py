"""The search for stays that go through their copies in one way only, as ages do.

A path of states then fixes its copies, so each copy needs only its best path, as in Viterbi's
recursion. The exception is a sequence's first stay, which may begin at several copies.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.indexing import at
from jaxhmm.recursions.state_paths.grouped import Best, Grouped, Moves

_Search = tuple[Array, Best, Array]


def _stayed(grouped: Grouped, later: Best, moves: Moves) -> Best:
    def add_source(rank: Array, best: Best) -> Best:
        score = grouped.at_source(rank, later.score) + at(moves.staying, rank)
        return best.unless_beaten_by(Best(score, grouped.at_source(rank, later.stay)))

    best: Best = lax.fori_loop(0, grouped.ranks, add_source, Best.of_none(*later.score.shape))
    return best


def search(
    grouped: Grouped, first: Array, stop: Array, room: None, origins: Array
) -> tuple[Best, None, Array]:
    """As `candidates.search`, but it needs no room."""
    first_stays = grouped.stays(first, 0)[:, None]

    def one_step(step: Array, carry: _Search) -> _Search:
        """`unmoved` holds the paths in their first stay, and `later` the best of the rest."""
        unmoved, later, origins = carry
        moves = grouped.moves_at(step)

        def enter(entry: Array, carry: tuple[Best, Array]) -> tuple[Best, Array]:
            after, origins = carry
            best = Best(later.score + at(moves.entering, entry), later.stay).over(1, 2)
            best = best.unless_beaten_by(grouped.entered(unmoved, first_stays, moves, entry))
            score = jnp.where(grouped.is_entry(entry), best.score[:, None], -jnp.inf)
            after = after.unless_beaten_by(Best(score, grouped.stays(step, entry)[:, None]))
            return after, grouped.with_origins(origins, step, entry, best.stay)

        stayed = _stayed(grouped, later, moves)
        after, origins = lax.fori_loop(0, grouped.entry_count, enter, (stayed, origins))
        evidence = grouped.evidence_at(step)
        return (
            grouped.stayed(unmoved, moves) + evidence[:, :, None],
            after._replace(score=after.score + evidence),
            origins,
        )

    nobody = Best.of_none(grouped.states, grouped.copies)
    start = (grouped.first_scores(first)[:, :, None], nobody, origins)
    unmoved, later, origins = lax.fori_loop(first + 1, stop, one_step, start)
    return later.over(0, 1).unless_beaten_by(grouped.ended(unmoved, first_stays)), room, origins

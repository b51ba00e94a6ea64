"""Which batch to run next: new replicates, or chains that have not yet converged.

Those chains wait until they fill a batch, or until no others can join them. So the number that
wait does not grow with the size of the study.
"""

import itertools
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from jaxhmm.study.batches import Batching, Piece, kind
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores
from jaxhmm.study.store import Share, Store

_MOST_UNSAVED = 64  # pieces of one queue, which a killed run would lose
_MOST_IN_TURN = 25  # scenarios, whose programs must all be held at once


class Replicate(NamedTuple):
    piece: Piece
    number: int


class Task(NamedTuple):
    """One batch's work.

    Attributes:
        stage: 0 to simulate and fit the replicates, and 1 more for each time that they go on.
        unfinished: Each one's `Pending`, after stage 0.
    """

    replicates: list[Replicate]
    stage: int = 0
    unfinished: tuple[Any, ...] = ()

    @property
    def pieces(self) -> list[Piece]:
        return list(dict.fromkeys(x.piece for x in self.replicates))

    @property
    def scenario(self) -> Scenario:
        """That of its first replicate. Any others share its compiled program and its estimator."""
        return self.replicates[0].piece.scenario


class Backlog:
    """The share's missing replicates, of the first `count`. It belongs to one thread."""

    def __init__(self, store: Store, scenarios: list[Scenario], count: int, share: Share) -> None:
        self._batchings = store.batchings
        self.batches = list(_batches(store, scenarios, count, share))
        self._new, self._again = deque(self.batches), deque[Task]()
        self._waiting: dict[tuple[Hashable, int], list[tuple[Replicate, Any]]] = {}
        self._unsaved: dict[Piece, dict[int, Scores]] = {}
        # For each queue and stage, the tasks that may still send chains on.
        self._to_come = Counter((self._queue(x[0].scenario), 0) for x in self.batches)

    def _batching(self, scenario: Scenario) -> Batching:
        return self._batchings[scenario.index]

    def _queue(self, scenario: Scenario) -> Hashable:
        batching = self._batching(scenario)
        return scenario.index if batching.pieces == 1 else (kind(scenario), batching)

    def take(self) -> Task | None:
        """None if there is nothing to do until a running task has ended."""
        if self._again:
            return self._again.popleft()
        for queue, stage in sorted(self._waiting, key=lambda key: key[1]):
            if task := self._extension(queue, stage):
                return task
        if not self._new:
            return None
        return Task([Replicate(x, n) for x in self._new.popleft() for n in x.replicates])

    def _extension(self, queue: Hashable, stage: int) -> Task | None:
        waiting = self._waiting[queue, stage]
        batching = self._batching(waiting[0][0].piece.scenario)
        size = batching.replicates * batching.pieces
        may_grow = any(self._to_come[queue, x] or (queue, x) in self._waiting for x in range(stage))
        unsaved = sum(self._queue(piece.scenario) == queue for piece in self._unsaved)
        if len(waiting) < size and may_grow and unsaved < _MOST_UNSAVED:
            return None
        replicates, unfinished = zip(*waiting[:size], strict=True)
        del waiting[:size]
        if not waiting:
            del self._waiting[queue, stage]
        self._to_come[queue, stage] += 1
        return Task(list(replicates), stage, unfinished)

    def put_back(self, task: Task) -> None:
        self._again.append(task)

    def record(self, task: Task, results: list[Any]) -> Iterator[tuple[Piece, Scores]]:
        """Take each replicate's `Scores` or unfinished chains, and yield the pieces now whole."""
        queue = self._queue(task.scenario)
        self._to_come[queue, task.stage] -= 1
        for replicate, result in zip(task.replicates, results, strict=True):
            piece = replicate.piece
            scores = self._unsaved.setdefault(piece, {})
            if not isinstance(result, Scores):
                self._waiting.setdefault((queue, task.stage + 1), []).append((replicate, result))
                continue
            scores[replicate.number] = result
            if len(scores) == len(piece.replicates):
                del self._unsaved[piece]
                yield piece, Scores.joined([scores[n] for n in piece.replicates])


def _batches(
    store: Store, scenarios: list[Scenario], count: int, share: Share
) -> Iterator[list[Piece]]:
    """Scenarios of a fixed length take turns, so that threads compile different programs at first.

    The others go one after another, so that few of them have chains waiting.
    """
    in_turn: list[list[Piece]] = []
    in_order: list[list[Piece]] = []
    for scenario in sorted(scenarios, key=lambda scenario: -scenario.truth.layout.steps):
        pieces = [Piece(scenario, x) for x in store.owed(scenario, count, share)]
        (in_turn if scenario.max_sweeps is None else in_order).append(pieces)
    groups = [in_turn[i : i + _MOST_IN_TURN] for i in range(0, len(in_turn), _MOST_IN_TURN)]
    turns = [turn for group in groups for turn in itertools.zip_longest(*group)]
    filling: dict[Hashable, list[Piece]] = {}
    for piece in filter(None, itertools.chain(*turns, *in_order)):
        batching = store.batchings[piece.scenario.index]
        program = (kind(piece.scenario), batching)
        filling.setdefault(program, []).append(piece)
        if len(filling[program]) == batching.pieces:
            yield filling.pop(program)
    yield from filling.values()

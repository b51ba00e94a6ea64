"""Running a study's batches on every core or GPU."""

import functools
import itertools
import logging
import os
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import jax
from threadpoolctl import threadpool_limits

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.model.parameters import whole_number
from jaxhmm.study.batches import Piece, kind
from jaxhmm.study.design import Source
from jaxhmm.study.estimators import estimate, sample
from jaxhmm.study.manifest import design_for
from jaxhmm.study.memory import BatchTooLargeError, is_out_of_memory
from jaxhmm.study.results import StudyResult, measured, written
from jaxhmm.study.scenario import Level, Scenario, describe
from jaxhmm.study.scores import Scores, score, score_points
from jaxhmm.study.store import Share, Store

_LOG = logging.getLogger("jaxhmm")

# What a sweep costs besides its path, in steps. It only weighs the progress bar.
_SWEEP_OVERHEAD = 2000

_Batch = list[Piece]


def run_study(
    design: Source,
    out: str | Path,
    *,
    replicates: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
    only: Mapping[str, Iterable[Level] | Level] | None = None,
    shard: str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> StudyResult:
    """Run a built-in design, a TOML file or a mapping like one, as `jaxhmm study run` does.

    Replicates that `out` holds already are kept, and the tables cover all that it holds. `shard`
    is "I/N". `progress` is called with the work done and the work in all.
    """
    loaded = design_for(Path(out), design, replicates=replicates, chains=chains, seed=seed)
    selected, share = loaded.select(only or {}), Share.parse(shard)
    threads = None if threads is None else whole_number("threads", threads, 1, 1024)
    with Store.claimed(Path(out), loaded, share) as store:
        fill(store, selected, loaded.replicates, share, threads, progress)
    with store.summarising(selected, loaded.replicates) as is_last:
        if is_last:
            return written(store)
    return measured(store)


def fill(
    store: Store,
    scenarios: list[Scenario],
    count: int,
    share: Share,
    threads: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Compute and store the share's missing replicates, of the first `count`."""
    devices, seed = jax.local_devices(), store.design.seed
    if threads is None:
        # On a GPU, a second thread prepares and scores while the first one's batch runs.
        threads = max(_usable_cores(), len(devices)) if on_cpu() else 2 * len(devices)

    def compute(batch: _Batch) -> list[Scores]:
        first, batching = batch[0], store.batchings[batch[0].scenario.index]
        with first.scenario.precision():
            if first.scenario.settings.method != "gibbs":
                fits = estimate(first, batching, seed)
                return [score_points(fits, first.scenario, len(first.replicates))]
            pairs = zip(sample(batch, batching, seed), batch, strict=True)
            on_device = not batching.strategy.for_cpu
            return [score(drawn, x.scenario, len(x.replicates), on_device) for drawn, x in pairs]

    batches = list(_batches(store, scenarios, count, share))
    done, total = 0, sum(map(_work, batches))
    progress(done, total)
    with threadpool_limits(1):
        for batch, scores in _within_memory(compute, batches, threads, devices):
            for piece, piece_scores in zip(batch, scores, strict=True):
                store.write(*piece, piece_scores)
            done += _work(batch)
            progress(done, total)


def _work(batch: _Batch) -> int:
    settings = [piece.scenario.settings for piece in batch]
    return sum(x.sweeps * (x.length * x.sequences + _SWEEP_OVERHEAD) for x in settings)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _batches(store: Store, scenarios: list[Scenario], count: int, share: Share) -> Iterator[_Batch]:
    """A piece of each scenario in turn, so that threads compile different programs at first."""
    longest_first = sorted(scenarios, key=lambda scenario: -scenario.settings.length)
    queues = [map(functools.partial(Piece, s), store.owed(s, count, share)) for s in longest_first]
    filling: dict[Hashable, _Batch] = {}
    for piece in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues))):
        batching = store.batchings[piece.scenario.index]
        program = (kind(piece.scenario), batching)
        filling.setdefault(program, []).append(piece)
        if len(filling[program]) == batching.pieces:
            yield filling.pop(program)
    yield from filling.values()


def _within_memory(
    compute: Callable[[_Batch], list[Scores]],
    batches: list[_Batch],
    threads: int,
    devices: list[Any],
) -> Iterator[tuple[_Batch, list[Scores]]]:
    """Halve the batches at once whenever memory runs out, which changes no result."""
    while batches:
        threads = min(threads, len(batches))
        postponed = []
        for batch, scores in _in_threads(compute, iter(batches), threads, devices):
            if scores is None:
                postponed.append(batch)
            else:
                yield batch, scores
        if postponed and threads == 1:
            scenario = describe(postponed[0][0].scenario.levels) or "this study"
            raise BatchTooLargeError(
                f"there is not enough memory for even one batch of {scenario}. The finished "
                "batches are kept. Run it with more memory, or design it with shorter sequences "
                "or fewer kept draws"
            )
        if postponed:
            threads //= 2
            _LOG.warning(
                "Memory ran out. Going on with --threads %d, to the same results.", threads
            )
        batches = postponed


def _in_threads(
    compute: Callable[[_Batch], list[Scores]],
    batches: Iterator[_Batch],
    threads: int,
    devices: list[Any],
) -> Iterator[tuple[_Batch, list[Scores] | None]]:
    """XLA keeps a batch on one core, so each core gets a thread. Only a few batches wait.

    A batch that runs out of memory has None for its scores, and so do all that start after it.
    """
    out_of_memory = threading.Event()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in itertools.islice(itertools.cycle(devices), max(threads, len(devices))):
        idle.put(device)

    def on_a_device(batch: _Batch) -> list[Scores] | None:
        if out_of_memory.is_set():
            return None
        device = idle.get()
        try:
            with jax.default_device(device), jax.enable_x64(float64):
                return compute(batch)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            out_of_memory.set()
            return None  # the error is let go, since its traceback holds the batch's arrays
        finally:
            idle.put(device)

    float64 = jax.numpy.result_type(float) == "float64"  # a caller's setting stays in its thread
    pool = ThreadPoolExecutor(threads)
    running: dict[Future[list[Scores] | None], _Batch] = {}
    try:
        while True:
            for batch in itertools.islice(batches, 2 * threads - len(running)):
                running[pool.submit(on_a_device, batch)] = batch
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in [x for x in running if x in done]:  # in the order of their starts
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

"""Running a study's batches on every core or GPU, and writing its tables."""

import functools
import itertools
import os
import queue
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import jax
import pandas as pd
from threadpoolctl import threadpool_limits

from jaxhmm.compiling import on_cpu
from jaxhmm.parameters import whole_number
from jaxhmm.study.design import Design, load_design
from jaxhmm.study.measures import measure
from jaxhmm.study.plan import kind
from jaxhmm.study.sampling import Piece, sample
from jaxhmm.study.scenario import Level, Scenario
from jaxhmm.study.scores import Scores, score
from jaxhmm.study.store import Store

# What a sweep costs besides its path, in steps. It only weighs the progress bar.
_SWEEP_OVERHEAD = 2000

_Batch = list[Piece]


class StudyResult(NamedTuple):
    """`summary.csv` and `parameters.csv`, and the design that they come from."""

    summary: pd.DataFrame
    parameters: pd.DataFrame
    design: Design


def run_study(
    design: str | Path,
    out: str | Path,
    *,
    replicates: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
    only: Mapping[str, Iterable[Level]] | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> StudyResult:
    """Run a built-in design or a TOML file, as `jaxhmm study run` does.

    Replicates that `out` holds already are kept, and the tables cover all that it holds.
    `progress` is called with the work done and the work in all.
    """
    loaded = load_design(design, replicates=replicates, chains=chains, seed=seed)
    selected = loaded.select(only or {})
    threads = None if threads is None else whole_number("threads", threads, 1, 1024)
    devices = jax.local_devices()
    if threads is None:
        # On a GPU, a second thread prepares and scores while the first one's batch runs.
        threads = max(_usable_cores(), len(devices)) if on_cpu() else 2 * len(devices)
    with Store.open(Path(out), loaded) as store:

        def compute(batch: _Batch) -> list[Scores]:
            plan = store.plans[batch[0].scenario.index]
            pairs = zip(sample(batch, plan, loaded.seed), batch, strict=True)
            on_device = not plan.strategy.for_cpu
            return [score(drawn, x.scenario, len(x.replicates), on_device) for drawn, x in pairs]

        batches = functools.partial(_batches, store, selected, loaded.replicates)
        done, total = 0, sum(map(_work, batches()))
        progress(done, total)
        with threadpool_limits(1):
            for batch, scores in _in_threads(compute, batches(), threads, devices):
                for piece, piece_scores in zip(batch, scores, strict=True):
                    store.write(*piece, piece_scores)
                done += _work(batch)
                progress(done, total)
        return _tables(store, loaded)


def _work(batch: _Batch) -> int:
    settings = [piece.scenario.settings for piece in batch]
    return sum(x.sweeps * (x.length + _SWEEP_OVERHEAD) for x in settings)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _batches(store: Store, scenarios: list[Scenario], count: int) -> Iterator[_Batch]:
    """A piece of each scenario in turn, so that threads compile different programs at first."""
    longest_first = sorted(scenarios, key=lambda scenario: -scenario.settings.length)
    queues = [map(functools.partial(Piece, s), store.missing(s, count)) for s in longest_first]
    filling: dict[Hashable, _Batch] = {}
    for piece in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues))):
        plan = store.plans[piece.scenario.index]
        program = (kind(piece.scenario), plan)
        filling.setdefault(program, []).append(piece)
        if len(filling[program]) == plan.pieces:
            yield filling.pop(program)
    yield from filling.values()


def _in_threads(
    compute: Callable[[_Batch], list[Scores]],
    batches: Iterator[_Batch],
    threads: int,
    devices: list[Any],
) -> Iterator[tuple[_Batch, list[Scores]]]:
    """XLA keeps a batch on one core, so each core gets a thread. Only a few batches wait."""
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in itertools.islice(itertools.cycle(devices), max(threads, len(devices))):
        idle.put(device)

    def on_a_device(batch: _Batch) -> list[Scores]:
        device = idle.get()
        try:
            with jax.default_device(device), jax.enable_x64(float64):
                return compute(batch)
        finally:
            idle.put(device)

    float64 = jax.numpy.result_type(float) == "float64"  # a caller's setting stays in its thread
    pool = ThreadPoolExecutor(threads)
    running: dict[Future[list[Scores]], _Batch] = {}
    try:
        while True:
            for batch in itertools.islice(batches, 2 * threads - len(running)):
                running[pool.submit(on_a_device, batch)] = batch
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _tables(store: Store, design: Design) -> StudyResult:
    summary, parameters = [], []
    for scenario in design.scenarios:
        if store.stored(scenario):
            blocks, entries = measure(scenario, functools.partial(store.read, scenario))
            summary += blocks
            parameters += entries
    result = StudyResult(pd.DataFrame(summary), pd.DataFrame(parameters), design)
    store.write_table("parameters.csv", result.parameters)
    store.write_table("summary.csv", result.summary)
    return result

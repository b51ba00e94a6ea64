"""Running a study's batches on every core, and writing its tables."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from jaxhmm.parameters import whole_number
from jaxhmm.study.design import Design, load_design
from jaxhmm.study.measures import measure
from jaxhmm.study.replicates import Scores, run_batch
from jaxhmm.study.scenario import Level, Scenario
from jaxhmm.study.store import Store

# What a sweep costs besides its path, in steps. It only weighs the progress bar.
_SWEEP_OVERHEAD = 2000


class StudyResult(NamedTuple):
    """`summary.csv` and `parameters.csv`, and the design that they come from."""

    summary: pd.DataFrame
    parameters: pd.DataFrame
    design: Design


class _Batch(NamedTuple):
    scenario: Scenario
    replicates: range

    @property
    def work(self) -> int:
        settings = self.scenario.settings
        return settings.sweeps * (settings.length + _SWEEP_OVERHEAD)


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
    threads = _usable_cores() if threads is None else whole_number("threads", threads, 1, 1024)
    with Store.open(Path(out), loaded) as store:

        def batches() -> Iterator[_Batch]:
            return _interleaved(store, selected, loaded.replicates)

        def compute(batch: _Batch) -> Scores:
            plan = store.plans[batch.scenario.index]
            return run_batch(batch.scenario, plan, loaded.seed, batch.replicates)

        done, total = 0, sum(batch.work for batch in batches())
        progress(done, total)
        with threadpool_limits(1):
            for batch, scores in _in_threads(compute, batches(), threads):
                store.write(*batch, scores)
                done += batch.work
                progress(done, total)
        return _tables(store, loaded)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _interleaved(store: Store, scenarios: list[Scenario], count: int) -> Iterator[_Batch]:
    """A batch of each scenario in turn, so that threads compile different programs at first."""
    longest_first = sorted(scenarios, key=lambda scenario: -scenario.settings.length)
    queues = [map(functools.partial(_Batch, s), store.missing(s, count)) for s in longest_first]
    return (batch for turn in itertools.zip_longest(*queues) for batch in turn if batch)


def _in_threads(
    compute: Callable[[_Batch], Scores], batches: Iterator[_Batch], threads: int
) -> Iterator[tuple[_Batch, Scores]]:
    """XLA keeps one batch on one core, so each core gets a thread. Only a few batches wait."""
    pool = ThreadPoolExecutor(threads)
    running: dict[Future[Scores], _Batch] = {}
    try:
        while True:
            for batch in itertools.islice(batches, 2 * threads - len(running)):
                running[pool.submit(compute, batch)] = batch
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

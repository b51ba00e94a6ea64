"""Running a study: generate, estimate and score each batch, and store the scores."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from jaxhmm._jax.compiling import free_programs_if_many
from jaxhmm.files.toml import Level
from jaxhmm.model.parameters import whole_number
from jaxhmm.study.backlog import Backlog, Task
from jaxhmm.study.design import Source
from jaxhmm.study.manifest import design_for
from jaxhmm.study.results import StudyResult, measured, written
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores
from jaxhmm.study.stages import begun, extended, scored
from jaxhmm.study.store import Share, Store
from jaxhmm.study.workers import usual_threads, worked_off

# What a sweep costs besides its path, in steps. It only weighs the progress bar.
_SWEEP_OVERHEAD = 2000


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
    """Run a simulation study, as `jaxhmm study run` does.

    Args:
        design: The name of a built-in design, a TOML file, or a mapping like one.
        out: A new folder, or this study's own. Replicates that it holds already are kept.
        replicates: The data sets for each scenario, in place of the design's number.
        chains: The chains for each fit, in place of the design's number.
        seed: In place of the design's seed.
        only: For some factors, the level or levels to run. By default, every scenario.
        shard: "I/N", to run one of N parts of the work.
        threads: How many to work in. By default, one for each core, or two for each GPU.
        progress: Called with the work done and the work in all.

    Returns:
        The tables, which cover all that `out` holds.
    """
    loaded = design_for(Path(out), design, replicates=replicates, chains=chains, seed=seed)
    selected = loaded.select(only or {})
    share = Share.parse(shard)
    threads = None if threads is None else whole_number("threads", threads, 1, 1024)
    for scenario in selected:
        scenario.prepare()
        free_programs_if_many()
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
    backlog = Backlog(store, scenarios, count, share)
    done = 0
    total = sum(
        len(x.replicates) * _work(x.scenario, 0) for batch in backlog.batches for x in batch
    )
    progress(done, total)
    compute = functools.partial(_compute, store)
    with threadpool_limits(1):
        for task, results in worked_off(backlog, compute, threads or usual_threads()):
            for piece, scores in backlog.record(task, results):
                store.write(piece.scenario, scores)
            for (piece, _), result in zip(task.replicates, results, strict=True):
                done += _work(piece.scenario, task.stage)
                if not isinstance(result, Scores):
                    total += _work(piece.scenario, task.stage + 1)
            progress(done, total)
            free_programs_if_many()


def _compute(store: Store, task: Task) -> list[Any]:
    """For each replicate, its scores, or its chains if they should go on."""
    batching = store.batchings[task.scenario.index]
    if task.unfinished:
        return scored(extended(task.unfinished, batching), batching)
    return scored(begun(task.pieces, batching, store.design.seed), batching)


def _work(scenario: Scenario, stage: int) -> int:
    """Of one replicate. Each stage after the first is as long as all before it."""
    steps = scenario.truth.layout.steps
    return scenario.schedule.sweeps * (steps + _SWEEP_OVERHEAD) << max(stage - 1, 0)

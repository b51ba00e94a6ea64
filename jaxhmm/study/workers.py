"""Running a backlog's tasks on every core or GPU, within the memory that there is."""

import itertools
import logging
import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.study.backlog import Backlog, Task
from jaxhmm.study.memory import BatchTooLargeError, is_out_of_memory
from jaxhmm.study.scenario import describe

_LOG = logging.getLogger("jaxhmm")

_Compute = Callable[[Task], list[Any]]


def usual_threads() -> int:
    """XLA keeps a batch on one core. On a GPU, one thread scores while another's batch runs."""
    devices = len(jax.local_devices())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, devices) if on_cpu() else 2 * devices


def worked_off(backlog: Backlog, compute: _Compute, threads: int) -> Iterator[tuple[Task, Any]]:
    """Each task with its result. The caller records it in the backlog before asking for the next.

    Whenever memory runs out, half as many tasks run at once, which changes no result.
    """
    run = _on_a_device(compute, threads)
    pool = ThreadPoolExecutor(threads)
    running: dict[Future[list[Any] | None], tuple[Task, int]] = {}
    try:
        while True:
            while len(running) < threads and (task := backlog.take()):
                running[pool.submit(run, task)] = task, threads
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in [x for x in running if x in done]:  # in the order of their starts
                task, threads_then = running.pop(future)
                if (result := future.result()) is not None:
                    yield task, result
                    continue
                backlog.put_back(task)
                if threads_then == threads:
                    threads = _halved(threads, task)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _halved(threads: int, task: Task) -> int:
    if threads == 1:
        raise BatchTooLargeError(
            "there is not enough memory for even one batch of "
            f"{describe(task.scenario.levels) or 'this study'}. The finished batches are kept. "
            "Run it with more memory, or design it with shorter sequences or fewer kept draws"
        )
    _LOG.warning("Memory ran out. Going on with --threads %d, to the same results.", threads // 2)
    return threads // 2


def _on_a_device(compute: _Compute, threads: int) -> Callable[[Task], list[Any] | None]:
    """`compute` on an idle device. It gives None if memory runs out."""
    float64 = jax.numpy.result_type(float) == "float64"  # a caller's setting stays in its thread
    devices = jax.local_devices()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in itertools.islice(itertools.cycle(devices), max(threads, len(devices))):
        idle.put(device)

    def run(task: Task) -> list[Any] | None:
        device = idle.get()
        try:
            with jax.default_device(device), jax.enable_x64(float64):
                return compute(task)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return None  # the error is let go, since its traceback holds the batch's arrays
        finally:
            idle.put(device)

    return run

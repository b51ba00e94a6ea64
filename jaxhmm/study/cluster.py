"""A study as a Slurm array, through submitit."""

import dataclasses
import functools
import itertools
import math
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.errors import InputError, one_of
from jaxhmm.files.cache import remove_damaged_entries_when_met
from jaxhmm.files.toml import Level
from jaxhmm.model.parameters import whole_number
from jaxhmm.study import manifest
from jaxhmm.study.design import Source
from jaxhmm.study.runner import run_study

_USUAL_CPUS = 4
_SHARE_OF_A_GPU = 0.75  # of its memory, which JAX would give to each process


def _run_share(
    design: Source, out: Path, only: Any, threads: int | None, shard: str, variables: dict[str, str]
) -> None:
    os.environ.update(variables)  # before JAX looks for its devices
    remove_damaged_entries_when_met()  # a job inherits the command's cache
    run_study(design, out, only=only, threads=threads, shard=shard)


def _local_gpus(shards: int, each: int, visible: Sequence[str]) -> list[dict[str, str]]:
    """For each shard on this machine, the variables that give it its GPUs and its share of them."""
    if each > len(visible):
        raise InputError(f"--gpus is {each}, but JAX finds {len(visible)} on this machine")
    sharing = math.ceil(shards * each / len(visible))
    in_turn = itertools.cycle(visible)
    return [
        {
            "CUDA_VISIBLE_DEVICES": ",".join(itertools.islice(in_turn, each)),
            "XLA_PYTHON_CLIENT_MEM_FRACTION": f"{_SHARE_OF_A_GPU / sharing:.3f}",
        }
        for _ in range(shards)
    ]


def _visible_gpus() -> list[str]:
    """As CUDA names them."""
    count = 0 if on_cpu() else jax.local_device_count()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (chosen.split(",") if chosen else list(map(str, range(count))))[:count]


def _cpus_apart(cpus: int | None, slurm: Mapping[str, str]) -> tuple[int, dict[str, str]]:
    """The one number of CPUs for sbatch, srun and the threads; and sbatch's other options."""
    others = {}
    for option, value in slurm.items():
        name = option.lstrip("-").replace("_", "-")
        is_cpus = name == "c" or name.startswith("cpus-per-t")  # sbatch takes abbreviations
        if not is_cpus:
            others[name] = value
        elif not str(value).strip().isdecimal():
            raise InputError(f"--slurm {option} takes a whole number, but got {value}")
        elif cpus in (None, int(value)):
            cpus = int(value)
        else:
            raise InputError(f"--slurm {option}={value} contradicts --cpus {cpus}. Give only one")
    return whole_number("cpus", _USUAL_CPUS if cpus is None else cpus, 1, 10**6), others


def submit_study(
    design: Source,
    out: str | Path,
    *,
    shards: int,
    cluster: str = "slurm",
    minutes: int = 60,
    cpus: int | None = None,
    gpus: int = 0,
    gigabytes: int | None = None,
    slurm: Mapping[str, str] | None = None,
    only: Mapping[str, Iterable[Level] | Level] | None = None,
    **overrides: int | None,
) -> list[Any]:
    """Submit a study as a Slurm array, with one job for each shard. The last to end summarises.

    Args:
        design: The name of a built-in design, a TOML file, or a mapping like one.
        out: The study's folder, which all nodes must see.
        shards: How many jobs to divide the work among.
        cluster: "slurm", or "local" to run the jobs on this machine.
        minutes: Each job's time limit.
        cpus: For each job. By default, the `cpus-per-task` of `slurm`, or 4.
        gpus: For each job.
        gigabytes: Each job's memory. By default, one more than `cpus`.
        slurm: Further options of sbatch, such as {"partition": "short"}.
        only: For some factors, the level or levels to run. By default, every scenario.
        **overrides: `replicates`, `chains` and `seed`, in place of the design's.

    Returns:
        submitit's jobs, one for each shard.
    """
    try:
        import submitit
    except ModuleNotFoundError:
        raise InputError('this needs submitit. Install jaxhmm with its extra: ".[slurm]"') from None
    folder = Path(out).resolve()
    loaded = manifest.design_for(folder, design, **overrides)
    for scenario in loaded.select(only or {}):
        scenario.prepare()
    manifest.stored_batchings(folder, loaded)
    count = whole_number("shards", shards, 1, 10_000)
    cpus, sbatch_options = _cpus_apart(cpus, slurm or {})
    if one_of("cluster", cluster, ("slurm", "local")) == "slurm" and not shutil.which("sbatch"):
        raise InputError(
            "sbatch was not found. Run this on a Slurm login node, or give --cluster local"
        )
    if "%" in str(folder):
        raise InputError(f"Slurm reads % in a path as a pattern, so {folder} cannot be used")
    variables: list[dict[str, str]] = [{}] * count
    if gpus and cluster == "local":
        variables = _local_gpus(count, gpus, _visible_gpus())
    executor = submitit.AutoExecutor(folder / "jobs", cluster=cluster)
    executor.update_parameters(
        name="jaxhmm",
        timeout_min=minutes,
        cpus_per_task=cpus,
        mem_gb=gigabytes or 1 + cpus,
        slurm_array_parallelism=count,
        slurm_additional_parameters=sbatch_options,
        # From Slurm 22.05 on, srun may not inherit this from sbatch.
        slurm_srun_args=[f"--cpus-per-task={cpus}"],
        **({"gpus_per_node": gpus} if gpus else {}),
    )
    # The design travels with the jobs, so that editing its file cannot change a queued one.
    task = functools.partial(
        _run_share, dataclasses.replace(loaded, scenarios=[]), folder, only, None if gpus else cpus
    )
    try:
        shares = [f"{i}/{count}" for i in range(1, count + 1)]
        return list(executor.map_array(task, shares, variables))
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"the jobs were refused: {str(error).strip()}") from None

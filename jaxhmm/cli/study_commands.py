"""The commands for simulation studies."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from jaxhmm.cli import options
from jaxhmm.cli.progress import ProgressBar
from jaxhmm.errors import InputError, listed
from jaxhmm.study.builtin import builtin_names, builtin_text

study = typer.Typer(no_args_is_help=True, help="Simulation studies: bias, RMSE and coverage.")


@study.command(cls=options.NoRepeats)
def template(
    name: Annotated[str, typer.Argument(help="A built-in design, or a saved fit.")] = "thesis",
) -> None:
    """Print a design to save and edit. That of a fit asks whether the fit can be trusted."""
    if name in builtin_names() or not Path(name).exists():
        print(builtin_text(name), end="")
        return
    from jaxhmm.study.template import template_of

    sys.stdout.buffer.write(template_of(Path(name)).encode())  # TOML is UTF-8 in any locale


Design = Annotated[str, typer.Argument(help="A TOML file, or a built-in design, such as thesis.")]
Folder = Annotated[Path, typer.Argument(help="A study's folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or this study's own.")]
Replicates = Annotated[int | None, options.count("Data sets for each scenario.")]
Chains = Annotated[int | None, options.count("Chains for each data set.")]
Seed = Annotated[int | None, options.count("Replaces the design's seed.", 0)]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="FACTOR=VALUE", help="Only this level. Repeat for several."),
]


@study.command(cls=options.NoRepeats)
def run(
    design: Design,
    out: Out,
    replicates: Replicates = None,
    chains: Chains = None,
    only: Only = None,
    seed: Seed = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="One of N parts.")] = None,
    threads: Annotated[int | None, options.count("Default: every core.")] = None,
) -> None:
    """Simulate and fit every replicate, and write the tables and a report."""
    started = time.monotonic()
    levels = _levels(only)
    from jaxhmm.study.runner import run_study

    bar = ProgressBar()
    try:
        with bar.display:
            result = run_study(
                design,
                out,
                replicates=replicates,
                chains=chains,
                seed=seed,
                only=levels,
                shard=shard,
                threads=threads,
                progress=bar.update,
            )
    except (KeyboardInterrupt, OSError):
        print("Stopped. The same command resumes from the finished batches.", file=sys.stderr)
        raise
    _show(result, out, f" in {time.monotonic() - started:.0f} s", bool(shard))


@study.command(cls=options.NoRepeats)
def report(folder: Folder) -> None:
    """Rebuild the tables and the report from the stored replicates."""
    from jaxhmm.study.results import report_study

    _show(report_study(folder), folder)


@study.command(cls=options.NoRepeats)
def replicates(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Default: print it.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a tidy table with every replicate's estimates and measures."""
    from jaxhmm.files.writing import write_csv
    from jaxhmm.study.results import replicates_in

    _check_outside_the_study(out, overwrite)
    write_csv(out or sys.stdout, replicates_in(folder))


def _check_outside_the_study(out: Path | None, overwrite: bool) -> None:
    from jaxhmm.study.store import belongs_to_a_study

    if out is not None and belongs_to_a_study(out):
        raise InputError(f"{out} is one of a study's own files. Choose another file")
    options.check_free(out, overwrite)


@study.command(cls=options.NoRepeats)
def merge(folders: Annotated[list[Path], typer.Argument(help="Of one study.")], out: Out) -> None:
    """Join the shards that different machines ran."""
    from jaxhmm.study.results import merge_studies

    _show(merge_studies(folders, out), out)


@study.command(cls=options.NoRepeats)
def replay(
    folder: Folder,
    replicate: Annotated[int, options.count("Its number, from 0.", 0)],
    only: Only = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.nc", help="For its data and draws.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run one replicate again, with its draws."""
    from jaxhmm.files.writing import write_whole
    from jaxhmm.study.replay import replay

    _check_outside_the_study(out, overwrite)
    found = replay(folder, replicate, _levels(only))
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, bytes(found.to_datatree().to_netcdf(engine="h5netcdf")))
    print(found.table.to_string(index=False, float_format="{:.4g}".format))
    print(", ".join(f"{name}: {'yes' if x else 'no'}" for name, x in found.flags.items()))
    print(", ".join(f"{name}: {x:.4g}" for name, x in found.measures.items()) or found.reason)
    if found.matches_stored is not None:
        other = "differs from the stored result, which had another device or other versions"
        print(f"This {'is the stored result' if found.matches_stored else other}.")


@study.command(cls=options.NoRepeats)
def submit(
    design: Design,
    out: Out,
    shards: Annotated[int, options.count("Jobs in the array.")],
    cluster: Annotated[str, typer.Option(metavar="slurm|local")] = "slurm",
    minutes: Annotated[int, options.count("Each job's time limit.")] = 60,
    cpus: Annotated[int | None, options.count("For each job. Default: 4.")] = None,
    gpus: Annotated[int, options.count("For each job.", 0)] = 0,
    gigabytes: Annotated[int | None, options.count("Default: 1 more than --cpus.")] = None,
    slurm: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION=VALUE", help="For sbatch, as partition=short."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and show the results.")] = False,
    replicates: Replicates = None,
    chains: Chains = None,
    only: Only = None,
    seed: Seed = None,
) -> None:
    """Run a study as a Slurm array. The same command resumes it."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # local jobs need that memory
    from jaxhmm.study.cluster import submit_study

    jobs = submit_study(
        design,
        out,
        shards=shards,
        cluster=cluster,
        minutes=minutes,
        cpus=cpus,
        gpus=gpus,
        gigabytes=gigabytes,
        slurm=_sbatch_options(slurm),
        only=_levels(only),
        replicates=replicates,
        chains=chains,
        seed=seed,
    )
    print(
        f"Submitted {len(jobs)} jobs, from {jobs[0].job_id}. Their logs are in {out / 'jobs'}.",
        flush=True,
    )
    if wait or cluster == "local":
        if failed := [job for job in jobs if job.exception() is not None]:
            sys.exit(f"Error: {len(failed)} jobs failed. See {failed[0].paths.stderr}")
        report(out)


def _show(result: Any, out: Path, took: str = "", is_shard: bool = False) -> None:
    from jaxhmm.study.display import for_the_terminal, notes, tables

    if result.summary.empty:
        print(f"{out} holds no replicates yet.")
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for cells in tables(result).values():
        table = for_the_terminal(cells, len(result.design.factors))
        # A number must never be cut or folded, however narrow the terminal.
        widest = console.measure(table, options=console.options.update_width(1000)).maximum
        console.width = max(console.width, widest)
        console.print(table, "")
    for note in notes(result):
        console.print(note)
    if is_shard:
        print(f"Finished this shard{took}. The last one to finish in {out} writes its tables.")
    else:
        print(f"Wrote the tables and {out / 'report.html'}{took}.")


def _sbatch_options(choices: list[str] | None) -> dict[str, str]:
    given = _levels(choices, "--slurm")
    for option, values in given.items():
        if len(set(values)) > 1:
            raise InputError(f"--slurm gives {option} more than once: {listed(values)}")
    return {option: values[0] for option, values in given.items()}


def _levels(choices: list[str] | None, option: str = "--only") -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for choice in choices or []:
        factor, equals, level = choice.partition("=")
        if not equals:
            form = "FACTOR=VALUE, such as length=1000" if option == "--only" else "OPTION=VALUE"
            raise InputError(f"{option} takes {form}, but got {choice}")
        levels.setdefault(factor.strip(), []).append(level)
    return levels

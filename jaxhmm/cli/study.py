"""The commands for simulation studies."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from rich import progress as bars
from rich.console import Console

from jaxhmm.errors import InputError
from jaxhmm.study.builtin import builtin_text

study = typer.Typer(no_args_is_help=True, help="Simulation studies: bias, RMSE and coverage.")


@study.command()
def template(name: Annotated[str, typer.Argument(help="A built-in design.")] = "thesis") -> None:
    """Print a built-in design, to save and edit."""
    print(builtin_text(name), end="")


@study.command()
def run(
    design: Annotated[str, typer.Argument(help="A TOML file, or the built-in design 'thesis'.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or this study's own.")],
    replicates: Annotated[int | None, typer.Option(min=1, help="Data sets per scenario.")] = None,
    chains: Annotated[int | None, typer.Option(min=1, help="Chains per data set.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="FACTOR=VALUE", help="Run only this level. Repeat for several."),
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Replaces the design's seed.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Default: every core.")] = None,
) -> None:
    """Simulate and fit every replicate, and write summary.csv and parameters.csv."""
    started, levels = time.monotonic(), _levels(only or [])
    from jaxhmm.study.display import notes, summary_table
    from jaxhmm.study.runner import run_study

    bar = _ProgressBar()
    try:
        with bar.display:
            result = run_study(
                design,
                out,
                replicates=replicates,
                chains=chains,
                seed=seed,
                only=levels,
                threads=threads,
                progress=bar.update,
            )
    except KeyboardInterrupt:
        print("The same command resumes from the finished batches.", file=sys.stderr)
        raise

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(summary_table(result.summary, list(result.design.factors)), "")
    for note in notes(result.summary):
        console.print(note)
    seconds = time.monotonic() - started
    print(f"Wrote {out / 'summary.csv'} and {out / 'parameters.csv'} in {seconds:.0f} s.")


def _levels(only: list[str]) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for choice in only:
        factor, equals, level = choice.partition("=")
        if not equals:
            raise InputError(f"--only takes FACTOR=VALUE, such as length=1000, but got {choice}")
        levels.setdefault(factor.strip(), []).append(level)
    return levels


class _ProgressBar:
    """A bar in a terminal, and a line for each tenth of the work in a log."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self.display = bars.Progress(
            "Sampling",
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            "elapsed,",
            bars.TimeRemainingColumn(),
            "remaining",
            console=console,
            transient=True,
            disable=not console.is_terminal,
            speed_estimate_period=600,
        )
        self.task, self.tenths = self.display.add_task("", total=None), 0

    def update(self, done: int, total: int) -> None:
        self.display.update(self.task, completed=done, total=total)
        remaining = self.display.tasks[0].time_remaining
        if self.display.disable and remaining and 10 * done // total > self.tenths:
            self.tenths = 10 * done // total
            print(f"{done / total:.0%} done, about {remaining:.0f} s remaining", file=sys.stderr)

"""The `plan` command."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from jaxhmm.cli import options
from jaxhmm.cli.saved_fit_commands import is_saved_fit
from jaxhmm.errors import InputError


def _precision(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="For a precision")


def _power(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a power")


def plan(
    model: Annotated[
        Path, typer.Argument(help="A saved fit; or in TOML, a model or, with --power, a design.")
    ],
    width: Annotated[float | None, _precision("The wanted width of a 95% interval.")] = None,
    rmse: Annotated[float | None, _precision("The wanted RMSE.")] = None,
    block: Annotated[
        str | None, _precision("Default: both.", metavar="transition|emission")
    ] = None,
    average: Annotated[
        bool, _precision("Over each block, and not for every parameter.", "--average")
    ] = False,
    power: Annotated[float | None, _power("P", "The wanted power, such as 0.8.")] = None,
    effect: Annotated[
        str | None, _power("NAME", "As in a study's tables, if there are several.")
    ] = None,
    lengths: Annotated[
        str | None, _power("A,B,...", "Find the subjects for each of these.")
    ] = None,
    replicates: Annotated[
        int | None, options.count("Default: 64 for a width, 256 for an RMSE, 200 for a power.", 2)
    ] = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find the steps and subjects that give a wanted precision, or a wanted power."""
    if power is None and (effect or lengths):
        raise InputError("--effect and --lengths need --power")
    if power is not None and (width is not None or rmse is not None or block or average):
        raise InputError("give --power, or else --width or --rmse")
    with Console(stderr=True).status("Planning") as status:
        shared: dict[str, Any] = {"replicates": replicates, "seed": seed, "progress": status.update}
        if power is None:
            found = _for_a_precision(
                model, width=width, rmse=rmse, block=block, average=average, **shared
            )
        else:
            from jaxhmm.study.power import plan_power

            design: Any = {"truth": {"from": model}} if is_saved_fit(model) else model
            each = options.whole_numbers("--lengths", [lengths]) if lengths else None
            found = plan_power(design, power, effect=effect, lengths=each, **shared)
    print(json.dumps(found.as_json()) if as_json else found)


def _for_a_precision(path: Path, **targets: Any) -> Any:
    from jaxhmm.analysis.model_file import read_model
    from jaxhmm.analysis.result import load
    from jaxhmm.study.planning import plan

    source: Any = load(path) if is_saved_fit(path) else read_model(path)
    if is_saved_fit(path) and (source.settings.shared or source.settings.fix):
        raise InputError("the planner estimates every parameter, so it takes no --shared or --fix")
    return plan(source.model, **targets)

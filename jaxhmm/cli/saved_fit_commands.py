"""The commands that use a saved fit or a model file."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxhmm.cli import options
from jaxhmm.errors import FitWarning, InputError

Saved = Annotated[Path, typer.Argument(help="The folder of `jaxhmm fit --out`, or its fit.nc.")]
Model = Annotated[Path, typer.Argument(help="A TOML model file, or a saved fit.")]
Data = Annotated[
    Path | None, typer.Argument(help=f"New data: {options.FILE_KINDS}. Default: the fitted data.")
]

_READING = (
    "sequence",
    "time",
    "time_format",
    "rows_as_steps",
    "wide",
    "missing",
    "decimal",
    "sheet",
    "empty_rows",
    "encoding",
    "subjects",
)


def _write(
    make: Callable[[], Any], out: Path | None, overwrite: bool, *inputs: Path | None
) -> None:
    from jaxhmm.files.writing import write_csv

    if out is not None and out.resolve() in [path.resolve() for path in inputs if path]:
        raise InputError(f"{out} is also the input. Choose another file")
    options.check_free(out, overwrite)
    if out is not None and out.suffix.lower() not in ("", ".csv", ".txt"):
        raise InputError(f"{out} would be a CSV file, so its name should end in .csv")
    table = _with_notices(make)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(out or sys.stdout, table)


def _with_notices(make: Callable[[], Any]) -> Any:
    """Warnings about the result go to standard error, as plain sentences."""
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as notices:
        table = make()
    for notice in notices:
        print(notice.message, file=sys.stderr)
    return table


def _times(text: str | None) -> list[Any] | None:
    return None if text is None else options.values_by_name("--times", [f"times={text}"])["times"]


def _apply(method: str, given: dict[str, Any]) -> None:
    """Run a method of the saved fit with the data and options that a command was `given`."""
    from jaxhmm.analysis.result import load

    # An empty text counts as given: it says that the new table lacks that column.
    chosen = {name: given[name] for name in _READING if given[name] or given[name] == ""}
    if method == "forecast":
        chosen |= {"steps": given["steps"], "covariates": given["covariates"]}
        chosen["times"] = _times(given["times"])

    def make() -> Any:
        fit = load(given["fit"])
        if method == "forecast" and not fit.data.columns.continuous:
            chosen["steps"] = given["steps"] or 10
        return getattr(fit, method)(table=given["file"], **chosen)

    inputs = [given[name] for name in ("fit", "file", "subjects", "covariates")]
    _write(make, given["out"], given["overwrite"], *inputs)


def _on_data(method: str, text: str) -> Callable[..., None]:
    def command(
        fit: Saved,
        file: Data = None,
        steps: Annotated[
            int | None,
            typer.Option(
                min=1, metavar="N", help="Steps ahead. Default: 10.", hidden=method != "forecast"
            ),
        ] = None,
        times: Annotated[
            str | None,
            typer.Option(
                metavar="A,B,...",
                help="In continuous time: how long after the end.",
                hidden=method != "forecast",
            ),
        ] = None,
        covariates: Annotated[
            Path | None,
            typer.Option(
                metavar="FILE", help="A row for each step ahead.", hidden=method != "forecast"
            ),
        ] = None,
        subjects: Annotated[
            Path | None, options.reading("FILE", "A table with the subjects' covariates.")
        ] = None,
        out: options.OutFile = None,
        overwrite: options.Overwrite = False,
        sequence: options.Sequence = None,
        time: options.Time = None,
        time_format: options.TimeFormat = None,
        rows_as_steps: options.RowsAsSteps = False,
        wide: options.Wide = None,
        missing: options.Missing = None,
        decimal: options.Decimal = None,
        sheet: options.Sheet = None,
        empty_rows: options.EmptyRows = None,
        encoding: options.Encoding = None,
    ) -> None:
        _apply(method, locals())

    command.__name__ = method
    command.__doc__ = text
    return command


decode = _on_data("decode", "Add the states and their probabilities to each row, with a saved fit.")
score = _on_data("score", "The log-likelihood of each sequence under a saved fit.")
forecast = _on_data("forecast", "The states and outcomes that follow each sequence.")


def predict(
    fit: Saved,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=A,B,...",
            help="Values of a covariate, or FROM:TO:COUNT. Repeat it for every combination.",
        ),
    ] = None,
    parameter: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="stationary, stay, or a formula's target. Default: all."),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="TIME", help="In continuous time: the transitions over that long."),
    ] = None,
    out: options.OutFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """The parameters and the stationary distribution at chosen covariates, with intervals."""
    from jaxhmm.analysis.result import load

    points = options.values_by_name("--at", at or [])
    _write(lambda: load(fit).predict(points or None, parameter, interval), out, overwrite, fit)


def compare(
    fits: Annotated[list[Path], typer.Argument(help="Saved fits to the same data.")],
    out: options.OutFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare saved fits by AIC, BIC and ICL, or by WAIC."""
    from jaxhmm.analysis import ranking
    from jaxhmm.analysis.result import load

    _write(lambda: ranking.compare({str(x): load(x) for x in fits}), out, overwrite, *fits)


def is_saved_fit(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".nc"


def simulate(
    model: Model,
    length: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Default: as in the fitted data.")
    ] = None,
    times: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="In continuous time, for --length.")
    ] = None,
    sequences: Annotated[int, typer.Option(min=1, metavar="N", help="Of that length.")] = 1,
    covariates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A row for each step. Default: the fitted data's."),
    ] = None,
    seed: options.Seed = 0,
    out: options.OutFile = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a data file from a model file or a saved fit."""
    from jaxhmm.analysis.model_file import read_model
    from jaxhmm.analysis.result import load

    def make() -> Any:
        if is_saved_fit(model):
            return load(model).simulate(
                length, sequences, times=_times(times), seed=seed, covariates=covariates
            )
        if covariates is not None:
            raise InputError("--covariates needs a saved fit")
        return read_model(model).simulate(length, sequences, seed, _times(times))

    _write(make, out, overwrite, model, covariates)

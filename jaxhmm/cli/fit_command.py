"""The `fit` command."""

import csv
import functools
import json
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.markup import escape

from jaxhmm.cli import options
from jaxhmm.errors import FitWarning, InputError


def _sampling(text: str, least: int = 1) -> Any:
    return options.count(text, least, "Gibbs sampling")


def _in_panel(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=escape(text), rich_help_panel=panel, **more)


_main = functools.partial(_in_panel, "What to fit")
_stays = functools.partial(_in_panel, "Time and stays")
_model = functools.partial(_in_panel, "Formulas and constraints")
_subjects = functools.partial(_in_panel, "Subjects and covariates")

EXAMPLES = """\
Two states of one categorical outcome, with a report in the folder fit:

  jaxhmm fit coded.csv --outcome gaze --sequence id --states 2 --out fit

Counts by year, with 2 to 4 states compared by maximum likelihood:

  jaxhmm fit quakes.csv --outcome n:poisson --states 2,3,4 --method em

Steps of a track, with a covariate on the moves:

  jaxhmm fit elk.csv --track x,y --outcome step:gamma --sequence id \\
    --states 2 --formula "transition ~ water"
"""


def fit(
    file: Annotated[Path, typer.Argument(help=f"A table: {options.FILE_KINDS}.")],
    outcome: Annotated[
        list[str] | None,
        _main(
            "A column to model. Repeat it for several. The family is categorical (the default), "
            "ordinal, poisson, negative_binomial, gaussian, student_t, gamma, weibull, lognormal, "
            "beta, von_mises, wrapped_cauchy or zero_inflated_FAMILY; or, for columns joined as "
            "a+b, multinomial or multivariate_gaussian.",
            metavar="COLUMN[:FAMILY]",
        ),
    ] = None,
    states: Annotated[
        list[str] | None,
        _main("The number of hidden states. Several, as 2,3,4, are compared.", metavar="K"),
    ] = None,
    method: Annotated[
        str,
        _main(
            "gibbs samples the posterior. em and gradient maximise the likelihood.", metavar="NAME"
        ),
    ] = "gibbs",
    initial: Annotated[
        str | None,
        _main(
            "The first state's distribution: stationary (the default for one sequence, and for "
            "subjects) or estimated.",
            metavar="KIND",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder for the tables, the draws and a report."),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    sequence: options.Sequence = None,
    time: options.Time = None,
    formula: Annotated[
        list[str] | None,
        _model(
            "Covariates for transition, initial, stays or OUTCOME[.PARAMETER]. Repeatable.",
            metavar='"TARGET ~ TERMS"',
        ),
    ] = None,
    shared: Annotated[
        list[str] | None,
        _model("One value for all states. Repeatable.", metavar="OUTCOME.PARAMETER"),
    ] = None,
    fix: Annotated[
        list[str] | None,
        _model("Such as y.mean=0 or transition[2,1]=0. Repeatable.", metavar="NAME=VALUE"),
    ] = None,
    known: Annotated[
        str | None, _model("The state, from 1, where it is known.", metavar="COLUMN")
    ] = None,
    model: Annotated[
        Path | None,
        _model("A TOML file with such options, starting values or priors.", metavar="FILE"),
    ] = None,
    continuous: Annotated[
        bool, _stays("For uneven times: the chain runs in the time of --time.", "--continuous")
    ] = False,
    stays: Annotated[
        str | None,
        _stays(
            "A semi-Markov model: a stay is 1 + a poisson or a negative_binomial count, with "
            "estimated parameters.",
            metavar="FAMILY",
        ),
    ] = None,
    longest_stay: Annotated[
        int | None,
        _stays(
            "From this length on, --stays have a geometric tail. Default: as long as needed.",
            metavar="N",
            min=2,
        ),
    ] = None,
    copies: Annotated[
        list[str] | None,
        _stays(
            "Negative-binomial stays of at least N steps; or 3,1,1, by state. Repeat it, or give a "
            "range such as 1-4, to compare.",
            metavar="N",
        ),
    ] = None,
    track: Annotated[
        str | None,
        options.reading(
            "X,Y[:degrees|:plane]", "Coordinates, which give the columns step and angle."
        ),
    ] = None,
    time_format: options.TimeFormat = None,
    rows_as_steps: options.RowsAsSteps = False,
    wide: options.Wide = None,
    categories: Annotated[
        list[str] | None, options.reading("[COLUMN=]A,B,...", "All the categories, in order.")
    ] = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    empty_rows: options.EmptyRows = None,
    encoding: options.Encoding = None,
    multilevel: Annotated[
        bool, _subjects("Each sequence is a subject with its own parameters.", "--multilevel")
    ] = False,
    covariate: Annotated[
        list[str] | None,
        _subjects(
            "Acts on the transition into its row or, with --multilevel, on every parameter.",
            metavar="COLUMN",
        ),
    ] = None,
    subjects: Annotated[
        Path | None, _subjects("A table with the subjects' covariates.", metavar="FILE")
    ] = None,
    group_weight: Annotated[
        float | None,
        _subjects(
            "Selects mHMMbayes' conjugate prior in place of the half-t one, with this pull "
            "towards even odds, in subjects. It is 1 if only --group-sd is given.",
            metavar="X",
        ),
    ] = None,
    group_sd: Annotated[
        float | None,
        _subjects(
            "Selects mHMMbayes' conjugate prior in place of the half-t one, with this sd of "
            "log odds between subjects. It is 1 if only --group-weight is given.",
            metavar="X",
        ),
    ] = None,
    chains: Annotated[int, _sampling("How many chains to run.")] = 4,
    draws: Annotated[int | None, _sampling("Draws kept from each. Default: 1000.")] = None,
    warmup: Annotated[int | None, _sampling("Sweeps dropped first. Default: 500.", 0)] = None,
    thin: Annotated[
        int | None,
        _sampling(
            "Sweeps for each kept draw. Without --draws, --warmup and --thin, chains run until "
            "they converge."
        ),
    ] = None,
) -> None:
    """Fit a hidden Markov model to a table."""
    counts = options.whole_numbers("--states", states) if states else []
    tied = _copies(copies or [])
    from jaxhmm.analysis import fitting, folder
    from jaxhmm.model.predictors.group_prior import GroupPrior
    from jaxhmm.report import fit_summary
    from jaxhmm.report.pages import Section, plain_text

    group: dict[str, Any] = {
        k: x for k, x in (("weight", group_weight), ("sd", group_sd)) if x is not None
    }
    if group and not multilevel:
        raise InputError("--group-weight and --group-sd need --multilevel")
    inputs = [x for x in (file, subjects, model) if x]
    if out is not None:
        folder.earlier_output(out, overwrite, [], inputs)

    def say_what_was_read(data: Any) -> None:
        if out is not None:
            folder.earlier_output(out, overwrite, folder.further_names(counts, data, tied), inputs)
        print(plain_text([Section(f"Read {file}", data.describe())]) + "\n", file=sys.stderr)

    warnings.filterwarnings("ignore", category=FitWarning)  # they open the summary
    with Console(stderr=True).status("Reading") as status:
        asked: Any = counts[0] if len(set(counts)) == 1 else counts or None
        result = fitting.fit(
            file,
            asked,
            outcome=outcome or None,
            sequence=sequence or None,
            time=time,
            time_format=time_format,
            rows_as_steps=rows_as_steps,
            wide=wide,
            categories=_declared(categories or []),
            track=track,
            formula=formula or None,
            shared=shared or None,
            fix=fix or None,
            known=known,
            continuous=continuous,
            model=model,
            multilevel=multilevel,
            covariate=covariate or None,
            subjects=subjects,
            prior=GroupPrior(**group) if group else None,
            missing=missing or None,
            decimal=decimal,
            sheet=sheet,
            empty_rows=empty_rows,
            encoding=encoding,
            method=method.lower(),
            initial=initial and initial.lower(),
            copies=tied,
            stays=stays and stays.lower(),
            longest_stay=longest_stay,
            chains=chains,
            draws=draws,
            warmup=warmup,
            thin=thin,
            seed=seed,
            on_read=say_what_was_read,
            progress=status.update,
        )
    if out is not None:  # first, so that a failure to print loses nothing
        try:
            with Console(stderr=True).status("Decoding, checking and drawing"):
                result.write(out, overwrite=overwrite)
        except Exception:
            _show(result, as_json)  # nor does a failure to write lose the estimates
            raise
    _show(result, as_json)
    if not as_json:
        chosen: Any = getattr(result, "chosen", result)
        print("\n" + plain_text([fit_summary.checks_section(chosen, chosen.check())]))
    if out is not None:
        print(f"\nWrote the tables, fit.nc and {out / 'report.html'}", file=sys.stderr)


def _show(result: Any, as_json: bool) -> None:
    """Print the notices and the estimates of a fit, or of a comparison's chosen fit."""
    from jaxhmm.report import fit_summary
    from jaxhmm.report.pages import plain_text

    trouble = fit_summary.trouble(result.notices)
    chosen = getattr(result, "chosen", result)
    if as_json:
        if trouble:
            print(plain_text(trouble), file=sys.stderr)
        print(json.dumps(result.as_json(), allow_nan=False), flush=True)
        return
    first = trouble if chosen is result else result.sections()
    print(
        plain_text([*first, fit_summary.model_section(chosen), *fit_summary.tables(chosen)]),
        flush=True,
    )


def _copies(texts: list[str]) -> Any:
    """As `fit` takes them. Commas separate the states, and a lone range gives alternatives."""
    alternatives = []
    for text in texts:
        numbers = options.whole_numbers("--copies", [text])
        alternatives += [numbers] if "," in text else [[x] for x in numbers]
    if len(alternatives) != 1:
        return alternatives or None
    (only,) = alternatives
    return only[0] if len(only) == 1 else only


def _declared(texts: list[str]) -> dict[str, list[str]] | list[str] | None:
    found = {}
    for text in texts:
        name, equals, labels = text.partition("=")
        has_name = equals and "," not in name and not name.startswith('"')
        name = name.strip() if has_name else ""
        if name and name in found:
            raise InputError(f"--categories is given more than once for {name}. List them in one")
        found[name] = next(csv.reader([labels if has_name else text]), [])
    if "" in found and len(texts) > 1:
        raise InputError("several --categories must each name their outcome, as COLUMN=A,B")
    return found.get("", found or None)

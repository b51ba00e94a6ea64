"""Options that several commands share."""

import csv
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from jaxhmm.errors import InputError

FILE_KINDS = "CSV, TSV, .csv.gz, xlsx, Parquet, Feather, Stata or SPSS"

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def reading(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the table")


def count(text: str, least: int = 1, panel: str | None = None) -> Any:
    return typer.Option(min=least, metavar="N", help=text, rich_help_panel=panel)


def check_free(out: Path | None, overwrite: bool) -> None:
    if out is not None and out.exists() and not overwrite:
        raise InputError(f"{out} exists. Choose another file, or give --overwrite")


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Sequence = Annotated[
    list[str] | None,
    reading("COLUMN", "Says which sequence a row belongs to. Repeat it to combine columns."),
]
Time = Annotated[str | None, reading("COLUMN", "Orders the rows. Its gaps become missing steps.")]
TimeFormat = Annotated[
    str | None, reading("FORMAT", "Such as %d/%m/%Y, %YQ%q or number, if the times leave it open.")
]
RowsAsSteps = Annotated[
    bool,
    typer.Option(
        "--rows-as-steps",
        help="In the order of --time, each row is the next step.",
        rich_help_panel="Reading the table",
    ),
]
Encoding = Annotated[str | None, reading("NAME", "Of a text file, such as cp1252. Default: UTF-8.")]
Wide = Annotated[str | None, reading("FIRST:LAST", "The columns that hold one sequence a row.")]
Missing = Annotated[list[str] | None, reading("CODE", "Missing, as empty cells and NA are.")]
Decimal = Annotated[str | None, reading(".|,", "The decimal mark, if the file leaves it open.")]
Sheet = Annotated[str | None, reading("NAME", "The sheet of a workbook.")]
EmptyRows = Annotated[str | None, reading("missing|skip", "If the file leaves that open.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="For the random numbers.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
OutFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")]


class NoRepeats(TyperCommand):
    """Refuses a second value for an option that takes one, where the last would win in silence."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        *_, given = self.make_parser(context).parse_args(list(arguments))
        for option in given:
            takes_one = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one and given.count(option) > 1 and not context.resilient_parsing:
                raise InputError(f"{option.opts[0]} takes one value, but is given more than once")
        return super().parse_args(context, arguments)


class SeveralValues(NoRepeats):
    """After the file, `--states 2 3` means `--states 2 --states 3`, and so for two others."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        spelt_out = list(arguments[:1])
        option = ""
        for argument in arguments[1:]:
            if argument.startswith("-"):
                option = argument
            elif option in ("--states", "--outcome", "--copies") and spelt_out[-1] != option:
                file_comes_first = not arguments[0].startswith("-")
                if file_comes_first:
                    spelt_out.append(option)
            spelt_out.append(argument)
        return super().parse_args(context, spelt_out)


def whole_numbers(option: str, texts: list[str]) -> list[int]:
    """From 2, or 2,3,4, or 2-4."""
    numbers: list[int] = []
    for part in ",".join(texts).split(","):
        first, dash, last = part.replace(":", "-").partition("-")
        try:
            span = range(int(first), int(last if dash else first) + 1)
        except ValueError:
            span = range(0)
        if not 0 < len(span) < 10**4:
            raise InputError(f"{option} takes whole numbers, as in 3 or 2,3,4, but got {part!r}")
        numbers += span
    return numbers


def values_by_name(option: str, texts: list[str]) -> dict[str, list[Any]]:
    """From x=1,2,3, or x=0:10:21 for that many evenly spaced values, or group=a,b."""
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, equals, values = (x.strip() for x in text.partition("="))
        if not (name and equals and values) or name in found:
            raise InputError(
                f"{option} takes COLUMN=A,B,... once for each column, but got {text!r}"
            )
        found[name] = [x.strip() for x in next(csv.reader([values]))]
        if span := re.fullmatch(rf"({_NUMBER}):({_NUMBER}):(\d{{1,6}})", values):
            first, last, count = float(span[1]), float(span[2]), int(span[3])
            found[name] = [first + (last - first) * i / max(count - 1, 1) for i in range(count)]
    return found

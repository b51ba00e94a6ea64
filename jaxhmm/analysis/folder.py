"""A fit's output folder: its tables, its saved draws and its report."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from jaxhmm.analysis import summary
from jaxhmm.analysis.decoding import state_columns
from jaxhmm.analysis.storage import FILE_NAME
from jaxhmm.compiling import side_by_side
from jaxhmm.errors import InputError
from jaxhmm.output.files import write_csv, write_whole
from jaxhmm.output.pages import Section, image_of, page

if TYPE_CHECKING:
    from jaxhmm.analysis.comparison import Comparison
    from jaxhmm.analysis.result import Fit

_BLOCKS = (
    "transition",
    "emission",
    "initial",
    "stationary",
    "stay",
    "effects",
    "between",
    "subjects",
)
_OURS = re.compile(
    rf"({'|'.join(_BLOCKS)}|states|checks|comparison)\.csv|fit(-\d+)?\.nc|report\.html"
)


def earlier_output(folder: Path, overwrite: bool) -> list[Path]:
    """The files that writing here would replace. Only an earlier fit's may be, and on request."""
    if any(x.exists() and not x.is_dir() for x in (folder, *folder.parents)):
        raise InputError(f"{folder} is, or is inside, a file, but the output must be a folder")
    found = sorted(x for x in folder.glob("*") if _OURS.fullmatch(x.name.lower()))
    is_a_fit = folder / FILE_NAME in found
    if found and not (overwrite and is_a_fit):
        what, remedy = ("a fit", ", or give --overwrite") if is_a_fit else (found[0].name, "")
        raise InputError(f"{folder} already holds {what}. Choose another folder{remedy}")
    return found


def write_folder(
    folder: Path, fit: "Fit", overwrite: bool, comparison: "Comparison | None" = None
) -> None:
    earlier = earlier_output(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    if not earlier:
        fit.save(folder / FILE_NAME)  # so that the draws are safe, whatever follows

    def images_of(*kinds: str) -> dict[str, str]:
        return {kind: image_of(fit.plot(kind)) for kind in kinds}

    ready = [kind for kind in summary.results(fit) if kind != "stays"]
    if fit.is_bayesian and fit.estimates["rhat"].notna().any():
        ready += ["traces", "posteriors"]
    images, (probabilities, path), checks, residuals = side_by_side(
        lambda: images_of(*ready),
        lambda: fit.states_by_step,
        fit.check,
        lambda: fit.residuals_by_step,
    )
    images |= images_of("stays", "states", "checks", *["residuals"] * bool(residuals))
    first = summary.trouble(fit.notices) if comparison is None else comparison.sections()
    names = ", ".join(outcome.name for outcome in fit.data.outcomes)
    report = page(f"Hidden Markov model of {names}", first + _report(fit, images))

    for path_before in earlier:  # no table of another fit may stay beside this one
        if path_before.name != FILE_NAME:
            path_before.unlink()
    if earlier:
        fit.save(folder / FILE_NAME)
    tables = {block: getattr(fit, block) for block in _BLOCKS} | {"checks": checks}
    if comparison is not None:
        tables["comparison"] = comparison.table
        for states, other in comparison.fits.items():
            other.save(folder / f"fit-{states}.nc")
    for name, table in tables.items():
        if table is not None and len(table):
            write_csv(folder / f"{name}.csv", table, 10)
    columns = state_columns(probabilities.round(6), path)
    rows = fit.data.joined(
        columns | {f"{name}_residual": x.round(4) for name, x in residuals.items()}
    )
    write_csv(
        folder / "states.csv",
        rows.reset_index(drop=not any(rows.index.names), allow_duplicates=True),
    )
    write_whole(folder / "report.html", report)


def _report(fit: "Fit", images: dict[str, str]) -> list[Section]:
    checks = summary.checks_section(fit, fit.check(), every_row=True)
    sections = [checks._replace(title="Poor fit", table=None)] if checks.alert else []
    sections += summary.opening(fit)
    for kind, (*others, last) in summary.results(fit).items():
        sections += [*others, last._replace(images=[images[kind]])]
    about = "Each state's probability at each step, given all the data."
    sections.append(Section("States over time", [about], images=[images["states"]]))
    sections.append(checks._replace(images=[images["checks"]]))
    if "residuals" in images:
        about = (
            "Where each observation fell in its forecast from the earlier steps. If the model is "
            "right, the points follow the line, and the correlations stay in the band."
        )
        sections.append(Section("Pseudo-residuals", [about], images=[images["residuals"]]))
    if "traces" in images:
        about = "Each colour is a chain. They should overlap, and show no drift."
        shown = [images["traces"], images["posteriors"]]
        sections.append(Section("Draws", [about], images=shown))
    return sections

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

_BLOCKS = ("transition", "emission", "initial", "stationary", "stay")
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
    fit.save(folder / FILE_NAME)
    for path in earlier:  # no table of another fit may stay beside this one
        if path.name != FILE_NAME:
            path.unlink()
    for block in _BLOCKS:
        write_csv(folder / f"{block}.csv", getattr(fit, block), 8)
    if comparison is not None:
        write_csv(folder / "comparison.csv", comparison.table, 10)
        for states, other in comparison.fits.items():
            other.save(folder / f"fit-{states}.nc")

    def images_of(*kinds: str) -> dict[str, str]:
        return {kind: image_of(fit.plot(kind)) for kind in kinds}

    has_draws = fit.is_bayesian and fit.estimates["rhat"].notna().any()
    images, (probabilities, path), checks, residuals = side_by_side(
        lambda: images_of("transitions", "emissions", *["traces", "posteriors"] * int(has_draws)),
        lambda: fit.states_by_step,
        fit.check,
        lambda: fit.residuals_by_step,
    )
    images |= images_of("stays", "states", "checks", *["residuals"] * bool(residuals))
    columns = state_columns(probabilities.round(6), path)
    columns |= {f"{name}_residual": x.round(4) for name, x in residuals.items()}
    write_csv(folder / "states.csv", fit.data.joined(columns))
    write_csv(folder / "checks.csv", checks, 8)
    first = summary.trouble(fit.notices) if comparison is None else comparison.sections()
    names = ", ".join(outcome.name for outcome in fit.data.outcomes)
    write_whole(
        folder / "report.html",
        page(f"Hidden Markov model of {names}", first + _report(fit, images)),
    )


def _report(fit: "Fit", images: dict[str, str]) -> list[Section]:
    checks = summary.checks_section(fit.check(), every_row=True)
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

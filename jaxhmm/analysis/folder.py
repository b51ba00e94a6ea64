"""A fit's output folder: its tables, its saved draws and its report."""

import contextlib
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxhmm.analysis import storage, unrecorded
from jaxhmm.analysis.candidates import candidates_of
from jaxhmm.analysis.fitted import results_of
from jaxhmm.analysis.storage import FILE_NAME
from jaxhmm.data.tables.dataset import Dataset, with_columns
from jaxhmm.data.tables.limits import blocks_of
from jaxhmm.errors import InputError, listed
from jaxhmm.files.record import recorded_files
from jaxhmm.files.staging import Contents, recover, replace_files, writing_to
from jaxhmm.report import fit_summary
from jaxhmm.report.pages import Section, image_of, page

if TYPE_CHECKING:
    from jaxhmm.analysis.comparison import Comparison
    from jaxhmm.analysis.result import Fit

_LOG = logging.getLogger("jaxhmm")

_USUAL_BLOCKS = ("emission", "initial", "stationary", "stay")
_BLOCKS = (*_USUAL_BLOCKS, "stay_parameters", "effects", "intercepts", "between", "subjects")
_FURTHER_PLOTS = (
    ("predictions", "Along each covariate", "Any other covariate is at its reference."),
    ("densities", "Densities", "The dashed line, which sums the states, should follow the bars."),
    ("tracks", "Tracks", "Each step has the colour of its state."),
)
_USUAL_NAMES = (
    FILE_NAME,
    "report.html",
    "states.csv",
    "checks.csv",
    *(f"{block}.csv" for block in _USUAL_BLOCKS),
)


def further_names(states: Sequence[int], data: Dataset, copies: Any = None) -> list[str]:
    """The files that a fit will write besides those of every fit, for `earlier_output`.

    Args:
        states: The numbers of states. Several are compared.
        data: What is fitted.
        copies: The option of `fit`, which may give alternatives too.
    """
    names = [f"{data.columns.name_of_moves}.csv"]
    names += ["stay_parameters.csv"] if data.columns.has_stays else []
    names += ["effects.csv"] if data.columns.covariates else []
    if any(design.names for design in data.columns.designs):
        names += ["intercepts.csv"]
    if data.columns.by_subject or data.subject_of_sequence is not None:
        names += ["between.csv", "subjects.csv"]
    if states and len(candidates := candidates_of(sorted(set(states)), copies)) > 1:
        names += ["comparison.csv", *(x.file_name for x in candidates)]
    return names


def earlier_output(
    folder: Path, overwrite: bool, names: Iterable[str] = (), inputs: Collection[Path] = ()
) -> list[Path]:
    """Check that a fit may be written to a folder, which is best done before the fitting.

    Args:
        folder: It need not exist.
        overwrite: Whether an earlier fit may be replaced.
        names: The files that the new fit needs besides those of every fit.
        inputs: The files that the new fit is read from.

    Returns:
        The files that writing would replace or remove: those that an earlier fit wrote, and that
        have not changed since.
    """
    if any(x.exists() and not x.is_dir() for x in (folder, *folder.parents)):
        raise InputError(f"{folder} is, or is inside, a file, but the output must be a folder")
    recover(folder)
    is_unchanged = recorded_files(folder)
    if is_unchanged is None:
        is_unchanged = dict.fromkeys(unrecorded.files_of_the_fit(folder), True)
    earlier = sorted(folder / name for name in is_unchanged if is_unchanged[name])
    if earlier and not overwrite:
        raise InputError(
            f"{folder} already holds a fit. Choose another folder, or give --overwrite"
        )

    needed = sorted({folder / name for name in (*_USUAL_NAMES, *names)})
    for path in [*earlier, *needed]:
        if path.exists() and any(x.exists() and path.samefile(x) for x in inputs):
            raise InputError(f"{path} is input, and would be replaced. Choose another folder")
    if taken := [x.name for x in needed if os.path.lexists(x) and x not in earlier]:
        raise InputError(
            f"{folder} already holds {listed(taken, 20)}, which this fit would replace, but which "
            "no fit wrote or which changed since. Move that away, or choose another folder"
        )
    return earlier


def write_folder(
    folder: Path,
    fit: "Fit",
    overwrite: bool,
    comparison: "Comparison | None" = None,
) -> None:
    """Write a fit's files, in place of those of an earlier fit. No other file is touched.

    Args:
        folder: It is made if need be.
        fit: The fit whose tables and report are written.
        overwrite: Whether an earlier fit may be replaced.
        comparison: The fits among which `fit` was chosen, if any.
    """
    inputs = fit.data.sources
    fits = {FILE_NAME: fit}
    tables = {
        f"{block}.csv": getattr(fit, block) for block in (fit.data.columns.name_of_moves, *_BLOCKS)
    }
    tables = {name: table for name, table in tables.items() if table is not None and len(table)}
    if comparison is not None:
        fits |= {x.file_name: other for x, other in comparison.candidates.items()}
        tables["comparison.csv"] = comparison.table
    names = [*fits, *tables]
    is_first = not earlier_output(folder, overwrite, names, inputs)
    saved = {name: storage.as_bytes(x) for name, x in fits.items()}

    with writing_to(folder):
        if is_first:  # the draws may have taken hours, so they are kept whatever follows
            replace_files(folder, [], saved, main=FILE_NAME)
        try:
            contents = {**saved, **tables, **_derived(fit, comparison)}
            # Asked again, since the user may have edited a file while the plots were drawn.
            earlier = [path.name for path in earlier_output(folder, True, contents, inputs)]
            edited = sorted(set(recorded_files(folder) or ()) - set(earlier))
            replace_files(folder, earlier, contents, main=FILE_NAME)
        except BaseException:
            if is_first:
                _LOG.warning("The fit itself is saved, as %s.", folder / FILE_NAME)
            raise
    if edited:
        _LOG.warning("Kept %s in %s: changed since an earlier fit.", listed(edited), folder)


def _derived(fit: "Fit", comparison: "Comparison | None") -> Contents:
    """The files that take work to make: the checks, the decoded rows and the report."""

    def images_of(*kinds: str) -> dict[str, str]:
        return {kind: image_of(fit.plot(kind)) for kind in kinds}

    ready = [kind for kind in fit_summary.results(fit) if kind != "stays"]
    if fit.is_bayesian and fit.estimates["rhat"].notna().any():
        ready += ["traces", "posteriors"]
    images, _, checks, residuals = results_of(
        fit.data,
        lambda: images_of(*ready),
        lambda: fit.states_by_step,
        fit.check,
        lambda: fit.residuals_by_step,
    )
    images |= images_of(
        *["stays"] * (not fit.data.columns.continuous),
        "states",
        "checks",
        *["residuals"] * bool(residuals),
    )
    for kind, *_ in _FURTHER_PLOTS:
        with contextlib.suppress(InputError):  # this fit has nothing of that kind to show
            images |= images_of(kind)
    first = fit_summary.trouble(fit.notices) if comparison is None else comparison.sections()
    names = ", ".join(outcome.name for outcome in fit.data.outcomes)
    report = page(f"Hidden Markov model of {names}", first + _report(fit, images))

    derived: Contents = {"states.csv": _decoded_rows(fit), "report.html": report.encode()}
    return {**derived, "checks.csv": checks} if len(checks) else derived


def _decoded_rows(fit: "Fit") -> Iterator[pd.DataFrame]:
    """A block at a time, since each copy of a long table is large."""
    data = fit.data
    states = fit.decoded.columns()
    for block in blocks_of(len(data.rows)):
        steps = data.steps[block]
        added = {name: x[steps].round(6) for name, x in states.items()}
        for name, x in fit.residuals_by_step.items():
            added[f"{name}_residual"] = x[steps].round(4)
        rows = with_columns(data.rows.iloc[block], added)
        yield rows.reset_index(drop=not any(rows.index.names), allow_duplicates=True)


def _report(fit: "Fit", images: dict[str, str]) -> list[Section]:
    checks = fit_summary.checks_section(fit, fit.check(), every_row=True)
    sections = [checks._replace(title="Poor fit", table=None)] if checks.alert else []
    sections += fit_summary.opening(fit)
    for kind, (*others, last) in fit_summary.results(fit).items():
        sections += [*others, last._replace(images=[images[kind]] if kind in images else [])]
    for kind, title, about in _FURTHER_PLOTS:
        if kind in images:
            sections.append(Section(title, [about], images=[images[kind]]))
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

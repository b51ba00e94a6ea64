"""Which files a fit wrote to a folder that has no record of them, as those of jaxhmm 0.1.0.

A name proves nothing, since the user may have a `subjects.csv` too. A file counts only if the
folder's saved fit would have written it, and its content agrees with that fit.
"""

import contextlib
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxhmm.analysis.storage import FILE_NAME, is_saved_fit, stored_frames
from jaxhmm.errors import InputError

_CHECK_COLUMNS = {"outcome", "observed", "fails"}


def files_of_the_fit(folder: Path) -> set[str]:
    """The names of the files that came with the folder's `fit.nc`, and of that file itself."""
    if (folder / FILE_NAME).is_symlink() or not is_saved_fit(folder / FILE_NAME):
        return set()
    try:
        frames = stored_frames(folder / FILE_NAME)
    except InputError as error:
        raise InputError(f"{error}. Move it, or choose another folder") from None
    estimates = frames["estimates"]
    tables = {str(block): rows for block, rows in estimates.groupby("block")}
    tables.setdefault("initial", tables["stationary"])
    if "effect" in tables:
        tables["effects"] = tables.pop("effect")
    if "subjects" in frames:
        tables["subjects"] = frames["subjects"]

    tests: dict[str, Callable[[Path], bool]] = {
        f"{name}.csv": partial(_holds_estimates, table) for name, table in tables.items()
    }
    tests["states.csv"] = partial(_holds_states, frames["rows"])
    tests["checks.csv"] = _holds_checks
    tests["report.html"] = _is_report

    found = {FILE_NAME, *_compared(folder, estimates)}
    for name, agrees in tests.items():
        with contextlib.suppress(OSError, ValueError, KeyError):  # absent, or something else
            if not (folder / name).is_symlink() and agrees(folder / name):
                found.add(name)
    return found


def _holds_estimates(stored: pd.DataFrame, path: Path) -> bool:
    written = pd.read_csv(path).rename(columns={"from": "state"})
    if len(written) != len(stored) or not set(written) <= set(stored):
        return False
    numbers = [name for name in written if stored[name].dtype.kind == "f"]
    return "estimate" in numbers and np.allclose(
        written[numbers].astype(float), stored[numbers], rtol=1e-6, atol=0, equal_nan=True
    )


def _holds_states(rows: pd.DataFrame, path: Path) -> bool:
    """The input's rows, followed by the decoded columns and by no others."""
    names = pd.read_csv(path, nrows=0).columns.tolist()
    named_levels = rows.index.nlevels if any(rows.index.names) else 0
    added = names[named_levels + rows.shape[1] :]
    decoded = re.compile(r"(hmm_)*(state|viterbi|p_state_\d+|.*_residual)")
    if not added or not all(decoded.fullmatch(name) for name in added):
        return False
    return len(pd.read_csv(path, usecols=added[:1])) == len(rows)


def _holds_checks(path: Path) -> bool:
    names = list(pd.read_csv(path, nrows=0))
    return set(names) >= _CHECK_COLUMNS and names[-1] == "fails"


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>Hidden Markov model of " in file.read(4096)


def _compared(folder: Path, chosen: pd.DataFrame) -> set[str]:
    """`comparison.csv` and the fits that it lists, if the `chosen` estimates are among them."""
    try:
        table = pd.read_csv(folder / "comparison.csv", dtype={"states": int})
        names = {f"fit-{states}.nc" for states in table["states"]}
        copy = stored_frames(folder / f"fit-{chosen['state'].max()}.nc")
    except (OSError, ValueError, KeyError):
        return set()
    if table.columns[-1] != "held_out_loss_se" or not copy["estimates"].equals(chosen):
        return set()
    found = {"comparison.csv"}
    for name in names:
        with contextlib.suppress(InputError):
            if stored_frames(folder / name)["rows"].equals(copy["rows"]):
                found.add(name)
    return {name for name in found if not (folder / name).is_symlink()}

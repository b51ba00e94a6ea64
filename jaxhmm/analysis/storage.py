"""A fit as one netCDF file that holds it whole."""

import contextlib
import dataclasses
import io
import json
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd

from jaxhmm.analysis.datatree import as_datatree, column_names, variables_in
from jaxhmm.analysis.fitted import Fitted, Settings
from jaxhmm.analysis.form import blank_model
from jaxhmm.analysis.frame_storage import packed, unpacked
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.terms import with_designs
from jaxhmm.errors import InputError
from jaxhmm.files.staging import recover
from jaxhmm.files.writing import write_whole
from jaxhmm.model.families.registry import name_of_users_family
from jaxhmm.model.hmm import BLOCKS
from jaxhmm.model.parameters import with_values
from jaxhmm.model.predictors.subject_offsets import Group, varying
from jaxhmm.model.transitions.stays import stays_named
from jaxhmm.posterior.draws import Drawn

FORMAT_VERSION = 3
FILE_NAME = "fit.nc"

_FAMILIES_OF_FORMAT_2 = ("categorical", "multinomial", "poisson", "gaussian")
_UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)


def is_saved_fit(path: Path) -> bool:
    """Whether a file is marked as a saved fit, of any version."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as stream, h5netcdf.File(stream, "r") as file:
            return "jaxhmm_fit_format" in file.attrs
    except PermissionError:
        raise
    except _UNREADABLE:
        return False


def save(fit: Fitted, path: Path) -> None:
    """Write a fit to a new file, an empty one, or one that holds another fit."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, such as {path / FILE_NAME}")
    is_empty = path.is_file() and path.stat().st_size == 0  # as a temporary file is
    if path.exists() and not is_empty and not is_saved_fit(path):
        raise InputError(f"{path} exists, and is not a saved fit. Choose another file")
    write_whole(path, as_bytes(fit))


def as_bytes(fit: Fitted) -> bytes:
    """The content of a fit's netCDF file."""
    import xarray

    data = fit.data
    tree = as_datatree(fit)
    described = {}
    own: dict[str, Any] = {"lengths": ("sequence", data.lengths), "steps": ("rows_row", data.steps)}
    optional = {
        "covariates": (("unit", "term"), data.covariates),
        "variables": (("step", "variable"), data.variables),
        "known": ("step", data.known),
        "intervals": ("step", data.intervals),
        "subject_of_sequence": ("sequence", data.subject_of_sequence),
        "covariance": (("entry", "other_entry"), fit.covariance),
    }
    own |= {name: x for name, x in optional.items() if x[1] is not None}
    frames = {"rows": data.rows, "estimates": fit.estimates, "subjects": fit.subjects}
    for name, frame in frames.items():
        if frame is not None:
            arrays, described[name] = packed(frame)
            own |= {f"{name}_{i}": (f"{name}_row", x) for i, x in enumerate(arrays)}
    record = {
        "versions": {name: version(name) for name in ("jaxhmm", "jax")},
        "settings": fit.settings._asdict(),
        "copies": fit.draws.copies,
        "log_likelihood": fit.log_likelihood,
        "notices": fit.notices,
        "columns": data.columns.as_json(),
        "names": data.names,
        "subject_names": data.subject_names,
        "remarks": data.remarks,
        "doubts": data.doubts,
        "frames": described,
    }
    own["record"] = ("byte", np.frombuffer(json.dumps(record, default=str).encode(), np.uint8))
    tree["jaxhmm"] = xarray.Dataset(own)
    tree.attrs["jaxhmm_fit_format"] = FORMAT_VERSION
    checked: dict[str, Any] = {"fletcher32": True, "zlib": True, "complevel": 1}
    encoding = {node.path: dict.fromkeys(node.data_vars, checked) for node in tree.subtree}
    if "log_likelihood" in tree:  # it is most of the file, and is not read back
        encoding["/log_likelihood"]["y"] = {"fletcher32": True, "dtype": "float32"}
    # Built in memory, because HDF5 does not recover from a full disk.
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    return content.getvalue()


def load(path: Path) -> Fitted:
    path = path / FILE_NAME if path.is_dir() else path
    if not path.exists():
        recover(path.parent)
    with _opened(path) as tree:
        return _restored(tree.load())


def stored_frames(path: Path) -> dict[str, pd.DataFrame]:
    """A saved fit's `rows`, `estimates` and any `subjects`. Its families need not be defined."""
    with _opened(path) as tree:
        own = {name: x.to_numpy() for name, x in tree["jaxhmm"].data_vars.items()}
        return _frames(own, json.loads(own["record"].tobytes()))


def _frames(own: dict[str, np.ndarray], record: dict[str, Any]) -> dict[str, pd.DataFrame]:
    return {
        name: unpacked([own[f"{name}_{i}"] for i in range(len(described))], described)
        for name, described in record["frames"].items()
    }


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import xarray

    if not path.is_file():
        raise InputError(f"{path}: no such saved fit")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as stream,  # given a name, HDF5 would need a file lock
            xarray.open_datatree(stream, engine="h5netcdf") as tree,
        ):
            if tree.attrs["jaxhmm_fit_format"] > FORMAT_VERSION:
                raise InputError("it was saved by a newer jaxhmm. Upgrade to open it")
            yield tree
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError:
        raise
    except _UNREADABLE:
        raise InputError(f"{path} is damaged, or is not a saved fit") from None


def _with_its_step(data: Dataset) -> Dataset:
    """Format 1 kept no time step, and told only in a remark that the rows were taken as steps."""
    is_uneven = any("is not evenly spaced" in remark for remark in data.remarks)
    columns = dataclasses.replace(data.columns, rows_as_steps=is_uneven)
    line = dataclasses.replace(data, columns=columns).timeline()
    return dataclasses.replace(data, columns=line.remembered(columns) if line else columns)


def _restored(tree: Any) -> Fitted:
    own, posterior, observed = (
        {name: x.to_numpy() for name, x in tree[group].data_vars.items()}
        for group in ("jaxhmm", "posterior", "observed_data")
    )
    record = json.loads(own["record"].tobytes())
    version = tree.attrs["jaxhmm_fit_format"]
    for outcome in record["columns"]["outcomes"] if version < 3 else ():
        if outcome["family"] not in _FAMILIES_OF_FORMAT_2:  # a built-in one may have its name now
            outcome["family"] = name_of_users_family(outcome["family"])
    columns = Columns.from_json(record["columns"])
    settings = Settings(**record["settings"])
    settings = settings._replace(shared=tuple(settings.shared), fix=tuple(settings.fix))
    frames = _frames(own, record)
    values = np.column_stack([observed[name] for name in column_names(columns)])
    layout = (own["lengths"], record["names"], frames["rows"], own["steps"])
    data = Dataset(columns, values, *layout, tuple(record["remarks"]), own.get("covariates"))
    if version == 1:
        data = _with_its_step(data)
    else:
        data = dataclasses.replace(data, doubts=tuple(record["doubts"]))
    if version < 3:
        data = with_designs(data)
    else:
        arrays: dict[str, Any] = {
            name: own.get(name)
            for name in ("variables", "known", "intervals", "subject_of_sequence")
        }
        data = dataclasses.replace(data, subject_names=record["subject_names"], **arrays)

    states = tree["posterior"].sizes["state"]
    stays = None
    if settings.stays is not None and settings.longest_stay is not None:
        stays = stays_named(settings.stays).blank(states, settings.longest_stay)
    blank = blank_model(data, states, settings.initial, record["copies"], stays)
    names = list(variables_in(blank, data))
    drawn = Drawn(with_values(blank, [posterior[name] for name in names]))
    if columns.by_subject:
        groups = []
        rows = posterior["transition"].shape[:3]
        for name in names[: len(varying(blank))]:
            terms = 1 + len(terms_of(columns.covariates, BLOCKS[name != "transition"]))
            parts = (("coefficients", (terms, 0)), ("covariance", (0, 0)))
            groups.append(
                Group(*(posterior.get(f"{name}_{x}", np.empty(rows + shape)) for x, shape in parts))
            )
        drawn = Drawn(
            drawn.draws,
            groups,
            with_values(blank, [tree["subjects"][name].to_numpy() for name in names]),
        )
    tables = (frames["estimates"], frames.get("subjects"))
    return Fitted(
        data,
        settings,
        drawn,
        *tables,
        record["log_likelihood"],
        tuple(record["notices"]),
        own.get("covariance"),
    )

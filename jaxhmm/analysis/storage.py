"""A fit as an xarray DataTree, and as one netCDF file that holds it whole."""

import contextlib
import dataclasses
import io
import json
import re
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5netcdf
import jax
import numpy as np
import pandas as pd

from jaxhmm.analysis.criteria import pointwise
from jaxhmm.analysis.fitted import Fitted, Settings
from jaxhmm.analysis.form import blank_model, design_of
from jaxhmm.analysis.frame_storage import packed, unpacked
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.terms import with_designs
from jaxhmm.errors import InputError
from jaxhmm.files.staging import recover
from jaxhmm.files.writing import write_whole
from jaxhmm.model.coordinates import terms_by_place
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.names import entries_by_array
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Slopes
from jaxhmm.model.predictors.subject_offsets import Group, varying
from jaxhmm.posterior.draws import Drawn

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 3
FILE_NAME = "fit.nc"

# For each array of a term: what it is called after its target, and its last axis.
_OF_TERMS = {
    "coefficients": ("effects", "{}_covariate"),
    "values": ("offsets", "subject"),
    "sd": ("between", ""),
}
_MOST_WORK = 2**29  # draws x steps x states squared, for the log_likelihood group by default
_UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)


def _plain_names(names: list[str]) -> list[str]:
    """Names that netCDF allows."""
    plain = [re.sub(r"\W+", "_", name).strip("_") or "outcome" for name in names]
    taken = [*plain, "step", "sequence"]
    return [x if taken.count(x) == 1 else f"{x}_{i}_" for i, x in enumerate(plain, 1)]


def _column_names(columns: Columns) -> list[str]:
    return _plain_names([name for outcome in columns.outcomes for name in outcome.columns])


def _variables(model: HMM, data: Dataset) -> dict[str, tuple[str, ...]]:
    """The name and the dimensions of each of the model's arrays, in their order."""
    names = _plain_names([outcome.name for outcome in data.outcomes])
    terms = terms_by_place(model)
    found: dict[str, tuple[str, ...]] = {}
    variables: dict[str, str] = {}
    for place, p in enumerate(parameters_of(model)):
        if place in terms and p.name != "effects":
            target = variables[terms[place].target]
            kind, last = _OF_TERMS[p.name.rpartition(".")[2]]
            axes: tuple[str, ...] = ("state", f"{target}_entry", last.format(target))
            found[f"{target}_{kind}"] = axes[: p.axes]
            continue
        entry = entries_by_array(model)[place][0]
        axes = ("state", "to", "covariate")
        if entry.outcome is not None:
            own = names[entry.outcome]
            is_whole = p.value.shape[-1] == len(data.outcomes[entry.outcome].categories)
            axes = ("state", f"{own}_{'category' if is_whole else 'cut'}", f"{own}_other_category")
        variables[p.name] = entry.variable(names)
        found[variables[p.name]] = axes[: p.axes]
    return found


def as_datatree(fit: Fitted, log_likelihood: bool | None = None) -> "xarray.DataTree":
    import xarray  # slow to import

    data = fit.data
    states = np.arange(1, fit.states + 1)
    draws, groups, subjects = fit.drawn
    variables = _variables(draws, data)
    moves, emits = ([name for _, name, _ in terms_of(data.columns.covariates, x)] for x in BLOCKS)
    labels: dict[str, Any] = {
        "state": states,
        "to": states,
        "subject": data.names if data.columns.by_subject else data.subject_names,
    }
    arrays = list(variables.values())
    for place, term in terms_by_place(draws).items():
        if isinstance(term, Slopes):
            labels[arrays[place][-1]] = list(design_of(term, data).names)
    labels |= {"transition_term": ["intercept", *moves], "emission_term": ["intercept", *emits]}
    for name, outcome in zip(
        _plain_names([x.name for x in data.outcomes]), data.outcomes, strict=True
    ):
        labels[f"{name}_category"] = labels[f"{name}_other_category"] = list(outcome.categories)

    def group_of(models: HMM, *leading: str, **more: Any) -> "xarray.Dataset":
        arrays = zip(variables.items(), jax.tree.leaves(models), strict=True)
        found = xarray.Dataset(
            {name: (("chain", "draw", *leading, *axes), x) for (name, axes), x in arrays} | more
        )
        sizes = {
            name: np.array(labels.get(str(name), range(size))) for name, size in found.sizes.items()
        }
        return found.assign_coords(sizes).assign_attrs(
            inference_library="jaxhmm", method=fit.settings.method
        )

    of_groups = {}
    for name, group in zip(variables, groups or [], strict=False):
        row = "state" if len(variables[name]) > 1 else "all_states"
        first = ("chain", "draw", row)
        terms = f"{BLOCKS[name != 'transition']}_term"
        if group.covariance.size:
            of_groups[f"{name}_coefficients"] = (
                (*first, terms, f"{name}_link"),
                group.coefficients,
            )
            of_groups[f"{name}_covariance"] = (
                (*first, f"{name}_link", f"{name}_other_link"),
                group.covariance,
            )
    observed = {
        name: ("step", x)
        for name, x in zip(_column_names(data.columns), data.values.T, strict=True)
    }
    tree = {"posterior": group_of(draws, **of_groups), "observed_data": xarray.Dataset(observed)}
    work = draws.transition[..., 0, 0].size * len(data.values) * draws.chain.tied.total**2
    if fit.is_bayesian and (work <= _MOST_WORK if log_likelihood is None else log_likelihood):
        terms, firsts = pointwise(fit)
        units = {"step": firsts, "sequence": ("step", data.sequence_of_step[firsts])}
        tree["log_likelihood"] = xarray.Dataset({"y": (("chain", "draw", "step"), terms)}, units)
    return xarray.DataTree.from_dict(
        tree | ({} if subjects is None else {"subjects": group_of(subjects, "subject")})
    )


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
        return _restored(tree)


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
    columns = Columns.from_json(record["columns"])
    settings = Settings(**record["settings"])
    settings = settings._replace(shared=tuple(settings.shared), fix=tuple(settings.fix))
    frames = _frames(own, record)
    values = np.column_stack([observed[name] for name in _column_names(columns)])
    layout = (own["lengths"], record["names"], frames["rows"], own["steps"])
    data = Dataset(columns, values, *layout, tuple(record["remarks"]), own.get("covariates"))
    version = tree.attrs["jaxhmm_fit_format"]
    if version == 1:
        data = _with_its_step(data)
    else:
        data = dataclasses.replace(data, doubts=tuple(record["doubts"]))
    if version < 3:
        data = with_designs(data)
    else:
        arrays: dict[str, Any] = {
            name: own.get(name) for name in ("variables", "known", "subject_of_sequence")
        }
        data = dataclasses.replace(data, subject_names=record["subject_names"], **arrays)

    states = posterior["transition"].shape[-1]
    blank = blank_model(data, states, settings.initial, record["copies"])
    names = list(_variables(blank, data))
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

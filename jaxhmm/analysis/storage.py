"""A fit as an xarray DataTree, and as one netCDF file that holds it whole."""

import io
import json
import re
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from jaxhmm.analysis.estimates import LABELS, labels
from jaxhmm.analysis.fitted import Fitted, Settings
from jaxhmm.batching import member
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.errors import InputError
from jaxhmm.model import HMM
from jaxhmm.output.files import write_whole
from jaxhmm.parameters import parameters_of, with_values
from jaxhmm.tables.columns import Columns
from jaxhmm.tables.dataset import Dataset

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1
FILE_NAME = "fit.nc"


def _plain_names(names: list[str]) -> list[str]:
    """Names that netCDF allows."""
    plain = [re.sub(r"\W+", "_", name).strip("_") or "outcome" for name in names]
    taken = [*plain, "step", "sequence"]
    return [x if taken.count(x) == 1 else f"{x}_{i}_" for i, x in enumerate(plain, 1)]


def _variables(model: HMM, data: Dataset) -> dict[str, tuple[str, ...]]:
    """The name and the dimensions of each of the model's arrays, in their order."""
    found: dict[str, tuple[str, ...]] = {"transition": ("state", "to")}
    names = _plain_names([outcome.name for outcome in data.outcomes])
    for name, family in zip(names, outcomes_of(model.emission), strict=True):
        for p in parameters_of(family):
            found[f"{name}_{p.name}"] = ("state", f"{name}_category")[: p.axes]
    return found | ({} if model.initial is None else {"initial": ("state",)})


def as_datatree(fit: Fitted) -> "xarray.DataTree":
    import xarray  # slow to import

    data, states = fit.data, np.arange(1, fit.states + 1)
    chains, draws = fit.draws.transition.shape[:2]
    coordinates = {
        "chain": np.arange(chains),
        "draw": np.arange(draws),
        "state": states,
        "to": states,
    }
    for name, outcome in zip(
        _plain_names([x.name for x in data.outcomes]), data.outcomes, strict=True
    ):
        if outcome.categories:
            coordinates[f"{name}_category"] = np.array(outcome.categories)
    arrays = zip(_variables(fit.draws, data).items(), jax.tree.leaves(fit.draws), strict=True)
    posterior = xarray.Dataset(
        {name: (("chain", "draw", *axes), x) for (name, axes), x in arrays},
        coordinates,
        {"inference_library": "jaxhmm", "method": fit.settings.method},
    )
    names = _plain_names([name for outcome in data.outcomes for name in outcome.columns])
    observed = xarray.Dataset(
        {name: ("step", x) for name, x in zip(names, data.values.T, strict=True)}
    )
    return xarray.DataTree.from_dict({"posterior": posterior, "observed_data": observed})


def _packed(rows: pd.DataFrame) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Arrays and descriptions for the index's levels and the columns."""
    levels = [rows.index.get_level_values(i).to_series() for i in range(rows.index.nlevels)]
    arrays, described = {}, []
    for i, column in enumerate([*levels, *(rows.iloc[:, i] for i in range(rows.shape[1]))]):
        about: dict[str, Any] = {
            "name": column.name,
            "index": i < len(levels),
            "dtype": str(column.dtype),
        }
        values = column.to_numpy()
        if not isinstance(column.dtype, np.dtype) or values.dtype.kind not in "biufmM":
            values, distinct = pd.factorize(column)
            if isinstance(column.dtype, pd.CategoricalDtype):
                values, distinct = column.cat.codes.to_numpy(), column.cat.categories
                about["ordered"] = bool(column.cat.ordered)
            about["values"] = [x.item() if isinstance(x, np.generic) else x for x in distinct]
        arrays[f"column_{i}"] = (
            "row",
            values.view(f"i{values.itemsize}") if values.dtype.kind in "bmM" else values,
        )
        described.append(about)
    return arrays, described


def _unpacked(group: Any, described: list[dict[str, Any]]) -> pd.DataFrame:
    columns = []
    for i, about in enumerate(described):
        values = group[f"column_{i}"].to_numpy()
        if "ordered" in about:
            column = pd.Series(pd.Categorical.from_codes(values, about["values"], about["ordered"]))
        elif "values" in about:
            column = (
                pd.Series([*about["values"], None], dtype=object)
                .take(values)
                .reset_index(drop=True)
            )
            if "interval" not in about["dtype"]:
                column = column.astype(about["dtype"])
        else:
            column = pd.Series(values.view(about["dtype"]))
        name = about["name"]
        columns.append(column.rename(tuple(name) if isinstance(name, list) else name))
    levels = [x for x, about in zip(columns, described, strict=True) if about["index"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    rest = columns[len(levels) :]
    return pd.concat(rest, axis=1).set_axis([x.name for x in rest], axis=1).set_axis(index)


def save(fit: Fitted, path: Path) -> None:
    import xarray

    data, tree = fit.data, as_datatree(fit)
    rows, described = _packed(data.rows)
    record = {
        "versions": {name: version(name) for name in ("jaxhmm", "jax")},
        "settings": fit.settings._asdict(),
        "copies": fit.draws.copies,
        "log_likelihood": fit.log_likelihood,
        "notices": fit.notices,
        "columns": data.columns.as_json(),
        "names": data.names,
        "remarks": data.remarks,
        "rows": described,
    }
    text = np.frombuffer(json.dumps(record, default=str).encode(), np.uint8)
    numbers = fit.estimates.drop(columns=LABELS)
    tree["estimates"] = xarray.Dataset(
        {name: ("entry", x.to_numpy()) for name, x in numbers.items()}
    )
    layout = {"lengths": ("sequence", data.lengths), "steps": ("row", data.steps)}
    tree["jaxhmm"] = xarray.Dataset({"record": ("byte", text)} | layout | rows)
    tree.attrs["jaxhmm_fit_format"] = FORMAT_VERSION
    checked = {"fletcher32": True, "zlib": True, "complevel": 1}
    encoding = {node.path: dict.fromkeys(node.data_vars, checked) for node in tree.subtree}
    # Built in memory, because HDF5 does not recover from a full disk.
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    write_whole(path, content.getvalue())


def load(path: Path) -> Fitted:
    import xarray

    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: no such saved fit")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            xarray.open_datatree(path, engine="h5netcdf") as tree,
        ):
            if tree.attrs["jaxhmm_fit_format"] > FORMAT_VERSION:
                raise InputError("it was saved by a newer jaxhmm. Upgrade to open it")
            return _restored(tree.load())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError):
        raise InputError(f"{path} is damaged, or is not a saved fit") from None


def _restored(tree: Any) -> Fitted:
    own, posterior = tree["jaxhmm"], tree["posterior"]
    record = json.loads(own["record"].to_numpy().tobytes())
    columns, settings = Columns.from_json(record["columns"]), Settings(**record["settings"])
    names = _plain_names([name for outcome in columns.outcomes for name in outcome.columns])
    data = Dataset(
        columns,
        np.column_stack([tree["observed_data"][name].to_numpy() for name in names]),
        own["lengths"].to_numpy(),
        record["names"],
        _unpacked(own, record["rows"]),
        own["steps"].to_numpy(),
        tuple(record["remarks"]),
    )
    blank = data.blank_model(posterior.sizes["state"], settings.initial, record["copies"])
    draws = with_values(blank, [posterior[name].to_numpy() for name in _variables(blank, data)])
    numbers = {name: x.to_numpy() for name, x in tree["estimates"].data_vars.items()}
    estimates = labels(member(draws, (0, 0)), data.outcomes).assign(**numbers)
    return Fitted(
        data, settings, draws, estimates, record["log_likelihood"], tuple(record["notices"])
    )

"""A data frame as plain arrays and JSON, so that it can be stored without pickle."""

import importlib.util
from typing import Any

import numpy as np
import pandas as pd


def _scalar(x: Any) -> Any:
    """Anything that JSON does not have is kept as its text."""
    x = x.item() if isinstance(x, np.generic) else x
    return x if isinstance(x, bool | int | float | str) else str(x)


def _hashable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if column.dtype != object:
        return column
    # `map` would infer a type, and turn whole numbers into floats if a cell is missing.
    cells = pd.Series([_scalar(cell) for cell in column], dtype=object)
    return cells.where(column.notna().to_numpy(), None)


def _typed(cells: "pd.Series[Any]", dtype: str) -> "pd.Series[Any]":
    """Cells from JSON under their stored type, or as they are if this pandas lacks that type."""
    if dtype.startswith(("interval", "complex")):
        return cells
    if dtype.endswith("[pyarrow]") and importlib.util.find_spec("pyarrow") is None:
        return cells
    try:
        wanted = pd.api.types.pandas_dtype(dtype)
        if wanted.kind == "U" and isinstance(wanted, np.dtype):
            return cells  # before pandas 3, "str" is NumPy's text, which has no missing value
        return cells.astype(wanted)
    except (TypeError, ValueError, ImportError, NotImplementedError):
        if dtype.startswith("datetime64"):  # its time zone has a name that is not known here
            return pd.to_datetime(cells, format="ISO8601", utc=True)
        return cells


def packed(frame: pd.DataFrame) -> tuple[list[np.ndarray], list[dict[str, Any]]]:
    """An array and a description for each of the index's levels, and for each column."""
    levels = [frame.index.get_level_values(i).to_series() for i in range(frame.index.nlevels)]
    arrays = []
    described = []
    for i, column in enumerate([*levels, *(frame.iloc[:, i] for i in range(frame.shape[1]))]):
        about: dict[str, Any] = {
            "name": column.name,
            "index": i < len(levels),
            "dtype": str(column.dtype),
        }
        values = column.to_numpy()
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = column.cat.codes.to_numpy()
            about["ordered"] = bool(column.cat.ordered)
            about["values"] = list(map(_scalar, column.cat.categories))
        elif not isinstance(column.dtype, np.dtype) or values.dtype.kind not in "biufmM":
            values, distinct = pd.factorize(_hashable(column))
            about["values"] = list(map(_scalar, distinct))
        arrays.append(values.view(f"i{values.itemsize}") if values.dtype.kind in "bmM" else values)
        described.append(about)
    return arrays, described


def unpacked(arrays: list[np.ndarray], described: list[dict[str, Any]]) -> pd.DataFrame:
    columns = []
    for values, about in zip(arrays, described, strict=True):
        if "values" not in about:
            column = pd.Series(values.view(about["dtype"]))
        else:
            column = (
                pd.Series([*about["values"], None], dtype=object)
                .take(values)
                .reset_index(drop=True)
            )
            if "ordered" in about:
                column = column.astype(
                    pd.CategoricalDtype(list(dict.fromkeys(about["values"])), about["ordered"])
                )
            else:
                column = _typed(column, about["dtype"])
        name = about["name"]
        columns.append(column.rename(tuple(name) if isinstance(name, list) else name))
    levels = [x for x, about in zip(columns, described, strict=True) if about["index"]]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
    rest = columns[len(levels) :]
    return pd.concat(rest, axis=1).set_axis([x.name for x in rest], axis=1).set_axis(index)

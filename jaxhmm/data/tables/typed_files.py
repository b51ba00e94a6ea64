"""Reading Parquet, Feather, Stata and SPSS files, whose columns have types, with pandas."""

import importlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.data.tables.frames import in_plain_types
from jaxhmm.data.tables.limits import check_cells, check_unpacked, refusing_damage
from jaxhmm.data.tables.table import Table
from jaxhmm.data.tables.value_labels import ValueLabels, with_labels
from jaxhmm.errors import InputError


def _parquet(path: Path) -> tuple[pd.DataFrame, ValueLabels]:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    check_cells(metadata.num_rows * metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_unpacked(sum(group.total_byte_size for group in groups))
    return pd.read_parquet(path, engine="pyarrow"), {}


def _feather(path: Path) -> tuple[pd.DataFrame, ValueLabels]:
    import pyarrow.dataset

    stored = pyarrow.dataset.dataset(path, format="feather")
    check_cells(stored.count_rows() * len(stored.schema))
    return pd.read_feather(path), {}


def _stata(path: Path) -> tuple[pd.DataFrame, ValueLabels]:
    # pandas' own labelling loses the codes, and fails if two share a label. Only its private
    # attributes tell the number of rows, and which set of labels belongs to which column.
    reader: Any = pd.read_stata(path, convert_categoricals=False, iterator=True)
    with reader:
        names = list(reader.variable_labels())
        check_cells(reader._nobs * len(names))
        label_sets = dict(zip(names, reader._lbllist, strict=True))
        frame = reader.read()
        labels = reader.value_labels()
        if len(frame) < reader._nobs or _lacks_closing_tag(path):
            raise EOFError("it is cut short")
    return frame, {name: labels[key] for name, key in label_sets.items() if key in labels}


def _lacks_closing_tag(path: Path) -> bool:
    """The value labels come last, so pandas reads a file that has lost some of them."""
    with path.open("rb") as file:
        is_tagged = file.read(11) == b"<stata_dta>"
        file.seek(-32, os.SEEK_END)
        return is_tagged and b"</stata_dta>" not in file.read()


def _spss(path: Path) -> tuple[pd.DataFrame, ValueLabels]:
    import pyreadstat

    _, metadata = pyreadstat.read_sav(str(path), metadataonly=True)
    check_cells((metadata.number_rows or 0) * (metadata.number_columns or 0))
    # The values that the file declares as missing arrive as NaN.
    return pd.read_spss(path, convert_categoricals=False), metadata.variable_value_labels


class Kind(NamedTuple):
    name: str
    read: Callable[[Path], tuple[pd.DataFrame, ValueLabels]]
    engine: str = "pandas"  # the package that reads it
    extra: str = ""  # that installs the engine


_PARQUET = Kind("a Parquet file", _parquet, "pyarrow", "parquet")
_FEATHER = Kind("a Feather file", _feather, "pyarrow", "feather")
_SPSS = Kind("an SPSS file", _spss, "pyreadstat", "spss")
KINDS = {
    ".parquet": _PARQUET,
    ".pq": _PARQUET,
    ".feather": _FEATHER,
    ".arrow": _FEATHER,
    ".dta": Kind("a Stata file", _stata),
    ".sav": _SPSS,
    ".zsav": _SPSS,
}


def read_typed(path: Path, kind: Kind, skip_empty_rows: bool) -> Table:
    """The table as its CSV file would give it. Its rows are numbered from 1."""
    try:
        importlib.import_module(kind.engine)
    except ImportError:
        raise InputError(
            f"reading {kind.name} needs {kind.engine}. Install it with "
            f'pip install ".[{kind.extra}]" in jaxhmm\'s folder, or save the table as .csv'
        ) from None
    path.open("rb").close()  # a lack of permission is not damage
    with refusing_damage(kind.name), warnings.catch_warnings(action="ignore"):
        frame, labels = kind.read(path)
    check_cells(frame.size)
    frame.attrs = {}  # pandas would copy SPSS's metadata at every step
    stored = [name for name in frame.index.names if name is not None and name not in frame]
    frame = in_plain_types(frame.reset_index(stored) if stored else frame)
    for i in range(frame.shape[1]):
        frame.isetitem(i, _as_written(frame.iloc[:, i]).array)
    rows = np.arange(1, len(frame) + 1)
    if skip_empty_rows:
        is_filled = ~(frame.isna() | frame.isin([""])).all(axis=1).to_numpy()
        frame = frame[is_filled]
        rows = rows[is_filled]
    if frame.empty:
        raise InputError("the table is empty")
    return with_labels(Table(frame, rows), labels)


def _as_written(column: pd.Series) -> pd.Series:
    """The values that were meant, whatever type they were stored in."""
    if column.dtype == object:
        return column.map(_scalar, na_action="ignore")
    if column.dtype.kind != "f":
        return column
    values = column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan)  # type: ignore[union-attr]
    if values.dtype == np.float32:
        # By way of the shortest decimals, so that 0.1 does not become 0.10000000149.
        distinct, index = np.unique(values, return_inverse=True)
        is_whole = distinct == np.round(distinct)
        values = np.where(is_whole, distinct, distinct.astype(str).astype(float))[index]
    # SPSS stores every number as a float, ids too.
    if ((values == np.round(values)) & (abs(values) < 2**53)).all():
        return pd.Series(values.astype(np.int64))
    return pd.Series(values)


def _scalar(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell) if isinstance(cell, np.ndarray | list | dict) else cell

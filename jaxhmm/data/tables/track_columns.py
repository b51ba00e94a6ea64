"""Adding the columns step and angle to a table with coordinates."""

import dataclasses

import numpy as np

from jaxhmm.data.tables.arranging import from_long
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.numbers import as_numbers
from jaxhmm.data.tables.table import Cells, Table, find_column, matches
from jaxhmm.data.tables.tracks import DERIVED, Track
from jaxhmm.errors import InputError


def with_track(table: Table, columns: Columns, track: Track) -> tuple[Table, dict[int, np.ndarray]]:
    """The table with the derived columns, and the [row] numbers of the track's four by place."""
    x, y = (_coordinate(table.cells(name), columns) for name in (track.x, track.y))
    if track.in_degrees:
        for name, values, limit, what in (
            (track.x, x, 360, "longitude"),
            (track.y, y, 90, "latitude"),
        ):
            if (wrong := np.abs(values) > limit).any():
                table.cells(name).refuse(
                    wrong,
                    f"but a {what} is from -{limit} to {limit} degrees. The longitude comes first",
                )
    positions = from_long(table, columns, np.column_stack([x, y]))
    derived = track.steps_and_angles(positions.values, positions.lengths)[positions.steps]

    frame = table.frame.copy(deep=False)
    numbers = {find_column(track.x, table.header): x, find_column(track.y, table.header): y}
    for name, values in zip(DERIVED, derived.T, strict=True):
        if matches(name, table.header):
            _check_same(table.cells(name), values, columns)
            place = find_column(name, table.header)
            frame.isetitem(place, values)
        else:
            place = frame.shape[1]
            frame[name] = values
        numbers[place] = values
    unit = "kilometres" if track.in_degrees else "their unit"
    remark = f"From {track.x} and {track.y} come step, in {unit}, and angle, in radians."
    return dataclasses.replace(table, frame=frame, remarks=(*table.remarks, remark)), numbers


def _coordinate(cells: Cells, columns: Columns) -> np.ndarray:
    values = as_numbers(cells, columns.missing, columns.decimal)
    if np.isinf(values).any():
        cells.refuse(np.isinf(values), "but a coordinate must be finite")
    return values


def _check_same(cells: Cells, derived: np.ndarray, columns: Columns) -> None:
    """The table may have the column already, as a decoded one does, if nothing is lost."""
    advice = f"Rename that column, or leave out --track to use {cells.name} as it is"
    try:
        own = as_numbers(cells, columns.missing, columns.decimal)
    except InputError:
        raise InputError(f"--track makes {cells.name}, which the table has. {advice}") from None
    if (differs := ~np.isclose(own, derived, 1e-6, 1e-6, equal_nan=True)).any():
        value = derived[differs.argmax()]
        shown = "no value" if np.isnan(value) else f"{value:.7g}"
        cells.refuse(differs, f"but --track gives {shown} there. {advice}")

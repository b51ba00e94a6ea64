"""Steps and turning angles from coordinates."""

import numpy as np
import pandas as pd
import pytest

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read, read_covariates
from jaxhmm.data.tables.tracks import Track
from jaxhmm.errors import InputError
from tests.support import OUTSIDE_DATA, needs_outside_data

NAN = np.nan
PI = np.pi
OUTCOMES = ["step:gaussian", "angle:gaussian"]


def from_points(points, track="x,y", **columns):
    table = pd.DataFrame(points, columns=["x", "y"]).assign(**columns)
    options = {name: name for name in ("sequence", "time") if name in columns}
    return read(table, Columns.parse(OUTCOMES, track=track, **options))


def test_a_step_leads_to_the_next_row_and_a_left_turn_is_positive():
    points = [(0, 0), (2, 0), (2, 1), (5, 1), (1, 1), (1, 1), (1, 0), (2, 0)]
    data = from_points(points)
    np.testing.assert_allclose(data.values[:, 0], [2, 1, 3, 4, 0, 1, 1, NAN])
    np.testing.assert_allclose(data.values[:, 1], [NAN, PI / 2, -PI / 2, PI, NAN, NAN, PI / 2, NAN])
    np.testing.assert_array_equal(data.rows[["step", "angle"]], data.values)
    np.testing.assert_array_equal(data.positions(data.columns.track), points)


def test_nothing_is_derived_across_gaps_sequences_or_missing_positions():
    points = [(i, 0) for i in range(9)] + [(NAN, 0), (10, 0)]
    order = {"sequence": [1] * 6 + [2] * 5, "time": [3, 2, 1, 5, 6, 7, 1, 2, 3, 4, 5]}
    data = from_points(points, **order)
    assert np.flatnonzero(~np.isnan(data.values[:, 0])).tolist() == [0, 1, 4, 5, 7, 8]
    assert np.flatnonzero(~np.isnan(data.values[:, 1])).tolist() == [1, 5, 8]
    np.testing.assert_array_equal(data.positions(data.columns.track)[:5, 0], [2, 1, 0, NAN, 3])


def test_degrees_give_great_circles():
    # East along the equator and over the date line, north to 45 degrees, and then back south.
    data = from_points([(179.5, 0), (-179.5, 0), (-179.5, 45), (180.5, 44)], "x,y:degrees")
    np.testing.assert_allclose(data.values[:3, 0], 111.195 * np.array([1, 45, 1]), rtol=1e-5)
    np.testing.assert_allclose(data.values[1:3, 1], [PI / 2, PI])
    # One great circle has no turn, although its bearing changes.
    straight = from_points([(0, 0), (90, 45), (180, 0)], ("x", "y:degrees"))
    assert straight.values[1, 1] == pytest.approx(0, abs=1e-12)
    with pytest.raises(InputError, match="y is '120' at row 1, but a latitude"):
        from_points([(0, 0), (10, 120)], "x,y:degrees")


def test_a_tables_own_column_is_not_replaced():
    points = [(0, 0), (3, 4), (3, 5)]
    assert list(from_points(points, step=[5, 1, NAN]).rows) == ["x", "y", "step", "angle"]
    with pytest.raises(InputError, match="step is '2' at row 1, but --track gives 1 there"):
        from_points(points, step=[5, 2, 3])
    with pytest.raises(InputError, match="--track takes two columns"):
        from_points(points, "x")


def test_a_derived_column_can_be_lagged_and_new_data_may_lack_the_coordinates(tmp_path):
    table = pd.DataFrame({"x": [0, 1, 3, 7, 8], "y": 0})
    data = read(
        table, Columns.parse("angle:gaussian", track="x,y", formula="transition ~ lag(step)")
    )
    np.testing.assert_array_equal(data.variables[:, 0], [1, 2, 4, 1, NAN])
    columns = Columns.from_json(data.columns.as_json()).anew()
    data.rows[["step", "angle"]].assign(n=1).to_csv(tmp_path / "new.csv", index=False)
    new = read(tmp_path / "new.csv", columns)
    np.testing.assert_array_equal(new.covariates, data.covariates)
    (tmp_path / "steps.csv").write_text("n\n1\n2\n")
    assert np.isnan(read_covariates(tmp_path / "steps.csv", columns.anew(time="t")).variables).all()


@needs_outside_data
def test_the_elk_have_the_steps_and_angles_of_movehmm():
    elk = pd.read_csv(OUTSIDE_DATA / "data" / "elk.csv")
    columns = Columns.parse(OUTCOMES, sequence="id", time="t", track="x,y")
    data = read(elk.drop(columns=["step", "angle"]), columns)
    np.testing.assert_allclose(data.rows[["step", "angle"]], elk[["step", "angle"]], atol=1e-9)


def test_names_of_degrees_are_not_taken_for_a_plane_unless_that_is_said():
    with pytest.raises(InputError, match="look like degrees"):
        Track.parse("location-long,location-lat")
    assert Track.parse("Lon,Lat:plane") == Track("Lon", "Lat")
    assert not Track.parse("along,lateral").in_degrees

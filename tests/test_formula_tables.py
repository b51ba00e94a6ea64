"""Formulas, subjects and known states, from a table."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.encoding import encode
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.reading import read, read_covariates
from jaxhmm.data.tables.targets import target_named
from jaxhmm.data.tables.terms import with_designs
from jaxhmm.errors import InputError

NAN = np.nan
# Sequence 1 has no row at time 3, which is step 2.
TABLE = pd.DataFrame(
    {
        "id": [1, 1, 1, 1, 2, 2, 2, 3, 3, 3],
        "t": [1, 2, 4, 5, 1, 2, 3, 1, 2, 3],
        "y": [0.5, 1.5, 2.5, 0.0, 4.0, NAN, 1.0, 3.0, 2.0, 6.0],
        "c": list("ababbaabba"),
        "x": [1.0, 2, 4, 8, 3, 5, 7, 9, 6, 2],
        "g": list("uvuvuvuuvu"),
        "who": list("bbbbaaabbb"),
        "age": [20, 20, 20, 20, 30, 30, 30, 50, 50, 50],
        "state": [1, NAN, 2, NAN, NAN, NAN, 3, NAN, NAN, 1],
    }
)


def from_table(formula=None, table=TABLE, subjects=None, outcome="y:gaussian", **options):
    options = {"sequence": "id", "time": "t"} | options
    return read(table, Columns.parse(outcome, formula=formula, **options), subjects)


def raw(data):
    """The covariates in the user's units."""
    designs = data.columns.designs
    centre = np.concatenate([x.centre for x in designs])
    return data.covariates * np.concatenate([x.scale for x in designs]) + centre


def stored(columns):
    return Columns.from_json(json.loads(json.dumps(columns.as_json())))


def test_targets_are_named_as_python_reaches_them():
    one = [Outcome("rt", "gaussian")]
    several = [Outcome("corr"), Outcome("rt.log", "gaussian")]
    assert target_named("Transition", one) == "transition"
    assert target_named("rt", one) == "emission.mean"
    assert target_named("RT.SD", one) == "emission.sd"
    assert target_named("corr", several) == "emission.outcomes[0].probs"
    assert target_named("rt.log", several) == "emission.outcomes[1].mean"
    assert target_named("rt.log.sd", several) == "emission.outcomes[1].sd"
    with pytest.raises(InputError, match="did you mean mean"):
        target_named("rt.maen", one)
    with pytest.raises(InputError, match="did you mean transition"):
        target_named("transitions", one)


def test_a_plain_covariate_is_a_formula_on_the_transitions():
    plain = from_table(covariate=["x", "g"])
    typed = from_table(["transition ~ x", "transition ~ g"])
    acting = np.array([2.0, 4, 4, 8, 5, 7, 6, 2])  # the gap takes the row that ends it
    expected = (acting - acting.mean()) / acting.std()
    np.testing.assert_array_equal(np.delete(plain.covariates[:, 0], plain.starts), expected)
    np.testing.assert_array_equal(plain.covariates, typed.covariates)
    assert not plain.covariates[plain.starts].any()
    assert [x.columns.designs[0].is_implied for x in (plain, typed)] == [True, False]


def test_designs_stand_side_by_side_with_the_transitions_first():
    outcome = ["y:gaussian", "c"]
    data = from_table(["y.sd ~ g", "initial ~ age"], outcome=outcome, covariate=["x:emission", "t"])
    assert [(x.target, *x.names) for x in data.columns.designs] == [
        ("transition", "t"),
        ("initial", "age"),
        ("emission.outcomes[0].mean", "x"),
        ("emission.outcomes[0].sd", "g = v"),
        ("emission.outcomes[1].probs", "x"),
    ]
    assert data.blank_model(2, "estimated", None).effects.shape == (2, 2, 1)
    assert data.columns.designs[1].centre == pytest.approx([100 / 3])
    assert np.flatnonzero(data.covariates[:, 1]).tolist() == data.starts.tolist()
    assert from_table("y ~ 1").columns.designs == ()


def test_lags_go_by_time_within_a_sequence():
    data = from_table(
        "y ~ lag(y) + lag(x)", TABLE.sample(frac=1, random_state=0), outcome=["y:gaussian", "c"]
    )
    kept = ~np.isnan(data.values[:, 0])
    assert np.flatnonzero(kept).tolist() == [1, 4, 9, 10]
    np.testing.assert_allclose(raw(data)[kept], [[0.5, 1], [2.5, 4], [3, 9], [2, 6]])
    np.testing.assert_array_equal(
        data.variables[:5].T, [[0.5, 1.5, NAN, 2.5, 0], [1, 2, NAN, 4, 8]]
    )
    assert np.isnan(data.values[:, 1]).sum() == 1  # the other outcome lacks only the gap
    assert "y counts as missing at 5 steps" in data.remarks[-1]


def test_a_move_without_its_lag_takes_the_reference_point():
    data = from_table("transition ~ lag(y) + lag(x)")
    assert np.flatnonzero(data.covariates.any(1)).tolist() == [1, 2, 4, 6, 9, 10]
    assert "reference point is used for 2 moves" in data.remarks[-1]
    np.testing.assert_allclose(raw(from_table("transition ~ lag(x)"))[1:5, 0], [1, 2, 4, 4])
    assert from_table("transition ~ lag(c)", outcome="c").columns.designs[0].names == (
        "lag(c) = b",
    )


def test_an_empty_cell_is_refused_only_where_a_move_or_a_start_needs_it():
    table = TABLE.assign(x=TABLE["x"].mask(TABLE.index == 4))  # a first step
    from_table("transition ~ x", table)
    assert np.isnan(from_table("y ~ x", table).values[5, 0])
    for formula in ("initial ~ x", "transition ~ lag(x)"):
        with pytest.raises(InputError, match="x is empty at row 4"):
            from_table(formula, table)


def test_new_data_are_encoded_as_the_fitted_ones():
    data = from_table(["transition ~ g + lag(y)", "y ~ bs(x)"])
    columns = stored(data.columns)
    assert columns == data.columns
    part = read(TABLE[TABLE["id"] == 3], columns.anew())
    np.testing.assert_array_equal(part.covariates, data.covariates[-3:])
    again = encode(columns, data.variables, data.lengths)
    np.testing.assert_array_equal(again.covariates, data.covariates)
    beyond = read(TABLE.replace({"x": {9: 12}}), columns.anew())
    assert (
        "held at the nearer end for 1 step outside that range, first at row 7" in beyond.doubts[0]
    )
    with pytest.raises(InputError, match="g is 'w' at row 1, which is not one of its categories"):
        read(TABLE.replace({"g": {"v": "w"}}), columns.anew())


@pytest.mark.parametrize("kept", [["x"], ["id", "t", "x", "who"]])
def test_covariates_are_read_without_outcomes(kept, tmp_path):
    data = from_table("y ~ x + lag(y) + (1 | who)", known="state")
    TABLE[kept].to_csv(tmp_path / "new.csv", index=False)
    new = read_covariates(tmp_path / "new.csv", data.columns.anew())
    assert new.lengths.tolist() == ([5, 3, 3] if "id" in kept else [10])
    assert new.subject_names == (["a", "b"] if "who" in kept else ["new subject 1"])
    np.testing.assert_array_equal(new.variables[new.steps, 0], TABLE["x"])
    assert np.isnan(new.values).all()
    assert np.isnan(new.variables[:, 1]).all()


def test_a_subject_may_have_several_sequences():
    people = pd.DataFrame({"who": ["c", "b", "a"], "height": [NAN, 180, 160]})
    data = from_table("y ~ height + (1 | who)", subjects=people)
    assert (data.subject_names, data.subject_of_sequence.tolist()) == (["a", "b"], [1, 0, 1])
    expected = np.repeat([1, 0, 1], [5, 3, 3])
    np.testing.assert_array_equal(data.sequences().covariates.T, [expected, expected])
    assert data.blank_model(2, "estimated", None).effects is None
    alone = from_table("transition ~ (1 | id)")
    assert alone.sequences().covariates.shape == (11, 1)
    new = read(TABLE[7:].rename(columns={"id": "n"}), alone.columns.anew(sequence="n"))
    assert new.subject_names == [3]


def test_multilevel_is_short_for_formulas_where_it_must_be():
    assert from_table(multilevel=True, covariate="age").columns.by_subject
    once = TABLE.assign(age=TABLE["age"].where(TABLE["t"] == 2))
    data = from_table(None, once, multilevel=True, covariate=["age:transition", "x:emission"])
    assert [x.text for x in data.columns.designs] == [
        "transition ~ age + (1 | id)",
        "y.mean ~ x + (1 | id)",
        "y.sd ~ x + (1 | id)",
    ]
    assert "more than one value of x within a subject" in data.remarks[-1]
    np.testing.assert_allclose(raw(data)[[1, 7, 10], 0], [20, 30, 50])
    assert not from_table(multilevel=True, known="state").columns.by_subject
    keyed = from_table("y ~ x", multilevel=True, sequence=["who", "id"])
    assert keyed.subject_names == ["a/2", "b/1", "b/3"]
    assert [x.is_implied for x in keyed.columns.designs] == [True, False, True]


def test_a_wide_table_takes_formulas():
    table = pd.DataFrame({"x": [1, 2, 4], "t1": [1, 2, 3], "t2": [3, 1, 2], "t3": [0, 5, 1]})
    data = read(
        table, Columns.parse(None, wide="t1:t3:poisson", formula="outcome ~ x + lag(outcome)")
    )
    np.testing.assert_allclose(raw(data)[4:6], [[2, 2], [2, 1]])


def test_an_older_fit_gets_its_designs_and_its_variables():
    data = from_table(covariate=["x", "g"])
    new_fields = ("formulas", "designs", "subject", "is_multilevel", "known", "track", "is_new")
    old = {name: x for name, x in data.columns.as_json().items() if name not in new_fields}
    old["covariates"] = [x | {"acts_on": ["transition", "emission"]} for x in old["covariates"]]
    migrated = with_designs(
        dataclasses.replace(data, columns=Columns.from_json(old), variables=None)
    )
    assert migrated.columns == data.columns
    again = encode(migrated.columns, migrated.variables, data.lengths)
    np.testing.assert_allclose(again.covariates, data.covariates)
    by_subject = from_table(multilevel=True, covariate="age")
    assert with_designs(by_subject) is by_subject


def test_a_stored_design_must_suit_its_fit():
    record = from_table("y ~ x").columns.as_json()
    for change in ({"text": "y ~ other"}, {"target": "emission.rate"}):
        with pytest.raises(InputError, match="not those of this fit"):
            Columns.from_json(record | {"designs": [record["designs"][0] | change]})


def test_known_states_count_from_one_in_the_table():
    data = from_table(known="state")
    assert data.known.tolist() == [0, -1, -1, 1, -1, -1, -1, 2, -1, -1, 0]
    np.testing.assert_array_equal(data.padded().states[:11], data.known)
    assert read(TABLE.drop(columns="state"), data.columns.anew()).known is None
    for wrong in (0, 1.5, -1, "rest"):
        table = TABLE.assign(state=TABLE["state"].astype(object).replace(3, wrong))
        with pytest.raises(InputError, match="at row 6, but a known state is a whole number"):
            from_table(None, table, known="state")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ y"}, r"y is an outcome.*lag\(y\)"),
        ({"formula": "initial ~ lag(x)"}, "nothing comes before a first step"),
        ({"formula": "y ~ agee"}, "did you mean age"),
        ({"formula": "y ~ log(lag(y, 2) - 1.5)"}, "not finite where y is 0.5 at row 0"),
        ({"formula": "y ~ lag(x, 9)"}, "no step at which"),
        ({"formula": "y ~ C(lag(y))"}, "modelled as a number"),
        ({"formula": ["y ~ C(age)", "transition ~ age"]}, r"both C\(age\) and age"),
        ({"formula": "y ~ x + I(X**2)"}, "x and X are the same column"),
        ({"formula": "initial ~ t"}, "t is constant"),
        ({"formula": "y ~ (1 | g)"}, "'v' at row 1, and u at row 0, but a sequence has one"),
        ({"formula": ["y ~ (1 | id)", "y.sd ~ (1 | who)"]}, "one column of subjects"),
        ({"formula": "y ~ (1 | who)", "multilevel": True}, "Leave out --multilevel"),
        ({"formula": 3}, "formula takes a text"),
        ({"known": "states"}, "did you mean state"),
        ({"known": "y"}, "y is used twice"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        from_table(**options)

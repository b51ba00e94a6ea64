"""The formula language: its terms, its columns, and what it refuses."""

import contextlib
import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from jaxhmm.errors import InputError
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.formulas.parsing import added, parse_formula

RNG = np.random.default_rng(0)
STEPS = 200
LEVELS = {"g": ("a", "b", "c"), "h": ("u", "v"), "k": (1, 2, 4)}
DATA = {
    "x": RNG.uniform(1, 5, STEPS),
    "z": RNG.normal(size=STEPS),
    "hour": RNG.integers(0, 24, STEPS).astype(float),
    **{name: RNG.integers(0, len(x), STEPS).astype(float) for name, x in LEVELS.items()},
}
DATA |= dict.fromkeys(["dose (mg)", "body.mass", "lambda", "a`b"], DATA["x"])
REFERENCE = {name: 0 if name in LEVELS else x.mean() for name, x in DATA.items()}
X = DATA["x"]
Z = DATA["z"]


def get(name, lag):
    return pd.Series(DATA[name]).shift(lag).to_numpy()


def unscaled(terms):
    return Design.unscaled(f"transition ~ {terms}", "transition", get, LEVELS)


def fitted(terms):
    design = unscaled(terms)
    raw = design.matrix(get)
    return design.standardised(raw[~np.isnan(raw).any(1)], REFERENCE)


@pytest.mark.parametrize(
    "terms",
    [
        "x + g",
        "x:z + log(x) + I(x**2) + exp(-z / 2)",
        "g*h",
        "g:h",
        "x:g",
        "x + x:g",
        "g + g:h",
        "x*g*h",
        "g:h:C(k)",
        "x:g:h + h",
        "g/x",
        "(x + z + g)**2 - x:z",
        "bs(x)",
        "bs(x, df=6)",
        "bs(hour, df=5, degree=1)",
        "bs(log(x), df=4, degree=2):h + h",
    ],
)
def test_columns_are_those_of_formulaic(terms):
    frame = pd.DataFrame(DATA)
    for name, labels in LEVELS.items():
        frame[name] = np.array(labels)[frame[name].astype(int)]
    expected = model_matrix(terms, frame).to_numpy(float)[:, 1:]
    np.testing.assert_allclose(unscaled(terms).matrix(get), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("terms", "name", "expected"),
    [
        ("lag(x, 2)", "lag(x, 2)", get("x", 2)),
        ("log(lag( x ))", "log(lag(x))", np.log(get("x", 1))),
        ("lag(z * lag(x), k=2)", "lag(z * lag(x), k=2)", get("z", 2) * get("x", 3)),
        ("I(-x^2+1)", "I(-x**2 + 1)", 1 - X**2),
        ("I(lag(z) > 0)", "I(lag(z) > 0)", np.sign(get("z", 1)) / 2 + 0.5),
        ("I(g != 'b')", 'I(g != "b")', DATA["g"] != 1),
        ("I(k)", "I(k)", 2 ** DATA["k"]),
        ("lag(C(h))", "lag(h) = v", get("h", 1)),
        ("x + x:lag(h)", "x:lag(h) = v", X * get("h", 1)),
        ("cyclic(hour, 24)", "cyclic(hour, 24)[cos]", np.cos(DATA["hour"] * np.pi / 12)),
        ("pmax(z, 0)", "pmax(z, 0)", np.maximum(Z, 0)),
        ("sqrt(`dose (mg)`)", "sqrt(dose (mg))", np.sqrt(X)),
        ("log1p(body.mass):lambda", "log1p(body.mass):lambda", np.log1p(X) * X),
        ("`a``b`", "a`b", X),
    ],
)
def test_a_term_has_its_name_and_its_value(terms, name, expected):
    design = unscaled(terms)
    assert design.names[-1] == name
    np.testing.assert_allclose(design.matrix(get)[:, -1], expected, atol=1e-12)


def test_shared_terms_offsets_and_added_formulas():
    design = unscaled("shared(x*h) + lag(z) + (1 | id)")
    assert design.names == ("x", "h = v", "lag(z)", "x:h = v")
    assert design.shared == (True, True, False, True)
    assert design.variables == (("x", 0), ("h", 0), ("z", 1))
    assert design.has_offsets
    assert unscaled("(1|id)").matrix(get, steps=7).shape == (7, 0)
    assert parse_formula("y ~ 1").terms == ()
    both = parse_formula(added(["y ~ x + lag(x, 1)", "y ~ x*z - x + lag(x)"]))
    assert [term.label for term in both.terms] == ["x", "lag(x, 1)", "z", "x:z"]


def test_a_square_follows_its_column_at_the_reference_point():
    design = fitted("x + I(x**2) + lag(x) + g + I(3 * (z > 0))")
    np.testing.assert_allclose(design.centre[:5], [X.mean(), X.mean() ** 2, X.mean(), 0, 0])
    np.testing.assert_allclose(
        design.scale, [X[1:].std(), (X[1:] ** 2).std(), X[:-1].std(), 1, 1, 3]
    )
    assert not design.matrix(lambda name, lag: np.array([float(REFERENCE[name])])).any()


def test_a_design_survives_json_and_tracing():
    design = fitted("bs(lag(x), df=5) + g*z + cyclic(hour, 24) + I(k) + I(h == 'v')")
    again = Design.from_json(json.loads(json.dumps(design.as_json())))
    assert {again} == {design}

    @jax.jit
    def traced(values):
        return again.matrix(lambda *variable: values[variable], jnp)

    found = traced({variable: get(*variable) for variable in design.variables})
    np.testing.assert_allclose(found, design.matrix(get), atol=1e-4)
    assert np.isnan(found[0]).all()


def test_a_spline_is_held_beyond_its_range():
    design = fitted("bs(x, df=5)")
    values = np.array([-9, X.min(), X.max(), 99])
    matrix = design.matrix(lambda *_: values)
    np.testing.assert_array_equal(matrix[[0, 3]], matrix[[1, 2]])
    assert design.beyond_splines(lambda *_: values)[0][3].tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("", "TARGET ~ TERMS"),
        ("0 + x", "intercept cannot be removed"),
        ("x - 1", "intercept cannot be removed"),
        ("(x | id)", "Random slopes"),
        ("(1 + x | id)", "Random slopes"),
        ("x:(1 | id)", "Random slopes"),
        ("(1 | a) + (1 | b)", "one such column"),
        ("lgo(x)", "did you mean log"),
        ("np.log(x)", "did you mean log"),
        ("x^2", r"write I\(x\*\*2\)"),
        ("1/x", r"inside I\(\)"),
        ("x - z", "z is in no term"),
        ("x z", "backticks"),
        ("x +", "cannot be read"),
        ("log(x", "never closed"),
        ("lag(x, 0)", "a lag is 0"),
        ("lag(x, z)", "a number for k"),
        ("cyclic(hour)", "needs a period"),
        ("bs(x, df=2)", "df is 2"),
        ("bs(x, knots=3)", "a number for df"),
        ("bs(I(k), df=4)", "more than 4 different values"),
        ("log(bs(x))", "only lag"),
        ("shared(x):z", "only a part of x:z is shared"),
        ("shared(x) + x", "both shared and not"),
        ("I(2)", "names no column"),
        ("log(g)", "g holds labels"),
        ("I(g == 'd')", "g is never 'd'"),
        ("z + x + I(2 * x)", r"I\(2 \* x\) follows from x, so"),
        ("I(x > 0)", "is constant"),
        ("cyclic(hour, 2)", r"\[sin\] is constant"),
    ],
)
def test_mistakes_are_named(terms, message):
    with pytest.raises(InputError, match=message):
        fitted(terms)


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "{{open({path!r}, 'w')}}",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "eval(\"open({path!r}, 'w')\")",
        "bs(x, df=open({path!r}, 'w'))",
        "I((lambda: open({path!r}, 'w'))())",
        "I([open({path!r}, 'w') for i in x])",
        "I(x.tofile({path!r}))",
        "I(f\"{{open({path!r}, 'w')}}\")",
    ],
)
def test_a_formula_runs_nothing_whether_typed_or_stored(code, tmp_path):
    text = "transition ~ " + code.format(path=str(tmp_path / "made"))
    with pytest.raises(InputError, match="in the formula"):
        parse_formula(text)
    with pytest.raises(InputError, match="in the formula"):
        Design.from_json(fitted("x").as_json() | {"text": text})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "change",
    [{"scale": [0]}, {"centre": []}, {"centre": ["a"]}, {"knots": [[1, 2]]}, {"target": "a.b"}],
)
def test_a_damaged_design_is_refused(change):
    with pytest.raises(InputError):
        Design.from_json(fitted("x").as_json() | change)


def test_huge_formulas_are_refused_at_once():
    names = [f"x{i}" for i in range(40)]
    huge = [
        "x + " * 10**6 + "x",
        "(" * 200 + "x" + ")" * 200,
        "I(" + "-" * 400 + "x)",
        "*".join(names),
        f"({' + '.join(names)})**6",
        "I(x**99999999)",
        "I(x * 9**9**9**9)",
        "lag(x, 1e12)",
        "bs(x, df=1e9)",
        "bs(x, df=50):bs(z, df=50):g",
    ]
    start = time.process_time()
    for terms in huge:
        with pytest.raises(InputError):
            fitted(terms)
    assert time.process_time() - start < 5


def test_any_jumble_of_tokens_is_parsed_or_refused():
    rng = np.random.default_rng(0)
    names = ["x", "z", "g", "1", "0", "2", "'a'", "(x-x)", "(1|id)"]
    words = [*names, *"+-*:/^(),|=>", "lag(", "I(", "C(", "bs(", "shared("]
    for _ in range(5000):
        terms = " ".join(rng.choice(words, rng.integers(1, 7)))
        with contextlib.suppress(InputError):
            unscaled(terms + ")" * (terms.count("(") - terms.count(")"))).matrix(get)

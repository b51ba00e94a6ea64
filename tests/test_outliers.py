"""Wild values are named, and heavy tails and rare states are left alone."""

import numpy as np
import pandas as pd
import pytest

from jaxhmm.data.tables.outliers import wild_value_notice
from jaxhmm.data.tables.table import Cells

SAMPLES = {
    "normal": lambda rng, n: rng.normal(20, 2, n).round(2),
    "times": lambda rng, n: rng.lognormal(6.2, 0.2, n).round(),
    "scale": lambda rng, n: rng.integers(1, 8, n),
    "counts": lambda rng, n: rng.poisson(3, n),
    "binary": lambda rng, n: rng.random(n) < 0.2,
    "lognormal": lambda rng, n: rng.lognormal(0, 1, n),
    "exponential": lambda rng, n: rng.exponential(1, n),
    "Student": lambda rng, n: rng.standard_t(4, n),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(0, 1, n),
    "a far state": lambda rng, n: np.r_[rng.normal(0, 1, n), rng.normal(60, 2, 4 + n // 50)],
}


def notice(values):
    return wild_value_notice(Cells("y", pd.Series(values), lambda i: f"line {i + 2}"), values)


@pytest.mark.parametrize("rows", [30, 400])
@pytest.mark.parametrize(
    ("kind", "wild"),
    [
        ("normal", [999]),
        ("normal", [-99, -99]),
        ("normal", [203.1]),
        ("normal", [2.03]),
        ("normal", [999, -999, 9999]),
        ("times", [5120]),
        ("times", [-99]),
        ("scale", [99, 98]),
        ("scale", [-9]),
        ("counts", [99]),
        ("binary", [99]),
        ("lognormal", [-99, 999]),
        ("mostly zero", [999]),
    ],
)
def test_wild_values_are_counted_and_placed(kind, wild, rows):
    values = SAMPLES[kind](np.random.default_rng(1), rows).astype(float)
    values[1] = np.nan
    values[5 : 5 + 3 * len(wild) : 3] = wild
    assert notice(values).startswith(f"y has {len(wild)} wild value")
    assert "at line 7." in notice(values)


@pytest.mark.parametrize("code", [-999, 99])
@pytest.mark.parametrize("count", [130, 220, 360])
def test_a_code_may_fill_most_of_a_column(code, count):
    values = np.random.default_rng(0).normal(size=400).round(2)
    values[:count] = code
    assert notice(values).startswith(f"y has {count} wild values: {code}, first")


def test_the_notice_gives_the_range_and_the_remedy():
    values = np.tile(np.r_[1:8, 1:8, 99.0], 10)
    assert "10 wild values: 99, first at line 16. The rest lie between 1 and 7" in notice(values)
    assert "--missing" in notice(values)


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e-9), (-5, -1e6)])
def test_the_units_do_not_matter(offset, scale):
    values = np.random.default_rng(2).normal(size=200)
    assert notice(offset + scale * values) is None
    values[9] = 80
    assert "1 wild value" in notice(offset + scale * values)


@pytest.mark.parametrize("kind", SAMPLES)
def test_sound_samples_seldom_get_a_notice(kind):
    rng = np.random.default_rng(3)
    samples = [SAMPLES[kind](rng, n).astype(float) for n in (30, 300) * 50]
    assert sum(notice(x) is not None for x in samples) <= 3


@pytest.mark.parametrize("values", [[], [np.nan] * 20, [4.0] * 20, [0.0] * 50 + [999]])
def test_a_column_without_a_spread_gets_no_notice(values):
    assert notice(np.array(values)) is None

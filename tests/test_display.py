"""What results look like in a notebook, and that every plot says what its axes are."""

import itertools
import shutil

import jax
import numpy as np
import pytest
from matplotlib.colors import to_rgb

import jaxhmm as jh
from jaxhmm.report.figures import colours
from jaxhmm.report.plots import _PLOTS
from jaxhmm.study.results import measured
from jaxhmm.study.store import Store
from tests.manual import DOCS

STORED = DOCS.parent / "tests" / "stored" / "format-1"
MODEL = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Poisson([2, 7]))

# Linear RGB as a reader sees it who lacks red or green cones (Viénot, Brettel and Mollon 1999).
DICHROMATS = [
    [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
]


def test_a_model_shows_each_entry_under_its_name_but_a_batch_has_no_table():
    assert "<th>emission.rate[1]</th>\n      <td>7</td>" in MODEL._repr_html_()
    batch = jax.tree.map(lambda x: np.stack([x, x]), MODEL)
    assert batch._repr_html_() is None
    assert "<th>draw [1]</th>" in jh.Posterior(batch, 1.0, None)._repr_html_()
    assert "<th>ess</th>" in jh.Diagnostics(MODEL, MODEL)._repr_html_()


def has_label(panel, name):
    """Its own, that of another panel in its row or column, or a name on every row."""
    across = 0 if name == "x" else 1
    start = panel.get_position().min[across]
    aligned = [x for x in panel.figure.axes if abs(x.get_position().min[across] - start) < 0.05]
    if any(getattr(x, f"get_{name}label")() for x in aligned):
        return True
    return name == "y" and all(" " in x.get_text() for x in panel.get_yticklabels())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gibbs", "covariate", "multilevel"])
def test_every_axis_of_every_plot_is_labelled(name):
    fit = jh.load(STORED / f"{name}.nc")
    drawn = 0
    for kind in _PLOTS:
        try:
            figure = fit.plot(kind)
        except jh.InputError:  # this fit has nothing of that kind to show
            continue
        drawn += 1
        for panel in figure.axes:
            if panel.get_label() != "<colorbar>":
                assert has_label(panel, "x") and has_label(panel, "y"), kind
    assert drawn >= 7


def closest_pair(palette):
    linear = np.array(list(map(to_rgb, palette))) ** 2.2
    seen = [(linear @ np.transpose(x)).clip(0) ** (1 / 2.2) for x in DICHROMATS]
    return min(np.linalg.norm(a - b) for x in seen for a, b in itertools.combinations(x, 2))


def test_colours_stay_apart_for_the_colour_blind():
    assert closest_pair(colours(8)) > 0.12
    assert closest_pair(colours(10)) > 0.08
    assert closest_pair(["#d62728", "#2ca02c", "#8c564b", "#4d7c0f"]) < 0.08


def test_a_study_shows_a_row_for_each_scenario(tmp_path):
    result = measured(Store.existing(shutil.copytree(STORED / "study", tmp_path / "study")))
    assert result._repr_html_().count("<tr>") == 1 + len(result.design.scenarios)
    assert "trans. RMSE" in repr(result)

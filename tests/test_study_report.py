"""A study's report and its LaTeX tables, from scores that are made by hand."""

import base64
import dataclasses
import html
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.cli.study_commands import _levels
from jaxhmm.report.document import Table, TableRow
from jaxhmm.report.study_bars import share_point
from jaxhmm.report.study_plots import Roles, by_scenario
from jaxhmm.report.study_tiles import uniform_band
from jaxhmm.study.design import load_design
from jaxhmm.study.reporting import result_tables
from jaxhmm.study.reporting.data_facts import data_facts
from jaxhmm.study.reporting.estimands import estimand_of, pooled_rows
from jaxhmm.study.reporting.facts import facts_table
from jaxhmm.study.reporting.fit_facts import fit_facts
from jaxhmm.study.reporting.latex import as_latex
from jaxhmm.study.reporting.pictures import captions
from jaxhmm.study.reporting.samples import MOST_PLOTTED, samples_of
from jaxhmm.study.reporting.scenario_names import Labels
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import RANK
from jaxhmm.study.store import Share, Store
from jaxhmm.study.tables.definitions import MEASURES
from jaxhmm.study.tables.parameters import block_rows
from tests.studied import scores_of

STORED = Path(__file__).parent / "stored" / "format-1"
TRANSITION = [[0.9, 0.1], [0.2, 0.8]]
GAUSSIAN = {"family": "gaussian", "mean": [0, 3], "sd": [1, 2]}
PLAIN = {"length": 100, "truth": {"transition": TRANSITION, "emission": GAUSSIAN}}
TRUE = {"transition[0,1]": 0.1, "transition[1,0]": 0.2, "emission.mean[1]": 3.0}
EFFECTS = {"effects.transition.x[0,1]": 0.5, "effects.transition.x[1,0]": 0.0}
ODD = "<b>$\\x_1$ & 'it' 50%"
STUCK = 7


def scores_around(true, count=40, **measures):
    """Calibrated, but for one replicate that is far out and has not converged."""
    truth = np.array(list(true.values()))
    estimate = truth + 0.01 * np.random.default_rng(0).standard_normal((count, len(truth)))
    estimate[STUCK : STUCK + 1] += 0.3
    ends = (estimate - 0.0165, estimate + 0.0165)
    scores = scores_of(list(true), truth, estimate, *ends, 0.01, **measures)
    scores.flags["not_converged"][STUCK : STUCK + 1] = True
    return scores


def all_failed(reason):
    scores = scores_of(list(TRUE), list(TRUE.values()), *np.full((4, 5, len(TRUE)), np.nan))
    scores.flags["failed"][:] = True
    scores.reasons[:] = reason
    return scores


def reported(folder, design, by_index):
    """The page of a study in which those scenarios have those scores."""
    design = load_design(design)
    with Store.claimed(folder, design, Share()) as store:
        for index, scores in by_index.items():
            store.write(design.scenarios[index], scores)
    jh.report_study(folder)
    return (folder / "report.html").read_text()


def words_of(page):
    return html.unescape(re.sub("<[^>]*>", "", re.sub("</t[dh]>", " | ", page)))


def words_in_pictures(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    trees = [ElementTree.fromstring(base64.b64decode(x)) for x in images]
    return [x.text or "" for tree in trees for x in tree.iter("{http://www.w3.org/2000/svg}text")]


def described(**keys):
    (scenario,) = load_design(PLAIN | keys).scenarios
    return data_facts(scenario), fit_facts(scenario)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Four of six scenarios, one of which failed; its page; and its figures."""
    design = PLAIN | {
        "aims": f"To see {ODD}.",
        "level": 0.9,
        "covariates": {"x": {"kind": "normal"}},
        "factors": {"length": [100, 400, 800], "_value": ["usual", ODD]},
        "levels": {"_value": {"usual": {}, ODD: {"chains": 2}}},
    }
    design["truth"] = PLAIN["truth"] | {"effects": {"transition": {"x": [[0, 0.5], [0, 0]]}}}
    measures = {
        "accuracy": np.ones(40),
        "chosen_bic_2": 1.0 * (np.arange(40) < 30),
        "chosen_bic_3": 1.0 * (np.arange(40) >= 30),
        "subjects_coverage_mean": np.linspace(0.8, 1, 40),
        ODD: np.arange(40.0),
        "seconds": np.full(40, 2.0),
        f"{RANK}transition[0,1]": np.zeros(40),
    }
    scores = scores_around(TRUE | EFFECTS, **measures)
    scores.flags["switched"][:20] = True
    folder = tmp_path_factory.mktemp("full")
    figures = []
    image_of = captions.image_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(captions, "image_of", lambda x: figures.append(x) or image_of(x))
        page = reported(folder, design, {0: scores, 1: scores, 2: scores, 3: all_failed(ODD)})
    return folder, page, figures


def test_the_chapters_are_in_the_order_of_ademp(full):
    chapters = re.findall("<h2>(.*)</h2>", full[1])
    assert [x[0] for x in chapters] == list("ADEMPR")
    assert not re.search(r'(src|href)="(?!data:|#)|<script', full[1])


@pytest.mark.parametrize(
    "expected",
    [
        f"To see {ODD}.",
        "6 scenarios. This report is of the 4 run so far",
        "True transition | all | 0.9, 0.1\n0.2, 0.8",
        "length=400 | 1 sequence of 400 steps",
        "Prior of the moves | all | Dirichlet, with every concentration 1",
        "Chains start around the mode from the best of 8 starts",
        "90% equal-tailed",
        f"{ODD} | 5 | 0 |",
        "0.5 | 10% | power | 1.000 (0.000)",
        "0 | 10% | size |",
        "2 | 0.750 (0.069) | 0.250 (0.069)",
        "The replicates that converged, alone",
        f"length=100, _value={ODD}, less _value=usual",
        "Adjusted p",
        "Seconds for each fit",
    ],
)
def test_the_page_says(full, expected):
    assert expected in words_of(full[1])


def test_harmless_relabelling_comes_after_what_went_wrong(full):
    words = words_of(full[1])
    assert words.index("5 of 125 replicates gave no") < words.index("In 60 replicates, the fit")
    assert "Mislabelled" not in words


def test_the_users_text_stays_text(full):
    folder, page, _ = full
    assert "<b>" not in page
    assert {ODD, f"_value={ODD}"} <= set(words_in_pictures(page))
    latex = (folder / "tables.tex").read_text()
    assert r"\textless{}b\textgreater{}\$\textbackslash{}x\_1\$ \& 'it' 50\%" in latex


def test_the_stuck_replicate_comes_first_with_a_command_that_selects_it(full):
    design = Store.existing(full[0]).design
    commands = re.findall(r"jaxhmm study replay [^|]*", words_of(full[1]))
    for command, scenario in zip(commands[:3], design.scenarios, strict=False):
        words = shlex.split(command)
        assert words[3:6] == [".", "--replicate", str(STUCK)]
        assert design.select(_levels(words[7::2])) == [scenario]


def test_every_axis_has_a_scale_and_coverage_has_its_own_level(full):
    coverages = 0
    for panel in (x for figure in full[2] for x in figure.axes):
        assert len(panel.get_xticks())
        if panel.get_title().startswith("Coverage\n"):
            coverages += 1
            heights = np.concatenate([x.get_ydata() for x in panel.lines])
            assert 0 <= np.nanmin(heights) < np.nanmax(heights) <= 1
            assert list(panel.lines[-1].get_ydata()) == [0.9, 0.9]
    assert coverages == 3


@pytest.mark.parametrize("successes", [0, 1, 20, 40])
def test_a_share_has_wilsons_interval(successes):
    share = successes / 40
    point = share_point(share, np.sqrt(share * (1 - share) / 40), 40)
    expected = stats.binomtest(successes, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(point[1:3], expected, atol=1e-4)


def test_a_mean_of_shares_is_worth_the_trials_that_its_error_implies():
    point = share_point(0.9, np.sqrt(0.9 * 0.1 / 400), 40)
    expected = stats.binomtest(360, 400).proportion_ci(method="wilson")
    np.testing.assert_allclose(point[1:3], expected, atol=1e-4)


def test_the_band_is_that_of_uniform_ranks():
    assert uniform_band(500) == stats.binom.interval(0.99, 500, 0.1)


def test_only_parameters_of_one_unit_are_pooled():
    names = ["emission.mean[1]", "emission.df[0]", "emission.mean[0,1]", "emission[0,1]"]
    assert list(map(estimand_of, names)) == [
        "emission.mean",
        "emission.df",
        "emission.mean[:,1]",
        "emission",
    ]
    scores = scores_around(TRUE | EFFECTS)
    pooled = pooled_rows(scores)
    assert list(pooled) == ["transition", "emission.mean", "effects.transition.x"]
    summary = block_rows(scores)[0]
    for name in MEASURES:
        assert pooled["transition"][name] == pytest.approx(summary[name])
        assert pooled["transition"][f"{name}_mcse"] == pytest.approx(summary[f"{name}_mcse"])


def test_a_sample_of_many_replicates_keeps_the_stuck_one():
    sample = samples_of(scores_around(TRUE, 20_000))["transition"]
    assert len(sample.numbers) <= MOST_PLOTTED
    assert sample.numbers[sample.errors.argmax()] == STUCK
    assert list(sample.numbers[~sample.converged]) == [STUCK]


def test_a_summary_can_be_plotted_as_it_is():
    summary = pd.DataFrame({"length": [10, 20], "block": "emission", "replicates": 20})
    summary = summary.assign(coverage=1.0, coverage_mcse=0.0)
    figure = by_scenario(summary, Roles("length", [], []), [("emission", "coverage", "Coverage")])
    lower, upper, _ = figure.axes[0].lines[1].get_ydata()[:3]
    assert (lower, upper) == pytest.approx((0.839, 1), abs=1e-3)


def test_the_data_are_described():
    kinds = [{"share": 0.25, "transition": [[0.5, 0.5], [0.5, 0.5]]}, {"share": 0.75}]
    data, fit = described(
        length=None,
        lengths=[30, 70],
        missing=[0.1, 0.2],
        known=0.05,
        outliers={"share": 0.01, "add": [10, 20]},
        covariates={"arm": {"kind": "binary", "by": "sequence"}},
        truth=PLAIN["truth"] | {"between": {"mean": [0, 0.3]}, "kinds": kinds},
    )
    assert data["Length"] == "2 sequences of 30 to 70 steps, 100 in all: 30, 70"
    assert data["True between.mean"] == "0, 0.3"
    assert "transition = 0.5, 0.5 / 0.5, 0.5; share = 0.25" in data["Kinds of subject"]
    assert data["Covariates"] == "arm: binary with a mean of 0.5, drawn for each sequence"
    assert "0.1, 0.2" in data["Missing values"]
    assert "from 10 to 20" in data["Outliers"]
    assert "0.05" in data["Known states"]
    assert fit["Subjects"].startswith("Pooled")


def test_a_truth_from_a_prior_has_no_values():
    truth = {"from": "prior", "family": "poisson", "prior": {"transition": 3}}
    data, fit = described(states=2, truth=truth)
    assert data["True transition"] == fit["Prior of the moves"]
    assert data["True transition"] == "Dirichlet, with every concentration 3"
    assert data["True emission"] == "y: gamma, with shape = 2; rate = 0.4"


def test_the_fit_is_described():
    usual = described()[1]
    assert "normal-inverse-gamma" in usual["Prior of the emissions"]
    assert "128,000 sweeps" in usual["Stopping rule"]
    bound = described(fit={"shared": "y.sd"}, sweeps=500, chains=3)[1]
    assert "normal on each link" in bound["Prior of the emissions"]
    assert bound["Chains"].startswith("3 chains of 500 sweeps, of which 125")
    point = described(method="em", fit={"states": [1, 2, 3]}, start={"transition": TRANSITION})[1]
    assert point["Priors"].startswith("None")
    assert point["Start of transition"] == "0.9, 0.1\n0.2, 0.8"
    assert point["Numbers of states compared"].startswith("1, 2, 3")


def test_a_value_is_stated_once_and_the_rest_are_counted():
    factors = {"length": list(range(10, 30)), "chains": [1, 2]}
    design = load_design(PLAIN | {"factors": factors})
    facts = {x: data_facts(x) for x in design.scenarios}
    rows = [x.cells for x in facts_table("data", "", facts, Labels(design)).rows]
    assert ["True emission.sd", "all", "1, 2"] in rows
    assert ["Length", "length=10", "1 sequence of 10 steps"] in rows
    assert any("8 further values" in x[2] for x in rows)


def test_a_report_needs_no_function_and_no_fitting(tmp_path, monkeypatch):
    def my_measure(replicate):
        raise AssertionError

    def my_estimator(key, y):
        raise AssertionError

    design = load_design(PLAIN | {"estimator": my_estimator, "measures": {"mine": my_measure}})
    with Store.claimed(tmp_path, design, Share()) as store:
        store.write(design.scenarios[0], scores_around(TRUE, 1, mine=np.array([4.0])))
    monkeypatch.setattr(Scenario, "fittings", property(lambda self: pytest.fail("it was built")))
    jh.report_study(tmp_path)
    words = words_of((tmp_path / "report.html").read_text())
    assert all(x in words for x in ("function my_estimator.", "function my_measure.", "mine | 4 |"))
    assert "jaxhmm.replay('.', 0, only={}, design=design)" in words
    assert "with 1 replicate." in words


def test_the_path_of_a_fit_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(captions, "image_of", lambda figure: "")
    saved = STORED / "covariate.nc"
    (tmp_path / "private").mkdir()
    paths = [str(shutil.copy(saved, tmp_path / "private" / name)) for name in ("a.nc", "b.nc")]
    design = {"factors": {"truth.from": paths}}
    page = reported(tmp_path / "out", design, dict.fromkeys([0, 1], scores_around(TRUE)))
    assert all(f"The saved fit {name}" in page for name in ("a.nc", "b.nc"))
    assert "private" not in page + (tmp_path / "out" / "tables.tex").read_text()


def test_a_study_in_which_everything_failed(tmp_path):
    words = words_of(reported(tmp_path, PLAIN, {0: all_failed("no luck")}))
    assert all(x in words for x in ("No parameter is scored", "5 of 5 replicates", "no luck | 5"))


def test_a_fit_that_has_nothing_in_common_with_the_truth(tmp_path):
    scores = scores_around({"transition[0,1]": 0.1, "emission.df[0]": 5.0}, accuracy=np.ones(40))
    numbers = {"truth": scores.truth * [1, np.nan], "estimate": scores.estimate * [np.nan, 1]}
    scores = dataclasses.replace(scores, by_parameter=scores.by_parameter | numbers)
    words = words_of(reported(tmp_path, PLAIN, {0: scores}))
    assert "Only in the truth | transition" in words
    assert "Only in the fit | emission.df" in words
    assert "accuracy | 1.000" in words


def test_a_folder_of_format_1(tmp_path, monkeypatch):
    monkeypatch.setattr(captions, "image_of", lambda figure: "")
    folder = shutil.copytree(STORED / "study", tmp_path / "study")
    jh.report_study(folder)
    words = words_of((folder / "report.html").read_text())
    assert "Normal-inverse-Wishart" in words  # its multilevel prior, and not today's
    assert "Seconds" not in words


@pytest.mark.parametrize(
    ("value", "mcse", "text"),
    [
        (0.012345, 0.00042, "0.01235 (0.00042)"),
        (1234.5, 260, "1234 (260)"),
        (-1e-9, 0.01, "0.000 (0.010)"),
        (3e-9, 1e-10, "3e-09 (1e-10)"),
        (2.0, np.nan, "2"),
        (np.nan, np.nan, "-"),
    ],
)
def test_a_number_has_the_digits_of_its_error(value, mcse, text):
    assert result_tables.with_error(value, mcse) == text


def test_a_long_latex_table_goes_on_over_pages():
    rows = [TableRow(["[a]", "-0.5 (0.1)"], "first\n\ngroup")] * 100
    latex = as_latex(Table("long", "A caption.", ["Name", "Bias"], rows))
    assert latex.count(r"\toprule") == latex.count("first  group") == 3
    assert latex.count(r"\label{tab:long}") == 1
    assert latex.count(r"{[}a{]} & $-$0.5 (0.1) \\") == 100


def test_estimates_that_are_endless_or_exact_or_lack_intervals(tmp_path):
    design = PLAIN | {"factors": {"relabel": [True, False], "missing": [0, 0.5]}}
    scores = scores_around({"transition[0,1]": 0.1, "stay[0]": 10.0})
    scores.estimate[3, 1] = np.inf
    blank = np.full((1, 1), np.nan)
    exact = scores_of(["transition[0,1]"], 0.1, np.full((1, 1), 0.1), blank, blank, blank)
    words = words_of(reported(tmp_path, design, {0: scores, 1: exact, 3: exact}))
    assert "1 to 40 replicates" in words
    assert "relabel=false, missing=0.5 | 95% | - | - | - | 1.000" in words
    assert not re.search(r"\bnan\b", words)

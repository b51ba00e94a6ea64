"""A study's `report.html`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.errors import counted
from jaxhmm.files.toml import level_text
from jaxhmm.model.hmm import BLOCKS
from jaxhmm.report import study_plots
from jaxhmm.report.pages import Section, image_of, page
from jaxhmm.report.study_plots import Roles
from jaxhmm.study import manifest
from jaxhmm.study.display import notes
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import FLAGS
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.store import Store
from jaxhmm.study.tables.parameters import in_common

_MOST_ZIPS = 84
_ZIP_LINES = 200
_ZIP_REPLICATES = 2000
_RATES = {
    "switched": "Other labels than the truth's",
    "switched_midway": "Labels changed midway",
    "not_converged": "Not converged",
}


def _method(scenario: Scenario) -> str:
    settings = scenario.settings
    if settings.method != "gibbs":
        return f"{settings.method}, with Wald intervals"
    words = (
        f"Gibbs, with {counted(settings.chains, 'chain')} of {scenario.schedule.sweeps:,} sweeps"
    )
    if scenario.max_sweeps is not None:
        words += f", doubled until they have converged or would pass {scenario.max_sweeps:,}"
    return words


def _overview(store: Store, result: Any) -> Section:
    summary = result.summary
    design = store.design
    made_with = manifest.stored_environment(store.folder)
    run = (summary["replicates"] + summary["failed"])[::2]
    replicates = f"{run.min():,}" + (f" to {run.max():,}" if run.max() > run.min() else "")
    factors = [
        f"{name}: {', '.join(map(level_text, levels))}" for name, levels in design.factors.items()
    ]
    methods = set(map(_method, design.scenarios))
    lines = [
        f"{len(run)} of {counted(len(design.scenarios), 'scenario')}, with {replicates} "
        f"replicates each. Fitted by {'; '.join(sorted(methods)[:6])}. Seed {design.seed}.",
        *factors,
        f"Begun with jaxhmm {made_with['jaxhmm']} and JAX {made_with['jax']}, on "
        f"{made_with['device']}.",
        "Intervals are at 95%. Error bars are 95% Monte Carlo intervals.",
        *notes(result),
    ]
    return Section("The study", lines)


def _table(summary: pd.DataFrame, factors: list[str]) -> pd.DataFrame:
    shown = summary[[*factors, "block", "replicates"]].map(
        lambda x: level_text(np.asarray(x).item())
    )
    for name in ("bias", "rmse", "coverage", "interval_width"):
        pairs = summary[[name, f"{name}_mcse"]].to_numpy(float)
        shown[name] = [f"{x:.4g} ({error:.2g})".replace("nan", "-") for x, error in pairs]
    return shown.assign(
        **{name: summary[name].astype(str) for name in FLAGS if summary[name].any()}
    )


def _zip_ends(store: Store, scenario: Scenario) -> dict[str, np.ndarray]:
    """For each block, evenly spaced intervals among those ranked by their standardised error."""
    scores = in_common(store.read(scenario))
    found = {}
    values = np.stack([scores.lower, scores.upper, scores.estimate, scores.sd], -1).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = (values[..., :3] - scores.truth[..., None]) / values[..., 3:]
    for block in BLOCKS:
        x = scaled[:, [Name.of(x).block == block for x in scores.parameters]].reshape(-1, 3)
        if len(x):
            picks = ((np.arange(_ZIP_LINES) + 0.5) * len(x) / _ZIP_LINES).astype(int)
            found[block] = x[np.argsort(np.abs(x[:, 2]))[picks], :2]
    return found


def _zips(store: Store, roles: Roles) -> list[str]:
    design = store.design
    order = [*roles.facets, *roles.lines, *filter(None, [roles.along])]
    scenarios = [x for x in design.scenarios if store.stored(x)]
    scenarios.sort(key=lambda x: [design.factors[name].index(x.levels[name]) for name in order])
    ends = {
        ", ".join(f"{name} {level_text(x.levels[name])}" for name in order): _zip_ends(store, x)
        for x in scenarios[:_MOST_ZIPS]
    }
    columns = len({x.levels[roles.along] for x in scenarios}) if roles.along else 1
    by_block = {
        block: {name: x[block] for name, x in ends.items() if block in x} for block in BLOCKS
    }
    return [
        image_of(study_plots.zips(tiles, columns if 2 < columns < 8 else 5, f"Zip plots: {block}"))
        for block, tiles in by_block.items()
        if tiles
    ]


def report(store: Store, result: Any) -> str:
    summary, parameters = result.summary, result.parameters
    factors = list(store.design.factors)
    roles = Roles.of(summary, factors)

    def both_blocks(measure: str, title: str) -> str:
        shown = [(block, measure, f"{title}: {block}") for block in BLOCKS]
        return image_of(study_plots.by_scenario(summary, roles, shown))

    biases = [
        image_of(study_plots.by_parameter(rows, roles, measure, f"{title}: {block}"))
        for block, rows in (parameters.groupby("block", sort=False) if len(parameters) else [])
        for measure, title in (("bias", "Bias"), ("relative_bias", "Relative bias"))
    ]
    rates = summary.copy()
    run = summary["replicates"] + summary["failed"]
    for name in _RATES:
        rates[name] = summary[name] / run
        rates[f"{name}_mcse"] = np.sqrt(rates[name] * (1 - rates[name]) / run)
    troubles = study_plots.by_scenario(rates, roles, [("transition", *x) for x in _RATES.items()])
    about_bias = (
        "Each parameter's mean error, and that over its true value. Rows and columns count from "
        f"0. At most {study_plots.MOST_PANELS} panels of {study_plots.MOST_PARAMETERS} "
        "parameters are drawn; parameters.csv has all."
    )
    about_coverage = (
        "Bias-eliminated coverage is that of the mean estimate, in place of the truth. Where it is "
        "near 95% and plain coverage is not, the cause is bias, and not the intervals' width."
    )
    about_zips = (
        "Each line is one interval, around the truth and in units of its own sd, ranked by its "
        "error. With nominal coverage, the misses begin at the horizontal line. A zip that leans "
        f"shows bias. At most {_MOST_ZIPS} scenarios are drawn."
    )
    coverages = {"coverage": "Coverage", "bias_eliminated_coverage": "Bias-eliminated coverage"}
    sections = [
        _overview(store, result),
        Section(
            "RMSE",
            images=[both_blocks("rmse", "RMSE"), both_blocks("relative_rmse", "Relative RMSE")],
        ),
        Section("Coverage", [about_coverage], images=[both_blocks(*x) for x in coverages.items()]),
        Section("Interval width", images=[both_blocks("interval_width", "Mean width")]),
        Section(
            "Convergence and label switching",
            ["Shares of the replicates."],
            images=[image_of(troubles)],
        ),
        Section("Bias", [about_bias], images=biases),
        Section("Zip plots", [about_zips], images=_zips(store, roles)),
        Section(
            "Summary", ["Monte Carlo standard errors are in brackets."], _table(summary, factors)
        ),
    ]
    return page(f"Simulation study: {store.design.name}", sections)

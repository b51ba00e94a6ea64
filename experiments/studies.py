"""Runs the study designs, and keeps a small table of each in `results/`, most with a figure."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

import jaxhmm as jh
from jaxhmm.files.writing import write_csv
from jaxhmm.report.study_plots import Roles, by_scenario
from jaxhmm.study.builtin import builtin_text
from jaxhmm.study.results import StudyResult

HERE = Path(__file__).parent
KEPT = ["block", "replicates", "bias", "rmse", "rmse_mcse", "relative_rmse", "coverage"]
KEPT += ["coverage_mcse", "interval_width", "no_interval", "switched", "not_converged", "failed"]

RMSE = [(block, "rmse", f"RMSE: {block}") for block in ("transition", "emission")]
COVERAGE = [(block, "coverage", f"Coverage: {block}") for block in ("transition", "emission")]
RELATIVE = [("emission", "relative_rmse", "Relative RMSE: emission")]
STAY, INFORMATION = "truth.transition.stay", "truth.emission.information"

# The factor along the axis, those of the lines and those of the rows; and the columns.
FIGURES = {
    "thesis": (Roles("length", ["symbols"], []), [*RMSE, COVERAGE[0]]),
    "followup": (Roles("length", ["design"], []), [*RMSE, COVERAGE[1]]),
    "relabelling": (Roles("length", ["design"], ["analysis"]), [RMSE[1], COVERAGE[1]]),
    "states": (Roles("symbols", ["states"], ["distinctness"]), RMSE + RELATIVE),
    "lengths": (Roles("length", ["symbols"], ["distinctness"]), RMSE + RELATIVE),
    "flatness": (Roles(INFORMATION, ["symbols", "length"], [STAY]), [*RMSE, COVERAGE[0]]),
    "estimators": (Roles("length", ["method"], []), RMSE + COVERAGE),
    "subjects": (Roles("length", ["sequences"], []), [*RMSE, COVERAGE[0]]),
}

# The built-in designs whose answers are in other tables than the summary.
AFTER_OTHERS = ("pohle", "mcclintock", "mildiner", "ryden", "power")
OF_A_PARAMETER = ["parameter", "replicates", "truth", "bias", "bias_mcse", "rmse", "rmse_mcse"]
OF_A_PARAMETER += ["coverage", "coverage_mcse", "interval_width", "rejected", "rejected_mcse"]


def design_of(name: str) -> Any:
    if name != "relabelling":
        path = HERE / "designs" / f"{name}.toml"
        return path if path.exists() else name
    design = tomllib.loads(builtin_text("followup"))
    chosen = ["clear-5", "moderate-5", "unclear-5", "much-overlap-5"]
    design["levels"]["design"] = {name: design["levels"]["design"][name] for name in chosen}
    as_published = {name: design.pop(name) for name in ("sweeps", "warmup")}
    analyses = {
        "as published": as_published,
        "relabelled": as_published | {"relabel": True},
        "relabelled and converged": {"relabel": True},
    }
    design["levels"]["analysis"] = analyses
    design["factors"] = {"analysis": list(analyses), "design": chosen, "length": [250, 1000, 4000]}
    return design | {"name": name, "replicates": 64}


def keep(name: str, summary: pd.DataFrame, factors: list[str]) -> None:
    write_csv(HERE / "results" / f"{name}.csv", summary[factors + KEPT], 4)
    figure = by_scenario(summary, *FIGURES[name])
    figure.savefig(HERE / "results" / f"{name}.png", dpi=80)


def keep_tables(name: str, result: StudyResult) -> None:
    factors = list(result.design.factors)
    write_csv(HERE / "results" / f"{name}.csv", result.summary[factors + KEPT], 4)
    write_csv(HERE / "results" / f"{name}-measures.csv", result.measures, 4)
    parameters = result.parameters[factors + OF_A_PARAMETER]
    write_csv(HERE / "results" / f"{name}-parameters.csv", parameters, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*FIGURES, *AFTER_OTHERS])
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the study folders")
    parser.add_argument("--replicates", type=int, help="default: each design's own")
    options = parser.parse_args()
    (HERE / "results").mkdir(exist_ok=True)
    for name in options.names:
        result = jh.run_study(design_of(name), options.out / name, replicates=options.replicates)
        if name in FIGURES:
            keep(name, result.summary, list(result.design.factors))
        else:
            keep_tables(name, result)


if __name__ == "__main__":
    main()

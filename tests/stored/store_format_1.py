"""Made the files in `format-1`, when run with jaxhmm at commit 0503ccc.

They stand for what users have stored, so they are never made again with later code.
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxhmm as jh

FOLDER = Path(__file__).parent / "format-1"
SHORT = {"draws": 12, "warmup": 20, "chains": 2}


def table():
    rng, steps = np.random.default_rng(0), 120
    state = np.cumsum(rng.random(steps) < 0.15) % 2
    hits = rng.binomial(6, 0.2 + 0.6 * state)
    days = pd.date_range("2024-01-20", periods=30)
    columns = {
        "id": np.repeat(["a", "b", "c", "d"], 30),
        "day": np.tile(days.strftime("%d/%m/%Y"), 4),
        "clock": np.cumsum(0.1 + rng.exponential(size=steps)).round(3),
        "gaze": np.where(rng.random(steps) < 0.15 + 0.7 * state, "at", "away"),
        "rt": (400 + 250 * state + 50 * rng.normal(size=steps)).round(1),
        "calls": rng.poisson(2 + 7 * state),
        "hits": hits,
        "misses": 6 - hits,
        "dose": rng.normal(20, 5, steps).round(1),
        "age": np.repeat([21, 34, 28, 55], 30),
        "note": np.where(rng.random(steps) < 0.2, "płacz", None),
    }
    return pd.DataFrame(columns).drop(index=[7, 8, 50])


def fits():
    rows = table()
    long = {"sequence": "id", "time": "day"}
    wide = pd.DataFrame(rows["gaze"].to_numpy()[:108].reshape(9, 12)).add_prefix("t")
    subjects = {"multilevel": True, "covariate": "age"}
    yield "gibbs", jh.fit(rows, 2, outcome=["gaze", "rt:gaussian"], **long, **SHORT)
    yield "em-copies", jh.fit(rows, 2, outcome="calls:poisson", method="em", copies=2, **long)
    yield "uneven", jh.fit(rows, 2, outcome="hits+misses:multinomial", time="clock", method="em")
    yield "covariate", jh.fit(rows, 2, outcome="rt:gaussian", covariate="dose", method="gradient")
    yield "wide", jh.fit(wide, 2, wide="t0:t11", **SHORT)
    yield (
        "multilevel",
        jh.fit(rows, 2, outcome=["gaze", "rt:gaussian"], **subjects, **long, **SHORT),
    )


STUDY = """\
replicates = 3
length = 40
sweeps = 60
start = "truth"
factors.kind = ["symbols", "em", "subjects"]
truth.transition = [[0.9, 0.1], [0.2, 0.8]]

[levels.kind.symbols]
truth.emission = [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]

[levels.kind.em]
method = "em"
truth.emission = { family = "poisson", rate = [2, 9] }

[levels.kind.subjects]
multilevel = true
sequences = 4
truth.emission = { family = "gaussian", mean = [0, 4], sd = [1, 1] }
truth.between = { transition = 0.5, emission = 0.2 }
"""

if __name__ == "__main__":
    warnings.simplefilter("ignore", jh.FitWarning)
    answers = {}
    for name, fit in fits():
        fit.save(FOLDER / f"{name}.nc")
        answers[name] = {
            "estimate": fit.estimates["estimate"].tolist(),
            "notices": fit.notices,
            "columns": list(fit.data.rows),
            "p_state_1": fit.decode()["p_state_1"].round(6).tolist(),
            "log_likelihood": fit.score()["log_likelihood"].tolist(),
        }
    (FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
    (FOLDER / "design.toml").write_text(STUDY)
    jh.run_study(FOLDER / "design.toml", FOLDER / "study")
    shutil.rmtree(FOLDER / "study" / ".locks")
    (FOLDER / "study" / "report.html").unlink()

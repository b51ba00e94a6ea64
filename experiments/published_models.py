"""Models from other libraries' manuals and tests, each fitted by a whole process with no cache.

Run: python -m experiments.published_models FOLDER [CASE ...], where FOLDER has the tables that
`CASES` names. With --growth in place of the cases, two of them are fitted at 10 and 100 times
their rows.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from experiments.workloads import hardware

METHODS = ("em", "gradient", "gibbs")


class Case(NamedTuple):
    """A table, the options of `jaxhmm fit`, and what the peer found."""

    table: str
    options: str
    peer: str
    log_likelihood: float
    parameters: int


_ELK = "--states 2 --sequence id --outcome step:zero_inflated_gamma angle:von_mises"
_FUNDS = "--states 2 --outcome fedfunds:gaussian --shared fedfunds.sd"
_SPEED = "--states 2 --sequence block --outcome rt:gaussian corr"
_OVERDISPERSED = "--states 2 --outcome count:negative_binomial"
CASES = {
    "elk": Case("elk", _ELK, "moveHMM", -1892.9744, 13),
    "elk by water": Case(
        "elk", f"{_ELK} --formula 'transition ~ dist_water'", "moveHMM", -1884.7466, 15
    ),
    "variance regimes": Case(
        "kns",
        "--states 3 --outcome demeaned:gaussian --fix demeaned.mean=0",
        "statsmodels",
        1001.9036,
        9,
    ),
    "funds rate": Case("fedfunds", _FUNDS, "statsmodels", -508.6359, 5),
    "funds rate, lagged": Case(
        "fedfunds", f"{_FUNDS} --formula 'fedfunds ~ lag(fedfunds)'", "statsmodels", -264.7107, 7
    ),
    "speed, moves": Case(
        "speed", f"{_SPEED} --formula 'transition ~ lag(Pacc)'", "depmixS4", -248.9722, 11
    ),
    "speed, responses": Case(
        "speed",
        f"{_SPEED} --formula 'rt ~ Pacc' --formula 'corr ~ Pacc'",
        "depmixS4",
        -291.9297,
        13,
    ),
    "seizures": Case(
        "epil",
        "--states 2 --sequence id --outcome seizures:poisson --formula 'initial ~ lbase'",
        "depmixS4",
        -905.3849,
        6,
    ),
    "geyser": Case(
        "geyser",
        "--states 2 --initial estimated --outcome waiting+duration:multivariate_gaussian",
        "hmmlearn",
        -1341.9331,
        13,
    ),
    "lynx": Case("lynx", _OVERDISPERSED, "hmmTMB", -921.1121, 6),
    "earthquakes": Case("earthquakes", _OVERDISPERSED, "hmmTMB", -338.7106, 6),
    "lamb": Case(
        "fetal_lamb", "--states 2 --outcome count:zero_inflated_poisson", "hmmTMB", -176.6139, 6
    ),
    "returns": Case(
        "sp500", "--states 2 --outcome ret:student_t --fix 'initial[1]=0.5'", "msm", -3440.3563, 8
    ),
    "business cycle": Case(
        "gnp",
        "--states 2 --outcome growth:gaussian --formula 'growth ~ shared(ar(4))' "
        "--shared growth.sd",
        "statsmodels",
        -181.2634,
        9,
    ),
    "lung function": Case(
        "fev",
        "--states 2 --sequence id --time days --continuous --outcome fev:gaussian",
        "msm",
        -25019.2019,
        7,
    ),
}


def run(table: Path, case: Case, method: str) -> dict[str, Any]:
    """The wall seconds, the peak memory and the result of `jaxhmm fit --json`."""
    command = [sys.executable, "-m", "jaxhmm", "fit", str(table), *shlex.split(case.options)]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--method", method, "--json"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - started
        output.seek(0)
        fit = json.load(output)
    found = {"seconds": seconds, "megabytes": usage.ru_maxrss / 1024}
    if method != "gibbs":
        return found | {"above_peer": fit["log_likelihood"] - case.log_likelihood}
    estimates = pd.DataFrame(fit["estimates"])
    return found | {"rhat": estimates["rhat"].max(), "ess": estimates["ess"].min()}


def growth(folder: Path) -> None:
    for name in ("elk by water", "funds rate, lagged"):
        case = CASES[name]
        table = pd.read_csv(folder / f"{case.table}.csv")
        for times, method in ((10, "gradient"), (100, "gradient"), (10, "gibbs")):
            with tempfile.TemporaryDirectory() as scratch:
                pd.concat([table] * times).to_csv(path := Path(scratch, "long.csv"), index=False)
                found = run(path, case, method)
            found.pop("above_peer", None)
            _show({"case": name, "rows": times * len(table), "method": method} | found)


def _show(row: dict[str, Any]) -> None:
    print(
        json.dumps({k: round(x, 4) if isinstance(x, float) else x for k, x in row.items()}),
        flush=True,
    )


def main(folder: str, *names: str) -> None:
    print(hardware())
    if names == ("--growth",):
        growth(Path(folder))
        return
    for name in names or CASES:
        for method in METHODS:
            found = run(Path(folder, f"{CASES[name].table}.csv"), CASES[name], method)
            _show({"case": name, "method": method} | found)


if __name__ == "__main__":
    main(*sys.argv[1:])

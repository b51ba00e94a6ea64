"""The wait for a small fit: whole processes, beside hmmlearn with ten starts.

Run: python -m experiments.small_fit [TABLE], where TABLE is a CSV file with a column `count`.
Without one, 107 counts are simulated from the three-state fit to the yearly major earthquakes in
Zucchini, MacDonald and Langrock (2016).
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import pandas as pd

import jaxhmm as jh
from experiments.workloads import hardware

TURNS = 3
EARTHQUAKES = jh.HMM(
    [[0.955, 0.024, 0.021], [0.050, 0.899, 0.051], [0.001, 0.196, 0.803]],
    jh.Poisson([13.146, 19.721, 29.714]),
)
PEER = """
import sys, pandas, hmmlearn.hmm
y = pandas.read_csv(sys.argv[1])[["count"]].to_numpy()
fits = [hmmlearn.hmm.PoissonHMM(3, n_iter=500, tol=1e-6, random_state=i).fit(y) for i in range(10)]
print(max(fit.score(y) for fit in fits))
"""


def timed(arguments: list[object], cache: Path) -> dict[str, float]:
    """The CPU seconds and the wall seconds of one Python process."""
    environment = {name: x for name, x in os.environ.items() if "CACHE" not in name}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(cache)
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"cpu": cpu, "wall": time.perf_counter() - started}


def turn(table: pd.DataFrame, folder: Path) -> dict[str, dict[str, float]]:
    whole, shorter = folder / "whole.csv", folder / "shorter.csv"
    table.to_csv(whole, index=False)
    table[:-1].to_csv(shorter, index=False)
    fit = ["-m", "jaxhmm", "fit", "--outcome", "count:poisson", "--states", 3]
    return {
        "hmmlearn, ten starts": timed(["-c", PEER, whole], folder),
        "jaxhmm fit, empty cache": timed([*fit, whole], folder / "first"),
        "with the report": timed([*fit, whole, "--out", folder / "a"], folder / "second"),
        "one row fewer, that cache": timed([*fit, shorter], folder / "first"),
        "that with the report": timed([*fit, shorter, "--out", folder / "b"], folder / "second"),
    }


def main() -> None:
    if len(sys.argv) > 1:
        table = pd.read_csv(sys.argv[1])
    else:
        table = pd.DataFrame({"count": jh.simulate(jax.random.key(0), EARTHQUAKES, 107)[1]})
    turns = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as folder:
            seconds = pd.DataFrame(turn(table, Path(folder))).T
        turns.append(seconds.assign(ratio=seconds["cpu"] / seconds["cpu"].iloc[0]))
    print(hardware())
    print(pd.concat(turns).groupby(level=0, sort=False).median().round(2).to_string())


if __name__ == "__main__":
    main()

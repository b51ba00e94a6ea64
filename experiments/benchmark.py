"""Times jaxhmm beside dynamax, hmmlearn and NumPyro, checks their answers, and draws the plots."""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from experiments.contenders import JOBS, Cell, contenders, disagreement
from experiments.nuts import effective_samples
from experiments.plots import plot_rates
from experiments.workloads import hardware, seconds

AXES = {
    "chains": [Cell(chains, 1000) for chains in (1, 16, 512, 16_384)],
    "steps": [Cell(1, steps) for steps in (250, 1000, 10**6, 10**7)],
    "states": [Cell(64, 1000, states) for states in (2, 8, 16, 64)],
}
OTHERS = [Cell(512, 8000), Cell(4, 8000), Cell(64, 1000, 8, 1000)]
CELLS = list(dict.fromkeys([*OTHERS, *(cell for cells in AXES.values() for cell in cells)]))
NUMBERS = [Cell(64, 1000, 3, "gaussian"), Cell(64, 1000, 3, "poisson")]
FAMILIES = [(job, cell) for cell in NUMBERS for job in JOBS if job != "gibbs"]
FAMILIES += [("gibbs", cell._replace(chains=512)) for cell in NUMBERS]
FAMILIES += [("gibbs", Cell(64, 1000, states)) for states in (8, 16)]
FAMILIES += [("gradient", Cell(32, 8000))]

_ROUNDS, _SECONDS_A_ROUND = 5, 0.1
_PAUSE = 0.2  # XLA frees a call's memory after it returns, which would be billed to the next
_LONG_CALL = 3.0  # seconds, beside which warming up is nothing, so one call is timed
_LONGEST_CHECKED = 10**5  # beyond this, dynamax's float32 sums drift, which the table then shows


def _checked_difference(job: str, cell: Cell, library: str, ours: Any, theirs: Any) -> float:
    difference = disagreement(job, ours, theirs)
    noise = 0.002 + 3 / (cell.chains * cell.steps) ** 0.5
    allowed = {"gibbs": noise, "viterbi": 0.01}.get(job, 1e-3)
    if not difference <= allowed and (cell.steps <= _LONGEST_CHECKED or library == "hmmlearn"):
        sys.exit(f"{library} disagrees with jaxhmm by {difference:.2g} on {job}, {cell}")
    return difference


def _typical_seconds(call: Callable[[], Any]) -> float:
    time.sleep(_PAUSE)
    times = [seconds(call)]
    while sum(times) < _SECONDS_A_ROUND:
        times.append(seconds(call))
    return statistics.median(times)


def measure(job: str, cell: Cell) -> Iterator[dict[str, Any]]:
    prepared = {library: prepare() for library, prepare in contenders(job, cell).items()}
    answers, first = {}, {}
    for library, one in prepared.items():
        time.sleep(_PAUSE)
        started = time.perf_counter()
        result = jax.block_until_ready(one.call())
        first[library], answers[library] = time.perf_counter() - started, one.answer(result)
    differences = {
        library: _checked_difference(job, cell, library, answers["jaxhmm"], answer)
        for library, answer in answers.items()
    }

    # The libraries take turns, so that a busy spell on a shared machine hits them all.
    quick = [library for library in prepared if first[library] < _LONG_CALL]
    rounds = [
        {name: _typical_seconds(prepared[name].call) for name in quick} for _ in range(_ROUNDS)
    ]
    for library, one in prepared.items():
        taken = statistics.median(times.get(library, first[library]) for times in rounds)
        yield {"job": job, **cell._asdict(), "library": library} | {
            "steps_per_second": cell.chains * cell.steps * one.sweeps / taken,
            "compile_seconds": one.compile_seconds,
            "peak_megabytes": one.peak_bytes / 1e6,
            "disagreement": differences[library],
        }


def ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """jaxhmm's speed over that of the fastest peer, by cell and job."""
    rates = rows.pivot(index=[*Cell._fields, "job"], columns="library", values="steps_per_second")
    return (rates.pop("jaxhmm") / rates.max(axis=1)).unstack("job")


def _shown(job: str, cell: Cell) -> list[dict[str, Any]]:
    rows = list(measure(job, cell))
    rates = ", ".join(f"{row['library']} {row['steps_per_second']:.1e}" for row in rows)
    print(f"{tuple(cell)} {job}: {rates}", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--families", action="store_true", help="in place of the grid")
    options = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"{jax.default_backend()}-jax-{jax.__version__}"
    print(hardware())

    if options.families:
        table = pd.DataFrame([row for job, cell in FAMILIES for row in _shown(job, cell)])
        table.to_csv(f"{stem}-families.csv", index=False, float_format="%.3g")
        print(ratios(table.astype({"outcome": str})).round(1).to_string())
        return

    found = []
    for cell in CELLS:
        for job in options.jobs:
            found += _shown(job, cell)
        jax.clear_caches()
        table = pd.DataFrame(found)
        table.to_csv(f"{stem}.csv", index=False, float_format="%.3g")
    plot_rates(table, AXES, hardware()).savefig(f"{stem}.png", dpi=90)
    print(ratios(table).round(1).to_string())

    if "gibbs" in options.jobs:
        samples = pd.DataFrame(effective_samples())
        samples.to_csv(f"{stem}-ess.csv", index=False, float_format="%.4g")
        print(samples.groupby("sampler")["ess_per_second"].agg(["min", "median", "max"]).round())


if __name__ == "__main__":
    main()

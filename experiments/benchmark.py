"""Times jaxhmm beside dynamax, hmmlearn and NumPyro, checks their answers, and draws the plots."""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Iterator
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
OTHERS = [Cell(512, 8000), Cell(4, 8000), Cell(64, 1000, 3, 0), Cell(64, 1000, 8, 1000)]
CELLS = list(dict.fromkeys([*OTHERS, *(cell for cells in AXES.values() for cell in cells)]))

_SECONDS_OF_TIMING = 0.3
_LONG_CALL = 3.0  # seconds, beside which warming up is nothing
_LONGEST_CHECKED = 10**5  # beyond this, dynamax's float32 sums drift, which the table then shows


def measure(job: str, cell: Cell) -> Iterator[dict[str, Any]]:
    ours = None
    for library, prepare in contenders(job, cell).items():
        prepared = prepare()
        started = time.perf_counter()
        result = jax.block_until_ready(prepared.call())
        first, answer = time.perf_counter() - started, prepared.answer(result)
        ours = answer if ours is None else ours
        difference = disagreement(job, ours, answer)
        noise = 0.002 + 3 / (cell.chains * cell.steps) ** 0.5
        allowed = {"gibbs": noise, "viterbi": 0.01}.get(job, 1e-3)
        if not difference <= allowed and (cell.steps <= _LONGEST_CHECKED or library == "hmmlearn"):
            sys.exit(f"{library} disagrees with jaxhmm by {difference:.2g} on {job}, {cell}")
        times = [first if first > _LONG_CALL else seconds(prepared.call)]
        while sum(times) < _SECONDS_OF_TIMING:
            times.append(seconds(prepared.call))
        yield {"job": job, **cell._asdict(), "library": library} | {
            "steps_per_second": cell.chains
            * cell.steps
            * prepared.sweeps
            / statistics.median(times),
            "compile_seconds": prepared.compile_seconds,
            "peak_megabytes": prepared.peak_bytes / 1e6,
            "disagreement": difference,
        }


def ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """jaxhmm's speed over that of the fastest peer, by cell and job."""
    rates = rows.pivot(index=[*Cell._fields, "job"], columns="library", values="steps_per_second")
    return (rates.pop("jaxhmm") / rates.max(axis=1)).unstack("job")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("experiments/results"))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / f"{jax.default_backend()}-jax-{jax.__version__}"
    print(hardware())

    found = []
    for cell in CELLS:
        for job in options.jobs:
            found += (rows := list(measure(job, cell)))
            rates = ", ".join(f"{row['library']} {row['steps_per_second']:.1e}" for row in rows)
            print(f"{tuple(cell)} {job}: {rates}", flush=True)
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

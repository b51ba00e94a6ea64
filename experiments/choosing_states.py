"""Times a study of choosing among 2 to 4 Gaussian states, beside a loop over hmmlearn.

Both fit the same data from the same starts, on all cores. The study is one command with an empty
cache, up to its report. The loop takes the first few replicates, and its time is scaled up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import loky
import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm._jax.generators import from_words
from jaxhmm.inference.point.problem import pose
from jaxhmm.inference.point.varied_starts import varied_start
from jaxhmm.model.coordinates import held_entries
from jaxhmm.model.hmm import in_one_precision
from jaxhmm.study.batches import Piece
from jaxhmm.study.replicates import batch_of
from jaxhmm.study.results import replicates_in
from jaxhmm.study.store import Store

DESIGN = """
length = 1000
[truth]
transition = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
emission = { family = "gaussian", mean = [0, 1.5, 4], sd = [1, 1, 1] }
[fit]
states = [2, 3, 4]
method = "em"
initial = "estimated"
"""


def our_seconds(folder: Path, replicates: int) -> float:
    (folder / "design.toml").write_text(DESIGN)
    command = [sys.executable, "-m", "jaxhmm", "study", "run", "design.toml", "--out", "study"]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    started = time.perf_counter()
    subprocess.run(
        [*command, "--replicates", str(replicates)], cwd=folder, env=environment, check=True
    )
    return time.perf_counter() - started


@jax.jit
def starts_of(model, y, words, indices):
    """Those that the study's EM takes."""
    model = in_one_precision(model, float)
    problem, model, _ = pose(model, y, None, held_entries(model))
    model = problem.as_start(model)
    return jax.vmap(lambda i: varied_start(from_words(words), i, model, problem))(indices)


def problems(study: Path, count: int):
    """For each replicate: its data, and its starts for each number of states."""
    store = Store.existing(study)
    (scenario,) = store.design.scenarios
    (batching,) = store.batchings
    indices = np.arange(scenario.settings.starts)
    for first in range(0, count, batching.replicates):
        piece = Piece(scenario, range(first, min(first + batching.replicates, count)))
        generated = batch_of([piece], batching, store.design.seed)
        for place, case in generated.cases.items():
            words = generated.batch.start_keys[place, 0]
            starts = {}
            for fitting in scenario.fittings:
                with jax.enable_x64(True):
                    found = jax.device_get(
                        starts_of(fitting.specification.model, case.y, words, indices)
                    )
                starts[found.states] = [
                    (x.initial, x.transition, x.emission.mean, x.emission.sd)
                    for x in (member(found, i) for i in indices)
                ]
            yield case.y.astype(float)[:, None], starts


def by_hmmlearn(y, starts, tolerance):
    """The best BIC for each number of states."""
    from hmmlearn.hmm import GaussianHMM

    found = {}
    for states, own in starts.items():
        criteria = []
        for initial, transition, mean, sd in own:
            options = {"n_iter": 5000, "tol": tolerance, "implementation": "scaling"}
            model = GaussianHMM(states, init_params="", covars_prior=1e-8, **options)
            model.startprob_ = initial / initial.sum()
            model.transmat_ = transition / transition.sum(1, keepdims=True)
            model.means_ = mean[:, None]
            model.covars_ = sd[:, None] ** 2
            try:
                criteria.append(model.fit(y).bic(y))
            except ValueError:  # a state was lost
                criteria.append(np.inf)
        found[f"bic_{states}"] = min(criteria)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--looped", type=int, default=16, help="replicates for hmmlearn")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seconds = our_seconds(Path(folder), options.replicates)
        table = replicates_in(Path(folder) / "study")
        work = list(problems(Path(folder) / "study", options.looped))
    ours = table.pivot(index="replicate", columns="parameter", values="estimate")[: options.looped]

    pool = loky.get_reusable_executor(env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
    list(pool.map(by_hmmlearn, *zip(*work[: 2 * loky.cpu_count()], strict=True), [1e9] * len(work)))
    for tolerance in (1e-6, 1e-4, 1e-2):  # the study's own, and up to hmmlearn's default
        started = time.perf_counter()
        theirs = pd.DataFrame(
            pool.map(by_hmmlearn, *zip(*work, strict=True), [tolerance] * len(work))
        )
        scaled = (time.perf_counter() - started) * options.replicates / options.looped
        gains = (theirs - ours[list(theirs)]).to_numpy() / 2
        row = {
            "tolerance": tolerance,
            "jaxhmm_seconds": round(seconds, 1),
            "hmmlearn_seconds": round(scaled),
            "ratio": round(scaled / seconds, 1),
            "same_choice": (theirs.idxmin(axis=1) == ours[list(theirs)].idxmin(axis=1)).mean(),
            "jaxhmm_higher": (gains > 0.01).mean(),
            "hmmlearn_higher": (gains < -0.01).mean(),
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()

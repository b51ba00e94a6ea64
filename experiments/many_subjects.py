"""Time and peak memory of a multilevel fit with default settings, for a number of subjects."""

import argparse
import resource
import time

import numpy as np

import jaxhmm as jh
from experiments.workloads import hardware, model_of
from jaxhmm.analysis.model_file import LabelledModel
from jaxhmm.data.tables.outcomes import Outcome

STEPS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", type=int)
    subjects = parser.parse_args().subjects
    outcome, between = Outcome("y", "categorical", (1, 2, 3, 4)), [np.eye(2) / 2, np.eye(3) / 2]
    table = LabelledModel(model_of(), (outcome,), between).simulate(STEPS, subjects, 0)

    stages, started = {}, time.perf_counter()

    def note(stage: str) -> None:
        stages.setdefault(stage.partition(":")[0], time.perf_counter())

    options = {"sequence": "sequence", "multilevel": True, "draws": 1000, "progress": note}
    fit = jh.fit(table, 3, outcome="y", **options)
    ended, peak = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    np.testing.assert_allclose(fit.model.transition, model_of().transition, atol=0.02)
    print(hardware())
    print(
        f"{subjects} subjects: {ended - started:.0f} s, of which {ended - stages['Sampling']:.0f} "
        f"s from the first sweep on; {peak:.2f} GB; smallest ESS {fit.estimates['ess'].min():.0f}"
    )


if __name__ == "__main__":
    main()

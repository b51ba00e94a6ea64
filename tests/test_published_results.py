"""The studies' kept tables, beside results that other samplers gave."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import OUTSIDE_DATA, needs_outside_data

RESULTS = Path(__file__).parents[1] / "experiments" / "results"


@needs_outside_data
@pytest.mark.parametrize("measure", ["rmse", "coverage"])
@pytest.mark.parametrize(("study", "factor"), [("thesis", "symbols"), ("followup", "design")])
def test_a_kept_table_is_within_monte_carlo_error_of_its_reference(study, factor, measure):
    scenario = [factor, "length", "block"]
    theirs = pd.read_csv(OUTSIDE_DATA / "reference" / f"{study}-results.csv", index_col=scenario)
    ours = pd.read_csv(RESULTS / f"{study}.csv", index_col=scenario).loc[theirs.index]
    our_error = ours[f"{measure}_mcse"]
    error = np.hypot(our_error, theirs.get(f"{measure}_mcse", our_error))
    differences = (ours[measure] - theirs[measure]) / error.clip(1e-9)  # 0 at a coverage of 1
    assert differences.abs().max(skipna=False) < 3.5
    assert abs(differences.mean()) < 0.5
    assert differences.std() < 1.25

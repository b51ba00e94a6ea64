"""From the rows of a study's tables to points with error bars."""

import math

from jaxhmm.report.study_bars import Point, mean_point, share_point
from jaxhmm.study.reporting.measure_names import SHARES, is_share
from jaxhmm.study.tables.parameters import Row

SE_RATIO = "se_ratio"  # the model SE over the empirical one


def parameter_point(row: Row, measure: str, level: float) -> Point:
    """From the row of a parameter or of an estimand, whose intervals have that `level`."""
    if measure == SE_RATIO:
        return _se_ratio(row)
    value = row[measure]
    mcse = row[f"{measure}_mcse"]
    if measure == "rejected":
        size = 1 - level if row["truth"] == 0 else math.nan
        return share_point(value, mcse, row["replicates"])._replace(nominal=size)
    if measure in SHARES:
        return share_point(value, mcse, row["replicates"])._replace(nominal=level)
    if measure == "bias":
        least = -math.inf if "parameter" in row else 0  # an estimand's is a mean of sizes
        return mean_point(value, mcse, least)._replace(nominal=0)
    return mean_point(value, mcse, least=0)


def _se_ratio(row: Row) -> Point:
    """Its error takes the two as independent."""
    model = row["model_se"]
    empirical = row["empirical_se"]
    if not (0 < model < math.inf and 0 < empirical < math.inf):
        return Point(math.nan, math.nan, math.nan, 1)
    relative = math.hypot(row["model_se_mcse"] / model, row["empirical_se_mcse"] / empirical)
    ratio = model / empirical
    return mean_point(ratio, ratio * relative, least=0)._replace(nominal=1)


def measure_point(row: Row, level: float) -> Point:
    """From the row of a measure of whole replicates."""
    name = row["measure"]
    if is_share(name):
        nominal = level if name.startswith("subjects_coverage_") else math.nan
        return share_point(row["value"], row["mcse"], row["replicates"])._replace(nominal=nominal)
    least = 0 if name.startswith("subjects_rmse_") else -math.inf
    return mean_point(row["value"], row["mcse"], least, 1 if name == "kappa" else math.inf)

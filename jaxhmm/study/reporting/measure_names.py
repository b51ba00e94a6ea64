"""What a report calls each measure, and how it defines it."""

import re

CHOSEN = re.compile(r"chosen_(?P<criterion>aic|bic|icl)_(?P<states>\d+)")

TITLES = {
    "bias": "Bias",
    "median_bias": "Median bias",
    "rmse": "RMSE",
    "relative_rmse": "Relative RMSE",
    "median_absolute_error": "Median |error|",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "coverage": "Coverage",
    "bias_eliminated_coverage": "Bias-elim. coverage",
    "interval_width": "Width",
    "no_interval": "No interval",
    "rejected": "Rejected",
}
SHARES = ("coverage", "bias_eliminated_coverage", "no_interval", "rejected")

OF_PARAMETERS = {
    "Bias": "The mean of the estimate less the truth. For an estimand, the mean of its parameters' "
    "absolute biases, which chance alone keeps above 0.",
    "RMSE": "The root of the mean squared error. Relative RMSE divides each error by the truth, "
    "and leaves out a truth of 0.",
    "Medians": "Of the error and of its size. A few wild replicates do not move them.",
    "Empirical SE": "The sd of the errors, over replicates.",
    "Model SE": "The root mean square of the fits' own posterior sds or standard errors. It should "
    "be near the empirical SE.",
    "Coverage": "The share of intervals that hold the truth. An estimate without an interval "
    "counts as a miss.",
    "Bias-eliminated coverage": "The share that hold the truth plus the bias. Where it is at the "
    "intervals' level and coverage is not, the cause is bias, and not the intervals' width.",
    "Width": "The mean length of an interval.",
}
OF_EFFECTS = {
    "Power and size": "The share of an effect's intervals that exclude 0. It is the size of that "
    "test where the true effect is 0, and its power elsewhere."
}
# By a pattern for the names of measures of whole replicates.
OF_REPLICATES = {
    "accuracy": (
        "Accuracy and kappa",
        "The share of steps at which the Viterbi path has the true state, and Cohen's kappa, which "
        "corrects that for chance.",
    ),
    "subjects_.*": (
        "Subjects' own parameters",
        "The RMSE and the coverage of each subject's own values, over subjects and entries. A fit "
        "without subjects gives them all its one estimate.",
    ),
    CHOSEN.pattern: (
        "Choice of states",
        "The share of replicates in which a criterion is least at each number of states.",
    ),
    "calibration_p": (
        "Calibration",
        "The rank of the truth among the draws is uniform if the sampler is right. The p-value is "
        "from Neyman's smooth test of each parameter's ranks, with Bonferroni's correction.",
    ),
}


def is_share(measure: str) -> bool:
    """Of a measure of whole replicates."""
    is_coverage = measure.startswith("subjects_coverage_")
    return measure == "accuracy" or is_coverage or bool(CHOSEN.fullmatch(measure))


def is_about_states(measure: str) -> bool:
    """Whether it is a criterion, or a criterion's choice."""
    return bool(re.fullmatch(r"(chosen_)?(aic|bic|icl)_\d+", measure))

"""The names of a study's files, and of their columns besides the factors."""

from jaxhmm.study.scores import BY_PARAMETER, FLAGS
from jaxhmm.study.tables.definitions import MEASURES, MEDIANS

_WITH_ERRORS = [name + suffix for name in MEASURES for suffix in ("", "_mcse")]
_OF_PARAMETERS = [
    *("block", "parameter", "row", "column", "truth", "estimate", "replicates"),
    *_WITH_ERRORS,
    *(name + suffix for name in MEDIANS for suffix in ("", "_mcse")),
    *("worst_rhat", "worst_ess"),
]

# By the name of a table, which is that of its file too.
COLUMNS = {
    "summary": ["block", "replicates", *_WITH_ERRORS, "worst_rhat", "worst_ess", *FLAGS],
    "parameters": _OF_PARAMETERS,
    "converged": _OF_PARAMETERS,
    "measures": ["measure", "value", "mcse", "replicates"],
    "differences": ["against", "measure", "parameter", "value", "mcse", "replicates"],
    "seconds": ["value", "mcse", "median", "replicates"],
    "failures": ["reason", "replicates", "first"],
}
OF_REPLICATES = ["replicate", "block", "parameter", *BY_PARAMETER, *FLAGS]

OUTPUTS = (*(f"{name}.csv" for name in COLUMNS), "tables.tex", "report.html")
RESERVED = {*COLUMNS["summary"], *_OF_PARAMETERS}  # no factor can have these names

"""A study's results as tables of text, for its page and for LaTeX alike."""

import math
from collections.abc import Iterable, Sequence

from jaxhmm.report.document import Table, TableRow
from jaxhmm.study.reporting.findings import Finding, Findings
from jaxhmm.study.reporting.fit_facts import percent
from jaxhmm.study.reporting.measure_names import CHOSEN, SHARES, TITLES, is_about_states, is_share
from jaxhmm.study.reporting.samples import MOST_WORST
from jaxhmm.study.tables.calibration import uniformity
from jaxhmm.study.tables.parameters import Row

MOST_ROWS = 1000

_BRACKETS = "Monte Carlo standard errors are in brackets."
_POINT = ("bias", "rmse", "relative_rmse", "empirical_se", "model_se")
_INTERVAL = ("coverage", "bias_eliminated_coverage", "interval_width", "no_interval")
_COUNTS = {
    "failed": "Failed",
    "not_converged": "Not converged",
    "mislabelled": "Mislabelled",
    "switched_midway": "Switched midway",
}


def with_error(value: float, mcse: float, is_share: bool = False) -> str:
    """Both to the second digit of the error, or to three decimals for a share."""
    if math.isnan(value):
        return "-"
    if is_share:
        return f"{value:.3f}" + ("" if math.isnan(mcse) else f" ({mcse:.3f})")
    if not math.isfinite(value + mcse):
        return f"{value:.4g}"
    if not 1e-6 <= mcse < 1e6:
        return f"{value:.4g} ({mcse:.2g})"
    decimals = max(1 - math.floor(math.log10(mcse)), 0)
    return f"{value:z.{decimals}f} ({mcse:.{decimals}f})"


def _cells(row: Row, measures: Sequence[str]) -> list[str]:
    return [with_error(row[x], row[f"{x}_mcse"], x in SHARES) for x in measures]


def _mean(row: Row | None, is_share: bool = False) -> str:
    return "-" if row is None else with_error(row["value"], row["mcse"], is_share)


def _table(
    name: str,
    caption: str,
    headings: Sequence[str],
    rows: Iterable[TableRow],
    file: str,
    text_columns: int = 1,
) -> Table:
    """Of at most `MOST_ROWS`, and without columns that are blank. `file` has all the rows."""
    every = list(rows)
    if len(every) > MOST_ROWS:
        caption += f" These are the first {MOST_ROWS:,} of {len(every):,} rows: see {file}."
    shown = every[:MOST_ROWS]
    kept = [i for i in range(len(headings)) if any(x.cells[i] for x in shown)]
    shown = [row._replace(cells=[row.cells[i] for i in kept]) for row in shown]
    text_columns = sum(i < text_columns for i in kept)
    return Table(name, caption, [headings[i] for i in kept], shown, text_columns)


def _placed(findings: Findings, finding: Finding, subject: str, cells: list[str]) -> TableRow:
    """Scenarios stand under their subject. With only one, the subjects are the rows."""
    if len(findings.each) == 1:
        return TableRow([subject, *cells])
    return TableRow([finding.name, *cells], subject)


def _first_heading(findings: Findings, subject: str) -> str:
    return subject if len(findings.each) == 1 else "Scenario"


def _titles(measures: Sequence[str], is_pooled: bool = False) -> list[str]:
    return ["Mean |bias|" if is_pooled and x == "bias" else TITLES[x] for x in measures]


def _by_estimand(findings: Findings) -> list[tuple[str, Finding]]:
    return [(name, x) for name in findings.estimands for x in findings.each if name in x.pooled]


def replicates_table(findings: Findings) -> Table:
    flags = [name for name in _COUNTS if any(x.counts[name] for x in findings.each)]
    flags = list(dict.fromkeys(["failed", "not_converged", *flags]))
    rows = (
        TableRow([x.name, f"{x.run:,}", *(f"{x.counts[name]:,}" for name in flags)])
        for x in findings.each
    )
    headings = ["Scenario", "Run", *(_COUNTS[name] for name in flags)]
    return _table("replicates", "Numbers of replicates.", headings, rows, "summary.csv")


def failures_table(findings: Findings) -> Table:
    rows = (
        TableRow([x.name, row["reason"], f"{row['replicates']:,}", str(row["first"])])
        for x in findings.each
        for row in x.rows["failures"]
    )
    headings = ["Scenario", "Reason", "Replicates", "The first"]
    caption = "Why replicates, or measures of them, failed."
    return _table("failures", caption, headings, rows, "failures.csv", 2)


def errors_table(findings: Findings) -> Table:
    rows = (
        _placed(findings, x, name, _cells(x.pooled[name], _POINT))
        for name, x in _by_estimand(findings)
    )
    headings = [_first_heading(findings, "Estimand"), *_titles(_POINT, is_pooled=True)]
    caption = f"Errors of the estimates, by estimand. {_BRACKETS}"
    return _table("errors", caption, headings, rows, "parameters.csv")


def intervals_table(findings: Findings) -> Table:
    pairs = _by_estimand(findings)
    lacks_some = any(x.pooled[name]["no_interval"] for name, x in pairs)
    measures = _INTERVAL if lacks_some else _INTERVAL[:-1]
    rows = (
        _placed(findings, x, name, [percent(x.level), *_cells(x.pooled[name], measures)])
        for name, x in pairs
    )
    headings = [_first_heading(findings, "Estimand"), "Level", *_titles(measures)]
    caption = f"Intervals, by estimand. {_BRACKETS}"
    return _table("intervals", caption, headings, rows, "parameters.csv")


def converged_table(findings: Findings) -> Table:
    measures = ("bias", "rmse", "coverage", "interval_width")
    rows = (
        _placed(findings, x, name, [f"{row['replicates']:,}", *_cells(row, measures)])
        for name, x in _by_estimand(findings)
        if x.counts["not_converged"] and (row := x.converged.get(name))
    )
    headings = [_first_heading(findings, "Estimand"), "Replicates", *_titles(measures, True)]
    caption = f"The replicates that converged, alone, in scenarios where only some did. {_BRACKETS}"
    return _table("converged", caption, headings, rows, "converged.csv")


def parameter_tables(findings: Findings) -> list[Table]:
    kinds = {
        "errors": ("bias", "median_bias", "rmse", "median_absolute_error"),
        "intervals": ("empirical_se", "model_se", "coverage", "interval_width"),
    }
    tables = []
    for kind, measures in kinds.items():
        rows = (
            TableRow([name, f"{row['truth']:.6g}", *_cells(row, measures)], x.name)
            for x in findings.each
            for name, row in x.parameters.items()
        )
        has_prior = any(x.scenario.truth.prior is not None for x in findings.each)
        headings = ["Parameter", "Mean truth" if has_prior else "Truth", *_titles(measures)]
        caption = f"{kind.capitalize()}, by parameter. {_BRACKETS}"
        tables.append(_table(f"parameter-{kind}", caption, headings, rows, "parameters.csv"))
    return tables


def effects_in(findings: Findings) -> list[str]:
    rows = (row for x in findings.each for row in x.parameters.values())
    return list(dict.fromkeys(row["parameter"] for row in rows if row["block"] == "effects"))


def power_table(findings: Findings) -> Table:
    def cells(finding: Finding, row: Row) -> list[str]:
        kind = "size" if row["truth"] == 0 else "power"
        return [f"{row['truth']:.6g}", percent(1 - finding.level), kind, *_cells(row, ["rejected"])]

    rows = (
        _placed(findings, x, name, cells(x, x.parameters[name]))
        for name in effects_in(findings)
        for x in findings.each
        if name in x.parameters
    )
    headings = [_first_heading(findings, "Effect"), "Truth", "Nominal size", "Measure", "Rejected"]
    caption = f"The share of each effect's intervals that exclude 0. {_BRACKETS}"
    return _table("power", caption, headings, rows, "parameters.csv")


def other_measures(findings: Findings) -> list[str]:
    """Decoding, the subjects' own parameters, and the user's measures."""
    return [x for x in findings.measures if not is_about_states(x) and x != "calibration_p"]


def measures_table(findings: Findings) -> Table:
    rows = (
        _placed(findings, x, name, [_mean(row, is_share(name)), f"{row['replicates']:,}"])
        for name in other_measures(findings)
        for x in findings.each
        if (row := x.measures.get(name))
    )
    headings = [_first_heading(findings, "Measure"), "Mean", "Replicates"]
    caption = f"Measures of whole replicates. {_BRACKETS}"
    return _table("measures", caption, headings, rows, "measures.csv")


def choices_table(findings: Findings) -> Table:
    found = [x for name in findings.measures if (x := CHOSEN.fullmatch(name))]
    counts = sorted({int(x["states"]) for x in found})
    rows = []
    for criterion in dict.fromkeys(x["criterion"] for x in found):
        for finding in findings.each:
            own = [finding.measures.get(f"chosen_{criterion}_{count}") for count in counts]
            if any(own):
                cells = [str(finding.scenario.truth.model.states), *(_mean(x, True) for x in own)]
                rows.append(_placed(findings, finding, criterion.upper(), cells))
    headings = [_first_heading(findings, "Criterion"), "True number", *map(str, counts)]
    caption = f"How often each criterion picks each number of states. {_BRACKETS}"
    return _table("states", caption, headings, rows, "measures.csv")


def calibration_table(findings: Findings) -> Table:
    def least_uniform(finding: Finding) -> str:
        ranks = finding.ranks
        return min(ranks, key=lambda name: uniformity(ranks[name]), default="-")

    rows = (
        TableRow([x.name, least_uniform(x), f"{row['replicates']:,}", f"{row['value']:.2g}"])
        for x in findings.each
        if (row := x.measures.get("calibration_p"))
    )
    headings = ["Scenario", "Least uniform ranks", "Replicates", "Adjusted p"]
    caption = "Simulation-based calibration. A small p-value says that the ranks are not uniform."
    return _table("calibration", caption, headings, rows, "measures.csv", 2)


def differences_tables(findings: Findings) -> list[Table]:
    """Of the parameters' measures, and of those of whole replicates."""
    measures = ("bias", "rmse", "coverage", "interval_width", "rejected")
    of_parameters = []
    of_replicates = []
    for finding in findings.each:
        if not (rows := finding.rows["differences"]):
            continue
        group = f"{finding.name}, less {findings.labels.without_paths(rows[0]['against'])}"
        by_parameter: dict[str, dict[str, Row]] = {}
        for row in rows:
            by_parameter.setdefault(row["parameter"], {})[row["measure"]] = row
        for name, row in by_parameter.pop("", {}).items():
            if CHOSEN.fullmatch(name) or not is_about_states(name):
                of_replicates.append(TableRow([name, _mean(row), f"{row['replicates']:,}"], group))
        for name, own in by_parameter.items():
            cells = [_mean(own.get(x), x in SHARES) for x in measures]
            cells[-1] = cells[-1] if name.startswith("effects.") else ""
            of_parameters.append(TableRow([name, *cells], group))
    caption = f"Paired differences between fits to the same data sets, by {{}}. {_BRACKETS}"
    kinds = {
        "parameter": (["Parameter", *_titles(measures)], of_parameters),
        "measure": (["Measure", "Difference", "Pairs"], of_replicates),
    }
    return [
        _table(f"{kind}-differences", caption.format(kind), headings, own, "differences.csv")
        for kind, (headings, own) in kinds.items()
    ]


def seconds_table(findings: Findings) -> Table:
    rows = (
        TableRow([x.name, _mean(row), f"{row['median']:.3g}"])
        for x in findings.each
        for row in x.rows["seconds"]
    )
    caption = (
        "Seconds for each fit, as an equal share of its batch's time. That of a first batch "
        f"includes compiling. {_BRACKETS}"
    )
    return _table("seconds", caption, ["Scenario", "Mean", "Median"], rows, "seconds.csv")


def worst_table(findings: Findings) -> Table:
    pairs = [(x, outlier) for x in findings.each for outlier in x.worst]
    pairs.sort(key=lambda pair: -pair[1].times_median)
    rows = [
        TableRow(
            [
                findings.labels.replay(finding.scenario, x.number),
                x.estimand,
                f"{x.error:.3g}",
                f"{x.times_median:.1f}",
                "yes" if x.converged else "no",
            ]
        )
        for finding, x in pairs[:MOST_WORST]
    ]
    caption = (
        "The replicates whose errors are the largest multiples of their scenario's median. Run a "
        "command in the study's folder to see that replicate again."
    )
    headings = ["Command", "Estimand", "Error", "Times the median", "Converged"]
    return Table("worst", caption, headings, rows, 2)

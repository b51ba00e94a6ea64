"""A folder's tables and report, from its stored replicates, and merging folders."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.files.writing import write_csv, write_whole
from jaxhmm.report.pages import fragment, plain_text
from jaxhmm.study import display, manifest
from jaxhmm.study.design import Design
from jaxhmm.study.scenario import Scenario, describe
from jaxhmm.study.scores import Scores
from jaxhmm.study.shards import uncovered
from jaxhmm.study.store import Share, Store
from jaxhmm.study.tables.columns import COLUMNS, OF_REPLICATES
from jaxhmm.study.tables.differences import difference_rows
from jaxhmm.study.tables.measures import failure_rows, measure_rows, seconds_rows
from jaxhmm.study.tables.parameters import Row, block_rows, in_common, not_in_common, parameter_rows
from jaxhmm.study.tables.tidy import tidy


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """What `run_study`, `report_study` and `merge_studies` return.

    Each table is that of the CSV file of its name, and begins with the factors.

    Attributes:
        summary: A row for each scenario and block.
        parameters: A row for each scenario and parameter.
        converged: The same, from the replicates that converged alone.
        measures: A row for each scenario and each measure of a whole replicate.
        differences: Each measure, less that of the first scenario which has the same data.
        seconds: The time of one fit, for each scenario.
        failures: A row for each scenario and each reason for which replicates failed.
        unscored: By the place of a scenario in the design: the arrays that only its truth has,
            and those that only its fit has.
        design: The design that they come from.
        folder: The study's.
    """

    summary: pd.DataFrame
    parameters: pd.DataFrame
    converged: pd.DataFrame
    measures: pd.DataFrame
    differences: pd.DataFrame
    seconds: pd.DataFrame
    failures: pd.DataFrame
    unscored: dict[int, tuple[list[str], list[str]]]
    design: Design
    folder: Path

    def replicates(self) -> pd.DataFrame:
        """A tidy table, with a row for each replicate and each of its parameters and measures."""
        return replicates_in(self.folder)

    def __repr__(self) -> str:
        return plain_text(display.sections(self))

    def _repr_html_(self) -> str:
        return fragment(display.sections(self))


def replicates_in(folder: Path) -> pd.DataFrame:
    store = Store.existing(folder)
    scenarios = [x for x in store.design.scenarios if store.stored(x)]
    tables = [_with_levels(tidy(store.read(x)), [x.levels]) for x in scenarios]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=OF_REPLICATES)


def _with_levels(
    table: pd.DataFrame, levels: list[dict[str, Any]], factors: Iterable[str] = ()
) -> pd.DataFrame:
    """`levels` are those of each row, or one for all. A factor with a column's name is marked."""
    first = pd.DataFrame(
        levels * len(table) if len(levels) == 1 else levels,
        columns=list(levels[0] if levels else factors),
    )
    first = first.rename(columns=lambda name: f"factor_{name}" if name in table else name)
    return pd.concat([first, table], axis=1)


def _rows(scores: Scores) -> dict[str, list[Row]]:
    """One scenario's, by the name of their table."""
    common = in_common(scores)
    parameters = parameter_rows(common)
    converged = common.of_replicates(~common.not_converged)
    return {
        "summary": block_rows(scores),
        "parameters": parameters,
        "converged": parameters if len(converged) == len(common) else parameter_rows(converged),
        "measures": measure_rows(scores),
        "seconds": seconds_rows(scores),
        "failures": failure_rows(scores),
    }


def measured(store: Store) -> StudyResult:
    rows: dict[str, list[tuple[Scenario, Row]]] = {name: [] for name in COLUMNS}
    unscored = {}
    scenarios = [x for x in store.design.scenarios if store.stored(x)]
    first: Any = None
    # Those with the same data follow each other, so that only two are in memory at once.
    for scenario in sorted(scenarios, key=lambda x: x.data_identity):
        scores = store.read(scenario)
        found = _rows(scores)
        if first is not None and first[0].data_identity == scenario.data_identity:
            levels = {
                name: x
                for name, x in first[0].levels.items()
                if name not in store.design.sources.of_the_data or x != scenario.levels[name]
            }
            found["differences"] = [
                {"against": describe(levels)} | x for x in difference_rows(scores, first[1])
            ]
        else:
            first = scenario, scores
        for name, own in found.items():
            rows[name] += [(scenario, row) for row in own]
        unscored[scenario.index] = not_in_common(scores)

    tables = {}
    for name, pairs in rows.items():
        pairs.sort(key=lambda pair: pair[0].index)
        table = pd.DataFrame([row for _, row in pairs], columns=COLUMNS[name])
        tables[name] = _with_levels(table, [x.levels for x, _ in pairs], store.design.factors)
    return StudyResult(
        **tables, unscored=dict(sorted(unscored.items())), design=store.design, folder=store.folder
    )


def _in_full(parameters: pd.DataFrame) -> pd.DataFrame:
    """With the truth and the estimate as text of enough digits to show the bias between them."""
    if parameters.empty:
        return parameters
    estimate = parameters["truth"] + parameters["bias"].map("{:.8g}".format).astype(float)
    form = "{:.16g}".format
    return parameters.assign(
        truth=parameters["truth"].map(form), estimate=estimate.map(form, na_action="ignore")
    )


def written(store: Store) -> StudyResult:
    from jaxhmm.study.page import report  # Matplotlib is slow to import
    from jaxhmm.study.reporting.findings import Findings
    from jaxhmm.study.reporting.latex import latex_tables

    result = measured(store)
    if not result.summary.empty:
        for name in COLUMNS:
            table = getattr(result, name)
            write_csv(
                store.folder / f"{name}.csv", _in_full(table) if "truth" in table else table, 8
            )
        findings = Findings.of(store, result)
        write_whole(store.folder / "tables.tex", latex_tables(findings))
        write_whole(store.folder / "report.html", report(findings))
    return result


def report_study(folder: str | Path) -> StudyResult:
    """Rebuild the tables and `report.html` from the replicates that a folder holds.

    Args:
        folder: The study's folder.

    Returns:
        The tables, which are also written there.
    """
    store = Store.existing(Path(folder))
    with store.summarising():
        return written(store)


def merge_studies(folders: Iterable[str | Path], out: str | Path) -> StudyResult:
    """Copy the replicates of several folders of one study into one, and report on them.

    Args:
        folders: The folders to copy from.
        out: The folder to copy into, which may be one of them.

    Returns:
        The tables of all that `out` then holds.
    """
    sources = [Store.existing(Path(folder)) for folder in folders]
    if not sources:
        raise InputError("give at least one folder to merge")
    design = sources[0].design
    for source in sources:
        manifest.stored_batchings(source.folder, design)
    with Store.claimed(Path(out), design, Share(), sources[0].batchings) as store:
        for scenario in design.scenarios:
            for shard in [shard for source in sources for shard in source.shards(scenario)]:
                scores, about = store.read_shard(scenario, shard)
                for part in uncovered(shard.replicates, store.stored(scenario)):
                    store.write(
                        scenario, scores.of_replicates(np.isin(scores.numbers, part)), about
                    )
    return report_study(out)

"""A folder's tables and report, from its stored replicates, and merging folders."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.files.writing import write_csv, write_whole
from jaxhmm.study import manifest
from jaxhmm.study.design import Design
from jaxhmm.study.measures import COLUMNS, measure
from jaxhmm.study.scores import Scores
from jaxhmm.study.shards import uncovered
from jaxhmm.study.store import Share, Store


class StudyResult(NamedTuple):
    """What `run_study`, `report_study` and `merge_studies` return.

    Attributes:
        summary: The table of `summary.csv`, with a row for each scenario and block.
        parameters: The table of `parameters.csv`, with a row for each scenario and parameter.
        design: The design that they come from.
    """

    summary: pd.DataFrame
    parameters: pd.DataFrame
    design: Design


def measured(store: Store) -> StudyResult:
    summary = []
    parameters = []
    for scenario in store.design.scenarios:
        if store.stored(scenario):
            blocks, entries = measure(scenario, functools.partial(store.read, scenario))
            summary += blocks
            parameters += entries
    columns = [*store.design.factors, *COLUMNS]
    tables = [
        pd.DataFrame(rows, columns=None if rows else columns) for rows in (summary, parameters)
    ]
    return StudyResult(tables[0], tables[1], store.design)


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

    result = measured(store)
    if not result.summary.empty:
        write_csv(store.folder / "parameters.csv", _in_full(result.parameters), 8)
        write_csv(store.folder / "summary.csv", result.summary, 8)
        write_whole(store.folder / "report.html", report(store, result.summary, result.parameters))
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
                scores, about = shard.read(store.fingerprint(scenario))
                for part in uncovered(shard.replicates, store.stored(scenario)):
                    rows = slice(
                        part.start - shard.replicates.start, part.stop - shard.replicates.start
                    )
                    store.write(scenario, part, Scores._make(x[rows] for x in scores), about)
    return report_study(out)

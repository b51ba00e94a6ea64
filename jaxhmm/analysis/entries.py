"""The rows of a fit's tables, in the user's labels."""

import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import Entry, Label, entries_by_array, entries_of
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.posterior.draws import Drawn

_Row = tuple[Label, float]  # and what its number is divided by, to be in the user's units


def _frame(labels: list[Label]) -> pd.DataFrame:
    return pd.DataFrame(labels).astype({"to": object, "category": object})


def layout(drawn: Drawn, data: Dataset) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The table's labels, its rows among all the numbers, and what to divide each by.

    The numbers are the model's arrays, then the derived ones, then each group's effects and sds.
    """
    model = member(drawn.draws, (0, 0))
    terms = terms_of(data.columns.covariates, "transition")
    names = [name for _, name, _ in terms]
    rows: list[_Row | None] = []
    for entry in entries_of(model):
        label = entry.label(data.outcomes, names)
        if entry.block != "effects":
            rows.append((label, 1.0))
        else:  # staying is the reference, and has no effects
            rows.append(None if label.to == label.state else (label, terms[entry.index[2]][2]))
    for block in ("stationary", "stay"):
        rows += [(Label(block, state + 1), 1.0) for state in range(model.states)]
    for entries, _ in zip(entries_by_array(model), drawn.groups or [], strict=False):
        rows += _rows_of_group(entries, data)
    labels, scales = zip(*filter(None, rows), strict=True)
    shown = [i for i, row in enumerate(rows) if row]
    return _frame(list(labels)), np.array(shown), np.array(scales)


def _rows_of_group(entries: list[Entry], data: Dataset) -> list[_Row]:
    """The effects on one array's links, and then their sds between subjects."""
    links: dict[int, list[Label]] = {}  # by the group's row
    for entry in entries:
        state, *column = entry.index
        if column != [0]:  # a row's first entry is its reference
            links.setdefault(state if column else 0, []).append(entry.label(data.outcomes))
    terms = terms_of(data.columns.covariates, entries[0].block)
    effects = [
        (label._replace(block="effect", covariate=name), scale)
        for row in links.values()
        for _, name, scale in terms
        for label in row
    ]
    return effects + [(x._replace(block="between"), 1.0) for row in links.values() for x in row]


def subject_labels(model: HMM, data: Dataset) -> pd.DataFrame:
    arrays = entries_by_array(model)[: len(varying(model))]
    labels = _frame([entry.label(data.outcomes) for array in arrays for entry in array])
    subjects = pd.DataFrame({"sequence": np.array(data.names, object)})
    return subjects.merge(labels.drop(columns="covariate"), how="cross")


def block_table(estimates: pd.DataFrame, block: str) -> pd.DataFrame:
    """One block's rows of the estimates, without the label columns that are empty there."""
    table = estimates[estimates["block"] == block].reset_index(drop=True)
    unused = [name for name in Label._fields if name == "block" or (table[name] == "").all()]
    table = table.drop(columns=unused).infer_objects()
    return table.rename(columns={"state": "from"}) if block == "transition" else table

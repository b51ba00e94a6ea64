"""What each number of a fit is, in the user's labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm.analysis.fitted import Drawn
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of


class Entry(NamedTuple):
    """A label that does not apply is empty."""

    block: str
    state: int
    to: int | str = ""
    outcome: str = ""
    parameter: str = ""
    category: int | str = ""
    covariate: str = ""


def _arrays(model: HMM, data: Dataset) -> list[list[list[Entry]]]:
    """[state][column] entries of the transition matrix, and of each array of the emissions."""
    states = range(1, model.states + 1)
    found = [[[Entry("transition", i, j) for j in states] for i in states]]
    for outcome, family in zip(data.outcomes, outcomes_of(model.emission), strict=True):
        for p in parameters_of(family):
            columns = [""] if p.axes == 1 else outcome.categories
            found.append(
                [
                    [Entry("emission", i, "", outcome.name, p.name, x) for x in columns]
                    for i in states
                ]
            )
    return found


def _frame(entries: list[Entry]) -> pd.DataFrame:
    return pd.DataFrame(entries).astype({"to": object, "category": object})


def layout(drawn: Drawn, data: Dataset) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The table's labels, its rows among all the numbers, and what to divide each by.

    The numbers are the model's arrays, then the derived ones, then each group's effects and sds.
    """
    model, covariates = member(drawn.draws, (0, 0)), data.columns.covariates
    arrays, states = _arrays(model, data), range(1, model.states + 1)
    rows = [(entry, 1.0) for array in arrays for row in array for entry in row]
    rows += [(Entry("initial", i), 1.0) for i in states if model.initial is not None]
    if model.effects is not None:
        terms = terms_of(covariates, "transition")
        rows += [
            (Entry("effect", i, j, covariate=name), x)
            for i in states
            for j in states
            for _, name, x in terms
        ]
    rows += [(Entry(block, i), 1.0) for block in ("stationary", "stay") for i in states]
    for array in arrays if drawn.groups else []:
        terms = terms_of(covariates, array[0][0].block)
        is_scalar = array[0][0].to == array[0][0].category == ""
        links = [[row[0] for row in array]] if is_scalar else [row[1:] for row in array]
        rows += [
            (x._replace(block="effect", covariate=name), scale)
            for row in links
            for _, name, scale in terms
            for x in row
        ]
        rows += [(x._replace(block="between"), 1.0) for row in links for x in row]
    shown = [
        i for i, (x, _) in enumerate(rows) if drawn.groups or (x.block, x.to) != ("effect", x.state)
    ]
    return (
        _frame([rows[i][0] for i in shown]),
        np.array(shown),
        np.array([rows[i][1] for i in shown]),
    )


def subject_labels(model: HMM, data: Dataset) -> pd.DataFrame:
    entries = _frame([entry for array in _arrays(model, data) for row in array for entry in row])
    subjects = pd.DataFrame({"sequence": np.array(data.names, object)})
    return subjects.merge(entries.drop(columns="covariate"), how="cross")


def block_table(estimates: pd.DataFrame, block: str) -> pd.DataFrame:
    """Without the labels that none of its rows has."""
    table = estimates[estimates["block"] == block].reset_index(drop=True)
    unused = [name for name in Entry._fields if name == "block" or (table[name] == "").all()]
    table = table.drop(columns=unused).infer_objects()
    return table.rename(columns={"state": "from"}) if block == "transition" else table


def name_of(row: Any) -> str:
    """One row of a table, in words."""
    if row["to"] != "":
        what = f"transition {row['state']} to {row['to']}"
    elif row["category"] != "":
        what = f"{row['outcome']} = {row['category']} in state {row['state']}"
    elif row["outcome"]:
        what = f"{row['parameter']} of {row['outcome']} in state {row['state']}"
    else:
        what = f"{row['block']}{' probability' * (row['block'] != 'stay')} of state {row['state']}"
    if row["block"] == "effect":
        return f"effect of {row['covariate']} on {what}"
    return f"sd between subjects of {what}" if row["block"] == "between" else what

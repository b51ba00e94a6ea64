"""The rows of a fit's tables, in the user's labels."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm.analysis.form import design_of
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.coordinates import acted_on, without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import Entry, Label, entries_by_array, entries_of
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.predictors.link_terms import LinkTerm, Offsets
from jaxhmm.posterior.draws import Drawn

_Row = tuple[Label, float]  # and what its number is divided by, to be in the user's units


def _frame(labels: list[Label]) -> pd.DataFrame:
    return pd.DataFrame(labels).astype({"to": object, "category": object})


def layout(drawn: Drawn, data: Dataset) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The table's labels, its rows among all the numbers, and what to divide each by.

    The numbers are the model's arrays, then the derived ones, then each group's effects and sds,
    and then the formulas' intercepts.
    """
    model = member(drawn.draws, (0, 0))
    arrays = entries_by_array(without_terms(model))
    rows: list[_Row | None] = [(x.label(data.outcomes), 1.0) for own in arrays for x in own]
    of_intercepts: list[_Row | None] = []
    for term in model.all_terms:
        labels_of_links = _labels_of_links(model, term, data)
        if isinstance(term, Offsets):
            rows += [x and (x._replace(block="between"), 1.0) for x in labels_of_links]
            continue
        design = design_of(term, data)
        for x in labels_of_links:
            for name, scale in zip(design.names, design.scale, strict=True):
                rows.append(x and (x._replace(block="effect", covariate=name), scale))
        of_intercepts += [x and (x._replace(block="intercept"), 1.0) for x in labels_of_links]
    for block in ("stationary", "stay"):
        rows += [(Label(block, state + 1), 1.0) for state in range(model.states)]
    for entries, _ in zip(entries_by_array(model), drawn.groups or [], strict=False):
        rows += _rows_of_group(entries, data)
    rows += of_intercepts
    labels, scales = zip(*filter(None, rows), strict=True)
    if data.columns.continuous:
        labels = tuple(
            x._replace(block="intensity") if x.block == "transition" else x for x in labels
        )
    shown = [i for i, row in enumerate(rows) if row]
    return _frame(list(labels)), np.array(shown), np.array(scales)


def _labels_of_links(model: HMM, term: LinkTerm, data: Dataset) -> list[Label | None]:
    """For each entry of a term's target: its label, or None for a reference, which has no terms."""
    place, target = next(
        (i, p) for i, p in enumerate(parameters_of(model)) if p.name == term.target
    )
    is_never = np.zeros(target.value.shape, bool)
    if term.target == "transition" and model.stay_distribution is not None:
        is_never = np.eye(model.states, dtype=bool)
    if term.target == "transition" and data.columns.continuous:
        is_never = np.asarray(target.value == 0)
    has_link = acted_on(target, is_never).ravel()
    entries = zip(entries_by_array(model)[place], has_link, strict=True)
    return [entry.label(data.outcomes) if is_shown else None for entry, is_shown in entries]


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


def subject_labels(model: HMM, arrays: Collection[str], data: Dataset) -> pd.DataFrame:
    """A row for each subject and each entry of those `arrays`."""
    entries = [entry for entry in entries_of(model) if entry.array in arrays]
    labels = _frame([entry.label(data.outcomes) for entry in entries])
    labels["block"] = labels["block"].replace("transition", data.columns.name_of_moves)
    names = data.names if data.columns.by_subject else data.subject_names
    key = "sequence" if list(names) == list(data.names) else "subject"
    subjects = pd.DataFrame({key: np.array(names, object)})
    return subjects.merge(labels.drop(columns="covariate"), how="cross")


def block_table(estimates: pd.DataFrame, block: str) -> pd.DataFrame:
    """One block's rows of the estimates, without the label columns that are empty there."""
    table = estimates[estimates["block"] == block].reset_index(drop=True)
    unused = [name for name in Label._fields if name == "block" or (table[name] == "").all()]
    table = table.drop(columns=unused).infer_objects()
    return (
        table.rename(columns={"state": "from"}) if block in ("transition", "intensity") else table
    )

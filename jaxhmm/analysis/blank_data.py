"""Sequences with no values, as a simulation starts from."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dataset import Dataset


def blank_data(columns: Columns, lengths: np.ndarray) -> Dataset:
    """Each sequence is a subject, if the model has any. Every term is at the reference point."""
    steps = int(lengths.sum())
    names: list[Any] = list(range(1, len(lengths) + 1))
    width = sum(len(outcome.columns) for outcome in columns.outcomes)
    values = np.full((steps, width), np.nan)
    data = Dataset(columns, values, lengths, names, pd.DataFrame(), np.arange(0))
    if columns.by_subject:
        return dataclasses.replace(data, columns=dataclasses.replace(columns, covariates=()))
    if not columns.designs:
        return data
    return dataclasses.replace(
        data,
        variables=np.full((steps, len(columns.covariates)), np.nan),
        covariates=np.zeros((steps, sum(len(x.names) for x in columns.designs))),
        subject_names=names if columns.subject else [],
        subject_of_sequence=np.arange(len(lengths)) if columns.subject else None,
    )

"""Giving a dataset the variables and the columns of its formulas."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxhmm.data.tables.covariates import restored
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.encoding import Encoded, Place, encode, learn_designs
from jaxhmm.data.tables.formulas import plain_design
from jaxhmm.data.tables.sources import Source
from jaxhmm.data.tables.targets import CHAIN_TARGETS
from jaxhmm.data.tables.variables import Variables
from jaxhmm.errors import counted
from jaxhmm.model.formulas.parsing import parse_formula


def with_terms(data: Dataset, sources: Sequence[Source], place: Place) -> Dataset:
    """The designs are learnt from these data, unless the columns have them already.

    Args:
        data: With its outcomes as they were read.
        sources: One for each of its covariates.
        place: Words for where a step is in the table.
    """
    columns = dataclasses.replace(data.columns, covariates=tuple(x.covariate for x in sources))
    is_gap = np.ones(len(data.values), bool)
    is_gap[data.steps] = False
    values = np.empty((len(data.values), len(sources)))
    for i, source in enumerate(sources):
        values[:, i] = np.where(is_gap & (not source.is_by_sequence), np.nan, source.values)
    variables = Variables(columns, values, data.lengths)
    _require_cells(variables, sources)

    doubts = list(data.doubts)
    for source, used in zip(
        sources, variables.in_use(variables.acting(data.observed)).T, strict=True
    ):
        if not columns.is_response(source.covariate.name):
            doubts += source.doubts(np.flatnonzero(~np.isnan(used)))
    if not columns.designs:
        columns = learn_designs(variables, data.observed, place)
    encoded = encode(columns, values, data.lengths, place)
    widths = [len(outcome.columns) for outcome in data.outcomes]
    return dataclasses.replace(
        data,
        columns=columns,
        values=np.where(np.repeat(encoded.lacks_terms, widths, axis=1), np.nan, data.values),
        variables=values,
        covariates=encoded.covariates,
        remarks=(*data.remarks, *_remarks(data, encoded)),
        doubts=(*doubts, *encoded.doubts),
    )


def _require_cells(variables: Variables, sources: Sequence[Source]) -> None:
    """An outcome can be left out where a covariate is empty, but a move or a start cannot."""
    for target, text, _ in variables.columns.by_target():
        for name, lag in parse_formula(text).variables if target in CHAIN_TARGETS else ():
            if not variables.columns.is_response(name):
                steps = np.flatnonzero(variables.reached(target) & (variables.position >= lag))
                sources[variables.place_of(name)].require(steps - lag)


def _remarks(data: Dataset, encoded: Encoded) -> list[str]:
    remarks = []
    lost = (encoded.lacks_terms & data.observed).sum(0)
    for outcome, count in zip(data.outcomes, lost, strict=True):
        if count:
            remarks.append(
                f"{outcome.name} counts as missing at {counted(count, 'step')} where one of its "
                "terms is missing."
            )
    if encoded.moves_at_reference and data.observed.any():
        remarks.append(
            f"The reference point is used for {counted(encoded.moves_at_reference, 'move')} "
            "where a lagged value is missing."
        )
    return remarks


def with_designs(data: Dataset) -> Dataset:
    """A dataset from a saved fit of format 1 or 2, with its designs and its variables.

    Those formats kept only the standardised covariates of the transitions, and nothing for a
    sequence's first step. Any other dataset comes back as it is.
    """
    columns = data.columns
    if columns.by_subject or data.covariates is None or data.variables is not None:
        return data
    if not columns.designs:
        covariates = tuple(
            dataclasses.replace(x, acts_on=("transition",)) for x in columns.covariates
        )
        designs = (plain_design(covariates),)
        columns = dataclasses.replace(columns, covariates=covariates, designs=designs)
    variables = restored(columns.covariates, data.covariates)
    variables[data.starts] = np.nan
    return dataclasses.replace(data, columns=columns, variables=variables)

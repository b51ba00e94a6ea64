"""Reading another table as the fitted one was read."""

import dataclasses
import warnings
from typing import Any

from jaxhmm.analysis.contradictions import check_known_states
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.analysis.simulating import given_covariates
from jaxhmm.analysis.subjects import places_in_fit
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.frames import is_list_of_sequences
from jaxhmm.data.tables.reading import read, read_covariates
from jaxhmm.errors import FitWarning, InputError, listed


def read_new(fit: Fitted, table: Any, options: dict[str, Any]) -> Dataset:
    """`options` are reading options, and any table of `subjects`."""
    fitted = fit.data.columns
    options = dict(options)
    subjects = options.pop("subjects", None)
    if fit.subjects is not None and is_list_of_sequences(table):
        raise InputError("a multilevel fit needs new data as a table that names the subjects")
    columns = fitted.anew(**options)
    try:
        data = read(table, columns, None if fitted.by_subject else subjects)
    except InputError as error:
        message = str(error)
        if fitted.wide is not None and "no column" in message:
            message += '. For a long table, give --wide "".'
        raise InputError(message) from None

    # Only a new subject needs its covariates, since the others have their own draws.
    if fitted.by_subject and fitted.covariates and (is_new := places_in_fit(fit, data) < 0).any():
        try:
            data = read(table, dataclasses.replace(columns, covariates=fitted.covariates), subjects)
        except InputError as error:
            new = listed([name for name, x in zip(data.names, is_new, strict=True) if x])
            raise InputError(f"the new subjects {new} need their covariates: {error}") from None
    if data.known is not None:
        check_known_states(data, fit.states)
    return _with_warnings(data)


def read_new_covariates(fit: Fitted, table: Any, has_times: bool) -> Dataset:
    """`has_times` says whether, in continuous time, the table gives the intervals too."""
    if not given_covariates(fit.data) and not (has_times and fit.data.columns.continuous):
        raise InputError("this fit has no covariates, so leave out --covariates")
    fitted = fit.data.columns
    columns = dataclasses.replace(fitted.anew(), covariates=fitted.covariates)
    if fitted.continuous and not has_times:
        columns = dataclasses.replace(columns, continuous=False, rows_as_steps=True)
    return _with_warnings(read_covariates(table, columns))


def _with_warnings(data: Dataset) -> Dataset:
    for doubt in data.doubts:
        warnings.warn(doubt, FitWarning, stacklevel=5)
    return data

"""Any fits to the same data, side by side."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm._jax.batching import as_batch
from jaxhmm.analysis import criteria
from jaxhmm.analysis.contradictions import place_of
from jaxhmm.analysis.result import Fit
from jaxhmm.analysis.steps import log_scores
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import FitWarning, InputError, counted, listed
from jaxhmm.model.families.family import Reads


def compare(fits: Mapping[Any, Fit] | Sequence[Fit]) -> pd.DataFrame:
    """Compare fits to the same data, with any states, families, formulas and constraints.

    Where one fit leaves out steps that another models, as a lag does with the first, all are
    compared on the steps that they have in common, given the earlier ones.

    Args:
        fits: The fits by name, or a list of them, which are numbered from 1.

    Returns:
        A row for each `model`, with its `states`, `parameters` and `steps`. A point fit has its
        `log_likelihood`, `aic`, `bic` and `icl`, and a Gibbs fit its `waic`. Lower is better.
        `delta` is the distance from the best AIC or WAIC, which are on one scale.

    Raises:
        InputError: If the fits' outcomes, sequences or known states differ.
    """
    is_list = isinstance(fits, Sequence)
    named: Any = dict(enumerate(fits, 1)) if is_list else fits
    if not isinstance(named, Mapping) or not all(isinstance(x, Fit) for x in named.values()):
        raise InputError("compare takes a list of fits, or a mapping from names to fits")
    if len(named) < 2:
        raise InputError("compare needs at least two fits")
    common = _common_steps(named)
    if modes := [name for name, x in named.items() if x.settings.has_prior and not x.is_bayesian]:
        warnings.warn(
            f"A prior keeps {listed(modes)} below the maximum likelihood that the criteria assume.",
            FitWarning,
            stacklevel=2,
        )

    rows = []
    for name, fit in named.items():
        row = {"model": name, "states": fit.states, "parameters": fit.parameters}
        row["steps"] = int(common.sum())
        if fit.is_bayesian:
            rows.append(row | {"waic": criteria.waic(fit, common)})
            continue
        likelihood = fit.log_likelihood
        if not np.array_equal(common, criteria.modelled_steps(fit)):
            likelihood = float(next(log_scores(as_batch(fit.model), fit.data))[0, common].sum())
        own = criteria.of_point(likelihood, fit.parameters, row["steps"], (fit.icl - fit.bic) / 2)
        rows.append(row | {"log_likelihood": likelihood} | own)
    table = pd.DataFrame(rows)
    penalised = table.reindex(columns=["aic", "waic"]).min(axis=1)
    return table.assign(delta=penalised - penalised.min())


def _as_written(data: Dataset) -> dict[str, pd.Series]:
    """Each outcome's column by step, with labels in place of their codes."""
    found = {}
    for outcome, values in zip(data.outcomes, data.by_outcome(), strict=True):
        for name, x in zip(outcome.columns, values.T, strict=True):
            column = pd.Series(x)
            if outcome.kind.reads is Reads.LABEL:
                column = column.map(dict(enumerate(outcome.categories)))
            numbers = pd.to_numeric(column, errors="coerce")
            found[name.casefold()] = numbers.astype(object).where(numbers.notna(), column)
    return found


def _common_steps(fits: Mapping[Any, Fit]) -> np.ndarray:
    """[step]: whether every fit models it, with the same outcomes present."""
    (first_name, first), *others = fits.items()
    values = _as_written(first.data)
    common = criteria.modelled_steps(first)
    for name, fit in others:
        own = _as_written(fit.data)
        refusal = f"the fits {first_name} and {name} are not to the same data"
        if own.keys() != values.keys():
            raise InputError(
                f"{refusal}: they model {listed(list(values))} and {listed(list(own))}"
            )
        if not np.array_equal(fit.data.lengths, first.data.lengths):
            raise InputError(f"{refusal}: their sequences have different lengths")
        if not np.array_equal(np.asarray(fit.data.known), np.asarray(first.data.known)):
            raise InputError(f"{refusal}: their known states differ")
        for column, x in own.items():
            other = values[column]
            if (differs := x.notna() & other.notna() & (x != other)).any():
                step = int(differs.to_numpy().argmax())
                raise InputError(f"{refusal}: {column} differs at {place_of(fit.data, step)}")
            common = common & (x.notna() == other.notna()).to_numpy()
    if not common.any():
        raise InputError("there is no step that all the fits model")

    if left_out := max(criteria.modelled_steps(x).sum() for x in fits.values()) - common.sum():
        _warn(f"Left out of the comparison: {counted(left_out, 'step')} that not every fit models.")
    kinds = [
        {name.casefold(): x.kind.is_discrete for x in fit.data.outcomes for name in x.columns}
        for fit in fits.values()
    ]
    if any(x != kinds[0] for x in kinds):
        _warn("Some fits give probabilities and others densities, which depend on the data's unit.")
    return np.asarray(common)


def _warn(text: str) -> None:
    warnings.warn(text, FitWarning, stacklevel=4)

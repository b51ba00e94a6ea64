"""Subjects' effects and covariances in one form, whichever sampler they come from."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.formulas import plain_design
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.predictors.link_terms import Offsets, Slopes
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.posterior.draws import Drawn


class WithTerms(NamedTuple):
    """NumPy models, with any axes in front.

    Attributes:
        models: With slopes for all their effects.
        designs: One for each array that has slopes.
        covariances: By an array's name, [..., row, entry, entry] between subjects. In a row of
            probabilities, they are those of the log weights.
    """

    models: HMM
    designs: tuple[Design, ...]
    covariances: dict[str, np.ndarray]


def with_terms(drawn: Drawn, columns: Columns) -> WithTerms:
    if drawn.groups is None:
        return WithTerms(drawn.draws, columns.designs, _of_offsets(drawn.draws))
    terms = []
    designs = []
    covariances = {}
    for p, group in zip(varying(drawn.draws), drawn.groups, strict=True):
        coefficients, covariance = map(np.asarray, group)
        slopes = np.swapaxes(coefficients[..., 1:, :], -1, -2)  # [..., row, coordinate, column]
        if p.transform.is_row:  # its first entry is the reference
            slopes = np.insert(slopes, 0, 0, -2)
            covariance = np.insert(np.insert(covariance, 0, 0, -1), 0, 0, -2)
        covariances[p.name] = np.asarray(covariance)
        acting = [x for x in columns.covariates if p.name.partition(".")[0] in x.acts_on]
        if acting:
            slopes = slopes if p.axes == 2 else np.swapaxes(slopes, -2, -3)
            terms.append(unchecked(Slopes, target=p.name, first=0, coefficients=slopes))
            designs.append(dataclasses.replace(plain_design(acting), target=p.name))
    return WithTerms(changed(drawn.draws, terms=tuple(terms)), tuple(designs), covariances)


def _of_offsets(models: HMM) -> dict[str, np.ndarray]:
    axes = {p.name: p.axes for p in parameters_of(models)}
    found = {}
    for term in models.terms:
        if isinstance(term, Offsets):
            sd = np.asarray(term.sd if axes[term.target] > 1 else term.sd.swapaxes(-1, -2))
            found[term.target] = sd[..., None] ** 2 * np.eye(sd.shape[-1])
    return found

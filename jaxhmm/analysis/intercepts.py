"""Each formula's intercept: the link at which all its terms are 0, in the user's units."""

from collections.abc import Iterator

import numpy as np

from jaxhmm.analysis.form import design_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter, parameters_of
from jaxhmm.model.predictors.link_terms import Slopes


@np.errstate(divide="ignore")
def links_of_entries(p: Parameter) -> np.ndarray:
    """In the parameter's shape. A row's are log odds against its reference, and -inf at a zero."""
    value = np.asarray(p.value, float)
    if not p.transform.is_row:
        return np.asarray(p.transform.to_link(value))
    size = value.shape[-1]
    preference = np.eye(size) if p.name == "transition" else -np.arange(size)
    reference = np.where(value > 0, preference, -np.inf).argmax(-1, keepdims=True)
    return np.asarray(np.log(value / np.take_along_axis(value, reference, -1)))


def intercepts(models: HMM, data: Dataset) -> Iterator[np.ndarray]:
    """[..., state, entry] for each of the NumPy models' `Slopes`. At a fixed 0 they are NaN."""
    parameters = {p.name: p for p in parameters_of(models)}
    for term in models.all_terms:
        if isinstance(term, Slopes):
            design = design_of(term, data)
            centres = np.where(design.ar_lags, 0, design.centre)  # a deviation is 0 there already
            to_zero = (term.coefficients * np.divide(centres, design.scale)).sum(-1)
            links = links_of_entries(parameters[term.target]).reshape(to_zero.shape)
            yield np.where(np.isfinite(links), links - to_zero, np.nan)

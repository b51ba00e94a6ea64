"""A fit as an xarray DataTree, in the layout that ArviZ reads."""

import re
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxhmm.analysis.criteria import pointwise
from jaxhmm.analysis.fitted import Fitted
from jaxhmm.analysis.form import design_of
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.coordinates import terms_by_place
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.names import entries_by_array
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.predictors.link_terms import Slopes

if TYPE_CHECKING:
    import xarray

# For each array of a term: what it is called after its target, and its last axis.
_OF_TERMS = {
    "coefficients": ("effects", "{}_covariate"),
    "values": ("offsets", "subject"),
    "sd": ("between", ""),
}
_MOST_WORK = 2**29  # draws x steps x states squared, for the log_likelihood group by default


def _plain_names(names: list[str]) -> list[str]:
    """Names that netCDF allows."""
    plain = [re.sub(r"\W+", "_", name).strip("_") or "outcome" for name in names]
    taken = [*plain, "step", "sequence"]
    return [x if taken.count(x) == 1 else f"{x}_{i}_" for i, x in enumerate(plain, 1)]


def column_names(columns: Columns) -> list[str]:
    return _plain_names([name for outcome in columns.outcomes for name in outcome.columns])


def variables_in(model: HMM, data: Dataset) -> dict[str, tuple[str, ...]]:
    """The name and the dimensions of each of the model's arrays, in their order."""
    names = _plain_names([outcome.name for outcome in data.outcomes])
    terms = terms_by_place(model)
    found: dict[str, tuple[str, ...]] = {}
    variables: dict[str, str] = {}
    for place, p in enumerate(parameters_of(model)):
        if place in terms and p.name != "effects":
            target = variables[terms[place].target]
            kind, last = _OF_TERMS[p.name.rpartition(".")[2]]
            axes: tuple[str, ...] = ("state", f"{target}_entry", last.format(target))
            found[f"{target}_{kind}"] = axes[: p.axes]
            continue
        entry = entries_by_array(model)[place][0]
        axes = ("state", "to", "covariate")
        if entry.outcome is not None:
            own = names[entry.outcome]
            is_whole = p.value.shape[-1] == len(data.outcomes[entry.outcome].categories)
            axes = ("state", f"{own}_{'category' if is_whole else 'cut'}", f"{own}_other_category")
        is_intensity = p.name == "transition" and data.columns.continuous
        variables[p.name] = "intensity" if is_intensity else entry.variable(names)
        found[variables[p.name]] = axes[: p.axes]
    return found


def as_datatree(fit: Fitted, log_likelihood: bool | None = None) -> "xarray.DataTree":
    import xarray  # slow to import

    data = fit.data
    states = np.arange(1, fit.states + 1)
    draws, groups, subjects = fit.drawn
    variables = variables_in(draws, data)
    moves, emits = ([name for _, name, _ in terms_of(data.columns.covariates, x)] for x in BLOCKS)
    labels: dict[str, Any] = {
        "state": states,
        "to": states,
        "subject": data.names if data.columns.by_subject else data.subject_names,
    }
    arrays = list(variables.values())
    for place, term in terms_by_place(draws).items():
        if isinstance(term, Slopes):
            labels[arrays[place][-1]] = list(design_of(term, data).names)
    labels |= {"transition_term": ["intercept", *moves], "emission_term": ["intercept", *emits]}
    for name, outcome in zip(
        _plain_names([x.name for x in data.outcomes]), data.outcomes, strict=True
    ):
        labels[f"{name}_category"] = labels[f"{name}_other_category"] = list(outcome.categories)

    def group_of(models: HMM, *leading: str, **more: Any) -> "xarray.Dataset":
        arrays = zip(variables.items(), jax.tree.leaves(models), strict=True)
        found = xarray.Dataset(
            {name: (("chain", "draw", *leading, *axes), x) for (name, axes), x in arrays} | more
        )
        sizes = {
            name: np.array(labels.get(str(name), range(size))) for name, size in found.sizes.items()
        }
        return found.assign_coords(sizes).assign_attrs(
            inference_library="jaxhmm", method=fit.settings.method
        )

    of_groups = {}
    for name, group in zip(variables, groups or [], strict=False):
        row = "state" if len(variables[name]) > 1 else "all_states"
        first = ("chain", "draw", row)
        terms = f"{BLOCKS[name != 'transition']}_term"
        if group.covariance.size:
            of_groups[f"{name}_coefficients"] = (
                (*first, terms, f"{name}_link"),
                group.coefficients,
            )
            of_groups[f"{name}_covariance"] = (
                (*first, f"{name}_link", f"{name}_other_link"),
                group.covariance,
            )
    observed = {
        name: ("step", x) for name, x in zip(column_names(data.columns), data.values.T, strict=True)
    }
    tree = {"posterior": group_of(draws, **of_groups), "observed_data": xarray.Dataset(observed)}
    work = draws.transition[..., 0, 0].size * len(data.values) * draws.chain.tied.total**2
    if fit.is_bayesian and (work <= _MOST_WORK if log_likelihood is None else log_likelihood):
        by_unit, firsts = pointwise(fit)
        units = {"step": firsts, "sequence": ("step", data.sequence_of_step[firsts])}
        tree["log_likelihood"] = xarray.Dataset({"y": (("chain", "draw", "step"), by_unit)}, units)
    return xarray.DataTree.from_dict(
        tree | ({} if subjects is None else {"subjects": group_of(subjects, "subject")})
    )

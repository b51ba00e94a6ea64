"""The result of a Gibbs run."""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.modules import changed
from jaxhmm.model.display import as_html
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.model.predictors.subject_offsets import Group, with_links
from jaxhmm.posterior.symmetry import Symmetry

_SHOWN_DRAWS = 5


class Drawn(NamedTuple):
    """All that is kept of chains, with [chain, draw] in front. A point fit has one of each.

    Attributes:
        draws: The model, or that of the group's centre if the subjects have their own.
        groups: The group distribution of each parameter that differs between subjects.
        subjects: Their own models, with the subject as the third axis. They may have fewer draws.
    """

    draws: HMM
    groups: list[Group] | None = None
    subjects: HMM | None = None

    @property
    def model(self) -> HMM:
        """The posterior mean. That of a group is taken on the scale on which subjects differ."""
        mean = mean_of(self.draws)
        if self.groups is None:
            return mean
        return with_links(mean, [x.coefficients[..., 0, :].mean((0, 1)) for x in self.groups])

    def quantities(self) -> list[Any]:
        """All that is reported: the model, then each group's effects and its sds of subjects."""
        found: list[Any] = [reported(self.draws)]
        for group in self.groups or []:
            found.append(group.coefficients[..., 1:, :])
            found.append(group.covariance.diagonal(0, -2, -1) ** 0.5)
        return found

    @property
    def for_the_data(self) -> HMM:
        return self.draws if self.subjects is None else self.subjects


def reported(draws: HMM) -> HMM:
    """[chain, draw] draws as they are summarised: with angles unwrapped, and without offsets."""
    terms = [
        changed(x, values=x.values[..., :0]) if isinstance(x, Offsets) else x for x in draws.terms
    ]
    draws = changed(draws, terms=tuple(terms))
    return with_values(
        draws, [p.transform.on_a_line(p.value, (0, 1)) for p in parameters_of(draws)]
    )


def mean_of(draws: HMM) -> HMM:
    """Over the axes [chain, draw]."""
    return with_values(draws, [p.transform.mean(p.value, (0, 1)) for p in parameters_of(draws)])


def _first_draws(draws: HMM) -> str:
    """Not their mean, since the leading axes may be other data sets, or have other labels."""
    leading = draws.transition.shape[:-2]
    places = list(itertools.islice(np.ndindex(leading), _SHOWN_DRAWS))
    about = f"The first of its draws, whose leading axes have the shape {leading}."
    return as_html({f"draw {list(x)}": member(draws, x) for x in places}, [about]) or about


class MultilevelPosterior(eqx.Module):
    """What `multilevel_gibbs` returns. Every array has the draw first, after any `vmap` axes.

    Attributes:
        draws: The model of a subject at the group's centre, with all covariates at 0.
        subjects: Each subject's model: [draw, subject, ...].
        groups: By a parameter's name, such as "transition": its `coefficients`, which are
            [draw, row, 1 + covariate, coordinate], and its [draw, row, coordinate, coordinate]
            `covariance` between subjects.
    """

    draws: HMM
    subjects: HMM
    groups: dict[str, Group]

    def _repr_html_(self) -> str:
        return _first_draws(self.draws)


class Posterior(eqx.Module):
    """What `gibbs` returns.

    Attributes:
        draws: An `HMM` whose arrays have the draw as their first axis, after any `vmap` axes.
        acceptance: The share of sweeps after the warm-up in which the transition matrix moved. It
            is below 1 only with a stationary start or covariates, and NaN for a chain that failed.
        symmetry: Tells `relabel` which states may swap labels.
    """

    draws: HMM
    acceptance: Array
    symmetry: Symmetry

    def grouped(self, chains: bool) -> HMM:
        """The draws as NumPy arrays with the leading axes [fit, chain, draw]."""
        leading = self.draws.transition.shape[:-2]
        count = leading[-2] if chains and len(leading) > 1 else 1
        grouped: HMM = jax.tree.map(
            lambda x: np.asarray(x).reshape(-1, count, *x.shape[len(leading) - 1 :]), self.draws
        )
        return grouped

    def _repr_html_(self) -> str:
        return _first_draws(self.draws)

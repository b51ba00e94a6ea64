"""A part's parameters when each subject has its own: the subjects, and then their group."""

from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import member, select
from jaxhmm._jax.generators import subkeys
from jaxhmm.inference.mcmc.half_t import HalfT
from jaxhmm.inference.mcmc.inverse_wishart import InverseWishart
from jaxhmm.inference.mcmc.laplace import Proposal, derivatives_by_row
from jaxhmm.inference.mcmc.likelihoods import FromStatistics, FromSteps, Likelihood, lowest_links
from jaxhmm.inference.mcmc.row_prior import RowPrior
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.families.categorical import Categorical
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.predictors.subject_offsets import Group, SubjectOffsets, from_rows, to_rows
from jaxhmm.model.specification import Part


class Offsets(Update):
    """The lists have an entry for each of the part's arrays."""

    priority: ClassVar[int] = 10

    names: tuple[str, ...] = eqx.field(static=True)
    designs: list[Array]
    priors: list[RowPrior]
    lowest: list[Array | None]

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        predictors = setting.specification.predictors(part)
        terms = [term for x in predictors if (term := x.term(SubjectOffsets))]
        if part.block == "labels" or len(terms) < len(predictors):
            return None
        model = setting.specification.model
        parameters = [x.parameter for x in predictors]
        sds = _family(part, model).observation_sds()
        return cls(
            part,
            tuple(p.name for p in parameters),
            [term.design.astype(model.transition.dtype) for term in terms],
            list(map(_row_prior, [term.prior for term in terms], parameters, sds)),
            list(map(lowest_links, parameters)),
        )

    def started(self, state: State) -> State:
        parameters = parameters_of(_family(self.part, member(state.model, 0)))
        groups = dict(state.groups)
        for name, p, prior, design in zip(
            self.names, parameters, self.priors, self.designs, strict=True
        ):
            groups[name] = Group.around(to_rows(p, p.value), prior.typical_sd, design.shape[1])
        return state._replace(groups=groups)

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        family, groups = _family(self.part, state.model), dict(state.groups)
        values, keys = jax.tree.leaves(family), subkeys(key, 2 * len(self.names))
        for i, p in enumerate(parameters_of(family)):
            links, name, design = to_rows(p, p.value), self.names[i], self.designs[i]
            if not links.size:  # a row of one probability
                continue
            likelihood = self._likelihood(state.model, with_values(family, values), i, path)
            links = _draw_links(keys[2 * i], links, likelihood, groups[name], design)
            prior, group = self.priors[i], groups[name]
            groups[name], links = prior.draw(keys[2 * i + 1], group, links, design, likelihood)
            values[i] = from_rows(p, links)
        moved = (values[0] != jax.tree.leaves(family)[0]).any()
        return State(self.part.replaced(state.model, values), groups), moved

    def _likelihood(self, subjects: HMM, now: Any, index: int, path: Path) -> Likelihood:
        """`subjects` are as they were when the path was drawn, and `now` is the part since."""
        part, lowest = self.part, self.lowest[index]
        if part.block == "transition":
            firsts = path.counts.initial if subjects.initial is None else None
            return FromStatistics(now, index, lowest, firsts, now, path.counts.transition)
        if now.is_conjugate and now.defines("weighted_log_density"):
            statistics = path.statistics[part.outcome]
            return FromStatistics(now, index, lowest, None, part.family(subjects), statistics)
        weights = jax.nn.one_hot(path.states, subjects.states, dtype=subjects.transition.dtype)
        data = jax.vmap(Observations.weighted)(path.data, subjects.emission, weights)
        return FromSteps(now, index, lowest, None, data[part.outcome])


def _family(part: Part, model: HMM) -> Any:
    """A row of moves is categorical in its counts."""
    return Categorical(model.transition) if part.block == "transition" else part.family(model)


def _row_prior(prior: GroupPrior, parameter: Parameter, observation_sd: Array) -> RowPrior:
    """For a parameter that has its starting value."""
    transform, start = parameter.transform, to_rows(parameter, parameter.value)
    centre = jnp.zeros_like(start) if transform.is_row else start
    if conjugate := prior.conjugate(for_probabilities=transform.is_row):
        weight, degrees, sd = (jnp.asarray(x, start.dtype) for x in conjugate)
        unit = observation_sd.reshape(start.shape) if transform.has_unit else jnp.ones_like(start)
        return InverseWishart(centre, weight, degrees + start.shape[1], sd * unit)

    unit = jnp.ones((), start.dtype)
    if transform.has_unit:
        unit = jnp.sqrt((observation_sd**2).mean() + parameter.value.var())
    centre_sd, scale = (x.astype(start.dtype) * unit for x in (prior.centre_sd, prior.scale))
    return HalfT(centre, centre_sd, scale, start)


def _draw_links(
    key: Array, links: Array, likelihood: Likelihood, group: Group, design: Array
) -> Array:
    """One Metropolis step for each row of each subject's [subject, row, coordinate] links."""
    in_group = group.log_density(design)

    def derivatives(x: Array) -> tuple[Array, Array]:
        (slope, information), (pull, precision) = (
            likelihood.derivatives(x),
            derivatives_by_row(in_group, x),
        )
        return slope + pull, information + precision

    start = likelihood.near_mode(group.means(design))
    proposal = Proposal.around_mode(start, derivatives, likelihood.longest_step)
    new, margin = proposal.step(key, links, lambda x: likelihood.log_density(x) + in_group(x))
    return select(likelihood.accepted(links, new, margin), new, links)

"""What an update owes to the sampler, and what it is given at each sweep."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations
from jaxhmm.model.predictors.subject_offsets import Group, varying, with_links
from jaxhmm.model.prior import MatchedPrior
from jaxhmm.model.specification import Part, Specification
from jaxhmm.model.transitions.counts import ChainCounts
from jaxhmm.posterior.draws import Drawn


class State(NamedTuple):
    """Where one chain is.

    Attributes:
        model: With the subject as its first axis, if the subjects have parameters of their own.
        groups: The group distribution of each of those parameters, by its name.
        tuning: What an update carries from sweep to sweep, if any does.
    """

    model: HMM
    groups: dict[str, Group]
    tuning: Any = None

    def drawn(self) -> Drawn:
        """What is kept of it. A group's model is that of a subject with all covariates at 0."""
        if not self.groups:
            return Drawn(self.model)
        groups = [self.groups[p.name] for p in varying(self.model)]
        centre = with_links(member(self.model, 0), [x.coefficients[:, 0] for x in groups])
        return Drawn(centre, groups, self.model)


class Path(NamedTuple):
    """One chain's path at one sweep. What no update reads is never computed.

    If the subjects have parameters of their own, every array has the subject as its first axis.

    Attributes:
        counts: Of its first states and its moves.
        statistics: For each outcome, those of its family, or None if it has none.
        states: [time], and -1 for padding.
        data: The observations of those steps.
    """

    counts: ChainCounts
    statistics: list[Any]
    states: Array
    data: Observations


class Setting(NamedTuple):
    """All that an update may build on.

    Attributes:
        specification: Its model has the prior's zeros.
        prior: With an entry for each parameter.
        sequences: Their number, or an upper bound on it.
    """

    specification: Specification
    prior: MatchedPrior
    sequences: int


class Update(eqx.Module):
    """An exact step for one part of a model, given the path. Its fields hold its prior.

    A new one is a subclass in a file of `updates/`. Each part gets the update of the highest
    `priority` that suits it.
    """

    priority: ClassVar[int] = 0

    part: Part = eqx.field(static=True)

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        """The update of that part, or None if this kind does not suit it."""
        return None

    @abc.abstractmethod
    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array | bool]:
        """The next state, and whether the part moved."""

    def started(self, state: State) -> State:
        """A chain's first state, with whatever this update adds to it."""
        return state

    def in_warmup(self, state: State) -> State:
        """A step that need not be exact, on the host, early in the warm-up of a fit or a study.

        The state has the chain as its first axis.
        """
        return state

"""A sampler is a cycle of updates, one for each part of the model."""

import functools
import importlib
import pkgutil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import batch_size, cached_width, each, in_tiles
from jaxhmm._jax.compiling import compiled
from jaxhmm.inference.mcmc import updates as package
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import Data, observe_like, sequence_count
from jaxhmm.model.prior import Prior, match
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.symmetry import Symmetry

for _module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
    importlib.import_module(_module.name)


class Sampler(NamedTuple):
    """For one data set.

    Attributes:
        updates: In the order of a sweep. That of the transitions is first.
        symmetry: What tells the states apart before the data do.
        is_valid: False if the data or the model could not be checked, and are not usable.
    """

    updates: tuple[Update, ...]
    symmetry: Symmetry
    is_valid: Any

    def step(self, keys: Array, state: State, path: Path) -> tuple[State, Array]:
        """Every update in turn, with a key each. Also whether the transitions moved."""
        moved = []
        for key, update in zip(keys, self.updates, strict=True):
            state, has_moved = update.step(key, state, path)
            moved.append(has_moved)
        return state, jnp.asarray(moved[0])


def _cycle(setting: Setting) -> tuple[Update, ...]:
    kinds = sorted(Update.__subclasses__(), key=lambda kind: -kind.priority)
    cycle = []
    for part in setting.specification.parts():
        suitable = (kind.init(part, setting) for kind in kinds)
        if (update := next((x for x in suitable if x is not None), None)) is not None:
            cycle.append(update)
    return tuple(cycle)


def _pose_one(specification: Specification, y: Data, starts: HMM) -> tuple[Sampler, State]:
    model = in_one_precision(specification.model)
    prior, model = match(specification.prior or Prior(), model, y)
    updates = _cycle(Setting(specification.with_model(model), prior, sequence_count(y)))
    data, is_valid = observe_like(model, y)

    def first_state(start: HMM) -> State:
        start = prior.restrict(in_one_precision(start, model.transition.dtype))
        if specification.by_subject:
            start = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(y), *x.shape)), start)
        state = State(start, {})
        for update in updates:
            state = update.started(state)
        return state

    symmetry = Symmetry.of(model, prior, data.known)
    sampler = Sampler(updates, symmetry, is_valid & model.chain.is_defined())
    return sampler, jax.vmap(first_state)(starts)


@compiled()
def pose(specifications: Specification, y: Data, starts: HMM) -> tuple[Sampler, State]:
    """The [data set] samplers and [data set, chain] states, from a flat batch of data sets.

    `starts` has the chain as its second axis.
    """
    width = cached_width(batch_size(specifications, y, starts))
    return in_tiles(functools.partial(each, _pose_one), width, specifications, y, starts)

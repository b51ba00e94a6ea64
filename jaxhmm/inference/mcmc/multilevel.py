"""The multilevel sampler, for arrays and keys."""

import functools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import folding
from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.generators import typed_key
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import InputError, one_of
from jaxhmm.inference.estimable import check_variation, warn_without_moves
from jaxhmm.inference.mcmc.gibbs import Schedule
from jaxhmm.inference.mcmc.row_prior import Group
from jaxhmm.inference.mcmc.subject_paths import run_multilevel
from jaxhmm.inference.mcmc.updates.offsets import pose
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM, in_one_precision
from jaxhmm.model.observations import checked_data
from jaxhmm.model.parameters import Constraint, exactly
from jaxhmm.model.precision import precisely
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.predictors.links import varying

MOST_CATEGORIES = 64  # each row has a dense covariance matrix

_pose = jax.jit(pose)


class MultilevelPosterior(eqx.Module):
    """Every array has the draw as its first axis, after any `vmap` axes.

    `draws` is the model at the group's centre, and `subjects` has the subject as its next axis.
    `groups` has each parameter's coefficients and covariance, by a name such as "transition".
    """

    draws: HMM
    subjects: HMM
    groups: dict[str, Group]


def check_multilevel(model: HMM, subjects: int) -> None:
    if subjects < 2:
        raise InputError("a multilevel model needs at least 2 subjects, each with a sequence")
    if model.effects is not None or not model.chain.tied.trivial:
        raise InputError("a multilevel model cannot have copies, or covariates that vary in time")
    for family in outcomes_of(model.emission):
        if type(family).weighted_log_density is Emission.weighted_log_density:
            raise InputError(
                f"{type(family).__name__} must define weighted_log_density() for a multilevel model"
            )
    for p in varying(model):
        if p.value.shape[-1] > MOST_CATEGORIES:
            raise InputError(
                f"{p.name} has {p.value.shape[-1]} columns, above the multilevel limit of "
                f"{MOST_CATEGORIES}"
            )
        if (
            is_concrete(p.value)
            and p.constraint is not Constraint.REAL
            and np.min(np.asarray(p.value)) <= 0
        ):
            raise InputError(
                f"{p.name} has a zero, which has no logarithm for subjects to differ in"
            )


def multilevel_gibbs(
    key: Array,
    model: HMM,
    y: Sequences,
    *,
    covariates: Any = None,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    prior: GroupPrior | None = None,
) -> MultilevelPosterior:
    """One chain, in which each of the sequences is a subject that starts at `model`.

    `covariates` is [subject, covariate], or maps "transition" and "emission" to such arrays. The
    labels are those of `model`, so it should be a pooled fit. A given `initial` is held fixed.
    """
    schedule = Schedule.checked(draws, warmup, thin)
    if not isinstance(y, Sequences) or not is_concrete(y.lengths):
        raise InputError(
            "y must be Sequences, one for each subject, with lengths that are not traced"
        )
    y, prior = checked_data(model, y), GroupPrior() if prior is None else prior
    if not isinstance(prior, GroupPrior):
        raise InputError(f"prior must be a jaxhmm.GroupPrior, not {type(prior).__name__}")
    check_multilevel(model, len(y))
    blocks = ("transition", "emission")
    given = covariates if isinstance(covariates, Mapping) else dict.fromkeys(blocks, covariates)
    arrays = {
        one_of("a key of covariates", block, blocks): exactly("covariates", x, Constraint.REAL)
        for block, x in given.items()
        if x is not None
    }
    for x in arrays.values():
        if x.ndim != 2 or len(x) != len(y):
            raise InputError(
                f"covariates have shape {x.shape}, but need [{len(y)} subjects, covariate]"
            )
    check_variation(model, y)
    warn_without_moves(model, y)
    lengths = tuple(np.asarray(y.lengths).tolist())
    on_batch = functools.partial(run_multilevel, lengths=lengths, schedule=schedule)

    def run(model: HMM, y: Sequences, key: Array, by_block: Any, prior: GroupPrior) -> Any:
        return folding(on_batch, key, *_pose(in_one_precision(model), y, by_block, prior))

    by_block = tuple(map(arrays.get, blocks))
    group_models, states = precisely(
        run, model, y, typed_key(key), by_block, prior, fitting=True, covariates=by_block
    )
    names = [p.name for p in varying(model)]
    return MultilevelPosterior(
        group_models, states.subjects, dict(zip(names, states.groups, strict=True))
    )

"""The Gibbs sampler, for arrays and keys: draw the whole path, and then the parameters."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.batching import broadcast, folding, member
from jaxhmm._jax.compiling import compiled, is_concrete, is_outermost
from jaxhmm._jax.generators import key_words
from jaxhmm._jax.numerics import nan_unless
from jaxhmm.data.sequences import Sequences
from jaxhmm.errors import InputError, one_of
from jaxhmm.inference.estimable import check_variation, warn_without_moves
from jaxhmm.inference.exact import check_possible, explain_failure
from jaxhmm.inference.mcmc.loop import Span, run_sweeps
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Pooled
from jaxhmm.inference.mcmc.sampler import pose
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.mcmc.subject_paths import BySubject
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.observations import Data, checked_data
from jaxhmm.model.parameters import exactly, parameters_of
from jaxhmm.model.precision import precisely
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.prior import Prior, check_prior, restricted
from jaxhmm.model.specification import Specification
from jaxhmm.model.transforms import Constraint
from jaxhmm.posterior.draws import Drawn, MultilevelPosterior, Posterior
from jaxhmm.posterior.symmetry import Symmetry


def gibbs(
    key: Array,
    model: HMM,
    y: Data,
    *,
    draws: int = 1000,
    warmup: int = 1000,
    thin: int = 1,
    prior: Prior | None = None,
) -> Posterior:
    """One chain from the posterior of the parameters.

    Use `jax.vmap` for more chains or more data sets; they run side by side.

    Args:
        key: From `jax.random.key`.
        model: Where the chain starts. Its exact zeros stay zero. A given `initial` is held fixed,
            unless `prior.initial` is set.
        y: [time, ...] observations, or `Sequences`.
        draws: How many sweeps to keep.
        warmup: How many to run before those.
        thin: The sweeps for each one that is kept.
        prior: By default, flat for probabilities and each family's own for the rest.

    Returns:
        The draws, with the labels that the chain gave them: see `relabel`. Under a trace, they are
        NaN for invalid or impossible data.
    """
    schedule = Schedule.checked(draws, warmup, thin)
    y, prior = checked_data(model, y), Prior() if prior is None else prior
    _refuse_stays("gibbs", model)
    check_prior(prior, model)
    has_both = model.effects is not None and not model.chain.tied.trivial
    if type(model) is not HMM:
        raise InputError(f"gibbs has no update for this {type(model).__name__}. Use jaxhmm.fit")
    if model.terms or has_both:
        raise InputError("a model with formulas, or both copies and effects, needs jaxhmm.fit")
    if is_outermost(model, y, prior) and _has_zeros(model, prior):
        with jax.enable_x64(True):
            check_possible(restricted(prior, model, y), y)
    drawn, acceptance, symmetry = _chain(key, Specification.of(model, prior), y, schedule, Pooled())
    explain_failure(model, y, acceptance)
    return Posterior(drawn.draws, acceptance, symmetry)


def _refuse_stays(function: str, model: HMM) -> None:
    if model.stay_distribution is not None:
        raise InputError(
            f"{function} has no conjugate update for a SemiMarkovHMM's stays. Use jaxhmm.fit with "
            "stays, or jaxhmm.log_posterior with a sampler of your own"
        )


def _has_zeros(model: HMM, prior: Prior) -> bool:
    arrays = [p.value for p in parameters_of(model) if p.transform.has_zeros]
    return any(np.any(np.asarray(x) == 0) for x in [*arrays, *jax.tree.leaves(prior)])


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
    """One chain of a model in which each sequence is a subject with its own parameters.

    Args:
        key: From `jax.random.key`.
        model: Where every subject starts. It gives the states their labels, so it should be a
            pooled fit. A given `initial` is held fixed.
        y: A sequence for each subject. Their lengths must not be traced.
        covariates: [subject, covariate] values, or a mapping from "transition" and "emission" to
            such arrays.
        draws: How many sweeps to keep.
        warmup: How many to run before those.
        thin: The sweeps for each one that is kept.
        prior: By default, `GroupPrior()`.

    Returns:
        The draws of the group's centre, of the subjects, and of the groups' distributions.
    """
    schedule = Schedule.checked(draws, warmup, thin)
    if not isinstance(y, Sequences) or not is_concrete(y.lengths):
        raise InputError(
            "y must be Sequences, one for each subject, with lengths that are not traced"
        )
    y, by_block = checked_data(model, y), _by_block(covariates, len(y))
    _refuse_stays("multilevel_gibbs", model)
    specification = Specification.of(model, Prior()).with_subjects(len(y), by_block, prior)
    arrangement = BySubject.of(np.asarray(y.lengths))
    drawn, *_ = _chain(key, specification, y, schedule, arrangement, by_block)
    groups = dict(zip([p.name for p in varying(model)], drawn.groups, strict=True))
    return MultilevelPosterior(drawn.draws, drawn.subjects, groups)


def _by_block(covariates: Any, subjects: int) -> dict[str, Any]:
    given = covariates if isinstance(covariates, Mapping) else dict.fromkeys(BLOCKS, covariates)
    arrays = {
        one_of("a key of covariates", block, BLOCKS): exactly("covariates", x, Constraint.REAL)
        for block, x in given.items()
        if x is not None
    }
    for x in arrays.values():
        if x.ndim != 2 or len(x) != subjects:
            raise InputError(
                f"covariates have shape {x.shape}, but need [{subjects} subjects, covariate]"
            )
    return arrays


def _chain(
    key: Array,
    specification: Specification,
    y: Data,
    schedule: Schedule,
    arrangement: Arrangement,
    covariates: Any = (),
) -> Any:
    """What `run_chains` gives for one chain, which joins the batch of any enclosing `vmap`."""
    model, prior = specification.model, specification.prior
    if prior is None or prior.emission is None:
        check_variation(model, y)
    warn_without_moves(model, y)
    on_batch = functools.partial(run_chains, schedule=schedule, arrangement=arrangement)

    def run(model: HMM, y: Data, words: Array, specification: Specification) -> Any:
        return folding(on_batch, words, specification.with_model(model), y)

    words = key_words(key)
    return precisely(run, model, y, words, specification, fitting=True, covariates=covariates)


@compiled("schedule", "arrangement")
def run_chains(
    keys: Array, specifications: Specification, y: Data, *, schedule: Schedule, arrangement: Any
) -> tuple[Drawn, Array, Symmetry]:
    """A flat batch of whole chains, unchecked: their draws, acceptance rates and symmetries.

    A chain whose data are invalid or impossible has NaN for the first two.
    """
    samplers, states = pose(specifications, y, member(specifications.model, (slice(None), None)))
    span = Span(0, schedule.sweeps, schedule.warmup, schedule.thin)
    states = member(states, (slice(None), 0))
    run = run_sweeps(keys, states, samplers, y, span, arrangement=arrangement, room=schedule.draws)
    acceptance = run.moves / (schedule.draws * schedule.thin)
    drawn, acceptance = jax.vmap(nan_unless)(run.sweep == schedule.sweeps, (run.kept, acceptance))
    return drawn, acceptance, broadcast(samplers.symmetry, len(acceptance))

"""A multilevel fit's draws for any table's subjects, whether it has seen them or not.

A new subject's parameters are summed out by importance sampling. The proposal is the group's
distribution at each draw, times a normal approximation to the subject's likelihood, with t tails.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import gammaln, logsumexp, softmax

from jaxhmm._jax.batching import as_batch, member
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.modules import changed
from jaxhmm.analysis.fitted import Fitted, affordable
from jaxhmm.analysis.population import Population
from jaxhmm.analysis.steps import sequence_scores, trellis_for
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.inference.general.curvature import with_eigenvalues_above
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.link_terms import Offsets
from jaxhmm.recursions import reference

_SAMPLES_FOR_EACH_DRAW = 4
_DEGREES = 8
_STEP = 1e-4  # in sds between subjects


def _names(data: Dataset) -> list[Any]:
    return data.names if data.columns.by_subject else data.subject_names


def places_in_fit(fit: Fitted, data: Dataset) -> np.ndarray:
    """For each of the data's subjects, its place among the fit's, or -1 if it is new."""
    if data is not fit.data and fit.data.columns.by_subject and not data.columns.sequence:
        raise InputError("a multilevel fit needs --sequence, to tell which subjects it has seen")
    place = {name: i for i, name in enumerate(_names(fit.data))}
    return np.array([place.get(name, -1) for name in _names(data)], int)


def _of_subjects(models: HMM, change: Any, *others: HMM) -> HMM:
    """`change(array, *those of the others, axis)` for each array with an axis of subjects."""
    if not models.terms:
        return jax.tree.map(lambda *x: change(*x, 2), models, *others)
    terms = []
    for term, *rest in zip(models.terms, *(x.terms for x in others), strict=True):
        if isinstance(term, Offsets):
            values = change(term.values, *(x.values for x in rest), term.values.ndim - 1)
            term = changed(term, values=values)
        terms.append(term)
    return changed(models, terms=tuple(terms))


def draws_of_seen(fit: Fitted, data: Dataset) -> HMM:
    """[chain, draw] models for the data. A new subject has the first fitted one's parameters."""
    if fit.subjects is None or data is fit.data:
        return fit.drawn.for_the_data
    places = np.maximum(places_in_fit(fit, data), 0)
    return _of_subjects(fit.drawn.for_the_data, lambda x, axis: x.take(places, axis))


def draws_for(fit: Fitted, data: Dataset) -> HMM:
    """[chain, draw] models for the data. A new subject's parameters are given its own data."""
    seen = draws_of_seen(fit, data)
    if fit.subjects is None or not (is_new := places_in_fit(fit, data) < 0).any():
        return seen
    seen = affordable(seen, len(data.values))
    count = len(seen.transition)
    links, log_weights = _importance_sample(fit, data, count * _SAMPLES_FOR_EACH_DRAW)

    rng = np.random.default_rng(fit.settings.seed)
    ends = softmax(log_weights, 0).cumsum(0)
    uniforms = rng.permutation(np.arange(count) + 0.5) / count
    chosen = np.minimum((ends < uniforms[:, None, None]).sum(1), len(ends) - 1)  # [draw, subject]
    population = Population.of(fit.drawn, data, count)
    new = population.with_subjects(np.take_along_axis(links, chosen[..., None], 0))

    def merged(own: np.ndarray, other: np.ndarray, axis: int) -> np.ndarray:
        return np.where(is_new.reshape(-1, *[1] * (own.ndim - axis - 1)), other, own)

    return _of_subjects(as_batch(seen), merged, as_batch(new))


def scores_as_new_subjects(fit: Fitted, data: Dataset) -> np.ndarray:
    """[sequence] log-likelihoods, each as the only sequence of a subject that is new."""
    if data.subject_of_sequence is not None:
        each = np.arange(len(data.lengths))
        data = dataclasses.replace(data, subject_of_sequence=each, subject_names=data.names)
    count = len(affordable(fit.drawn.for_the_data, len(data.values)).transition)
    log_weights = _importance_sample(fit, data, count * _SAMPLES_FOR_EACH_DRAW)[1]
    return np.asarray(logsumexp(log_weights, 0) - np.log(len(log_weights)))


class _Approximation(NamedTuple):
    """Each subject's log-likelihood, as pull . z - z . information . z / 2."""

    pull: np.ndarray  # [subject, z]
    information: np.ndarray  # [subject, z, z]


def _importance_sample(fit: Fitted, data: Dataset, count: int) -> tuple[np.ndarray, np.ndarray]:
    """[sample, subject, link] links, and [sample, subject] log weights."""
    population = Population.of(fit.drawn, data, count)
    middle = population.mean()
    pull, information = _approximation(middle, data)

    # At each draw, the middle's z is `shift` + `stretch` @ the draw's own.
    to_middle = np.linalg.pinv(middle.roots[0])
    shifts = (population.centres - middle.centres) @ to_middle.T
    rng = np.random.default_rng(fit.settings.seed)
    subjects, size = pull.shape
    z = np.empty((count, subjects, size))
    log_ratios = np.empty((count, subjects))
    for i, (shift, stretch) in enumerate(zip(shifts, to_middle @ population.roots, strict=True)):
        root = np.linalg.cholesky(np.eye(size) + stretch.T @ information @ stretch)
        own_pull = (pull - np.einsum("sij,sj->si", information, shift)) @ stretch
        noise = rng.standard_normal((subjects, size))
        noise /= np.sqrt(rng.chisquare(_DEGREES, (subjects, 1)) / _DEGREES)
        halfway = np.linalg.solve(root, own_pull[..., None]) + noise[..., None]
        z[i] = np.linalg.solve(root.mT, halfway)[..., 0]
        log_proposal = _log_student(noise) + np.log(np.diagonal(root, 0, 1, 2)).sum(1)
        log_ratios[i] = -((z[i] ** 2).sum(1) + size * np.log(2 * np.pi)) / 2 - log_proposal

    links = population.links_at(z)
    by_sequence = sequence_scores(population.with_subjects(links), data)
    owners = np.arange(subjects) if data.columns.by_subject else data.subject_of_sequence
    by_subject = np.stack([np.bincount(np.asarray(owners), x, subjects) for x in by_sequence])
    return links, by_subject + log_ratios


def _log_student(x: np.ndarray) -> np.ndarray:
    """The standard multivariate t density of each row."""
    size = x.shape[1]
    power = (_DEGREES + size) / 2
    constant = gammaln(power) - gammaln(_DEGREES / 2) - size * np.log(_DEGREES * np.pi) / 2
    return np.asarray(constant - power * np.log1p((x**2).sum(1) / _DEGREES))


def _approximation(middle: Population, data: Dataset) -> _Approximation:
    """Around each subject's mode. Subjects are independent, so one direction serves them all."""
    from scipy.optimize import minimize  # slow to import

    y = data.padded()
    shape = (middle.centres.shape[1], middle.roots.shape[2])

    def likelihood(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with jax.enable_x64(True):
            value, slope = jax.device_get(_value_and_slope(z.reshape(shape), middle, y))
        return np.nan_to_num(value, nan=-1e300, neginf=-1e300), np.nan_to_num(slope)

    def loss(z: np.ndarray) -> tuple[Any, np.ndarray]:
        value, slope = likelihood(z)
        return z @ z / 2 - value, z - slope.ravel()

    start = np.zeros(shape).ravel()
    mode = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    mode = mode.reshape(shape)
    slope = likelihood(mode)[1]
    changes = [slope - likelihood(mode + step)[1] for step in _STEP * np.eye(shape[1])]
    information = with_eigenvalues_above(np.stack(changes, 1) / _STEP, 0)
    return _Approximation(slope + np.einsum("sij,sj->si", information, mode), information)


@compiled()
def _value_and_slope(z: Array, middle: Population, y: Sequences) -> tuple[Array, Array]:
    def likelihood(z: Array) -> Array:
        model = member(middle.with_subjects(middle.links_at(z[None])), 0)
        return reference.log_likelihood(trellis_for(model, y))

    return jax.value_and_grad(likelihood)(z)

"""Giving every draw the same labels, from the draws alone.

Each draw takes the allowed order of its states that brings it closest to a centre. The centre
starts as one draw and then follows the mean, as in k-means (Stephens 1997; Celeux 1998).
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.coordinates import terms_by_place
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Slopes
from jaxhmm.model.transforms import namespace
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.symmetry import Orders, Symmetry

MOST_LISTED_ORDERS = 120
_MOST_ROUNDS = 30


def relabel(posterior: Posterior, *, chains: bool = True) -> Posterior:
    """Undo label switching, within chains and between them. Call it outside `jit` and `vmap`.

    States swap only where the prior, the zeros, a fixed initial distribution, the copies and the
    known states allow it.

    Args:
        posterior: What `gibbs` returned, with any `vmap` axes.
        chains: Whether the last `vmap` axis holds chains on the same data, which are then aligned
            with each other. Pass False if it holds separate data sets.

    Returns:
        The posterior in the same shapes, with the labels that most of the first chain's draws have.
    """
    if not is_concrete(posterior):
        raise InputError("relabel runs on the host, so call it outside jit and vmap")
    grouped = posterior.grouped(chains)
    fits, count = grouped.transition.shape[:2]
    symmetry = jax.tree.map(
        lambda x: np.asarray(x).reshape(fits, count, *x.shape[-2:]), posterior.symmetry
    )
    aligned = []
    for fit in range(fits):
        draws, marks = jax.tree.map(lambda x, fit=fit: x[fit], (grouped, symmetry))
        # An order must suit every chain, even if they were given different priors.
        pairs = np.unique(marks.pairs.reshape(count, -1), axis=1, return_inverse=True)[1]
        common = Symmetry(np.hstack(marks.states), pairs.reshape(marks.pairs.shape[1:]))
        aligned.append(reordered(draws, align(draws, Orders.allowed_by(common))))

    def joined(original: Any, *parts: np.ndarray) -> Any:
        """Float64 stays in NumPy, where JAX's setting cannot round it."""
        array = np.stack(parts).reshape(original.shape)
        return array if array.dtype != jnp.result_type(array) else jnp.asarray(array)

    draws = jax.tree.map(joined, posterior.draws, *aligned)
    relabelled: Posterior = eqx.tree_at(lambda p: p.draws, posterior, draws)
    return relabelled


def reordered(models: HMM, orders: np.ndarray) -> HMM:
    """NumPy models with [..., state] `orders` applied: entry k is the state that becomes k."""
    if (orders == np.arange(orders.shape[-1])).all():
        return models
    orders = np.broadcast_to(orders, models.transition.shape[:-1])

    def take(x: np.ndarray) -> np.ndarray:
        index = np.expand_dims(orders, tuple(range(orders.ndim, x.ndim)))
        return np.take_along_axis(x, index, orders.ndim - 1)

    def take_columns(x: np.ndarray) -> np.ndarray:
        index = np.expand_dims(orders[..., None, :], tuple(range(orders.ndim + 1, x.ndim)))
        return np.take_along_axis(x, index, orders.ndim)

    arrays = [take(x) for x in jax.tree.leaves(models)]
    arrays[0] = take_columns(arrays[0])
    for i, term in terms_by_place(models).items():
        if term.target == "transition":  # it has a second axis of states
            arrays[i] = take_columns(arrays[i])
            if models.stay_distribution is not None:  # staying cannot be the reference
                is_sd = parameters_of(models)[i].axes == 2
                rebased = _sds_against_the_first if is_sd else _against_the_first
                arrays[i] = rebased(arrays[i], arrays[0] > 0)
        elif term.target == "initial" and isinstance(term, Slopes):
            is_possible = take(np.asarray(models.initial)) > 0
            arrays[i] = _against_the_first(arrays[i][..., 0, :], is_possible)[..., None, :]
    return with_values(models, arrays)


def _against_the_first(slopes: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
    """[..., state, column] terms on a row's log odds, against its first possible state."""
    is_possible = is_possible[..., None]
    first = np.take_along_axis(slopes, is_possible.argmax(-2, keepdims=True), -2)
    return np.where(is_possible, slopes - first, 0)


def _sds_against_the_first(sds: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
    """The same for [..., state] sds between subjects. The old reference takes the new one's."""
    place = is_possible.argmax(-1, keepdims=True)
    moved = np.where(is_possible & (sds == 0), np.take_along_axis(sds, place, -1), sds)
    return np.where(np.arange(sds.shape[-1]) == place, 0, moved)


def blocks_in_order(model: HMM, order: Array) -> HMM:
    """One traced model with its transitions and emissions in that order. `initial` stays."""
    emission = jax.tree.map(lambda x: x[order], model.emission)
    return model.replace(transition=model.transition[order][:, order], emission=emission)


def features(models: HMM) -> Any:
    """[model, state, feature]: the state's transitions, its emission, that one's slopes, and stays.

    NumPy arrays give float64, and JAX arrays stay as they are.
    """
    count = models.transition.size // models.states**2
    arrays = [p.transform.features(p.value) for p in parameters_of(models.emission)]
    arrays += [x.coefficients for x in models.terms_on("emission") if isinstance(x, Slopes)]
    if (stays := models.stay_distribution) is not None:
        arrays.append(namespace(stays.mean).log(stays.mean))
    arrays = [x.reshape(count, models.states, -1) for x in (models.transition, *arrays)]
    if isinstance(models.transition, np.ndarray):
        return np.concatenate(arrays, -1, dtype=float)
    return jnp.concatenate(arrays, -1)


def reorder_features(x: np.ndarray, orders: np.ndarray) -> np.ndarray:
    states = orders.shape[-1]
    x = x[np.arange(len(x))[:, None], orders]
    x[..., :states] = np.take_along_axis(x[..., :states], orders[:, None], -1)
    return x


def _pooled(by_entry: Any) -> Any:
    """[state, feature] values, averaged over the entries that a change of order can swap."""
    xp = by_entry.__array_namespace__()
    states = len(by_entry)
    diagonal = np.eye(*by_entry.shape) == 1
    moves = np.arange(by_entry.shape[1]) < states
    leaving = (by_entry * (moves & ~diagonal)).sum() / max(states * (states - 1), 1)
    return xp.where(
        diagonal, by_entry.diagonal().mean(), xp.where(moves, leaving, by_entry.mean(0))
    )


def _weights(variance: Any) -> Any:
    """1 / [state, feature] variances. Each state has its own for its emissions.

    Pooling those would let one wide state hide the difference between two narrow ones.
    """
    xp = variance.__array_namespace__()
    pooled = _pooled(variance)
    is_move = np.arange(variance.shape[1]) < len(variance)
    variance = xp.where(is_move, pooled, xp.maximum(variance, 1e-8 * pooled))
    smallest = float(np.finfo(variance.dtype).tiny) ** 0.92  # leaves room to multiply the weight
    return (variance > smallest) / xp.maximum(variance, smallest)


def is_aligned(x: Array, orders: Array) -> Array:
    """On the device: whether [draw, state, feature] draws are a fixed point of `align` already."""
    states = orders.shape[1]
    centre = x.mean(0)
    weights = _weights(x.var(0))

    def distance(order: Array) -> Array:
        moved = jnp.concatenate([x[:, order][..., order], x[:, order, states:]], -1)
        return ((moved - centre) ** 2 * weights).sum((1, 2))

    others = (orders != jnp.arange(states)).any(1)[:, None]
    return (jax.vmap(distance)(orders) >= distance(jnp.arange(states))).all(where=others)


def align(draws: HMM, allowed: Orders) -> np.ndarray:
    """[chain, draw, state] orders for one fit's NumPy draws. Failed chains are left alone."""
    chains, count, states = draws.transition.shape[:3]
    result = np.tile(np.arange(states), (chains, count, 1))
    x: np.ndarray = features(draws).reshape(chains, count, states, -1)
    sound = np.isfinite(x[:, -1]).all((1, 2))
    if allowed.count == 1 or sound.sum() * count < 2:
        return result
    x = (x if sound.all() else x[sound]).reshape(-1, *x.shape[2:])
    # Around the middle state, so that a far one does not take the digits of the others.
    x[..., states:] -= np.median(x[count - 1, :, states:], 0)

    def mean_square(differences: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("nkf,nkf->kf", differences, differences) / len(differences))

    # Consecutive draws mostly share their labels, so they show each feature's noise.
    centre = x[count - 1]
    variance = mean_square(np.diff(x[:count][-200:] if count > 1 else x, axis=0))
    orders = np.full((len(x), states), -1)
    # With these, a weighted distance is a product, up to what no order changes.
    with_squares = np.concatenate([x, x[..., states:] ** 2], -1)
    for _ in range(_MOST_ROUNDS):
        weights = _weights(variance)
        target = np.hstack([centre * weights, -weights[:, states:] / 2])
        previous = orders
        orders = best_orders(with_squares, target, allowed)
        if np.array_equal(previous, orders):
            break
        unmoved = (orders == np.arange(states)).all()
        aligned = x if unmoved else reorder_features(x, orders)
        centre = aligned.mean(0)
        variance = mean_square(aligned - centre)

    if not (orders == np.arange(states)).all():
        kinds, times = np.unique(orders[:count], axis=0, return_counts=True)
        result[sound] = orders[:, np.argsort(kinds[times.argmax()])].reshape(-1, count, states)
    return result


@functools.lru_cache(64)
def _listed(allowed: Orders) -> tuple[np.ndarray, np.ndarray]:
    orders = allowed.listed()
    return orders, np.argsort(orders)


def best_orders(x: np.ndarray, target: np.ndarray, allowed: Orders) -> np.ndarray:
    """For each model's `features`, the order whose result has the largest product with `target`.

    That is the order nearest to the target. A few orders are all tried. Among many, the
    Hungarian method matches the states by their emissions and their diagonal entries.
    """
    states = len(target)
    if allowed.count <= MOST_LISTED_ORDERS:
        orders, inverses = _listed(allowed)
        targets = reorder_features(np.broadcast_to(target, (len(orders), *target.shape)), inverses)
        scores = x.reshape(len(x), -1) @ targets.reshape(len(orders), -1).T
        return np.asarray(orders[scores.argmax(1)])

    gain = x[..., states:] @ target[:, states:].T
    gain += np.einsum("nii,kk->nik", x[..., :states], target[:, :states])
    best = np.tile(np.arange(states), (len(x), 1))
    best_score = np.einsum("nkf,kf->n", x, target)
    for block_order in allowed.block_orders:
        orders = np.tile(block_order, (len(x), 1))
        for members in map(list, allowed.classes):
            sources = orders[0, members]
            orders[:, members] = sources[_assignments(gain[:, sources][:, :, members])]
        score = np.einsum("nkf,kf->n", reorder_features(x, orders), target)
        best[score > best_score] = orders[score > best_score]
        best_score = np.maximum(score, best_score)
    return best


def _assignments(gain: np.ndarray) -> Any:
    """For each [source, place] matrix, the source for each place."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    chosen = gain.argmax(1)
    clashing = (np.sort(chosen) != np.arange(chosen.shape[1])).any(1)
    for i in np.flatnonzero(clashing):
        chosen[i] = linear_sum_assignment(gain[i].T, maximize=True)[1]
    return chosen

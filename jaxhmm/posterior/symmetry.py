"""Which orders of the states leave a posterior unchanged."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.prior import MatchedPrior

MOST_BLOCK_ORDERS = 720


class Symmetry(NamedTuple):
    """All that tells states apart before the data do. An allowed order changes neither array."""

    states: Any  # [state, mark]
    pairs: Any  # [state, state]

    @classmethod
    def of(cls, model: HMM, prior: MatchedPrior, known: Array | None) -> "Symmetry":
        marks = [jnp.asarray(model.chain.tied.counts), *jax.tree.leaves(prior.emission)]
        marks += jax.tree.leaves(prior.stays)
        parameters = parameters_of(model.emission)
        marks += [p.value == 0 for p in parameters if p.transform.has_zeros]
        if model.initial is not None:
            marks.append(model.initial if prior.initial is None else prior.initial)
        if known is not None:
            state = jnp.arange(model.states)
            marks.append(jnp.where((known[:, None] == state).any(0), state, -1))
        columns = [mark.reshape(model.states, -1).astype(prior.transition.dtype) for mark in marks]
        return cls(jnp.hstack(columns), prior.transition)


@dataclass(frozen=True)
class Orders:
    """The allowed orders: one of `block_orders`, after any shuffle within each of `classes`.

    In an order, entry k is the old state that becomes state k.
    """

    classes: tuple[tuple[int, ...], ...]
    block_orders: tuple[tuple[int, ...], ...]

    @classmethod
    def allowed_by(cls, symmetry: Symmetry) -> "Orders":
        marks = np.asarray(symmetry.states)
        pairs = np.asarray(symmetry.pairs)
        classes = _exchangeable(marks, pairs)
        found = itertools.islice(_class_maps(marks, pairs, classes, []), MOST_BLOCK_ORDERS)
        states = np.argsort(np.concatenate(classes))
        orders = [np.concatenate([classes[i] for i in chosen])[states] for chosen in found]
        return cls(tuple(map(tuple, classes)), tuple(tuple(order.tolist()) for order in orders))

    @classmethod
    def unrestricted(cls, states: int) -> "Orders":
        return cls((tuple(range(states)),), (tuple(range(states)),))

    @property
    def count(self) -> int:
        return len(self.block_orders) * math.prod(math.factorial(len(c)) for c in self.classes)

    def listed(self) -> np.ndarray:
        """[order, state], with the identity first."""
        states = np.argsort(np.concatenate(self.classes))
        shuffles = itertools.product(*map(itertools.permutations, self.classes))
        within = np.array([np.concatenate(shuffle)[states] for shuffle in shuffles])
        return np.concatenate([np.array(order)[within] for order in self.block_orders])


def _exchangeable(marks: np.ndarray, pairs: np.ndarray) -> list[list[int]]:
    """Classes of states of which any two can swap on their own."""

    def can_swap(a: int, b: int) -> bool:
        order = np.arange(len(pairs))
        order[[a, b]] = b, a
        return np.array_equal(marks[a], marks[b]) and np.array_equal(pairs[order][:, order], pairs)

    classes: list[list[int]] = []
    for state in range(len(pairs)):
        if home := next((c for c in classes if can_swap(c[0], state)), None):
            home.append(state)
        else:
            classes.append([state])
    return classes


def _class_maps(
    marks: np.ndarray, pairs: np.ndarray, classes: list[list[int]], chosen: list[int]
) -> Iterator[list[int]]:
    """Ways for whole classes to trade places, such as the rotations of a cycle, by backtracking."""
    if len(chosen) == len(classes):
        yield chosen
        return
    target = classes[len(chosen)]
    new = np.concatenate(classes[: len(chosen) + 1])
    for index, source in enumerate(classes):
        if index in chosen or len(source) != len(target):
            continue
        a, b = source[0], target[0]
        alike = np.array_equal(marks[a], marks[b]) and all(
            np.array_equal(np.sort(x[a]), np.sort(x[b])) for x in (pairs, pairs.T)
        )
        old = np.concatenate([classes[i] for i in [*chosen, index]])
        if alike and np.array_equal(pairs[old][:, old], pairs[new][:, new]):
            yield from _class_maps(marks, pairs, classes, [*chosen, index])

"""Entries of a model that are fixed at a value, or shared between states."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.model.coordinates import Coordinates, held_entries
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values


class Constraints(NamedTuple):
    """A map from a model's entries to its free parameters, in NumPy.

    Attributes:
        held: The model with a mask in place of each array: true where an entry keeps its value.
        leaders: The same, with the index within its array of the entry that each one equals.
        stretches: By name, the `stretch_of` each array of slopes whose terms are nearly collinear.
    """

    held: HMM
    leaders: HMM
    stretches: dict[str, np.ndarray]

    @classmethod
    def none(cls, model: HMM) -> "Constraints":
        """Only the model's structural zeros, and the references of its rows' terms."""
        own = jax.tree.map(lambda x: np.arange(x.size).reshape(x.shape), model)
        return cls(held_entries(model), own, {})

    def holding(self, name: str, mask: Any) -> "Constraints":
        return self._replace(held=_changed(self.held, name, lambda x: x | mask))

    def sharing(self, name: str, axes: tuple[int, ...] = (0,), where: Any = True) -> "Constraints":
        """With one value along those `axes` of an array, for its free entries `where`."""
        is_shared = ~array_named(self.held, name) & where

        def to_the_first(leaders: np.ndarray) -> np.ndarray:
            first = leaders.min(axes, keepdims=True, where=is_shared, initial=leaders.size)
            return np.where(is_shared, first, leaders)

        return self._replace(leaders=_changed(self.leaders, name, to_the_first))

    def without_initial(self) -> "Constraints":
        """For the same model with a stationary start."""
        held, leaders = (changed(x, initial=None) for x in (self.held, self.leaders))
        return self._replace(held=held, leaders=leaders)

    def coordinates(self, model: HMM) -> Coordinates:
        """Those of the free parameters, around a NumPy model that meets the constraints."""
        leaders = jax.tree.leaves(self.leaders)
        firsts = np.cumsum([0] + [x.size for x in leaders[:-1]])
        among_all = [first + x.ravel() for first, x in zip(firsts, leaders, strict=True)]
        return Coordinates.holding(model, self.held).sharing(
            np.concatenate(among_all), self.stretches
        )

    def binds(self, name: str) -> bool:
        """Whether any entry of that array is held or shared."""
        leaders = array_named(self.leaders, name).ravel()
        is_shared = leaders != np.arange(len(leaders))
        return bool(array_named(self.held, name).any() or is_shared.any())

    def imposed_on(self, model: HMM, values: HMM) -> HMM:
        """`model` with the held entries of `values`, and each shared entry as its leader's."""
        arrays = []
        each = zip(
            parameters_of(model),
            *map(jax.tree.leaves, (values, self.held, self.leaders)),
            strict=True,
        )
        for p, given, held, leaders in each:
            own = np.where(held, given, p.value)
            if p.transform.is_row:
                own = np.where(held, own, share_out(np.maximum(own, 1e-30), held))
            arrays.append(own.ravel()[leaders])
        return with_values(model, arrays)


def share_out(rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    """`rows`, with their free entries scaled to fill what the held ones leave."""
    left = 1 - rows.sum(-1, keepdims=True, where=held)
    free = rows.sum(-1, keepdims=True, where=~held)
    return np.where(held, rows, rows * left / np.where(free > 0, free, 1))


def array_named(model: HMM, name: str) -> Any:
    return next(p.value for p in parameters_of(model) if p.name == name)


def with_array(model: HMM, name: str, value: Any) -> HMM:
    return with_values(model, [value if p.name == name else p.value for p in parameters_of(model)])


def _changed(model: HMM, name: str, change: Any) -> HMM:
    return with_array(model, name, change(array_named(model, name)))

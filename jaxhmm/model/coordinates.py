"""Which entries of a model are held, and unconstrained coordinates for the rest."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.numerics import SMALLEST_PROBABILITY, normalise
from jaxhmm.errors import InputError
from jaxhmm.inference.mcmc.updates.effects import has_effect
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Constraint, Parameter, parameters_of, place, with_values
from jaxhmm.model.transitions.chain import check_single

Fixed = str | Iterable[str] | Mapping[str, Any]


def held_entries(model: HMM, fixed: Fixed = ()) -> HMM:
    """The model with a mask in place of each array: true for `fixed` entries and exact zeros.

    `fixed` has names such as "initial", "emission" or "emission.sd". As a mapping, it gives each
    name a mask: for every entry, or for every state.
    """
    names = [fixed] if isinstance(fixed, str) else fixed or ()
    masks = names if isinstance(names, Mapping) else dict.fromkeys(names, True)
    parameters = parameters_of(model)
    xp: Any = np if is_concrete(model, masks) else jnp
    held = [(xp.asarray(p.value) == 0) & (p.constraint is not Constraint.REAL) for p in parameters]
    if model.effects is not None:
        held[-1] = held[-1] | ~has_effect(xp.asarray(model.transition))[..., None]
    for name, given in masks.items():
        starts = (f"{name}.", f"{name}[")
        matches = [i for i, p in enumerate(parameters) if f"{p.name}.".startswith(starts)]
        if not matches:
            choices = ", ".join(p.name for p in parameters)
            raise InputError(f"fixed names {name!r}, but the model's parameters are {choices}")
        mask = xp.asarray(given)
        for i in matches:
            shape = held[i].shape
            if mask.dtype != bool or mask.shape != shape[: mask.ndim]:
                raise InputError(
                    f"fixed[{name!r}] must be True, or booleans of shape {shape} or {shape[:1]}"
                )
            held[i] = held[i] | mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    return with_values(model, held)


def with_zeros_held(held: HMM, model: HMM) -> HMM:
    return jax.tree.map(jnp.logical_or, held, held_entries(model))


def _free_share(rows: Array, held: Array) -> Array:
    taken = jnp.where(held, rows, 0).sum(-1, keepdims=True)
    return jnp.where(taken < 0.5, 1 - taken, jnp.where(held, 0, rows).sum(-1, keepdims=True))


def settle_rows(current: Array, held: Array, weights: Array) -> Array:
    """Rows that keep their held entries, and share out the rest in proportion to `weights`.

    A row without any weight stays as it is.
    """
    free = jnp.where(held | ~jnp.isfinite(weights), 0, weights)
    share = _free_share(current, held)
    rows = jnp.where((free > 0).any(-1, keepdims=True), share * normalise(free, free), current)
    return jnp.where(held, current, jnp.maximum(rows, SMALLEST_PROBABILITY))


def settle(current: Any, held: Any, proposed: Any) -> Any:
    """`proposed`, within its constraints, with `current` wherever it is held or not finite."""

    def one(parameter: Parameter, held: Array, value: Array) -> Array:
        value = value.astype(parameter.value.dtype)
        if parameter.constraint is Constraint.SIMPLEX:
            return settle_rows(parameter.value, held, value)
        if parameter.constraint is Constraint.NONNEGATIVE:
            value = jnp.maximum(value, SMALLEST_PROBABILITY)
        if parameter.constraint is Constraint.POSITIVE:  # which may be on any scale
            value = jnp.maximum(value, jnp.finfo(value.dtype).tiny)
        return jnp.where(held | ~jnp.isfinite(value), parameter.value, value)

    settled = map(one, parameters_of(current), jax.tree.leaves(held), jax.tree.leaves(proposed))
    return with_values(current, list(settled))


class Coordinates(eqx.Module):
    """A map between models like `model` and vectors of unconstrained numbers.

    Held entries get no coordinate. A probability's is its log ratio to the largest free entry
    of its row in `model`; a positive number's is its log. Under a trace the held entries are not
    known in advance, so the vector has a place for every entry, and `active` marks those in use.
    """

    template: HMM
    held: HMM
    free: HMM
    places: Any  # of the vector's entries, among all the model's entries

    def __init__(self, model: HMM, fixed: Fixed = ()) -> None:
        check_single(model.transition)
        self.template, self.held = model, held_entries(model, fixed)
        xp: Any = np if is_concrete(model, self.held) else jnp
        free = []
        for parameter, held in zip(parameters_of(model), jax.tree.leaves(self.held), strict=True):
            if parameter.constraint is Constraint.SIMPLEX:
                largest = xp.where(held, -1, xp.asarray(parameter.value)).argmax(-1, keepdims=True)
                held = held | (np.arange(held.shape[-1]) == largest)
            free.append(~held)
        self.free = with_values(model, free)
        flat = xp.concatenate([mask.ravel() for mask in free])
        self.places = np.flatnonzero(flat) if xp is np else np.arange(len(flat))

    @classmethod
    def holding(cls, model: HMM, held: HMM) -> "Coordinates":
        """From masks as `held_entries` gives them."""
        names = [parameter.name for parameter in parameters_of(model)]
        return cls(model, dict(zip(names, jax.tree.leaves(held), strict=True)))

    @property
    def size(self) -> int:
        return len(self.places)

    @property
    def active(self) -> Array:
        return self._flatten(jax.tree.leaves(self.free))

    @property
    def names(self) -> list[str]:
        """The entry that each coordinate stands for."""
        parameters = parameters_of(self.template)
        every = [p.name + place(index) for p in parameters for index in np.ndindex(p.value.shape)]
        return [every[i] for i in self.places]

    def _flatten(self, arrays: list[Array]) -> Array:
        return jnp.concatenate([x.ravel() for x in arrays])[self.places]

    def _entries(self) -> list[tuple[Parameter, Array, Array]]:
        masks = (jax.tree.leaves(self.held), jax.tree.leaves(self.free))
        return list(zip(parameters_of(self.template), *masks, strict=True))

    def unflatten(self, vector: Array) -> list[Array]:
        """One array for each parameter, with 0 where it has no coordinate."""
        if jnp.shape(vector) != (self.size,):
            raise InputError(f"the vector has shape {jnp.shape(vector)}, but needs ({self.size},)")
        masks, vector = jax.tree.leaves(self.free), jnp.asarray(vector)
        ends = np.cumsum([mask.size for mask in masks])
        every = jnp.zeros(ends[-1], vector.dtype).at[self.places].set(vector)
        parts = zip(jnp.split(every, ends[:-1]), masks, strict=True)
        return [jnp.where(mask, x.reshape(mask.shape), 0) for x, mask in parts]

    def to_vector(self, model: HMM) -> Array:
        arrays = []
        for (template, held, free), value in zip(
            self._entries(), jax.tree.leaves(model), strict=True
        ):
            if template.constraint is Constraint.REAL:
                x = value / _unit(template)
            else:
                x = jnp.log(jnp.where(held, 1, value))
            if template.constraint is Constraint.SIMPLEX:
                x -= jnp.where(held | free, 0, x).sum(-1, keepdims=True)
            arrays.append(jnp.where(free, x, 0))
        return self._flatten(arrays)

    def _constrain(self, vector: Array) -> tuple[list[Array], Array]:
        values, log_jacobian = [], jnp.zeros(())
        for (template, held, free), x in zip(self._entries(), self.unflatten(vector), strict=True):
            if template.constraint is Constraint.REAL:
                value = x * _unit(template)
                log_jacobian += jnp.where(free, jnp.log(_unit(template)), 0).sum()
            elif template.constraint is Constraint.SIMPLEX:
                log_rows = jax.nn.log_softmax(
                    jnp.where(held & ~held.all(-1, keepdims=True), -jnp.inf, x)
                )
                share = _free_share(template.value, held)
                value = _floored(share * jnp.exp(log_rows))
                log_share = jnp.log(jnp.where(free, share, 1))
                log_jacobian += (jnp.where(held, 0, log_rows) + log_share).sum()
            else:
                value = jnp.exp(x)
                if template.constraint is Constraint.NONNEGATIVE:
                    value = _floored(value)
                log_jacobian += x.sum()
            values.append(jnp.where(held, template.value, value))
        return values, log_jacobian

    def to_model(self, vector: Array) -> HMM:
        return with_values(self.template, self._constrain(vector)[0])

    def log_jacobian(self, vector: Array) -> Array:
        """What a density of the model's parameters needs added, to be one of the vector."""
        return self._constrain(vector)[1]


def _floored(probabilities: Array) -> Array:
    """High enough that a derivative, which is a count over a probability, stays finite."""
    floor = 1e8 * jnp.finfo(probabilities.dtype).tiny
    return jnp.where(probabilities < floor, floor, probabilities)


def _unit(parameter: Parameter) -> Array | float:
    return 1.0 if parameter.unit is None else parameter.unit

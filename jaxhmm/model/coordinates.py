"""Which entries of a model are held, and unconstrained coordinates for the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.matrices import product
from jaxhmm._jax.modules import changed
from jaxhmm.errors import InputError
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import entries_of
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.link_terms import LinkTerm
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
    held = [(xp.asarray(p.value) == 0) & p.transform.has_zeros for p in parameters]
    zeros = {p.name: mask for p, mask in zip(parameters, held, strict=True)}
    for i, term in terms_by_place(model).items():
        target = next(p for p in parameters if p.name == term.target)
        idle = ~acted_on(target, zeros[term.target])
        held[i] = held[i] | idle.reshape(idle.shape + (1,) * (parameters[i].axes - 2))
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
            if parameters[i].transform.is_joint and mask.ndim > 1 and is_concrete(mask):
                by_state = mask.reshape(len(mask), -1)
                if (by_state != by_state[:, :1]).any():
                    raise InputError(f"fixed[{name!r}] must hold all of a state's entries, or none")
            held[i] = held[i] | mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    return with_values(model, held)


def terms_by_place(model: HMM) -> dict[int, LinkTerm]:
    """The term that owns each of the model's last arrays, by that array's place."""
    owners = [term for term in model.all_terms for _ in jax.tree.leaves(term)]
    return dict(enumerate(owners, len(jax.tree.leaves(model)) - len(owners)))


def without_terms(model: HMM) -> HMM:
    """The model at its reference point, for a subject with no offsets."""
    return changed(model, effects=None, terms=())


def acted_on(target: Parameter, held: Any) -> Any:
    """[state, entry]: the entries whose links a term can move.

    The reference of a row has no terms. It is staying for a transition, and otherwise the first.
    """
    shape = target.value.shape
    preference = np.eye(shape[0]) if target.name == "transition" else -np.arange(shape[-1])
    return target.transform.free(preference, held).reshape(shape[0], -1)


def with_zeros_held(held: HMM, model: HMM) -> HMM:
    return jax.tree.map(jnp.logical_or, held, held_entries(model))


def settle(current: Any, held: Any, proposed: Any) -> Any:
    """`proposed`, within its constraints, with `current` wherever it is held or not finite."""
    parts = zip(parameters_of(current), *map(jax.tree.leaves, (held, proposed)), strict=True)
    values = [p.transform.settled(p.value, mask, x.astype(p.value.dtype)) for p, mask, x in parts]
    return with_values(current, values)


class Coordinates(eqx.Module):
    """A map between models like `model` and vectors of unconstrained numbers.

    A probability's coordinate is its log ratio to the largest free entry of its row in `model`, a
    positive number's is its log, and a mean's is in units of its sd. Held entries get none. Under
    a trace those are not known in advance, so the vector then has a place for every entry, and
    `active` marks the ones in use.

    Args:
        model: Gives the shapes, the structural zeros, and the values of what is held.
        fixed: Further entries to hold, as `em` takes them.

    Attributes:
        template: The `model` that was given.
        held: An `HMM` of masks, true for the entries that keep their values.
        free: An `HMM` of masks, true for the entries that have a coordinate.
        units: For each array, how far one unit of a coordinate moves its link.
        places: [size]: the index of each coordinate among all the model's entries.
        leaders: For each of those entries, the one whose coordinate it shares. None if each has
            its own.
        stretches: By an array's name, a matrix that mixes its coordinates, and the inverse.
    """

    template: HMM
    held: HMM
    free: HMM
    units: list[Any]
    places: Any
    leaders: Any
    stretches: dict[str, Any]

    def __init__(self, model: HMM, fixed: Fixed = ()) -> None:
        check_single(model.transition)
        self.template = model
        self.held = held_entries(model, fixed)
        xp: Any = np if is_concrete(model, self.held) else jnp
        parameters = parameters_of(model)
        free = [
            p.transform.free(xp.asarray(p.value), xp.asarray(held))
            for p, held in zip(parameters, jax.tree.leaves(self.held), strict=True)
        ]
        self.free = with_values(model, free)
        self.units = [np.ones((), model.transition.dtype)] * len(parameters)
        if any(p.transform.has_unit for p in parameters_of(model.emission)):
            for i, sd in enumerate(model.emission.observation_sds(), 1):
                self.units[i] = sd if parameters[i].transform.has_unit else self.units[i]
        unit_of = {p.name: unit for p, unit in zip(parameters, self.units, strict=True)}
        for i, term in terms_by_place(model).items():
            unit = unit_of[term.target]
            if parameters[i].transform.has_unit and unit.ndim:
                self.units[i] = unit.reshape(len(unit), -1, 1)
        self.leaders = None
        self.stretches = {}
        flat = xp.concatenate([mask.ravel() for mask in free])
        self.places = np.flatnonzero(flat) if xp is np else np.arange(len(flat))

    @classmethod
    def holding(cls, model: HMM, held: HMM) -> "Coordinates":
        """From masks as `held_entries` gives them."""
        names = [parameter.name for parameter in parameters_of(model)]
        return cls(model, dict(zip(names, jax.tree.leaves(held), strict=True)))

    def sharing(self, leaders: np.ndarray, stretches: dict[str, Any]) -> "Coordinates":
        """With one coordinate for all the entries that have the same leader. It must be concrete.

        Args:
            leaders: For each of the model's entries, the index of the one that it equals.
            stretches: For arrays of slopes: [column, column] matrices that mix their coordinates.

        Returns:
            The shorter coordinates.
        """
        shapes = [x.shape for x in jax.tree.leaves(self.template)]
        units = np.concatenate([np.ravel(x) for x in map(np.broadcast_to, self.units, shapes)])
        fields = {
            "units": self._arrays(units[leaders]),
            "places": self.places[leaders[self.places] == self.places],
            "leaders": leaders,
            "stretches": {name: (x, np.linalg.inv(x)) for name, x in stretches.items()},
        }
        return changed(self, **fields)

    def _arrays(self, every: Any) -> list[Any]:
        """From a number for each of the model's entries to an array for each parameter."""
        arrays = jax.tree.leaves(self.template)
        ends = np.cumsum([x.size for x in arrays])
        return [
            every[end - x.size : end].reshape(x.shape) for x, end in zip(arrays, ends, strict=True)
        ]

    @property
    def leading(self) -> list[Any]:
        """For each array, a mask of the entries that do not merely repeat another."""
        if self.leaders is None:
            return [np.array(True)] * len(self.units)
        return self._arrays(self.leaders == np.arange(len(self.leaders)))

    @property
    def size(self) -> int:
        """The length of the vector."""
        return len(self.places)

    @property
    def active(self) -> Array:
        """[size]: whether each place of the vector is in use."""
        return self.flatten(jax.tree.leaves(self.free))

    @property
    def names(self) -> list[str]:
        """The name of each coordinate's entry, such as "transition[0, 1]"."""
        every = entries_of(self.template)
        return [every[i].in_python for i in self.places]

    def where(self, test: Callable[[Parameter], bool]) -> np.ndarray:
        """Which coordinates belong to some of the model's arrays.

        Args:
            test: Whether an array is among them, from its name, value and transform.

        Returns:
            A [size] mask.
        """
        masks = [np.full(p.value.size, test(p)) for p in parameters_of(self.template)]
        return np.asarray(np.concatenate(masks)[np.asarray(self.places)])

    def flatten(self, arrays: list[Array]) -> Array:
        """The inverse of `unflatten`.

        Args:
            arrays: One for each parameter, in its shape.

        Returns:
            [size]: their entries that have a coordinate.
        """
        every = jnp.concatenate([x.ravel() for x in arrays])
        return every if len(every) == self.size else every[self.places]

    def _each(self, arrays: list[Array]) -> Iterator[tuple[Parameter, Array, Array, Array, Array]]:
        """Each parameter, with its held and free masks, its unit, and its own of `arrays`."""
        held = jax.tree.leaves(self.held)
        free = jax.tree.leaves(self.free)
        return zip(parameters_of(self.template), held, free, self.units, arrays, strict=True)

    def unflatten(self, vector: Array) -> list[Array]:
        """One array for each parameter, with 0 where it has no coordinate."""
        if jnp.shape(vector) != (self.size,):
            raise InputError(f"the vector has shape {jnp.shape(vector)}, but needs ({self.size},)")
        masks = jax.tree.leaves(self.free)
        vector = jnp.asarray(vector)
        entries = sum(mask.size for mask in masks)
        every = vector
        if entries > self.size:
            every = jnp.zeros(entries, vector.dtype).at[self.places].set(vector)
        arrays = self._arrays(every if self.leaders is None else every[self.leaders])
        return [jnp.where(mask, x, 0) for x, mask in zip(arrays, masks, strict=True)]

    def to_vector(self, model: HMM) -> Array:
        """The coordinates of a model.

        Args:
            model: One with the same shapes as `template`.

        Returns:
            [size] unconstrained numbers.
        """
        each = self._each(self.unstretched(model))
        return self.flatten(
            [p.transform.to_coordinates(x, held, free) / unit for p, held, free, unit, x in each]
        )

    def unstretched(self, model: HMM) -> list[Array]:
        """The arrays of a model, with its slopes as they were before the `stretches`.

        Args:
            model: One with the same shapes as `template`.

        Returns:
            An array for each parameter.
        """
        return [
            product(p.value, self.stretches[p.name][1]) if p.name in self.stretches else p.value
            for p in parameters_of(model)
        ]

    def _constrain(self, vector: Array) -> tuple[list[Array], Array]:
        values = []
        log_jacobian = jnp.zeros(())
        each = self._each(self.unflatten(vector))
        for (p, held, free, unit, x), leads in zip(each, self.leading, strict=True):
            x = product(x, self.stretches[p.name][0]) if p.name in self.stretches else x
            value, own = p.transform.from_coordinates(x * unit, p.value, held, free)
            values.append(value)
            log_jacobian += (own + jnp.where(free, jnp.log(unit), 0)).sum(where=leads)
        return values, log_jacobian

    def to_model(self, vector: Array) -> HMM:
        """The model at given coordinates.

        Args:
            vector: [size] unconstrained numbers.

        Returns:
            The model, with the values of `template` in its held entries.
        """
        return with_values(self.template, self._constrain(vector)[0])

    def log_jacobian(self, vector: Array) -> Array:
        """The log Jacobian determinant of `to_model`.

        Args:
            vector: [size] unconstrained numbers.

        Returns:
            A scalar. Added to a log-density of the parameters, it gives that of the vector.
        """
        return self._constrain(vector)[1]

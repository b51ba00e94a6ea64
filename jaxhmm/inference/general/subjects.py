"""Coordinates in which subjects' offsets are nearly independent of all else.

Given the common parameters, a subject's offsets are roughly normal, with a precision that is the
data's information plus that of the group. Each subject's coordinates are its offsets standardised
by that approximation. With little data they are the usual non-centred ones, and with
much the centred ones, so neither makes a funnel. The approximation affects only the speed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.matrices import cholesky, inverse, product, times_matrix
from jaxhmm.inference.general.curvature import information_along, with_eigenvalues_above
from jaxhmm.inference.general.objective import Objective
from jaxhmm.model.coordinates import Coordinates
from jaxhmm.model.parameters import parameters_of

_MOST_ITERATIONS = 150


class Places(NamedTuple):
    """Where things are in a vector of coordinates.

    Attributes:
        common: [common]: all but the offsets.
        offsets: [subject, offset].
        sds: [offset]: the log of each one's sd between subjects.
    """

    common: Any
    offsets: Any
    sds: Any

    @classmethod
    def of(cls, coordinates: Coordinates) -> "Places":
        parameters = parameters_of(coordinates.template)
        ends = np.cumsum([p.value.size for p in parameters])
        owner = np.searchsorted(ends, coordinates.places, side="right")
        arrays = [i for i, p in enumerate(parameters) if p.name.endswith("].values")]
        arrays = [i for i in arrays if parameters[i].name.startswith("terms")]
        subjects = parameters[arrays[0]].value.shape[-1] if arrays else 0
        is_offset = np.isin(owner, arrays)
        (sds,) = np.nonzero(np.isin(owner - 1, arrays))  # each term's sd follows its values
        offsets = np.flatnonzero(is_offset).reshape(len(sds), subjects).T
        return cls(np.flatnonzero(~is_offset), offsets, sds)

    @property
    def pooled(self) -> np.ndarray:
        """[coordinate]: a mask of those that the model has without its offsets."""
        every = np.arange(self.common.size + self.offsets.size)
        return np.isin(every, self.common) & ~np.isin(every, self.sds)


class Standardised(NamedTuple):
    """A map to coordinates from vectors of the common ones and then the standardised offsets.

    Attributes:
        places: Of the coordinates.
        around: [common]: where the likelihood was approximated.
        precisions: [offset]: that of the group at the template, in the coordinates' units.
        information: [subject, offset, offset] of each subject's data.
        cross: [subject, offset, common]: the same, between its offsets and the common coordinates.
        pull: [subject, offset]: the slope of its approximate log-likelihood at offsets of 0.
    """

    places: Places
    around: Any
    precisions: Any
    information: Any
    cross: Any
    pull: Any

    def coordinates(self, vector: Array) -> tuple[Array, Array]:
        """The coordinates, and the log Jacobian of the map."""
        places = self.places
        if not places.offsets.size:
            return vector, jnp.zeros((), vector.dtype)
        common = vector[: len(places.common)]
        standard = vector[len(places.common) :].reshape(places.offsets.shape)
        x = jnp.zeros_like(vector).at[places.common].set(common)

        group = jnp.diag(self.precisions * jnp.exp(-2 * x[places.sds]))
        spread = inverse(cholesky(self.information + group))
        pull = self.pull - product(self.cross, common - self.around)
        offsets = times_matrix(times_matrix(pull, spread.mT) + standard, spread)
        log_jacobian = jnp.log(jnp.diagonal(spread, 0, 1, 2)).sum()
        return x.at[places.offsets].set(offsets), log_jacobian


def with_offsets_fitted(objective: Objective, x: np.ndarray, places: Places) -> np.ndarray:
    """The mode nearest to `x`, with the sds between subjects held at the template's."""
    from scipy.optimize import minimize  # slow to import

    if not places.offsets.size:
        return x
    # One subject has a small share of the data, so its offsets take longer steps.
    steps = np.where(places.pooled, 1, np.sqrt(len(places.offsets))) / np.sqrt(objective.steps)
    steps[places.sds] = 0

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = objective.value_and_slope(objective.tiles((x + steps * change)[None])[0])
        return min(-value[0], 1e300), -slope[0] * steps

    options = {"maxiter": _MOST_ITERATIONS, "gtol": 0.01}
    found = minimize(loss, np.zeros_like(x), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(x + steps * found.x)


def approximated(
    objective: Objective, x: np.ndarray, places: Places
) -> tuple[Standardised, np.ndarray]:
    """The map around a mode, and the [common, common] information once the offsets follow it."""
    count = len(places.sds)
    # Subjects are independent, so one direction serves the same offset of them all.
    directions = np.zeros((len(places.common) + count, len(x)))
    directions[np.arange(len(places.common)), places.common] = 1
    directions[len(places.common) + np.arange(count), places.offsets] = 1
    of_common, of_offsets = np.split(
        information_along(objective, x, directions), [len(places.common)]
    )

    precisions = _group_precisions(objective.target.coordinates, places)
    is_sd = np.isin(places.common, places.sds)
    joint = with_eigenvalues_above(of_offsets[:, places.offsets].swapaxes(0, 1), 1e-3)
    information = with_eigenvalues_above(joint - np.diag(precisions), 0)
    cross = np.where(is_sd, 0, np.moveaxis(of_common[:, places.offsets], 0, -1))
    joint = information + np.diag(precisions)
    pull = (joint @ x[places.offsets][..., None])[..., 0]

    common = of_common[:, places.common] - (cross.mT @ np.linalg.solve(joint, cross)).sum(0)
    common = np.where(is_sd | is_sd[:, None], np.diag(is_sd * len(places.offsets) / 2), common)
    return Standardised(places, x[places.common], precisions, information, cross, pull), common


def _group_precisions(coordinates: Coordinates, places: Places) -> np.ndarray:
    if not places.offsets.size:
        return np.zeros(0)
    arrays = jax.device_get(jax.tree.leaves(coordinates.template))
    values, units = (
        np.concatenate([np.ravel(x) for x in own])[np.asarray(coordinates.places)]
        for own in (arrays, jax.device_get(coordinates.units))
    )
    return np.asarray((units[places.offsets[0]] / values[places.sds]) ** 2)

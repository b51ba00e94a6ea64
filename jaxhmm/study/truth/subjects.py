"""Subjects whose links differ from the truth's: by normal offsets, by their kind, or by both."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.generators import cumulative, pick, subkeys, uniforms
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.analysis.intercepts import links_of_entries
from jaxhmm.errors import InputError
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import ROW_SUM_TOLERANCE, Parameter, parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Offsets


class Spread(eqx.Module):
    """How one array's links differ between subjects. In a row, they are log weights.

    Attributes:
        name: The array's.
        root: [row, entry, coordinate], of the covariance of the normal offsets.
        of_kinds: [kind, row, entry]: what each kind of subject adds.
    """

    name: str = eqx.field(static=True)
    root: Any
    of_kinds: Any


class Subjects(eqx.Module):
    """They are drawn anew for each replicate.

    Attributes:
        spreads: In the order of the model's arrays.
        shares: [kind] of the subjects.
        varying: The names of the arrays that get offsets.
    """

    spreads: tuple[Spread, ...]
    shares: Any
    varying: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls, truth: HMM, roots: Mapping[str, np.ndarray], kinds: Sequence[tuple[float, HMM]]
    ) -> "Subjects":
        """From the `roots` of some arrays by name, and each kind's share and model."""
        kinds = kinds or [(1.0, truth)]
        shares = np.array([share for share, _ in kinds])
        if abs(shares.sum() - 1) > ROW_SUM_TOLERANCE:
            raise InputError(
                f"the shares of truth.kinds sum to {shares.sum():g}, but must sum to 1"
            )
        spreads = []
        for i, p in enumerate(parameters_of(without_terms(truth))):
            rows = np.atleast_2d(p.value).shape if not p.transform.is_joint else (1, p.value.size)
            shifts = [_shift(p, parameters_of(model)[i]).reshape(rows) for _, model in kinds]
            spreads.append(
                Spread(p.name, roots.get(p.name, np.zeros((*rows, 1))), np.stack(shifts))
            )
        # With the first two always, an sd of 0 changes no other random number.
        varying = [
            x.name for i, x in enumerate(spreads) if i < 2 or x.root.any() or x.of_kinds.any()
        ]
        return cls(tuple(spreads), shares, tuple(varying))

    def covariances(self) -> dict[str, np.ndarray]:
        """By an array's name, the [row, entry, entry] covariance of all its offsets."""
        found = {}
        for spread in self.spreads:
            apart = spread.of_kinds - np.tensordot(self.shares, spread.of_kinds, 1)
            of_kinds = np.einsum("k,kri,krj->rij", self.shares, apart, apart)
            found[spread.name] = spread.root @ spread.root.mT + of_kinds
        return {name: x for name, x in found.items() if x.any()}

    def draw(self, key: Array, model: HMM, count: int) -> tuple[Array, HMM]:
        """A key for the data, and the model with the offsets of `count` new subjects."""
        data_key, *keys, kind_key = subkeys(key, len(self.spreads) + 2)
        kinds = pick(cumulative(self.shares), uniforms(kind_key, count))
        terms = []
        for own_key, spread in zip(keys, self.spreads, strict=True):
            if spread.name in self.varying:
                rows, _, coordinates = spread.root.shape
                standard = jax.random.normal(own_key, (count, rows, coordinates), spread.root.dtype)
                shifts = (spread.root * standard[..., None, :]).sum(-1) + spread.of_kinds[kinds]
                values = jnp.moveaxis(shifts.reshape(count, model.states, -1), 0, -1)
                terms.append(
                    unchecked(Offsets, target=spread.name, values=values, sd=values.std(-1))
                )
        return data_key, changed(model, terms=(*model.terms, *terms))


def centre_of(truth: HMM, kinds: Sequence[tuple[float, HMM]]) -> HMM:
    """The mean of the kinds on the links, which is what a multilevel fit estimates."""
    values = []
    for i, p in enumerate(parameters_of(truth)):
        shift = np.asarray(sum(share * _shift(p, parameters_of(x)[i]) for share, x in kinds))
        values.append(np.asarray(p.transform.shifted(p.value, shift)) if shift.any() else p.value)
    return with_values(truth, values)


@np.errstate(invalid="ignore")  # at a structural zero
def _shift(truth: Parameter, kind: Parameter) -> np.ndarray:
    """From the truth's links to those of a kind of subject."""
    if np.array_equal(truth.value, kind.value):
        return np.zeros(truth.value.shape)
    if truth.transform.is_joint:
        raise InputError(f"{truth.name} cannot differ between truth.kinds")
    if truth.transform.has_zeros and ((truth.value == 0) != (kind.value == 0)).any():
        raise InputError(f"each of truth.kinds must have the zeros of truth.{truth.name}")
    return np.nan_to_num(links_of_entries(kind) - links_of_entries(truth))

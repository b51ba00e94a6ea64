"""The numbers of any models under a study's names: their arrays, effects, sds and what follows."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.model.coordinates import acted_on, without_terms
from jaxhmm.model.formulas.design import Design
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.link_terms import Slopes
from jaxhmm.model.transforms import SIMPLEX, Constraint, Transform
from jaxhmm.posterior.derived import derived, transform_of_stays
from jaxhmm.study.scoring.names import FITTED, array_names, short
from jaxhmm.study.truth.truth import Truth

_REAL: Transform = Constraint.REAL.value
_POSITIVE: Transform = Constraint.POSITIVE.value


class Quantity(NamedTuple):
    """[..., state, ...] values. NaN is for an entry that has no meaning, such as a reference."""

    name: str
    values: Any
    transform: Transform


@dataclass(frozen=True, eq=False)
class Quantities:
    """Of NumPy models with the truth's number of states, in the truth's order.

    Attributes:
        models: With any axes in front.
        designs: One for each of their arrays that has slopes.
        truth: Whose reference point and references they are put against.
        places: For each of their outcomes, the place of that one among the truth's.
    """

    models: HMM
    designs: Sequence[Design]
    truth: Truth
    places: Sequence[int]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        return array_names(self.models, self.truth.model, self.places)

    @functools.cached_property
    def _true_names(self) -> dict[str, str]:
        true = self.truth.model
        return array_names(true, true, range(len(self.truth.columns.outcomes)))

    @functools.cached_property
    def _parameters(self) -> dict[str, Parameter]:
        return {p.name: p for p in parameters_of(without_terms(self.models))}

    def _has_another_link(self, p: Parameter) -> bool:
        """A gamma's mean has a log link and a Gaussian's has none, so their effects differ."""
        return any(
            self._true_names.get(true.name) == self.names[p.name]
            and true.transform.has_unit != p.transform.has_unit
            for true in parameters_of(without_terms(self.truth.model))
        )

    def _slopes(self) -> Iterator[tuple[Parameter, Design, np.ndarray]]:
        for term in self.models.all_terms:
            if isinstance(term, Slopes):
                design = next(x for x in self.designs if x.target == term.target)
                yield self._parameters[term.target], design, np.asarray(term.coefficients)

    def _true_centres(self, target: str) -> dict[str, float]:
        """By column, its raw value at the truth's reference point."""
        names = self._true_names
        designs = [x for x in self.truth.columns.designs if names[x.target] == self.names[target]]
        return {name: at for x in designs for name, at in zip(x.names, x.centre, strict=True)}

    @functools.cached_property
    def at_reference(self) -> dict[str, Any]:
        """By Python's name, the arrays that have slopes, where the truth's terms are at theirs."""
        found = {}
        for p, design, coefficients in self._slopes():
            true = self._true_centres(p.name)
            raw = [true.get(*pair) for pair in zip(design.names, design.centre, strict=True)]
            point = np.where(design.ar_lags, 0, np.subtract(raw, design.centre) / design.scale)
            shift = (coefficients @ point).reshape(p.value.shape)
            found[p.name] = (
                np.asarray(p.transform.shifted(p.value, shift)) if point.any() else p.value
            )
        return found

    def arrays(self) -> list[Quantity]:
        """The model's own, at the truth's reference point."""
        moved = self.at_reference
        return [
            Quantity(self.names[name], moved.get(name, p.value), p.transform)
            for name, p in self._parameters.items()
        ]

    def effects(self) -> list[Quantity]:
        """Of one raw unit of each term. In a row, they are against its reference."""
        found = []
        for p, design, coefficients in self._slopes():
            has_link = _has_link(p)
            prefix = FITTED * (bool(self._true_centres(p.name)) and self._has_another_link(p))
            for i, (term, scale) in enumerate(zip(design.names, design.scale, strict=True)):
                values = coefficients[..., i].reshape(p.value.shape) / scale
                if p.transform.is_row:
                    values = values - (values * _references(p)).sum(-1, keepdims=True)
                name = f"{prefix}effects.{short(self.names[p.name])}.{term}"
                found.append(Quantity(name, np.where(has_link, values, np.nan), _REAL))
        return found

    def between(self, covariances: Mapping[str, np.ndarray], order: np.ndarray) -> list[Quantity]:
        """The sds between subjects, from [..., row, entry, entry] covariances in the old order."""
        of_truth = self.truth.subjects.covariances() if self.truth.subjects else {}
        of_truth = {self._true_names[name]: x for name, x in of_truth.items()}
        found = []
        for name, covariance in covariances.items():
            p = self._parameters[name]
            if p.axes == 1 or name == "transition":
                covariance = covariance[..., order, :][..., order]
            covariance = covariance[..., order, :, :] if p.axes > 1 else covariance[..., 0, :, :]
            variance = np.diagonal(covariance, 0, -2, -1)
            has_link = _has_link(p)
            if p.transform.is_row:
                reference = _references(p, of_truth.get(self.names[name]))
                with_it = (covariance * reference[..., None, :]).sum(-1)
                variance = variance + (variance * reference).sum(-1, keepdims=True) - 2 * with_it
                has_link = ~reference
            sd = np.where(has_link, np.sqrt(np.maximum(variance, 0)), np.nan)
            prefix = FITTED * (self.names[name] in of_truth and self._has_another_link(p))
            found.append(Quantity(f"{prefix}between.{short(self.names[name])}", sd, _POSITIVE))
        return found

    @property
    def plain_models(self) -> HMM:
        """Without terms, at the truth's reference point."""
        return with_values(without_terms(self.models), [x.values for x in self.arrays()])

    def derived(self) -> list[Quantity]:
        """The stationary distribution and the mean stays."""
        shares, stays = derived(self.plain_models, is_repeated=True)
        return [
            Quantity("stationary", shares, SIMPLEX),
            Quantity(self.names["stay"], stays, transform_of_stays(self.models)),
        ]


def _one(p: Parameter) -> Parameter:
    """Without the axes in front."""
    return p._replace(value=p.value[(0,) * (p.value.ndim - p.axes)])


def _has_link(p: Parameter) -> np.ndarray:
    """False for a row's reference, and for the diagonal of intensities."""
    p = _one(p)
    held = (p.value == 0) & p.transform.has_zeros
    return np.asarray(acted_on(p, held)).reshape(p.value.shape)


def _references(p: Parameter, true_covariance: np.ndarray | None = None) -> np.ndarray:
    """A mask with one entry of each row: the usual one, unless the truth's offsets move it."""
    usual = ~_has_link(p) & (_one(p).value > 0)
    if true_covariance is None:
        return np.asarray(usual)
    is_still = np.diagonal(true_covariance, 0, -2, -1).reshape(usual.shape) == 0
    best = (2 * (is_still & (_one(p).value > 0)) + usual).argmax(-1, keepdims=True)
    return np.asarray(np.arange(usual.shape[-1]) == best)

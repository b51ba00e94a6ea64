"""One replicate's estimates and intervals beside the truth, under the truth's labels."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from jaxhmm._jax.batching import member
from jaxhmm.analysis.delta_method import nearby_models, standard_error
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.summaries import LEVEL, Summary, as_series, summarise, tails_of
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study.fits.fitting import Fitting
from jaxhmm.study.group_terms import with_terms
from jaxhmm.study.scores import BY_PARAMETER
from jaxhmm.study.scoring.names import Name, entry_names
from jaxhmm.study.scoring.quantities import Quantities, Quantity
from jaxhmm.study.scoring.target import Target


class Table(NamedTuple):
    """The names of parameters, and their [field of `BY_PARAMETER`, parameter] numbers."""

    names: list[str]
    numbers: np.ndarray


@dataclass(frozen=True, eq=False)
class Comparison:
    """An estimate that has the truth's number of states. Its methods need float64 turned on.

    Attributes:
        estimate: Of one replicate.
        fitting: What was fitted.
        target: That replicate's truth.
    """

    estimate: Estimate
    fitting: Fitting
    target: Target

    def quantities(self, models: HMM, designs: Any = None) -> Quantities:
        fitting = self.fitting
        designs = fitting.columns.designs if designs is None else designs
        return Quantities(models, designs, fitting.truth, fitting.options.places)

    def _narrowed(self, models: HMM) -> HMM:
        """Without the symbols that only its batch has."""
        if not self.fitting.may_be_widened:
            return models
        pairs = zip(*map(jax.tree.leaves, (models, self.fitting.specification.model)), strict=True)
        return with_values(models, [x[..., : like.shape[-1]] for x, like in pairs])

    @functools.cached_property
    def _orders(self) -> list[np.ndarray]:
        """The closest of all, and the closest of those that the model allows."""
        estimate = self.estimate
        choices = (Orders.unrestricted(self.target.model.states), estimate.allowed)
        return self.target.nearest_orders(self.quantities(self._narrowed(estimate.centre)), choices)

    @property
    def order(self) -> np.ndarray:
        """Entry k is the fitted state that is scored as state k."""
        return self._orders[1] if self.fitting.settings.relabel else np.arange(len(self._orders[1]))

    @property
    def flags(self) -> dict[str, bool]:
        closest = self._orders[0]
        switched = self.estimate.switched or (closest != np.arange(len(closest))).any()
        mislabelled = (self.order != closest).any() if self.fitting.settings.relabel else switched
        return {"switched": bool(switched), "mislabelled": bool(mislabelled)}

    @functools.cached_property
    def drawn(self) -> Drawn:
        """In the fit's own order."""
        drawn = self.estimate.drawn()
        return drawn._replace(draws=self._narrowed(drawn.draws))

    @property
    def draws(self) -> HMM:
        """[chain, draw], in the order in which they are scored."""
        return reordered(self.drawn.draws, self.order)

    @property
    def is_point(self) -> bool:
        return self.drawn.draws.transition[..., 0, 0].size == 1

    def table(self) -> Table:
        summaries = reordered(self._narrowed(self.estimate.summaries), self.order)
        names = self.quantities(summaries).names
        own = {names[p.name]: p for p in parameters_of(without_terms(summaries))}
        found = self._of_a_point(own) if self.is_point else self._of_draws(own)
        circular = [name for name, p in own.items() if p.transform.is_circular]
        return _beside(found, self.target, circular)

    def _of_draws(self, own: dict[str, Any]) -> dict[str, np.ndarray]:
        """[field of `Summary`, ...] by name. The sampler's own summaries serve where they can."""
        level = self.fitting.settings.level
        models, designs, covariances = with_terms(self.drawn, self.fitting.columns)
        draws = self.quantities(reordered(models, self.order), designs)
        found = {name: np.array(p.value, float) for name, p in own.items()}
        moved = [draws.names[name] for name in draws.at_reference]
        for x in draws.arrays():
            if x.name in moved:
                found[x.name] = _summarised(x, level)
            elif level != LEVEL:
                found[x.name][1:3] = _summarised(x, level, has_diagnostics=False)[1:3]
        for x in [*draws.effects(), *draws.between(covariances, self.order)]:
            found[x.name] = _summarised(x, level)
        shares, stays = draws.derived()
        found[shares.name] = _summarised(shares, level, has_diagnostics=False)
        found[stays.name] = _summarised(stays, level, has_diagnostics=False)
        # A stay's posterior has so long a tail that its mean need not exist.
        found[stays.name][0] = np.median(stays.values, (0, 1))
        return found

    def _of_a_point(self, own: dict[str, Any]) -> dict[str, np.ndarray]:
        """With Wald intervals, by the delta method. What moves with a blank entry is blank."""
        level = self.fitting.settings.level
        found = {
            name: _wald(Quantity(name, p.value[0], p.transform), p.value[3], level)
            for name, p in own.items()
        }
        model = member(self.drawn.draws, (0, 0))
        errors = getattr(self.estimate.details, "errors", None)
        size = sum(x.size for x in jax.tree.leaves(model))
        covariance = np.full((size, size), np.nan) if errors is None else errors.covariance
        nearby = self.quantities(reordered(nearby_models(model, covariance), self.order))
        moved = [x for x in nearby.arrays() if x.name in map(nearby.names.get, nearby.at_reference)]
        of_the_chain = [x for x in own if Name(x, 0, 0).block in ("transition", "stays")]
        chain_has_blanks = any(np.isnan(found[x][3]).any() for x in of_the_chain)
        is_blank = [np.isnan(found[x.name][3]) for x in moved]
        effects, derived = nearby.effects(), nearby.derived()
        is_blank += [np.isnan(covariance).any()] * len(effects) + [chain_has_blanks] * len(derived)
        for x, may_be_blank in zip([*moved, *effects, *derived], is_blank, strict=True):
            sd = standard_error(x.values)
            sd = np.where(may_be_blank & ((sd == 0) | (x.name in own)), np.nan, sd)
            found[x.name] = _wald(x._replace(values=x.values[0]), sd, level)
        return found


def _summarised(x: Quantity, level: float, has_diagnostics: bool = True) -> np.ndarray:
    """From [chain, draw, ...] values."""
    series = as_series(x.transform.on_a_line(np.asarray(x.values, float), (0, 1)))
    with np.errstate(all="ignore"):  # an endless stay, or a reference
        numbers = summarise(series, level, has_diagnostics)
    return np.asarray(numbers.reshape(-1, *x.values.shape[2:]))


@np.errstate(all="ignore")  # on the boundary
def _wald(x: Quantity, sd: np.ndarray, level: float) -> np.ndarray:
    ends = [x.transform.interval_end(x.values, ndtri(tail) * sd) for tail in tails_of(level)]
    lower, upper = (np.where(sd == 0, x.values, end) for end in ends)
    blank = np.full_like(sd, np.nan)
    return np.stack(Summary(x.values, lower, upper, sd, blank, blank))


def _beside(found: dict[str, np.ndarray], target: Target, circular: list[str]) -> Table:
    """The truth's arrays and the fit's. An entry that neither has is left out."""
    names = []
    columns = []
    for name in sorted({**target.values, **found}, key=_place_of_block):
        true = target.value_of(name, list(found))
        numbers = (
            found[name]
            if name in found
            else np.full((len(Summary._fields), *np.shape(true)), np.nan)
        )
        true = np.broadcast_to(true, numbers.shape[1:])
        if name in circular:  # the turn that is nearest to the truth
            numbers[:3] -= 2 * np.pi * np.round(np.nan_to_num(numbers[0] - true) / (2 * np.pi))
        if name not in target.values:  # a reference has no effect, not even 0
            true = np.where(np.isnan(numbers[0]), np.nan, true)
        names += entry_names(name, true.shape)
        columns.append(np.concatenate([true[None], numbers]).reshape(len(BY_PARAMETER), -1))
    numbers = np.hstack(columns)
    is_meant = np.isfinite(numbers[:2]).any(0)
    return Table([name for name, x in zip(names, is_meant, strict=True) if x], numbers[:, is_meant])


def truth_alone(target: Target) -> Table:
    """For a replicate that failed, or whose fit has another number of states."""
    return _beside({}, target, [])


_BLOCKS = ("transition", "emission", "stays", "initial", "effects", "between", "derived")


@functools.cache
def _place_of_block(array: str) -> int:
    return _BLOCKS.index(Name(array, 0, 0).block)

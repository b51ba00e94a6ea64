"""How many ages a semi-Markov fit needs: first from its data, and then from its estimates."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.stats import rankdata

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.modules import changed
from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.model.age_trellis import age_trellis_of, goes_by_age
from jaxhmm.model.families.family import Reads
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import observe_like, trellis_of
from jaxhmm.model.semi_markov import SemiMarkovHMM
from jaxhmm.model.transitions.histories import MOST_JOINT_STATES
from jaxhmm.model.transitions.stay_error import error_of_sequences, shortest_that
from jaxhmm.model.transitions.stays import Stays
from jaxhmm.recursions import by_age, reference

NEGLIGIBLE = 0.01  # as a probability, and as a change in the log-likelihood

_AIM = NEGLIGIBLE / 10  # which leaves room for the estimates to move
_FEWEST_AT_FIRST, _MOST_AT_FIRST = 16, 64
_AGES_FOR_EACH_STEP_OF_MEMORY = 8
_MOST_LABELS = 12
_MOST_COPIES_UNASKED = 256
_MOST_CELLS_UNASKED = 2**24  # steps x copies squared, where each step has its own matrix
_STEPS_LOOKED_AT = 32


def most_unasked(model: HMM, data: Dataset) -> int:
    """The ages up to which a fit goes by itself, for a model with that many states and terms."""
    copies = _MOST_COPIES_UNASKED
    if model.terms_on("transition") or model.terms_on("stays"):
        copies = min(copies, int(np.sqrt(_MOST_CELLS_UNASKED / len(data.values))))
    return max(copies // (model.states * len(model.chain.tied.histories)), 2)


def first_longest(model: HMM, data: Dataset) -> int:
    """Several times as many ages as the steps over which the outcomes stay correlated."""
    ages = _AGES_FOR_EACH_STEP_OF_MEMORY * _memory(data)
    ages = min(max(ages, _FEWEST_AT_FIRST), _MOST_AT_FIRST, 2 * data.lengths.max())
    return shortest_that(lambda x: x >= ages, most_unasked(model, data))


def _memory(data: Dataset) -> int:
    """The first lag at which the pooled autocovariance is below a third of that at lag 1."""
    features = []
    for outcome, values in zip(data.outcomes, data.by_outcome(), strict=True):
        for x in values.T:
            if outcome.kind.reads is Reads.LABEL:
                labels = range(min(len(outcome.categories), _MOST_LABELS))
                features += [np.where(np.isnan(x), np.nan, x == i) for i in labels]
            else:
                level = rankdata(x, nan_policy="omit") / max((~np.isnan(x)).sum(), 1)
                features += [2 * level, 4 * np.abs(level - 0.5)]
    centred = np.ma.masked_invalid(features).T
    centred = (centred - centred.mean(0)).filled(0)
    position = data.position_of_step

    def covariance(lag: int) -> float:
        return float((centred * np.roll(centred, lag, 0))[position >= lag].sum())

    lags = range(2, _MOST_AT_FIRST // _AGES_FOR_EACH_STEP_OF_MEMORY)
    least = covariance(1) / 3
    return next((lag for lag in lags if covariance(lag) <= least), lags.stop)


class TailError(NamedTuple):
    """What the geometric tail of long stays does to a fit, at its estimates.

    Attributes:
        bound: On the change in the probability of any event, in data of the fitted lengths.
        log_likelihood: How much that of the fitted data changes with twice as many ages. A stay
            that is far longer than its distribution allows shows here, and not in the bound.
    """

    bound: float
    log_likelihood: float

    @classmethod
    def of(cls, model: SemiMarkovHMM, data: Dataset) -> "TailError":
        """For a NumPy model. It must run in float64."""
        stays = model.stays
        doubled = changed(model, stays=stays.with_longest(2 * stays.longest))
        own, longer = (float(log_likelihood_of(x, data.padded())) for x in (model, doubled))
        return cls(_bound(model, _stays_in(model, data), data), abs(longer - own))

    @property
    def is_negligible(self) -> bool:
        return max(self) <= NEGLIGIBLE

    def notices(self, model: SemiMarkovHMM) -> list[str]:
        if self.is_negligible:
            return []
        stays = model.stays
        most = stays.most_ages
        if (histories := len(model.chain.tied.histories)) > 1:
            most = MOST_JOINT_STATES // (model.states * histories)
        remedy = "Use longer steps, or leave out --stays"
        if stays.longest < most:
            remedy = f"Try --longest-stay {min(2 * stays.longest, most)}"
        return [
            f"From {stays.longest} steps on, the stays are taken to be geometric, and that matters "
            f"here: it may change a probability by up to {self.bound:.2g}, and twice as many steps "
            f"change the log-likelihood by {self.log_likelihood:.2g}. The numbers are those of a "
            f"model with such a tail. {remedy}."
        ]


def longest_needed(model: SemiMarkovHMM, data: Dataset, error: TailError, room: float = 1) -> int:
    """For a NumPy estimate with that `error`. It may be fewer ages than the estimate has.

    `room` is a factor of safety.
    """
    stays = _stays_in(model, data)
    least = 0
    if error.log_likelihood > _AIM:  # the data hold a stay about as long as the ages
        least = stays.longest * (3 if error.log_likelihood > NEGLIGIBLE else 2) // 2

    def suffices(longest: int) -> bool:
        return _bound(model, stays.with_longest(longest), data) <= _AIM

    most = most_unasked(model, data)
    needed = shortest_that(suffices, most, least)
    return shortest_that(lambda x: x >= room * needed, most)


def _stays_in(model: SemiMarkovHMM, data: Dataset) -> Stays:
    """With formulas, a batch of them: those of some steps, the most extreme among them."""
    if not model.terms_on("stays"):
        return model.stays
    by_step = model.stays_by_step(np.asarray(data.sequences().covariates))
    arrays = np.broadcast_arrays(*jax.tree.leaves(by_step))
    extremes = [end(x, 0) for x in arrays for end in (np.argmin, np.argmax)]
    spread = np.linspace(0, len(arrays[0]) - 1, _STEPS_LOOKED_AT).astype(int)
    steps = np.concatenate([*extremes, spread])
    chosen: Stays = jax.tree.unflatten(jax.tree.structure(by_step), [x[steps] for x in arrays])
    return chosen


def _bound(model: HMM, stays: Stays, data: Dataset) -> float:
    return float(error_of_sequences(stays, data.lengths, model.initial is None).max())


@compiled()
def log_likelihood_of(model: HMM, y: Sequences) -> Array:
    data = observe_like(model, y)[0]
    if goes_by_age(model):
        return by_age.log_likelihood(age_trellis_of(model, data))
    return reference.log_likelihood(trellis_of(model, data))

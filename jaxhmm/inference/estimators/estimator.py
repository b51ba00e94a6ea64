"""What an estimator is given, and what it gives back."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.symmetry import Orders

Progress = Callable[[str], None]


def silently(stage: str) -> None:
    """Show no progress."""


class Batch(NamedTuple):
    """A flat batch of data sets. A fit has one, and a study has one for each replicate.

    Attributes:
        specifications: What to fit to them.
        y: The data sets, checked already.
        start_keys: [data set, chain, 2] words of the keys for the starts.
        chain_keys: The same, for the sweeps.
    """

    specifications: Specification
    y: Data
    start_keys: Any
    chain_keys: Any


class Estimate(NamedTuple):
    """From one data set, in NumPy arrays.

    Attributes:
        summaries: A model with the fields of `Summary` as its first axis.
        centre: The estimate under consistent labels, even if the summaries are not.
        allowed: The orders of the states that would be as good an estimate.
        switched: Whether the labels changed during or between the chains.
        converged: Whether it met the estimator's stopping rule.
        drawn: Fetches the [chain, draw] draws behind the summaries. A point fit has one.
        details: Those of its method: the `Schedule`, or a `Maximum`.
        unfinished: Chains that should go on, by `Estimator.extend`. Otherwise None.
    """

    summaries: HMM
    centre: HMM
    allowed: Orders
    switched: bool
    converged: bool
    drawn: Callable[[], Drawn]
    details: Any
    unfinished: Any = None


class Estimator(abc.ABC):
    """A method with its settings. Equal ones share their compiled programs."""

    @abc.abstractmethod
    def begin(
        self, batch: Batch, wanted: Sequence[int], progress: Progress = silently
    ) -> list[Estimate | None]:
        """Fit a batch.

        Args:
            batch: No member's result depends on the others.
            wanted: The members to summarise. The rest only fill the batch.
            progress: Called with words for each stage.

        Returns:
            An estimate for each wanted member, or None where its data are impossible.
        """

    def alone(self, batch: Batch, progress: Progress = silently) -> Estimate | None:
        """The finished estimate from the batch's first member."""
        (estimate,) = self.begin(batch, [0], progress)
        while estimate is not None and estimate.unfinished is not None:
            (estimate,) = self.extend([estimate.unfinished], progress)
        return estimate

    def extend(self, unfinished: list[Any], progress: Progress = silently) -> list[Estimate | None]:
        """Go on with at most a batch of `Estimate.unfinished`, which have all come equally far."""
        raise TypeError(f"{type(self).__name__} leaves nothing unfinished")

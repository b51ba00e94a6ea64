"""A scenario's truth, wherever it comes from."""

from dataclasses import dataclass
from typing import Any

from jaxhmm.data.tables.columns import Columns
from jaxhmm.model.hmm import HMM
from jaxhmm.model.prior import Prior
from jaxhmm.study.truth.damage import Damage
from jaxhmm.study.truth.layout import Layout
from jaxhmm.study.truth.subjects import Subjects


@dataclass(frozen=True, eq=False)
class Truth:
    """All that the data depend on, besides their keys.

    Attributes:
        model: In NumPy float64, with the slopes of its effects. With a `prior`, it gives only
            the shapes.
        columns: Names the outcomes, and has a design for each array that has effects.
        layout: The lengths, covariates and times.
        damage: What happens to the outcomes once they are drawn.
        subjects: How they differ from `model`. None if they do not.
        prior: From which each replicate draws a model of its own, or None.
        form: The options of `fit` that state this model.
    """

    model: HMM
    columns: Columns
    layout: Layout
    damage: Damage
    subjects: Subjects | None
    prior: Prior | None
    form: dict[str, Any]

    @property
    def stays(self) -> str | None:
        """The family of its stays, if it is semi-Markov."""
        stays = self.model.stay_distribution
        return None if stays is None else stays.family

"""What a study calls each number. The truth's and the fit's are compared where those agree."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.coordinates import without_terms
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import name_of_family, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of

FITTED = "fitted "  # begins the name of what the truth has too, but with another meaning

_MEANS = ("mean", "rate")
_IN_THE_DATAS_UNIT = (*_MEANS, "sd", "location", "scale", "thresholds")
_NAME = re.compile(r"(?P<array>.*)\[(?P<row>\d+)(,(?P<column>\d+))?(,\d+)?\]", re.S)


class Name(NamedTuple):
    """The parts of a name such as "emission.mean[0]"."""

    array: str
    row: int
    column: int

    @classmethod
    def of(cls, text: str) -> "Name":
        found = _NAME.fullmatch(text)
        assert found is not None
        return cls(found["array"], int(found["row"]), int(found["column"] or 0))

    @property
    def block(self) -> str:
        first = self.array.removeprefix(FITTED).partition(".")[0]
        return {"intensity": "transition", "stationary": "derived", "stay": "derived"}.get(
            first, first
        )

    @property
    def unit(self) -> str:
        """The same for numbers that may be pooled, or drawn on one axis."""
        owner, _, parameter = self.array.rpartition(".")
        if self.array in ("transition", "emission", "initial", "stationary"):
            return "probability"
        if self.block != "emission":
            return self.array
        if parameter in ("probs", "zero"):
            return "probability"
        column = 0 if parameter == "thresholds" else self.column  # of a multivariate outcome
        return f"{owner if parameter in _IN_THE_DATAS_UNIT else self.array} {column}"


@functools.cache
def entry_names(array: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{array}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def short(array: str) -> str:
    """As it stands after "effects." or "between."."""
    return "probs" if array == "emission" else array.replace("emission.", "")


def array_names(model: HMM, truth: HMM, places: Sequence[int]) -> dict[str, str]:
    """A study's name for each array of a model, and for "stationary" and "stay".

    Args:
        model: The truth or a fit, with any axes in front.
        truth: The truth.
        places: For each of the model's outcomes, the place of that one among the truth's.
    """
    parameters = [p.name for p in parameters_of(without_terms(model))]
    is_continuous = isinstance(model, ContinuousHMM)
    has_own_time = is_continuous != isinstance(truth, ContinuousHMM)
    has_own_stays = _stays_of(model) != _stays_of(truth)
    names = {name: name for name in (*parameters, "stationary")}
    names["transition"] = "intensity" if is_continuous else FITTED * has_own_stays + "transition"
    names["coefficients"] = FITTED + "effects.ar"  # those of an `AutoregressiveHMM`
    names["stay"] = FITTED * has_own_time + "stay"

    true = outcomes_of(truth.emission)
    emissions = iter(name for name in parameters if name.startswith("emission"))
    for family, place in zip(outcomes_of(model.emission), places, strict=True):
        owner = "emission" if len(true) == 1 else f"emission.outcomes[{place}]"
        for p in parameters_of(family):
            same = _counterpart(p.name, family, true[place])
            name = f"{owner}.{same}" if same else f"{FITTED}{owner}.{p.name}"
            # A lone matrix of probabilities is just the emission, as in a design.
            names[next(emissions)] = name.replace("emission.probs", "emission")
    return names


def _stays_of(model: HMM) -> tuple[bool, tuple[int, ...] | None]:
    """What a transition matrix means depends on these."""
    copies = model.copies if model.copies and max(model.copies) > 1 else None
    return model.stay_distribution is not None, copies


def _counterpart(parameter: str, family: Emission, true: Emission) -> str | None:
    """The true family's parameter of the same meaning. Two families share only a mean and an sd."""
    if name_of_family(type(family)) == name_of_family(type(true)):
        return parameter
    own, others = ([p.name for p in parameters_of(x)] for x in (family, true))
    if ("zero" in own) != ("zero" in others):  # one's mean leaves out the extra zeros
        return None
    alike = _MEANS if parameter in _MEANS else {parameter} & {"sd", "zero"}
    return next((name for name in alike if name in others), None)

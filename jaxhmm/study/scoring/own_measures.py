"""Measures that are functions of the user's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.model.hmm import HMM
from jaxhmm.study.functions import Failure
from jaxhmm.study.scenario import Scenario


class Replicate(NamedTuple):
    """What a measure of your own is given.

    Attributes:
        y: The data, as the fit saw them: [time, ...] observations, or `Sequences`.
        states: [time] true states.
        truth: The model that they were drawn from.
        estimate: The fitted model. With the truth's number of states, it has their order too.
        decoded: [time] states on its best path.
    """

    y: Any
    states: Any
    truth: HMM
    estimate: HMM
    decoded: Any


def own_measures(
    scenario: Scenario, replicates: Sequence[Replicate], size: int
) -> list[tuple[dict[str, float], str]]:
    """For each replicate: the measures by name, and the reason if one of them failed."""
    found: list[dict[str, float]] = [{} for _ in replicates]
    reasons = [""] * len(replicates)
    for name, label in scenario.settings.measures.items():
        results = scenario.function(label).on_each([(x,) for x in replicates], size)
        for place, result in enumerate(results):
            if isinstance(result, Failure):
                reasons[place] = f"the measure {name} failed with {result.reason}"
            elif np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
                raise InputError(
                    f"the measure {name} must return one number, but gave {result!r:.60}"
                )
            else:
                found[place][name] = float(result)
    return list(zip(found, reasons, strict=True))

"""A generator that is a function of the user's."""

from typing import Any

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, broadcast
from jaxhmm.errors import InputError
from jaxhmm.study.functions import Failure, UsersFunction
from jaxhmm.study.truth.generator import Simulated, words_for
from jaxhmm.study.truth.truth import Truth


def generate_replicates(
    function: UsersFunction, truth: Truth, words: np.ndarray, numbers: np.ndarray, count: int
) -> tuple[Simulated, dict[int, str]]:
    """A NumPy batch, and by their places the reasons of the replicates that failed.

    Only the first `count` are generated. The rest, and any that failed, are missing throughout.
    """
    keys = np.asarray(words_for(words, numbers, np.zeros(1, np.uint32)))[:count, 0]
    results = function.on_each([(key,) for key in keys], len(numbers))
    steps = truth.layout.steps
    y = np.full((len(numbers), steps, *truth.model.emission.event_shape), np.nan)
    states = np.full((len(numbers), steps), -1, np.int32)
    failures = {}
    for place, result in enumerate(results):
        if isinstance(result, Failure):
            failures[place] = result.reason
            continue
        path, values = result if isinstance(result, tuple) and len(result) == 2 else (None, result)
        y[place] = _checked("observations", getattr(values, "values", values), y.shape[1:])
        if path is not None:
            states[place] = _checked("states", path, (steps,))
    if states.max() >= truth.model.states:
        raise InputError(f"the generator gave a state of {states.max()}, but they count from 0")
    models = jax.device_get(broadcast(as_batch(truth.model), len(numbers)))
    return Simulated(states, y, {}, None, None, models), failures


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    if np.shape(values) != shape:
        raise InputError(
            f"the generator gave {name} of shape {np.shape(values)}, but the design needs {shape}, "
            "with the sequences end to end"
        )
    return values

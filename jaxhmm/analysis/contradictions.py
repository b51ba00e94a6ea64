"""Refusing constraints that the data, or a stationary start, cannot meet."""

from typing import Any, NoReturn

import jax
import numpy as np

from jaxhmm._jax.batching import member
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError, listed
from jaxhmm.inference.exact import possible_steps
from jaxhmm.model.hmm import HMM
from jaxhmm.model.transitions.chain import reaches


def is_irreducible(transition: Any) -> bool:
    return bool(reaches(transition).all())


def check_one_stationary(transition: Any) -> None:
    if not reaches(transition).all(0).any():
        raise InputError(
            "with these zeros no state can be reached from all the others, so there is no unique "
            'stationary distribution to start from. Give initial="estimated"'
        )


def place_of(data: Dataset, step: int) -> str:
    sequence = data.sequence_of_step[step]
    return f"step {step - data.starts[sequence] + 1} of sequence {data.names[sequence]}"


def check_known_states(data: Dataset, states: int) -> None:
    if data.known is not None and data.known.max() >= states:
        step = int(np.argmax(data.known >= states))
        raise InputError(
            f"{data.columns.known} is {data.known[step] + 1} at {place_of(data, step)}, but the "
            f"states are 1 to {states}"
        )


def refuse_impossible(data: Dataset, model: HMM) -> NoReturn:
    """Where the likelihood is 0: name the first step that the `model`'s zeros rule out."""
    with jax.enable_x64(True):
        one = member(model, 0) if model.transition.ndim == 3 else model  # subjects share the zeros
        possible = np.asarray(possible_steps(one, data.sequences()))
    if possible.all():
        raise InputError(
            "no start gives the data a finite likelihood. Look for extreme values, and check any "
            "fixed or starting values"
        )
    step = int(np.argmin(possible))
    if data.known is not None and data.known[step] >= 0:
        what = f"{data.columns.known} says state {data.known[step] + 1}"
    else:
        what = f"no state that can be reached can emit {listed([x.name for x in data.outcomes])}"
    raise InputError(
        f"the data are impossible at {place_of(data, step)}, where {what}. They contradict the "
        "zeros of --fix, the prior or the start" + ", or the copies" * bool(model.copies)
    )

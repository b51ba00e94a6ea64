"""A model with names for its outcomes: read from a TOML file, and simulated as a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm.data.tables.arranging import TRUE_STATE
from jaxhmm.data.tables.dataset import MOST_STEPS
from jaxhmm.data.tables.labels import as_label
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.errors import InputError
from jaxhmm.files.toml import parse_toml, read_toml_text
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.description import model_from, outcome_tables
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.registry import name_of_family, outcomes_of
from jaxhmm.model.hmm import HMM, check_model
from jaxhmm.model.parameters import exactly, parameters_of, whole_number
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.model.transforms import Constraint

_FOR_FITTING_ONLY = ("prior", "shared", "fix", "known", "states", "longest_stay", "continuous")


class LabelledModel(NamedTuple):
    model: HMM
    outcomes: tuple[Outcome, ...]

    def as_json(self) -> dict[str, Any]:
        """With the keys of a model file."""
        tables = [
            {"name": outcome.name, "family": outcome.family}
            | ({"categories": list(outcome.categories)} if outcome.categories else {})
            | {p.name: np.asarray(p.value).tolist() for p in parameters_of(family)}
            for outcome, family in zip(self.outcomes, outcomes_of(self.model.emission), strict=True)
        ]
        arrays = {name: getattr(self.model, name) for name in ("transition", "initial", "copies")}
        given = {name: np.asarray(x).tolist() for name, x in arrays.items() if x is not None}
        if isinstance(self.model, ContinuousHMM):
            given["intensity"] = given.pop("transition")
        if (stays := self.model.stay_distribution) is not None:
            given["stays"] = stays.as_table()
        return given | {"emission": tables}

    def simulate(
        self, length: int | Sequence[int] | None, sequences: int, seed: int, times: Any = None
    ) -> pd.DataFrame:
        """In continuous time, every sequence has those `times`, in place of a `length`."""
        if self.model.effects is not None:
            raise InputError(
                "a model with effects needs covariates. Simulate it with jaxhmm.simulate"
            )
        intervals = None
        if isinstance(self.model, ContinuousHMM) or times is not None:
            times = checked_times(isinstance(self.model, ContinuousHMM), times, length, "--length")
            length = len(times)
            intervals = np.tile(np.diff(times, prepend=times[0]), sequences)[:, None]
        if length is None:
            raise InputError("a model file needs --length")
        lengths = checked_lengths(length, sequences)
        with jax.enable_x64(True):
            key = jax.random.key(whole_number("seed", seed, 0, 2**63 - 1))
            drawn = simulate_steps(key, self.model, lengths, int(lengths.sum()), None, intervals)
        states, values = jax.device_get(drawn)
        table = long_table(self.outcomes, states, values, lengths)
        if times is not None:
            table.isetitem(1, np.tile(times, sequences))
        return table


def checked_times(is_continuous: bool, times: Any, steps: Any, option: str) -> np.ndarray:
    """Rising times. `steps` is the value of the `option` that they replace, which must be None."""
    if not is_continuous:
        raise InputError("--times needs a model in continuous time, as --continuous fits")
    if times is None or steps is not None:
        rival = f" in place of {option}" * (steps is not None)
        raise InputError(f"in continuous time, give --times{rival}")
    values = np.atleast_1d(exactly("times", times, Constraint.REAL))
    if values.ndim > 1 or not len(values) or (np.diff(values) <= 0).any():
        raise InputError("--times must be a list of numbers that rise")
    return np.asarray(values)


def checked_lengths(length: int | Sequence[int], sequences: int) -> np.ndarray:
    """[sequence] numbers of steps, with that many `sequences` of each `length`."""
    each = [whole_number("length", x, 1) for x in np.atleast_1d(np.array(length, object))]
    steps = sum(each) * whole_number("sequences", sequences, 1)
    if not 0 < steps <= MOST_STEPS:
        raise InputError(f"that is {steps:,} steps, but the limit is {MOST_STEPS:,}")
    return np.tile(each, sequences)


def long_table(
    outcomes: Sequence[Outcome],
    states: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    keys: Sequence[str] = (),
    time_name: str | None = None,
    further: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Simulated steps as a table.

    Args:
        outcomes: They name the columns of `values`, and their labels.
        states: [step], from 0.
        values: [step, ...] observations.
        lengths: [sequence] numbers of steps.
        keys: The first of these columns numbers the sequences, and any others are 1.
        time_name: The column that numbers a sequence's steps.
        further: [step] columns by name, such as covariates.
    """
    table = dict(further or {})
    columns = iter(values.reshape(len(states), -1).T)
    for outcome in outcomes:
        for name, x in zip(outcome.columns, columns, strict=False):
            # Beyond 2**53 every float is whole, and may not fit an integer.
            x = x.astype(int) if ((x % 1 == 0) & (np.abs(x) < 2**53)).all() else x
            is_label = outcome.kind.reads is Reads.LABEL
            table[name] = np.array(outcome.categories, object)[x] if is_label else x
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    time = np.arange(len(states)) - (np.cumsum(lengths) - lengths)[sequence]
    frame = pd.DataFrame(table).infer_objects()
    first, *others = keys or ["sequence"]
    leading: list[tuple[str, Any]] = [(first, sequence), *((name, 0) for name in others)]
    leading.append((time_name or "time", time))
    places = [*range(len(leading)), len(leading) + len(table)]
    for place, (name, x) in zip(places, [*leading, (TRUE_STATE, states)], strict=True):
        frame.insert(place, f"hmm_{name}" if name in frame else name, x + 1)
    return frame


def read_model(path: Path) -> LabelledModel:
    try:
        with jax.enable_x64(True):
            return _parsed(parse_toml(read_toml_text(path)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parsed(given: dict[str, Any]) -> LabelledModel:
    given = {key: x for key, x in given.items() if key not in _FOR_FITTING_ONLY}
    if isinstance(given.get("initial"), str):  # the word that a fit takes
        del given["initial"]
    model = model_from(given)
    check_model(model)
    return LabelledModel(model, outcomes_in(given["emission"], model.emission))


def outcomes_in(given: Any, emission: Emission) -> tuple[Outcome, ...]:
    """Their names and categories, from a file's `emission` and the family that it makes."""
    tables = outcome_tables(given)
    names = [
        str(x.get("name", f"y{i}" if len(tables) > 1 else "y")) for i, x in enumerate(tables, 1)
    ]
    declared = [table.get("categories") for table in tables]
    outcomes = []
    for name, labels, family in zip(names, declared, outcomes_of(emission), strict=True):
        size = 0 if family.reads is Reads.NUMBER else _categories_of(family)
        usual = [f"{name}_{i + 1}" if family.reads is Reads.COLUMNS else i + 1 for i in range(size)]
        categories = tuple(
            map(as_label, usual if labels is None else np.atleast_1d(np.array(labels, object)))
        )
        if not len(categories) == len(set(categories)) == size:
            raise InputError(
                f"{name} needs {size} different categories, but has {list(categories)}"
            )
        outcomes.append(Outcome(name, name_of_family(type(family)), categories))
    if len(set(columns := [x for outcome in outcomes for x in outcome.columns])) < len(columns):
        raise InputError(f"two outcomes are named {max(columns, key=columns.count)}")
    return tuple(outcomes)


def _categories_of(family: Emission) -> int:
    """How many labels or columns it has."""
    return family.event_shape[0] if family.event_shape else np.shape(family.expectation())[-1]

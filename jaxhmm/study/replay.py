"""One replicate again, alone, with its data and its draws."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm.errors import InputError
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import parameters_of, whole_number, with_values
from jaxhmm.study.batches import Piece
from jaxhmm.study.design import MOST_REPLICATES
from jaxhmm.study.estimators import estimate, replicates_of, sample
from jaxhmm.study.scenario import Level, Scenario
from jaxhmm.study.scores import BY_PARAMETER, score, score_points, scored_models
from jaxhmm.study.store import Store

if TYPE_CHECKING:
    import xarray


class Replay(NamedTuple):
    """`draws` are [chain, draw], in the labels under which they were scored."""

    states: np.ndarray
    y: Data
    draws: HMM
    table: pd.DataFrame
    flags: dict[str, bool]
    matches_stored: bool | None  # None if the folder does not hold this replicate

    def to_datatree(self) -> "xarray.DataTree":
        import xarray

        variables = {}
        for name, value, *_ in parameters_of(self.draws):
            name = name.replace("[", "_").replace("]", "").replace(".", "_")
            axes = ("chain", "draw", "state", "to" if name == "transition" else f"{name}_symbol")
            variables[name] = (axes[: value.ndim], value)
        values = np.asarray(values_of(self.y))
        data = {
            "y": (("step", "column")[: values.ndim], values),
            "true_state": ("step", self.states),
        }
        groups = {"posterior": xarray.Dataset(variables), "observed_data": xarray.Dataset(data)}
        return xarray.DataTree.from_dict(groups)


def replay(
    folder: str | Path, replicate: int, only: Mapping[str, Iterable[Level] | Level] | None = None
) -> Replay:
    """`only` must pick one scenario of the study in `folder`. Replicates are numbered from 0."""
    store, number = (
        Store.existing(Path(folder)),
        whole_number("replicate", replicate, 0, MOST_REPLICATES - 1),
    )
    scenario, *others = store.design.select(only or {})
    if others:
        factor = next(name for name, x in scenario.levels.items() if x != others[-1].levels[name])
        raise InputError(f"{len(others) + 1} scenarios match. Choose one with --only {factor}=...")
    with scenario.precision():
        return _replayed(store, scenario, number)


def _replayed(store: Store, scenario: Scenario, number: int) -> Replay:
    piece, batching = Piece(scenario, range(number, number + 1)), store.batchings[scenario.index]
    if scenario.settings.method == "gibbs":
        (posterior,) = sample([piece], batching, store.design.seed)
        scores = score(posterior, scenario, 1, not batching.strategy.for_cpu)
        first: Any = member(jax.device_get(posterior), 0)
        draws, symmetry = first.draws, member(first.symmetry, 0)
    else:
        fits = estimate(piece, batching, store.design.seed)
        scores = score_points(fits, scenario, 1)
        draws, symmetry = member(fits.estimate, (slice(1), None)), member(fits.symmetry, 0)
    shapes = [x.shape for x in jax.tree.leaves(scenario.start)]  # without the batch's extra symbols
    draws = with_values(
        draws, [x[..., : s[-1]] for x, s in zip(jax.tree.leaves(draws), shapes, strict=True)]
    )

    matches = None
    for shard in store.shards(scenario):
        if number in shard.replicates:
            stored = shard.read(store.fingerprint(scenario))[0].estimate[
                number - shard.replicates.start
            ]
            matches = np.array_equal(stored, scores.estimate[0], equal_nan=True)
    made = replicates_of(piece, batching, store.design.seed)[0]
    states, y = member(jax.device_get((made.states, made.y)), 0)
    if scenario.is_plain:
        states, y = states[: scenario.settings.length], y[: scenario.settings.length]
    found = {name: x[0] for name, x in scores._asdict().items()}
    table = pd.DataFrame(scenario.parameters)[["parameter", "truth"]]
    table = table.assign(**{name: found.pop(name) for name in BY_PARAMETER})
    flags = {name: bool(x) for name, x in found.items()}
    return Replay(states, y, scored_models(draws, symmetry, scenario), table, flags, matches)

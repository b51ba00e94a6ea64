"""One replicate again, alone, with its data and its draws."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm._jax.batching import member
from jaxhmm.errors import InputError
from jaxhmm.files.toml import Level
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import parameters_of, whole_number
from jaxhmm.study.batches import Piece
from jaxhmm.study.choice import estimator_of
from jaxhmm.study.design import MOST_REPLICATES
from jaxhmm.study.replicates import batch_of, simulated
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import BY_PARAMETER, FLAGS, score, scored_draws
from jaxhmm.study.store import Store

if TYPE_CHECKING:
    import xarray


class Replay(NamedTuple):
    """What `replay` returns.

    Attributes:
        states: [time] true states.
        y: The simulated observations: [time, ...], or `Sequences`.
        draws: An `HMM` of [chain, draw, ...] arrays, in the labels under which they were scored.
        table: A row for each parameter, with its truth, estimate, interval, sd, R-hat and ESS.
        flags: By name, such as "not_converged": whether the replicate counts as that.
        matches_stored: Whether the estimates equal the stored ones. None if the folder does not
            hold this replicate.
    """

    states: np.ndarray
    y: Data
    draws: HMM
    table: pd.DataFrame
    flags: dict[str, bool]
    matches_stored: bool | None

    def to_datatree(self) -> "xarray.DataTree":
        """The draws, the data and the true states, in the layout that ArviZ reads."""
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
    """Run one replicate of a study again, alone, and keep its data and its draws.

    Args:
        folder: The study's folder.
        replicate: Its number, from 0.
        only: The levels that pick one scenario, such as {"length": 250}. A study with only one
            needs none.

    Returns:
        The replicate's data, draws and scores, and whether they match the stored ones.
    """
    store = Store.existing(Path(folder))
    number = whole_number("replicate", replicate, 0, MOST_REPLICATES - 1)
    scenario, *others = store.design.select(only or {})
    if others:
        factor = next(name for name, x in scenario.levels.items() if x != others[-1].levels[name])
        raise InputError(f"{len(others) + 1} scenarios match. Choose one with --only {factor}=...")
    with scenario.precision():
        return _replayed(store, scenario, number)


def _replayed(store: Store, scenario: Scenario, number: int) -> Replay:
    piece = Piece(scenario, range(number, number + 1))
    batching = store.batchings[scenario.index]
    batch, _ = batch_of([piece], batching, store.design.seed)
    estimate = estimator_of(scenario, batching).alone(batch)
    scores = score(estimate, scenario)
    if estimate is None:
        draws = jax.tree.map(lambda x: np.nan * x[None, None], scenario.specification.model)
    else:
        draws = scored_draws(estimate, scenario)

    matches = None
    for shard in store.shards(scenario):
        if number in shard.replicates:
            stored, _ = shard.read(store.fingerprint(scenario))
            place = number - shard.replicates.start
            matches = np.array_equal(stored.estimate[place], scores.estimate, equal_nan=True)

    paths, _ = simulated(piece, batching, store.design.seed)
    states, y = member(jax.device_get((paths, batch.y)), 0)
    if scenario.is_plain:  # without its padding
        states = states[: scenario.settings.length]
        y = y.values[: scenario.settings.length]
    table = pd.DataFrame(scenario.parameters)[["parameter", "truth"]]
    table = table.assign(**{name: getattr(scores, name) for name in BY_PARAMETER})
    flags = {name: bool(getattr(scores, name)) for name in FLAGS}
    return Replay(states, y, draws, table, flags, matches)

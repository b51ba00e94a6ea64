"""One replicate again, alone, with its data and its draws."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.files.toml import Level
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import parameters_of, whole_number
from jaxhmm.study.batches import Piece
from jaxhmm.study.design import MOST_REPLICATES, Source
from jaxhmm.study.functions import Failure
from jaxhmm.study.scenario import Scenario
from jaxhmm.study.scores import Scores
from jaxhmm.study.stages import Pending, begun, comparison_of, extended, scored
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
        measures: By name, such as "accuracy".
        covariates: [time] values by name.
        reason: Why the replicate or one of its measures failed. Empty if none did.
    """

    states: np.ndarray
    y: Data
    draws: HMM
    table: pd.DataFrame
    flags: dict[str, bool]
    matches_stored: bool | None
    measures: dict[str, float]
    covariates: dict[str, np.ndarray]
    reason: str

    def _repr_html_(self) -> str:
        return self.table.to_html(index=False, max_rows=60)

    def to_datatree(self) -> "xarray.DataTree":
        """The draws, the data and the true states, in the layout that ArviZ reads."""
        import xarray

        variables = {}
        for name, value, *_ in parameters_of(self.draws):
            name = name.replace("[", "_").replace("]", "").replace(".", "_")
            axes: tuple[str, ...] = (
                "chain",
                "draw",
                "state",
                "to" if name == "transition" else f"{name}_symbol",
            )
            axes += tuple(f"{name}_axis_{i}" for i in range(len(axes), value.ndim))
            variables[name] = (axes[: value.ndim], value)
        values = np.asarray(values_of(self.y))
        data = {
            "y": (("step", "column")[: values.ndim], values),
            "true_state": ("step", self.states),
        }
        layout: dict[str, Any] = {"length": ("sequence", getattr(self.y, "lengths", [len(values)]))}
        if self.covariates:
            layout["covariate"] = ("covariate", list(self.covariates))
            layout["covariates"] = (("covariate", "step"), np.stack(list(self.covariates.values())))
        if (intervals := getattr(self.y, "intervals", None)) is not None:
            layout["interval"] = ("step", intervals)
        groups = {
            "posterior": xarray.Dataset(variables),
            "observed_data": xarray.Dataset(data),
            "constant_data": xarray.Dataset(layout),
        }
        return xarray.DataTree.from_dict(groups)


def replay(
    folder: str | Path,
    replicate: int,
    only: Mapping[str, Iterable[Level] | Level] | None = None,
    design: Source | None = None,
) -> Replay:
    """Run one replicate of a study again, alone, and keep its data and its draws.

    Args:
        folder: The study's folder.
        replicate: Its number, from 0.
        only: The levels that pick one scenario, such as {"length": 250}. A study with only one
            needs none.
        design: The study's design again, if it holds functions of your own.

    Returns:
        The replicate's data, draws and scores, and whether they match the stored ones.
    """
    store = Store.existing(Path(folder), design)
    number = whole_number("replicate", replicate, 0, MOST_REPLICATES - 1)
    scenario, *others = store.design.select(only or {})
    if others:
        factor = next(name for name, x in scenario.levels.items() if x != others[-1].levels[name])
        raise InputError(f"{len(others) + 1} scenarios match. Choose one with --only {factor}=...")
    scenario.prepare()
    batching = store.batchings[scenario.index]
    (fitted,) = begun([Piece(scenario, range(number, number + 1))], batching, store.design.seed)
    while isinstance(scores := scored([fitted], batching)[0], Pending):
        (fitted,) = extended([scores], batching)

    case, estimate = fitted
    if isinstance(estimate, Failure):
        draws = jax.tree.map(lambda x: np.nan * x[None, None], scenario.truth.model)
    else:
        comparison = comparison_of(case, estimate)
        draws = comparison.draws if comparison else estimate.drawn().draws
    steps = scenario.truth.layout.steps
    y = case.y.values[:steps] if scenario.is_plain else case.y  # without its padding
    table = pd.DataFrame({name: x[0] for name, x in scores.by_parameter.items()})
    table.insert(0, "parameter", scores.parameters)
    return Replay(
        states=case.simulated.states[:steps],
        y=y,
        draws=draws,
        table=table,
        flags={name: bool(x[0]) for name, x in scores.flags.items()},
        matches_stored=_matches_stored(store, scenario, scores),
        measures={name: float(x[0]) for name, x in scores.measures.items()},
        covariates=case.simulated.covariates,
        reason=scores.reasons[0],
    )


def _matches_stored(store: Store, scenario: Scenario, scores: Scores) -> bool | None:
    for shard in store.shards(scenario):
        if scores.numbers[0] in shard.replicates:
            stored, _ = store.read_shard(scenario, shard)
            stored = stored.of_replicates(stored.numbers == scores.numbers[0])
            found = scores.of_parameters(stored.parameters).estimate.astype(stored.estimate.dtype)
            return np.array_equal(stored.estimate, found, equal_nan=True)
    return None

"""How a scenario's replicates are batched. It never depends on how many are asked for."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxhmm._jax.compiling import on_cpu
from jaxhmm.inference.mcmc.blocks import MOST_DRAWS_IN_A_BLOCK
from jaxhmm.recursions.strategy import Strategy, bytes_for, choose, device_bytes, for_gpu
from jaxhmm.study.scenario import MOST_KEPT_VALUES, Scenario

_CPU_CHAINS = 64
_GPU_CHAINS = 512  # of one scenario
_GPU_SCENARIOS = 5  # whose chains fill a batch
_GPU_CHAINS_IN_A_PIECE = 64
_POINT_FITS, _POINT_VALUES = 16, 2**19
_GENERAL_CHAINS, _GENERAL_VALUES = 16, 2**21
_GENERAL_POINT_FITS = 32  # a tile of their search
_SUBJECT_LANES, _SUBJECT_STEPS = 256, 2**24
_CPU_LENGTH_RATIO = 8
_GPU_LENGTH_RATIO = 2  # a CPU skips the padding, but a GPU runs it
_LONGEST_SHARED = 2**17
_MOST_SHARED_SYMBOLS = 16


class Piece(NamedTuple):
    """Consecutive replicates of one scenario. A batch is a list of pieces with one batching."""

    scenario: Scenario
    replicates: range


@dataclass(frozen=True)
class Batching:
    """Scenarios of one `kind` and one batching share a compiled program, and on a GPU a batch."""

    replicates: int  # in one piece
    pieces: int  # in one batch
    capacity: int  # steps in the buffers
    symbols: int  # in the buffers
    strategy: Strategy

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Batching":
        return dataclasses.replace(cls(**stored), strategy=Strategy(**stored["strategy"]))


def kind(scenario: Scenario) -> Hashable:
    settings = scenario.settings
    if not scenario.is_plain:
        return scenario.index
    model = scenario.fittings[0].specification.model
    form = (model.states, model.copies, model.transition.dtype)
    estimator = scenario.fittings[0].estimator(Strategy(1))
    return form, estimator, settings.chains, settings.initial


def make_batchings(scenarios: list[Scenario]) -> list[Batching]:
    capacities = {}
    capacity = 0
    ratio = _CPU_LENGTH_RATIO if on_cpu() else _GPU_LENGTH_RATIO
    for length in sorted(
        {scenario.truth.layout.steps for scenario in scenarios if scenario.is_plain}, reverse=True
    ):
        if not 0 < capacity <= min(_LONGEST_SHARED, length * ratio):
            capacity = length
        capacities[length] = capacity

    # Extra symbols cost a CPU more than compiling does, and a GPU far less.
    groups = defaultdict(list)
    for scenario in scenarios:
        alphabet = scenario.symbols if on_cpu() else max(scenario.symbols, _MOST_SHARED_SYMBOLS)
        length = scenario.truth.layout.steps
        groups[
            kind(scenario), capacities[length] if scenario.is_plain else length, alphabet
        ].append(scenario)
    batchings: dict[Scenario, Batching] = {}
    for (_, capacity, _), group in groups.items():
        batchings |= dict.fromkeys(group, _batching(group, capacity))
    return [batchings[scenario] for scenario in scenarios]


def _batching(group: list[Scenario], capacity: int) -> Batching:
    widest = max(group, key=lambda scenario: scenario.symbols)
    settings = widest.settings
    options = widest.options[0]
    copies = options.copies or (1,) * max(x.states for x in widest.options)
    states, chains, steps = sum(copies), settings.chains, capacity
    if settings.estimator is not None or options.is_general:
        is_sampled = settings.method == "gibbs" and settings.estimator is None
        on_a_cpu = _GENERAL_CHAINS if is_sampled or settings.estimator else _GENERAL_POINT_FITS
        most = (on_a_cpu if on_cpu() else _GPU_CHAINS) // (chains if is_sampled else 1)
        replicates = max(min(most, _GENERAL_VALUES // (steps * states**2)), 1)
        return Batching(replicates, 1, capacity, widest.symbols, Strategy(1))
    if settings.method != "gibbs":
        # A batch waits for its slowest fit, and its Hessians keep [time, state, state] each.
        most = _POINT_FITS if on_cpu() else _GPU_CHAINS
        replicates = min(max(_POINT_VALUES // (steps * states**2), 1), most)
        return Batching(replicates, 1, capacity, widest.symbols, choose(replicates, steps, states))
    if settings.multilevel:
        lanes = _SUBJECT_LANES if on_cpu() else _GPU_CHAINS * _SUBJECT_LANES // 8
        replicates = (
            min(lanes // len(widest.truth.layout.lengths), _SUBJECT_STEPS // (steps * states))
            // chains
        )
        return Batching(max(replicates, 1), 1, capacity, widest.symbols, Strategy(1))
    draws = max(widest.schedule.draws, MOST_DRAWS_IN_A_BLOCK)
    kept = draws * widest.values_in_a_draw
    if on_cpu():
        strategy = choose(max(min(_CPU_CHAINS, MOST_KEPT_VALUES // kept), 1), steps, states)
        return Batching(max(strategy.width // chains, 1), 1, capacity, widest.symbols, strategy)

    # The draws are held about four times over on their way out.
    fitting = device_bytes() // (16 * kept + bytes_for(steps, states))
    in_a_batch = min(_GPU_CHAINS * min(len(group), _GPU_SCENARIOS), fitting)
    # With small pieces, a few replicates of many scenarios need only one batch.
    in_a_piece = min(_GPU_CHAINS_IN_A_PIECE, in_a_batch) if len(group) > 1 else in_a_batch
    replicates = max(in_a_piece // chains, 1)
    pieces = max(in_a_batch // (replicates * chains), 1)
    strategy = for_gpu(pieces * replicates * chains, steps, states, device_bytes())
    return Batching(replicates, pieces, capacity, widest.symbols, strategy)

"""How a scenario's replicates are batched. It never depends on how many are asked for."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import jax

from jaxhmm.compiling import on_cpu
from jaxhmm.recursions.strategy import Strategy, bytes_for, choose, device_bytes, for_gpu
from jaxhmm.study.scenario import MOST_KEPT_VALUES, Scenario

_CPU_CHAINS = 64
_GPU_CHAINS, _GPU_PIECES = 512, 5
_SHARED_LENGTH_RATIO = 8
_LONGEST_SHARED = 2**17
_MOST_SHARED_SYMBOLS = 16


@dataclass(frozen=True)
class Plan:
    """Scenarios of one `kind` and one plan share a compiled program, and on a GPU a batch."""

    replicates: int  # in one piece
    pieces: int  # in one batch
    capacity: int  # steps in the buffers
    symbols: int  # in the buffers
    strategy: Strategy

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        return dataclasses.replace(cls(**stored), strategy=Strategy(**stored["strategy"]))


def kind(scenario: Scenario) -> Hashable:
    settings = scenario.settings
    return scenario.truth.states, scenario.schedule, settings.chains, settings.initial


def make_plans(scenarios: list[Scenario]) -> list[Plan]:
    capacities, capacity = {}, 0
    for length in sorted({scenario.settings.length for scenario in scenarios}, reverse=True):
        if not 0 < capacity <= min(_LONGEST_SHARED, length * _SHARED_LENGTH_RATIO):
            capacity = length
        capacities[length] = capacity

    # Extra symbols cost a CPU more than compiling does, and a GPU far less.
    groups = defaultdict(list)
    for scenario in scenarios:
        alphabet = scenario.symbols if on_cpu() else max(scenario.symbols, _MOST_SHARED_SYMBOLS)
        groups[kind(scenario), capacities[scenario.settings.length], alphabet].append(scenario)
    plans: dict[Scenario, Plan] = {}
    for (_, capacity, _), group in groups.items():
        plans |= dict.fromkeys(group, _plan(group, capacity))
    return [plans[scenario] for scenario in scenarios]


def _plan(group: list[Scenario], capacity: int) -> Plan:
    widest = max(group, key=lambda scenario: scenario.symbols)
    states, chains = widest.truth.states, widest.settings.chains
    kept = widest.schedule.draws * sum(x.size for x in jax.tree.leaves(widest.start))
    if on_cpu():
        strategy = choose(max(min(_CPU_CHAINS, MOST_KEPT_VALUES // kept), 1), capacity, states)
        return Plan(max(strategy.width // chains, 1), 1, capacity, widest.symbols, strategy)

    # The draws are held about four times over on their way out.
    fitting = device_bytes() // (16 * kept + bytes_for(capacity, states))
    replicates = max(min(_GPU_CHAINS, fitting) // chains, 1)
    pieces = max(min(_GPU_PIECES, len(group), fitting // (replicates * chains)), 1)
    strategy = for_gpu(pieces * replicates * chains, capacity, states, device_bytes())
    return Plan(replicates, pieces, capacity, widest.symbols, strategy)

"""How a scenario's replicates are batched. It never depends on how many are asked for."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import jax

from jaxhmm.recursions.strategy import Strategy, choose
from jaxhmm.study.scenario import MOST_KEPT_VALUES, Scenario

_CPU_CHAINS = 64
_SHARED_LENGTH_RATIO = 8
_LONGEST_SHARED = 2**17


@dataclass(frozen=True)
class Plan:
    replicates: int  # in one batch
    capacity: int  # steps in the buffers; scenarios that agree on it share a compiled program
    strategy: Strategy

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        return cls(stored["replicates"], stored["capacity"], Strategy(**stored["strategy"]))


def make_plans(scenarios: list[Scenario]) -> list[Plan]:
    capacities, capacity = {}, 0
    for length in sorted({scenario.settings.length for scenario in scenarios}, reverse=True):
        if not 0 < capacity <= min(_LONGEST_SHARED, length * _SHARED_LENGTH_RATIO):
            capacity = length
        capacities[length] = capacity
    return [_plan(scenario, capacities[scenario.settings.length]) for scenario in scenarios]


def _plan(scenario: Scenario, capacity: int) -> Plan:
    kept = scenario.schedule.draws * sum(x.size for x in jax.tree.leaves(scenario.start))
    size = max(min(_CPU_CHAINS, MOST_KEPT_VALUES // kept), 1)
    strategy = choose(size, capacity, scenario.truth.states)
    return Plan(max(strategy.width // scenario.settings.chains, 1), capacity, strategy)

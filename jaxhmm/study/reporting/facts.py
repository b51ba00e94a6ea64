"""A table of what scenarios are like, which states each distinct thing once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxhmm.errors import counted
from jaxhmm.report.document import Table, TableRow
from jaxhmm.study.reporting.scenario_names import Labels
from jaxhmm.study.scenario import Scenario

Facts = dict[str, str]  # of one scenario, by their aspects

_MOST_ASPECTS = 60
_MOST_VALUES = 12  # of one aspect
_MOST_CONDITIONS = 6  # for one value
_MOST_ENTRIES = 12  # of an array, along each axis
_MOST_LETTERS = 2000


def values_text(values: Any) -> str:
    """Numbers, lists or tables of a design, with a line for each row of a matrix."""
    if isinstance(values, np.ndarray):
        return values_text(values.tolist())
    if isinstance(values, Mapping):
        return "; ".join(f"{key} = {_on_one_line(x)}" for key, x in values.items())
    if isinstance(values, list | tuple):
        is_nested = any(isinstance(x, list | tuple | Mapping) for x in values)
        parts = list(map(_on_one_line, values[:_MOST_ENTRIES]))
        if len(values) > _MOST_ENTRIES:
            parts.append(f"and {len(values) - _MOST_ENTRIES:,} more")
        return ("\n" if is_nested else ", ").join(parts)
    if isinstance(values, float | np.floating):
        return "-" if np.isnan(values) else f"{values + 0:.6g}"
    return str(values)


def _on_one_line(values: Any) -> str:
    return values_text(values).replace("\n", " / ")


def _deciding(
    scenarios: Sequence[Scenario], values: Sequence[str], factors: list[str]
) -> list[str]:
    """Factors whose levels settle the value, of which none can be spared."""
    for spared in list(factors):
        others = [name for name in factors if name != spared]
        keys = [tuple(x.levels[name] for name in others) for x in scenarios]
        if len(set(zip(keys, values, strict=True))) == len(set(keys)):
            factors = others
    return factors


def _rows(
    aspect: str, values: Sequence[str], scenarios: Sequence[Scenario], labels: Labels
) -> list[TableRow]:
    """A row for each distinct value. An empty one is for a scenario that lacks the aspect."""
    factors = _deciding(scenarios, values, labels.varied)
    conditions: dict[str, dict[str, None]] = {}
    for scenario, value in zip(scenarios, values, strict=True):
        if value:
            conditions.setdefault(value, {})[labels.of(scenario, factors) or "all"] = None
    rows: list[TableRow] = []
    for value, where in list(conditions.items())[:_MOST_VALUES]:
        lines = list(where)[:_MOST_CONDITIONS]
        if len(where) > len(lines):
            lines.append(f"and {len(where) - len(lines):,} more")
        text = value if len(value) <= _MOST_LETTERS else value[:_MOST_LETTERS] + "…"
        rows.append(TableRow(["" if rows else aspect, "\n".join(lines), text]))
    if more := len(conditions) - len(rows):
        left_out = f"Left out: {counted(more, 'further value')}. study.json has the design."
        rows.append(TableRow(["", "the others", left_out]))
    return rows


def facts_table(name: str, caption: str, facts: Mapping[Scenario, Facts], labels: Labels) -> Table:
    """Each aspect's values, with the levels at which each holds."""
    aspects: list[str] = []
    for own in dict.fromkeys(map(tuple, facts.values())):
        place = 0
        for aspect in own:  # a new one goes after the one that it follows in its own scenario
            if aspect not in aspects:
                aspects.insert(place, aspect)
            place = aspects.index(aspect) + 1
    if len(aspects) > _MOST_ASPECTS:
        caption += f" Only the first {_MOST_ASPECTS} of {len(aspects):,} aspects are shown."
    rows = []
    for aspect in aspects[:_MOST_ASPECTS]:
        rows += _rows(aspect, [x.get(aspect, "") for x in facts.values()], list(facts), labels)
    if all(row.cells[1] == "all" for row in rows):
        return Table(name, caption, ["Aspect", "Value"], [TableRow(x.cells[::2]) for x in rows], 2)
    return Table(name, caption, ["Aspect", "Scenarios", "Value"], rows, 3)

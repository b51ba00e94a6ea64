"""What each of a model's numbers is called: in Python, in a study, in a table and in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, place


class Label(NamedTuple):
    """A row of a fit's tables. States count from 1, and a field that does not apply is empty."""

    block: str
    state: int
    to: int | str = ""
    outcome: str = ""
    parameter: str = ""
    category: int | str = ""
    covariate: str = ""


@dataclass(frozen=True)
class Entry:
    """One number of a model.

    Attributes:
        array: As Python reaches it, such as "emission.outcomes[1].rate".
        index: Its place in that array, from 0.
        outcome: The place of its outcome, if it is an emission's.
    """

    array: str
    index: tuple[int, ...]
    outcome: int | None

    @property
    def block(self) -> str:
        return self.array.partition(".")[0]

    @property
    def in_python(self) -> str:
        return self.array + place(self.index)

    @property
    def in_a_study(self) -> str:
        """A lone matrix of probabilities is just the emission, as in a design."""
        return self.in_python.replace("emission.probs", "emission").replace(" ", "")

    def label(self, outcomes: Sequence[Any]) -> Label:
        """With the names and categories of the user's `outcomes`. It is not for a term's entry."""
        state, *rest = self.index
        if self.outcome is None:
            block, _, parameter = self.array.partition(".")
            return Label(block, state + 1, rest[0] + 1 if rest else "", parameter=parameter)
        outcome = outcomes[self.outcome]
        parameter = self.array.rpartition(".")[2]
        categories = [outcome.categories[i] for i in rest] or [""]
        category = categories[0] if len(categories) == 1 else ", ".join(map(str, categories))
        return Label("emission", state + 1, "", outcome.name, parameter, category)

    def variable(self, outcome_names: Sequence[str]) -> str:
        """The name of its array in a netCDF file."""
        if self.outcome is None:
            return self.array
        return f"{outcome_names[self.outcome]}_{self.array.rpartition('.')[2]}"


def entries_by_array(model: HMM) -> list[list[Entry]]:
    """For each of the model's arrays, its entries row by row. Axes of a batch are ignored."""
    families = outcomes_of(model.emission)
    owners = iter([i for i, family in enumerate(families) for _ in parameters_of(family)])
    found = []
    for p in parameters_of(model):
        outcome = next(owners) if p.name.startswith("emission") else None
        found.append([Entry(p.name, x, outcome) for x in np.ndindex(p.value.shape[-p.axes :])])
    return found


def entries_of(model: HMM) -> list[Entry]:
    return [entry for array in entries_by_array(model) for entry in array]


def in_words(row: Any) -> str:
    """From a mapping with the fields of a `Label`."""
    if row["to"] != "":
        kind = "intensity" if row["block"] == "intensity" else "transition"
        what = f"{kind} {row['state']} to {row['to']}"
    elif row["category"] != "" and row["parameter"] != "probs":
        what = f"{row['parameter']} ({row['category']}) of {row['outcome']} in state {row['state']}"
    elif row["category"] != "":
        what = f"{row['outcome']} = {row['category']} in state {row['state']}"
    elif row["outcome"]:
        what = f"{row['parameter']} of {row['outcome']} in state {row['state']}"
    elif row["parameter"]:
        what = f"{row['parameter']} of the stays in state {row['state']}"
    elif row["block"] == "stay":
        what = f"stay of state {row['state']}"
    else:
        kind = "stationary" if row["block"] == "stationary" else "initial"
        what = f"{kind} probability of state {row['state']}"
    if row["block"] == "intercept":
        return f"intercept of {what}"
    if row["block"] == "effect":
        return f"effect of {row['covariate']} on {what}"
    return f"sd between subjects of {what}" if row["block"] == "between" else what

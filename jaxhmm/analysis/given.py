"""What a user gives a fit besides its data: a model file's options, a start and priors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm.analysis.fixing import as_texts
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.table import matches
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.files.toml import parse_toml, read_toml_text
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.constraints import with_array
from jaxhmm.model.description import LABEL_KEYS, built, outcome_tables, prior_from
from jaxhmm.model.families.registry import family_named, outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import check_values, exactly, parameters_of
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import off_diagonal

REPEATABLE = ("formula", "shared", "fix")
OPTIONS = (
    *REPEATABLE,
    "known",
    "continuous",
    "states",
    "outcome",
    "family",
    "copies",
    "stays",
    "longest_stay",
    "covariate",
    "multilevel",
)

_STARTS = ("transition", "emission", "initial")
_ABOUT_STAYS = ("family", "longest")  # the keys of that table that are not starting values
_SMALLEST_START = 1e-6  # a probability that an earlier fit left near 0 must be able to grow


class Priors(NamedTuple):
    """Each is None if it was not given."""

    model: Prior | None
    group: GroupPrior | None

    @classmethod
    def of(cls, given: Any) -> "Priors":
        """From the `prior` of `fit`: None, one of them, or a list of both."""
        parts = [] if given is None else given if isinstance(given, list | tuple) else [given]
        model = [x for x in parts if isinstance(x, Prior)]
        group = [x for x in parts if isinstance(x, GroupPrior)]
        if len(model) > 1 or len(group) > 1 or len(model) + len(group) < len(parts):
            raise InputError(
                "prior must be a jaxhmm.Prior, a jaxhmm.GroupPrior or a list of both, not "
                f"{type(given).__name__}"
            )
        return cls(next(iter(model), None), next(iter(group), None))


class ModelFile(NamedTuple):
    """A model file as a fit reads it. Every key may be left out.

    Attributes:
        path: For error messages.
        keys: Its TOML.
    """

    path: Path
    keys: dict[str, Any]

    @classmethod
    def read(cls, path: Any) -> "ModelFile":
        try:
            keys = parse_toml(read_toml_text(Path(path)))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        known = [*OPTIONS, *_STARTS, "intensity", "prior"]
        for key in keys.keys() - set(known):
            raise InputError(
                f"{path}: unknown key {key}{suggestion(key, known)}. The keys are: "
                f"{listed(known, 20)}"
            )
        if "intensity" in keys:
            if "transition" in keys:
                raise InputError(f"{path}: a model has transition or intensity, but not both")
            keys |= {"transition": keys.pop("intensity"), "continuous": True}
        return cls(Path(path), keys)

    @property
    def _outcomes(self) -> list[dict[str, Any]]:
        return outcome_tables(self.keys["emission"]) if "emission" in self.keys else []

    def options(self, typed: dict[str, Any]) -> dict[str, Any]:
        """The options of `fit`. Typed ones replace the file's, or add to those that repeat."""
        own = {name: x for name, x in self.keys.items() if name in OPTIONS}
        if isinstance(initial := self.keys.get("initial"), str | list):
            own["initial"] = initial if isinstance(initial, str) else "estimated"
        if isinstance(self.keys.get("transition"), list):
            own.setdefault("states", len(self.keys["transition"]))
        if isinstance(stays := self.keys.get("stays"), Mapping):
            if "family" not in stays:
                raise InputError(f"{self.path}: stays.family is missing")
            own["stays"] = stays["family"]
            own.setdefault("longest_stay", stays.get("longest"))
            if isinstance(stays.get("mean"), list):
                own.setdefault("states", len(stays["mean"]))
        tables = self._outcomes
        if tables and all("name" in x for x in tables) and typed["wide"] is None:
            own.setdefault("outcome", {x["name"]: x.get("family") for x in tables})
            own["categories"] = {
                x["name"]: x["categories"]
                for x in tables
                if "+" not in str(x["name"]) and "categories" in x
            } or None
        elif len(tables) == 1:
            own.setdefault("family", tables[0].get("family"))
        joined = {name: as_texts(own.get(name)) + as_texts(typed[name]) for name in REPEATABLE}
        unset = {name: x for name, x in own.items() if typed[name] is None or typed[name] is False}
        return typed | unset | joined

    @property
    def _start_of_stays(self) -> dict[str, Any]:
        table = self.keys.get("stays")
        given = table.items() if isinstance(table, Mapping) else ()
        return {f"stays.{key}": x for key, x in given if key not in _ABOUT_STAYS}

    @property
    def has_start(self) -> bool:
        values = [key for x in self._outcomes for key in x if key not in ("family", *LABEL_KEYS)]
        return bool(values or self._start_of_stays or "transition" in self.keys)

    def start(self, blank: HMM, data: Dataset) -> dict[str, Any]:
        """Its starting values, by the name of their array."""
        found = {
            name: self.keys[name]
            for name in ("transition", "initial")
            if not isinstance(self.keys.get(name, ""), str)
        }
        found |= self._start_of_stays
        names = [x.name for x in data.outcomes]
        for i, table in enumerate(self._outcomes):
            places = matches(str(table["name"]), names) if "name" in table else [i]
            places = [0] if len(names) == len(self._outcomes) == 1 else places
            if not places or places[0] >= len(names):
                raise InputError(
                    f"emission {table.get('name', i + 1)} is not among {listed(names)}"
                )
            outcome = data.outcomes[places[0]]
            if family_named(str(table.get("family", outcome.family))) is not outcome.kind:
                raise InputError(f"{outcome.name} is {outcome.family} here, not {table['family']}")
            prefix = "emission." if len(names) == 1 else f"emission.outcomes[{places[0]}]."
            allowed = [p.name for p in parameters_of(outcomes_of(blank.emission)[places[0]])]
            for key in table.keys() - {"family", "trials", *LABEL_KEYS}:
                if key not in allowed:
                    raise InputError(
                        f"{outcome.family} has no parameter {key}{suggestion(key, allowed)}"
                    )
                found[prefix + key] = table[key]
        return found

    def priors(self, blank: HMM) -> Priors:
        given = self.keys.get("prior", {})
        if not isinstance(given, Mapping) or not isinstance(given.get("group", {}), Mapping):
            raise InputError("prior and prior.group must be tables")
        rest = {key: x for key, x in given.items() if key != "group"}
        return Priors(
            prior_from(rest, blank.emission) if rest else None,
            built(GroupPrior, given["group"], "prior.group") if "group" in given else None,
        )


def concentrations(prior: Prior | None) -> dict[str, Any]:
    """A prior's Dirichlet concentrations, by the name of their array. A 0 is structural."""
    if prior is None:
        return {}
    found = {"transition": prior.transition, "initial": prior.initial}
    is_several = isinstance(prior.emission, tuple)
    for i, own in enumerate(prior.emission if is_several else [prior.emission]):
        name = f"emission.outcomes[{i}].probs" if is_several else "emission.probs"
        found[name] = getattr(own, "concentration", own)
    return {name: x for name, x in found.items() if x is not None}


def arrays_of(start: Any) -> dict[str, Any]:
    if not isinstance(start, HMM):
        raise InputError(f"start must be a jaxhmm.HMM, not {type(start).__name__}")
    if isinstance(start, AutoregressiveHMM):
        raise InputError(
            "start takes no AutoregressiveHMM. Give an HMM with its transitions and emissions, "
            "and ar() in a formula"
        )
    arrays = {p.name: p.value for p in parameters_of(jax.device_get(start))}
    return {name: x for name, x in arrays.items() if name.startswith((*_STARTS, "stays"))}


def checked_start(arrays: Mapping[str, Any], blank: HMM) -> dict[str, np.ndarray]:
    """Starting values by name, in the shapes of `blank`. One number serves all the states."""
    parameters = {p.name: p for p in parameters_of(blank)}
    found = {}
    for name, given in arrays.items():
        if name not in parameters:
            raise InputError(f"the start has {name}, but the model has {listed(list(parameters))}")
        p = parameters[name]
        value = exactly(f"the start's {name}", given, Constraint.REAL)
        if value.shape not in (p.value.shape, ()):
            raise InputError(
                f"the start's {name} has shape {value.shape}, but the model needs {p.value.shape}"
            )
        found[name] = np.broadcast_to(value, p.value.shape)
        check_values(f"the start's {name}", found[name], Constraint(p.transform))
    emissions = [x for name, x in found.items() if name.startswith("emission")]
    if blank.states > 1 and not any((x != x[:1]).any() for x in emissions):
        raise InputError(
            "a start needs emissions that differ between the states. Give those too, or no "
            "starting values at all"
        )
    return found


def with_stays(start: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For a semi-Markov fit. A plain model's diagonal gives the mean stays."""
    if "transition" not in start:
        return start
    moves = off_diagonal(start["transition"])
    leaving = moves.sum(1)
    if not leaving.all():
        state = np.argmin(leaving) + 1
        raise InputError(f"the start never leaves state {state}, but with --stays every stay ends")
    means = {"stays.mean": 1 / leaving} if np.diagonal(start["transition"]).all() else {}
    return means | start | {"transition": moves / leaving[:, None]}


def started(model: HMM, arrays: Mapping[str, np.ndarray]) -> HMM:
    for p in parameters_of(model):
        if p.name in arrays:
            is_share = p.transform.is_row or p.transform is Constraint.UNIT_INTERVAL.value
            least = _SMALLEST_START if is_share else -np.inf
            model = with_array(model, p.name, np.maximum(arrays[p.name], least))
    return model

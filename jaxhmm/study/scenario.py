"""One cell of a design: its models, its prior and its keys."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm.emissions.categorical import Categorical
from jaxhmm.errors import InputError
from jaxhmm.inference.gibbs import Schedule
from jaxhmm.model import HMM, MOST_STATES
from jaxhmm.parameters import Constraint, checked
from jaxhmm.posterior.diagnostics import FEWEST_DRAWS
from jaxhmm.prior import Prior, check_prior
from jaxhmm.study.settings import Settings, Start
from jaxhmm.transitions.stationary import check_unique

MOST_SYMBOLS = 1000
MOST_KEPT_VALUES = 2**26  # chains x draws x parameters of one replicate

Level = bool | int | float | str


def level_text(level: Level) -> str:
    """A factor's level as TOML and the command line spell it."""
    return json.dumps(level) if isinstance(level, bool) else str(level)


def describe(levels: dict[str, Level]) -> str:
    return ", ".join(f"{factor}={level_text(level)}" for factor, level in levels.items())


@dataclass(frozen=True, eq=False)
class Scenario:
    index: int
    levels: dict[str, Level]
    settings: Settings
    truth: HMM
    start: HMM
    random_start: tuple[str, ...]  # the parts of `start` that each chain draws for itself
    prior: Prior
    schedule: Schedule

    @classmethod
    def build(cls, index: int, levels: dict[str, Level], settings: Settings) -> "Scenario":
        """Check all that can be checked before sampling."""
        truth = _truth(settings)
        start, random_start = _start(settings, truth)
        given = settings.prior
        prior = Prior(
            checked("prior.transition", given.transition, Constraint.NONNEGATIVE),
            checked("prior.emission", given.emission, Constraint.NONNEGATIVE),
            checked("prior.initial", given.initial, Constraint.NONNEGATIVE)
            if settings.initial == "estimated"
            else None,
        )
        check_prior(prior, start)
        schedule = _schedule(settings, truth)
        return cls(index, levels, settings, truth, start, random_start, prior, schedule)

    @property
    def symbols(self) -> int:
        return len(self.settings.truth.emission[0])

    def key(self, seed: int) -> Array:
        """Depends on what generates the data, and not on the scenario's place in the design.

        Scenarios that differ only in how they are fitted therefore see the same data sets.
        """
        identity = [seed, self.settings.length, self.settings.truth.model_dump(exclude_none=True)]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()
        words = jax.device_put(np.frombuffer(digest[:8], "<u4"))
        return jax.random.wrap_key_data(words, impl="threefry2x32")


def _rows(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Array:
    rows = checked(name, values, Constraint.SIMPLEX)
    if shape is not None and rows.shape != shape:
        raise InputError(f"{name} has shape {rows.shape}, but the truth needs {shape}")
    return rows


def _truth(settings: Settings) -> HMM:
    given = settings.truth
    states = len(given.transition)
    transition = _rows("truth.transition", given.transition, (states, states))
    symbols = _rows("truth.emission", given.emission).shape[-1]
    emission = _rows("truth.emission", given.emission, (states, symbols))
    for name, found, most in (("states", states, MOST_STATES), ("symbols", symbols, MOST_SYMBOLS)):
        if found > most:
            raise InputError(f"the truth has {found} {name}, above the limit of {most}")
        if getattr(settings, name) not in (None, found):
            raise InputError(f"{name} is {getattr(settings, name)}, but the truth has {found}")
    if given.initial is None:
        check_unique(transition, ". Give truth.initial")
        return HMM(transition, Categorical(emission))
    return HMM(transition, Categorical(emission), _rows("truth.initial", given.initial, (states,)))


def _start(settings: Settings, truth: HMM) -> tuple[HMM, tuple[str, ...]]:
    given = Start(**settings.truth.model_dump()) if settings.start == "truth" else settings.start
    assert isinstance(given, Start)

    def given_or_even(name: str, values: Any, shape: tuple[int, ...]) -> Array:
        return _rows(
            f"start.{name}", np.full(shape, 1 / shape[-1]) if values is None else values, shape
        )

    initial = None
    if settings.initial == "fixed" and given.initial is None:
        if (initial := truth.initial) is None:
            raise InputError('initial is "fixed", so give start.initial or truth.initial')
    elif settings.initial != "stationary":
        initial = given_or_even("initial", given.initial, (truth.states,))
    transition = given_or_even("transition", given.transition, truth.transition.shape)
    emission = given_or_even("emission", given.emission, np.shape(settings.truth.emission))
    if initial is None:
        check_unique(transition, '. Set initial to "fixed" or "estimated"')
    random = tuple(name for name in ("transition", "emission") if getattr(given, name) is None)
    return HMM(transition, Categorical(emission), initial), random


def _schedule(settings: Settings, truth: HMM) -> Schedule:
    warmup = settings.sweeps // 4 if settings.warmup is None else settings.warmup
    draws = (settings.sweeps - warmup) // settings.thin
    if draws < FEWEST_DRAWS:
        raise InputError(
            f"sweeps = {settings.sweeps}, warmup = {warmup} and thin = {settings.thin} leave "
            f"{max(draws, 0)} draws, but at least {FEWEST_DRAWS} are needed"
        )
    kept = settings.chains * draws * sum(x.size for x in jax.tree.leaves(truth))
    if kept > MOST_KEPT_VALUES:
        raise InputError(
            f"a replicate would keep {kept:,} numbers, above the limit of {MOST_KEPT_VALUES:,}. "
            "Raise thin"
        )
    return Schedule(draws, warmup, settings.thin)

"""One cell of a design: its models, its prior and its keys."""

import functools
import hashlib
import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxhmm._jax.rounding import NEGLIGIBLE, TOLERABLE
from jaxhmm.errors import InputError
from jaxhmm.inference.mcmc.gibbs import Schedule
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, place
from jaxhmm.model.predictors.group_prior import GroupPrior
from jaxhmm.model.prior import Prior, match
from jaxhmm.model.transforms import Constraint
from jaxhmm.posterior.diagnostics import FEWEST_DRAWS
from jaxhmm.study import models
from jaxhmm.study.between import between_roots
from jaxhmm.study.settings import MOST_STEPS, Settings
from jaxhmm.study.versions import as_meant

MOST_KEPT_VALUES = 2**26  # chains x draws x parameters of one replicate

Level = bool | int | float | str


def level_text(level: Level) -> str:
    """A factor's level as TOML and the command line spell it."""
    return json.dumps(level) if isinstance(level, bool) else str(level)


def describe(levels: dict[str, Level]) -> str:
    return ", ".join(f"{factor}={level_text(level)}" for factor, level in levels.items())


def canonical(content: Any) -> Any:
    """The same whether a number was written as 5 or as 5.0."""
    return json.loads(json.dumps(content), parse_int=float)


def digest(content: Any) -> bytes:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()


@dataclass(frozen=True, eq=False)
class Scenario:
    index: int
    levels: dict[str, Level]
    settings: Settings
    truth: HMM
    start: HMM
    random_start: tuple[str, ...]  # the parts of `start` that each chain draws for itself
    prior: Prior | None
    schedule: Schedule
    between: list[np.ndarray] | None  # roots of the true covariances between subjects
    group_prior: GroupPrior | None  # for a multilevel fit
    exact_truth: HMM  # in NumPy float64
    rounding: float  # how far float32 would move its data, in sds of an observation

    @classmethod
    def build(
        cls, index: int, levels: dict[str, Level], settings: Settings, version: int
    ) -> "Scenario":
        """Check all that can be checked before sampling. `version` is the folder's format."""
        if (steps := settings.length * settings.sequences) > MOST_STEPS:
            raise InputError(f"a data set has {steps:,} steps, above the limit of {MOST_STEPS:,}")
        settings = models.written_out(settings)
        with jax.enable_x64(True):
            exact = jax.device_get(models.truth_of(settings))
        meant = as_meant(settings, exact, version)
        between = between_roots(meant.truth.between, exact)
        if models.rounding_of(exact, between, steps, np.float64) > TOLERABLE:
            raise InputError(
                "even float64 cannot hold data from truth.emission: a mean is about 1e13 times "
                "its sd or more, an sd is outside 1e-100 to 1e100, or a rate is above 1e18"
            )
        rounding = models.rounding_of(exact, between, steps, np.float32)
        with _precision_for(rounding):
            truth = models.truth_of(settings)
            start, random_start = models.start_of(settings, truth)
            return cls(
                index=index,
                levels=levels,
                settings=settings,
                truth=truth,
                start=start,
                random_start=random_start,
                prior=models.prior_of(settings, start),
                schedule=_schedule(settings, truth),
                between=jax.tree.map(lambda x: x.astype(truth.transition.dtype), between),
                group_prior=models.group_prior_of(meant, start),
                exact_truth=exact,
                rounding=rounding,
            )

    def precision(self) -> AbstractContextManager[Any]:
        """The context in which its data are simulated, fitted and scored."""
        return _precision_for(self.rounding)

    @property
    def symbols(self) -> int:
        return models.symbols_of(self.truth)

    @property
    def is_plain(self) -> bool:
        """Whether it can share a compiled program with scenarios of other lengths and symbols."""
        settings = self.settings
        complete = settings.sequences == 1 and not settings.missing and self.between is None
        has_table = jax.device_get(self.truth.emission).table() is not None
        return complete and settings.method == "gibbs" and has_table

    @property
    def true_values(self) -> list[np.ndarray]:
        """The transition matrix, and each array of the emissions."""
        return jax.tree.leaves((self.exact_truth.transition, self.exact_truth.emission))

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Of each of `parameters`."""
        return np.repeat(models.units_of(self.exact_truth), [x.size for x in self.true_values])

    @functools.cached_property
    def parameters(self) -> list[dict[str, Any]]:
        """The scored ones: those of the transition matrix, and then those of the emissions."""
        names = [p.name for p in parameters_of(self.truth)]
        return [
            {
                "block": name.partition(".")[0],
                "parameter": name.replace("emission.probs", "emission")
                + place(index).replace(" ", ""),
                "row": index[0],
                "column": index[1] if len(index) > 1 else 0,
                "truth": value,
            }
            for name, values in zip(names, self.true_values, strict=False)
            for index, value in np.ndenumerate(values)
        ]

    @functools.cached_property
    def free(self) -> np.ndarray:
        """False for structural zeros, and for a probability that has its row to itself."""
        start = self.start
        if self.prior is not None and any(
            np.any(np.asarray(x) == 0) for x in jax.tree.leaves(self.prior)
        ):
            with self.precision():
                start = match(self.prior, start, np.ones((1, *start.emission.event_shape), "f"))[1]
        masks = []
        for p in parameters_of(jax.device_get(start))[: len(self.true_values)]:
            mask = (p.value > 0) | (p.constraint is Constraint.REAL)
            alone = (p.constraint is Constraint.SIMPLEX) & (mask.sum(-1, keepdims=True) == 1)
            masks.append(np.ravel(mask & ~alone))
        return np.concatenate(masks)

    def key(self, seed: int) -> Array:
        """Depends on what generates the data, and not on the scenario's place in the design.

        Scenarios that differ only in how they are fitted therefore see the same data sets.
        """
        truth = self.settings.truth.model_dump(exclude_none=True)
        identity = [seed, self.settings.length, canonical(truth)]
        words = jax.device_put(np.frombuffer(digest(identity)[:8], "<u4"))
        return jax.random.wrap_key_data(words, impl="threefry2x32")


def _precision_for(rounding: float) -> AbstractContextManager[Any]:
    return jax.enable_x64(True) if rounding > NEGLIGIBLE else nullcontext()


def _schedule(settings: Settings, truth: HMM) -> Schedule:
    warmup = settings.sweeps // 4 if settings.warmup is None else settings.warmup
    draws = (settings.sweeps - warmup) // settings.thin
    if draws < FEWEST_DRAWS:
        raise InputError(
            f"sweeps = {settings.sweeps}, warmup = {warmup} and thin = {settings.thin} leave "
            f"{max(draws, 0)} draws, but at least {FEWEST_DRAWS} are needed"
        )
    kept = settings.chains * draws * sum(x.size for x in jax.tree.leaves(truth))
    if kept > MOST_KEPT_VALUES and settings.method == "gibbs":
        raise InputError(
            f"a replicate would keep {kept:,} numbers, above the limit of {MOST_KEPT_VALUES:,}. "
            "Raise thin"
        )
    return Schedule(draws, warmup, settings.thin)

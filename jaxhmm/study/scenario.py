"""One cell of a design: its models, its prior and its keys."""

import functools
import hashlib
import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxhmm._jax.rounding import NEGLIGIBLE, TOLERABLE
from jaxhmm.errors import InputError
from jaxhmm.files.toml import Level, level_text
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.inference.point.label_search import labels_matter
from jaxhmm.inference.starts import Search
from jaxhmm.model.families.categorical import Categorical
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import entries_of
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.prior import restricted
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.matching import target_of
from jaxhmm.study import models
from jaxhmm.study.between import between_roots
from jaxhmm.study.chain_length import schedule_of
from jaxhmm.study.settings import MOST_STEPS, Settings
from jaxhmm.study.versions import as_meant

MOST_KEPT_VALUES = 2**26  # chains x draws x parameters of one replicate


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
    specification: Specification  # in NumPy arrays
    search: Search
    schedule: Schedule  # of the first stage
    max_sweeps: int | None  # None for chains of a fixed length
    between: list[np.ndarray] | None  # roots of the true covariances between subjects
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
        with _precision_for(settings, rounding):
            truth = models.truth_of(settings)
            specification = models.specification_of(meant, models.start_of(settings, truth))
        schedule = schedule_of(meant)
        if settings.method == "gibbs":
            _check_kept(settings.chains * schedule.draws, truth)
        elif not settings.starts:
            raise InputError(f'starts is 0, but method = "{settings.method}" needs at least 1')
        tries_labels = labels_matter(specification, settings.initial == "fixed")
        is_fixed = meant.sweeps is not None or settings.method != "gibbs"
        return cls(
            index=index,
            levels=levels,
            settings=settings,
            truth=jax.device_get(truth),
            specification=jax.device_get(specification),
            search=Search(meant.starts, settings.given_start, tries_labels),
            schedule=schedule,
            max_sweeps=None if is_fixed else settings.max_sweeps,
            between=jax.tree.map(lambda x: x.astype(truth.transition.dtype), between),
            exact_truth=exact,
            rounding=rounding,
        )

    def precision(self) -> AbstractContextManager[Any]:
        """The context in which its data are simulated, fitted and scored."""
        return _precision_for(self.settings, self.rounding)

    @property
    def symbols(self) -> int:
        return models.symbols_of(self.truth)

    @property
    def is_plain(self) -> bool:
        """Whether it can share a compiled program with scenarios of other lengths and symbols."""
        settings = self.settings
        complete = settings.sequences == 1 and not settings.missing and self.between is None
        is_categorical = type(self.truth.emission) is Categorical
        return complete and settings.method == "gibbs" and is_categorical

    @property
    def true_values(self) -> list[np.ndarray]:
        """The transition matrix, and each array of the emissions."""
        return jax.tree.leaves((self.exact_truth.transition, self.exact_truth.emission))

    @functools.cached_property
    def target(self) -> np.ndarray:
        """The truth, as `best_orders` compares an estimate with it."""
        with jax.enable_x64(True):
            return target_of(self.exact_truth)

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Of each of `parameters`."""
        return np.repeat(models.units_of(self.exact_truth), [x.size for x in self.true_values])

    @functools.cached_property
    def parameters(self) -> list[dict[str, Any]]:
        """The scored ones: those of the transition matrix, and then those of the emissions."""
        values = np.concatenate([x.ravel() for x in self.true_values])
        return [
            {
                "block": entry.block,
                "parameter": entry.in_a_study,
                "row": entry.index[0],
                "column": entry.index[1] if len(entry.index) > 1 else 0,
                "truth": value,
            }
            for entry, value in zip(entries_of(self.truth), values, strict=False)
        ]

    @functools.cached_property
    def free(self) -> np.ndarray:
        """False for structural zeros, and for a probability that has its row to itself."""
        start = self.specification.model
        prior = self.specification.prior
        if prior is not None and any(np.any(x == 0) for x in jax.tree.leaves(prior)):
            with self.precision():
                start = restricted(prior, start, np.ones((1, *start.emission.event_shape), "f"))
        masks = []
        for p in varying(jax.device_get(start)):
            mask = (p.value > 0) | (not p.transform.has_zeros)
            is_alone = p.transform.is_row & (mask.sum(-1, keepdims=True) == 1)
            masks.append(np.ravel(mask & ~is_alone))
        return np.concatenate(masks)

    def key(self, seed: int) -> np.ndarray:
        """Its words depend on what generates the data, not on the place in the design.

        Scenarios that differ only in how they are fitted therefore see the same data sets.
        """
        truth = self.settings.truth.model_dump(exclude_none=True)
        identity = [seed, self.settings.length, canonical(truth)]
        return np.frombuffer(digest(identity)[:8], "<u4")


def _precision_for(settings: Settings, rounding: float) -> AbstractContextManager[Any]:
    needs_float64 = settings.precision == "float64" or rounding > NEGLIGIBLE
    return jax.enable_x64(True) if needs_float64 else nullcontext()


def _check_kept(draws: int, truth: HMM) -> None:
    kept = draws * sum(x.size for x in jax.tree.leaves(truth))
    if kept > MOST_KEPT_VALUES:
        raise InputError(
            f"a replicate would keep {kept:,} numbers, above the limit of {MOST_KEPT_VALUES:,}. "
            "Raise thin, or keep fewer draws"
        )

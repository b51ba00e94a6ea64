"""The steps of a data set: the sequences' lengths, the covariates and the times."""

import abc
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxhmm._jax.generators import subkeys, uniforms
from jaxhmm.data.tables.labels import Label
from jaxhmm.errors import InputError
from jaxhmm.study.settings import MOST_STEPS, CovariateKeys, IntervalKeys, Settings

TIME = "time"  # a covariate that every design has


class Source(eqx.Module):
    """Where a number for each step comes from.

    Attributes:
        by_sequence: Whether it is constant within each sequence.
        categories: Those whose codes the numbers are, if they are not amounts.
    """

    by_sequence: bool = eqx.field(static=True)
    categories: tuple[Label, ...] = eqx.field(static=True)

    @abc.abstractmethod
    def at(self, uniform: Any) -> Any:
        """[step] values, from as many uniform numbers."""

    def in_time(self, uniform: Array, begins: Array) -> Array:
        """The same, for sequences that lie end to end. `begins` marks their first steps."""
        return jnp.asarray(self.at(uniform))


class Given(Source):
    """The same values in every replicate. They are NaN where they are missing."""

    values: Any

    def at(self, uniform: Any) -> Any:
        return self.values


class Random(Source):
    """Independent draws with a given mean and sd."""

    kind: str = eqx.field(static=True)
    mean: Any
    sd: Any

    def at(self, uniform: Any) -> Any:
        uniform = jnp.asarray(uniform, float)
        if self.kind == "binary":
            return (uniform < self.mean).astype(float)
        standard = {
            "regular": jnp.zeros_like(uniform),
            "normal": ndtri(uniform),
            "uniform": math.sqrt(12) * (uniform - 0.5),
            "exponential": -jnp.log(uniform) - 1,
        }
        return self.mean + self.sd * standard[self.kind]

    @classmethod
    def covariate(cls, name: str, keys: CovariateKeys, categories: tuple[Label, ...]) -> "Random":
        is_binary = keys.kind == "binary"
        mean = 0.5 * is_binary if keys.mean is None else keys.mean
        if is_binary and (keys.sd is not None or not 0 < mean < 1):
            raise InputError(
                f"covariates.{name} is binary, so it takes only a mean between 0 and 1"
            )
        fields = (
            keys.by == "sequence",
            categories,
            keys.kind,
            np.float64(mean),
            np.float64(keys.sd or 1),
        )
        if keys.autocorrelation is None:
            return cls(*fields)
        if (keys.kind, keys.by) != ("normal", "step"):
            raise InputError(f"covariates.{name}.autocorrelation needs a normal covariate by step")
        return Autocorrelated(*fields, np.float64(keys.autocorrelation))

    @classmethod
    def intervals(cls, keys: IntervalKeys) -> "Random":
        """Uniform ones run from 0 to twice their mean."""
        sd = keys.mean / math.sqrt(3) if keys.kind == "uniform" else keys.mean
        return cls(False, (), keys.kind, np.float64(keys.mean), np.float64(sd))


class Autocorrelated(Random):
    """A stationary autoregression of order 1, which begins anew in each sequence."""

    autocorrelation: Any

    def in_time(self, uniform: Array, begins: Array) -> Array:
        def combined(earlier: Any, later: Any) -> tuple[Array, Array]:
            return earlier[0] * later[0], later[0] * earlier[1] + later[1]

        kept = jnp.where(begins, 0, self.autocorrelation)
        new = jnp.sqrt(1 - kept**2) * (self.at(uniform) - self.mean)
        return jnp.asarray(self.mean + lax.associative_scan(combined, (kept, new))[1])


class Layout(eqx.Module):
    """The sequences lie end to end.

    Attributes:
        lengths: [sequence] numbers of steps.
        subject_of_sequence: [sequence], from 0.
        covariates: By name.
        intervals: The time since the step before. None if there are only steps.
        steps: The sum of the lengths.
        subjects: How many there are.
    """

    lengths: Any
    subject_of_sequence: Any
    covariates: dict[str, Source]
    intervals: Source | None
    steps: int = eqx.field(static=True)
    subjects: int = eqx.field(static=True)

    def __init__(
        self,
        lengths: Any,
        covariates: Mapping[str, Source],
        intervals: Source | None = None,
        subject_of_sequence: Any = None,
    ) -> None:
        self.lengths = np.asarray(lengths, np.int32)
        own = np.arange(len(lengths)) if subject_of_sequence is None else subject_of_sequence
        self.subject_of_sequence = np.asarray(own, np.int32)
        self.covariates = dict(sorted(covariates.items()))
        self.intervals = intervals
        self.steps = int(self.lengths.sum())
        self.subjects = int(self.subject_of_sequence.max()) + 1

    def by_step(self, by_sequence: Any) -> Any:
        if isinstance(self.lengths, np.ndarray):
            return by_sequence.repeat(self.lengths)
        return jnp.repeat(by_sequence, self.lengths, total_repeat_length=self.steps)

    @property
    def starts(self) -> Any:
        """[step]: the first step of its sequence."""
        return self.by_step(self.lengths.cumsum() - self.lengths)

    @property
    def position(self) -> Any:
        """[step]: its place in its sequence, from 0."""
        return np.arange(self.steps) - self.starts

    def draw(self, key: Array) -> tuple[dict[str, Array], Array | None]:
        """Each covariate's [step] values, and any intervals, which are 0 at a first step."""
        interval_key, *keys = subkeys(key, 1 + len(self.covariates))

        def drawn(source: Source, key: Array) -> Array:
            uniform = uniforms(key, self.steps)
            uniform = uniform[self.starts] if source.by_sequence else uniform
            return source.in_time(uniform, self.position == 0)

        covariates = dict(
            zip(self.covariates, map(drawn, self.covariates.values(), keys), strict=True)
        )
        if self.intervals is None:
            return covariates, None
        return covariates, jnp.where(self.position > 0, drawn(self.intervals, interval_key), 0)

    def with_time(self, covariates: Mapping[str, Any], intervals: Any) -> dict[str, Any]:
        """Time counts a sequence's steps from 1, or else runs from 0 by the intervals."""
        if intervals is None:
            return {TIME: self.position + 1.0, **covariates}
        elapsed = intervals.cumsum()
        return {TIME: elapsed - elapsed[self.starts], **covariates}


def lengths_of(settings: Settings, usual: np.ndarray | None = None) -> np.ndarray:
    """[sequence]. Further `sequences` repeat the `lengths`, or else the `usual` ones, in turn."""
    if settings.length is not None and settings.lengths is not None:
        raise InputError("give length or lengths, but not both")
    lengths: Any = settings.lengths or usual
    if settings.length is not None:
        lengths = np.full(1 if usual is None else len(usual), settings.length)
    if lengths is None:
        raise InputError("length is missing")
    if "sequences" in settings.model_fields_set:
        if settings.sequences < len(settings.lengths or ()):
            raise InputError(f"sequences is {settings.sequences}, but lengths has {len(lengths)}")
        lengths = np.resize(lengths, settings.sequences)
    if (steps := np.sum(lengths)) > MOST_STEPS:
        raise InputError(f"a data set has {steps:,} steps, above the limit of {MOST_STEPS:,}")
    return np.asarray(lengths)


def stated_layout(settings: Settings) -> Layout:
    return with_stated_sources(Layout(lengths_of(settings), {}), settings)


def with_stated_sources(layout: Layout, settings: Settings) -> Layout:
    """With the design's own covariates and intervals."""
    covariates = {}
    for name, keys in settings.covariates.items():
        categories = layout.covariates[name].categories if name in layout.covariates else ()
        if categories and (len(categories), keys.kind) != (2, "binary"):
            raise InputError(
                f"{name} has {len(categories)} categories in the fit. Only one of two can be drawn "
                'anew, with kind = "binary"'
            )
        covariates[name] = Random.covariate(name, keys, categories)
    intervals = layout.intervals
    if settings.intervals is not None or (settings.truth.intensity and intervals is None):
        intervals = Random.intervals(settings.intervals or IntervalKeys())
    every = layout.covariates | covariates
    return Layout(layout.lengths, every, intervals, layout.subject_of_sequence)

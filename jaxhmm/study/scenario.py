"""One cell of a design: its truth, its fits and its keys."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import member
from jaxhmm._jax.rounding import NEGLIGIBLE, TOLERABLE
from jaxhmm.errors import InputError
from jaxhmm.files.toml import Level, level_text
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.model.families.categorical import Categorical
from jaxhmm.model.hmm import HMM
from jaxhmm.study import patterns
from jaxhmm.study.fits.chain_length import MOST_GENERAL_SWEEPS, schedule_of
from jaxhmm.study.fits.closed_form import ClosedFormFitting
from jaxhmm.study.fits.fitting import Fitting
from jaxhmm.study.fits.formulated import FormulatedFitting
from jaxhmm.study.fits.options import FitOptions, options_of
from jaxhmm.study.fits.own_estimator import OwnFitting
from jaxhmm.study.functions import UsersFunction
from jaxhmm.study.precision import may_reach_far, rounding_of
from jaxhmm.study.scores import OUR_MEASURES
from jaxhmm.study.settings import FitKeys, Settings, Start
from jaxhmm.study.truth import from_prior
from jaxhmm.study.truth.building import symbols_of, truth_of
from jaxhmm.study.truth.from_fit import Record, states_in
from jaxhmm.study.truth.generator import Simulated, simulate_replicates
from jaxhmm.study.truth.own_generator import generate_replicates
from jaxhmm.study.truth.truth import Truth
from jaxhmm.study.unused_keys import check_every_key_acts
from jaxhmm.study.versions import as_meant

MOST_KEPT_VALUES = 2**26  # chains x draws x parameters of one replicate

_PILOT = np.array([2**32 - 1], np.uint32)  # a number that no replicate has
_OF_THE_DATA = ("lengths", "covariates", "intervals", "generator")


def describe(levels: dict[str, Level]) -> str:
    return ", ".join(f"{factor}={level_text(level)}" for factor, level in levels.items())


def canonical(content: Any) -> Any:
    """The same whether a number was written as 5 or as 5.0."""
    return json.loads(json.dumps(content), parse_int=float)


def digest(content: Any) -> bytes:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()


class Sources(NamedTuple):
    """What a design refers to, besides its own keys.

    Attributes:
        version: The folder's format, which says what the defaults are.
        fits: The records of the fits that truths come from, by `truth.from`.
        functions: The user's, by their labels.
        of_the_data: The factors that do more than set the fit.
    """

    version: int
    fits: Mapping[str, Record]
    functions: Mapping[str, Callable[..., Any]]
    of_the_data: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Scenario:
    """It holds NumPy arrays only.

    Attributes:
        index: Its place in the design.
        levels: By factor.
        stated: Its settings as the design gives them, by which a folder knows it.
        settings: What those mean, with the defaults that come from the truth and the format.
        truth: What generates its data.
        options: Of each fitted model. The first is the one that is scored.
        sources: The design's.
    """

    index: int
    levels: dict[str, Level]
    stated: Settings
    settings: Settings
    truth: Truth
    options: list[FitOptions]
    sources: Sources

    @classmethod
    def build(
        cls, index: int, levels: dict[str, Level], stated: Settings, sources: Sources
    ) -> "Scenario":
        """Check all that can be checked before any data are simulated."""
        record = sources.fits.get(stated.truth.source or "")
        stated = patterns.written_out(stated, states_in(record) if record else stated.states)
        settings = as_meant(stated, sources.version)
        with jax.enable_x64(True):
            truth = truth_of(settings, record)
            settings = _with_the_truths_form(settings, truth)
            options = options_of(settings, truth)
        if options[0].is_general:
            settings = settings.with_defaults(max_sweeps=MOST_GENERAL_SWEEPS)
        scenario = cls(index, levels, stated, settings, truth, options, sources)
        scenario._check()
        return scenario

    def _check(self) -> None:
        settings = self.settings
        if rounding_of(self.truth, np.float64) > TOLERABLE:
            raise InputError(
                "even float64 cannot hold data from truth.emission: a mean is about 1e13 times "
                "its sd or more, an sd is outside 1e-100 to 1e100, or a rate is above 1e18"
            )
        check_every_key_acts(self.stated, self.options[0])
        for name in filter(OUR_MEASURES.fullmatch, settings.measures):
            raise InputError(f"{name} is a measure of every such study, so give yours another name")
        kept = settings.chains * self.schedule.draws * self.values_in_a_draw
        if settings.method == "gibbs" and kept > MOST_KEPT_VALUES:
            raise InputError(
                f"a replicate would keep {kept:,} numbers, above the limit of "
                f"{MOST_KEPT_VALUES:,}. Raise thin, or keep fewer draws"
            )
        needs_search = settings.method != "gibbs" or self.options[0].is_general or self.options[1:]
        if needs_search and not settings.starts:
            raise InputError(f'starts is 0, but method = "{settings.method}" needs at least 1 here')
        if not self.options[0].reads_covariates and settings.estimator is None:
            _ = self.fittings

    @functools.cached_property
    def fittings(self) -> list[Fitting]:
        """The one that is scored, and then any point fits that only the criteria need."""
        settings = self.settings
        scored, *others = self.options
        found = [self._fitting(settings, scored, has_intervals=True)]
        if others:
            method = "em" if settings.method == "gibbs" else settings.method
            for_criteria = settings.model_copy(update={"method": method, "start": Start()})
            others = self.options if settings.method == "gibbs" else others
            found += [self._fitting(for_criteria, x, has_intervals=False) for x in others]
        return found

    def _fitting(self, settings: Settings, options: FitOptions, has_intervals: bool) -> Fitting:
        if settings.estimator is not None:
            return OwnFitting.of(settings, self.truth, options, self.function(settings.estimator))
        if not options.reads_covariates:
            with self.precision():
                return ClosedFormFitting.of(settings, self.truth, options, has_intervals)
        pilot = self._pilot
        with self.precision():
            return FormulatedFitting.of(settings, self.truth, options, has_intervals, pilot)

    @functools.cached_property
    def _pilot(self) -> Simulated:
        replicates, failures = self.simulated(self.key(0), _PILOT, 1)
        for reason in failures.values():
            raise InputError(f"the generator failed on a pilot data set: {reason}")
        return member(replicates, 0)

    @functools.cached_property
    def _functions(self) -> dict[str, UsersFunction]:
        settings = self.settings
        labels = filter(None, [settings.generator, settings.estimator, *settings.measures.values()])
        return {x: UsersFunction.labelled(x, self.sources.functions, self.levels) for x in labels}

    def function(self, label: str) -> UsersFunction:
        return self._functions[label]

    def prepare(self) -> None:
        """Make the checks that need its functions or a pilot data set."""
        try:
            _ = self._functions, self.fittings
        except InputError as error:
            raise InputError(f"{error}{self.where}") from None

    @property
    def where(self) -> str:
        return f" (in {describe(self.levels)})" if self.levels else ""

    def simulated(
        self, words: np.ndarray, numbers: np.ndarray, count: int, truth: Truth | None = None
    ) -> tuple[Simulated, dict[int, str]]:
        """The replicates of those `numbers`, and why any of the first `count` failed.

        It must be called outside `precision`, so that the data do not depend on the fit.
        """
        with jax.enable_x64(True) if self._data_need_float64 else nullcontext():
            if self.settings.generator is None:
                return simulate_replicates(truth or self.truth, words, numbers), {}
            function = self.function(self.settings.generator)
            return generate_replicates(function, self.truth, words, numbers, count)

    @functools.cached_property
    def rounding(self) -> float:
        """How far float32 would move its data, in sds of an observation."""
        return rounding_of(self.truth, np.float32)

    @property
    def _data_need_float64(self) -> bool:
        return self.rounding > NEGLIGIBLE or may_reach_far(self.truth)

    def precision(self) -> AbstractContextManager[Any]:
        """The context in which its data are fitted."""
        is_asked = self.settings.precision == "float64"
        needs_float64 = is_asked or self._data_need_float64 or self.options[0].reads_covariates
        return jax.enable_x64(True) if needs_float64 else nullcontext()

    @functools.cached_property
    def schedule(self) -> Schedule:
        """Of the first stage of its chains."""
        return schedule_of(self.settings, self.options[0].is_general)

    @property
    def max_sweeps(self) -> int | None:
        """None for chains of a fixed length."""
        settings = self.settings
        is_fixed = settings.sweeps is not None or settings.method != "gibbs"
        return None if is_fixed else settings.max_sweeps

    @property
    def values_in_a_draw(self) -> int:
        return sum(x.size for x in jax.tree.leaves(self.truth.model))

    @property
    def symbols(self) -> int:
        return symbols_of(self.truth.model)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether it can share a compiled program with scenarios of other lengths and symbols."""
        settings = self.settings
        truth = self.truth
        model = truth.model
        is_bare = type(model) is HMM and type(model.emission) is Categorical and not model.all_terms
        extras = (truth.subjects, truth.prior, truth.damage, truth.layout.covariates)
        is_whole = len(truth.layout.lengths) == 1 and not jax.tree.leaves(extras)
        has_functions = settings.generator or settings.estimator or settings.measures
        is_own_form = settings.fit == FitKeys() and not self.options[0].reads_covariates
        return (
            is_bare
            and is_whole
            and is_own_form
            and settings.method == "gibbs"
            and not has_functions
        )

    @property
    def truth_identity(self) -> dict[str, Any]:
        """Its keys, with a fit's content in place of its path, and any prior in full."""
        truth = self.stated.truth.model_dump(exclude_none=True)
        if self.truth.prior is not None:
            sizes = [self.settings.states, self.settings.symbols, self.truth.model.initial is None]
            prior = self.stated.truth.prior or self.settings.prior
            return truth | {"prior": prior and prior.model_dump(), "sizes": sizes}
        if source := self.stated.truth.source:
            lengths = self.truth.layout.lengths.tolist()
            return truth | {"source": digest([self.sources.fits[source], lengths]).hex()}
        return truth

    def key(self, seed: int) -> np.ndarray:
        """Its words depend on what generates the data, not on the place in the design.

        Scenarios that differ only in how they are fitted therefore see the same data sets.
        """
        return np.frombuffer(digest([seed, *self._origin])[:8], "<u4")

    @functools.cached_property
    def _origin(self) -> list[Any]:
        further = self.stated.model_dump(include=set(_OF_THE_DATA), exclude_defaults=True)
        return [
            self.stated.length,
            canonical(self.truth_identity),
            *[canonical(further)] * bool(further),
        ]

    @functools.cached_property
    def data_identity(self) -> bytes:
        """The same for all the scenarios that see the same data sets."""
        settings = self.stated
        damage = settings.model_dump(include={"sequences", "missing", "outliers", "known"})
        damage["has_gaps"] = self.truth.damage.gaps is not None
        damage["has_known"] = self.truth.damage.known is not None
        # A generator may read any factor that is not a setting of the fit.
        levels = {name: x for name, x in self.levels.items() if name in self.sources.of_the_data}
        return digest([self._origin, canonical(damage), levels if settings.generator else None])


def _with_the_truths_form(settings: Settings, truth: Truth) -> Settings:
    form = {x: truth.form[x] for x in ("method", "initial", "multilevel") if x in truth.form}
    if truth.prior is not None:  # the fit has the truth's prior, unless it is given another
        prior = from_prior.proper(settings.prior or settings.truth.prior, truth.model.emission)
        is_own_family = settings.fit.family is None and settings.fit.outcome is None
        settings = settings.model_copy(update={"prior": prior}) if is_own_family else settings
    return settings.with_defaults(**form)

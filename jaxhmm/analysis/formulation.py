"""From what a user asks for to the specification that an estimator takes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.analysis import form
from jaxhmm.analysis.contradictions import (
    check_known_states,
    check_one_stationary,
    is_irreducible,
)
from jaxhmm.analysis.fitted import Settings
from jaxhmm.analysis.fixing import parse_fix
from jaxhmm.analysis.given import (
    ModelFile,
    Priors,
    arrays_of,
    checked_start,
    concentrations,
    with_stays,
)
from jaxhmm.analysis.longest_stay import first_longest
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.targets import STAY_TARGETS, target_named
from jaxhmm.errors import InputError
from jaxhmm.inference.general.subjects import Places
from jaxhmm.model.constraints import Constraints
from jaxhmm.model.hmm import BLOCKS, HMM
from jaxhmm.model.parameters import parameters_of, whole_number
from jaxhmm.model.precision import check_precision
from jaxhmm.model.prior import Prior, check_prior
from jaxhmm.model.specification import Specification
from jaxhmm.model.transitions.histories import MOST_JOINT_STATES
from jaxhmm.model.transitions.stays import stays_named

MOST_KEPT_VALUES = 2**28  # chains x draws x parameters
MOST_STEPS_BY_STATES = 2**28
MOST_POINT_PARAMETERS = 5000  # whose covariance is a dense matrix
MOST_GENERAL_PARAMETERS = 1000  # each start of a search has such a matrix


class Request(NamedTuple):
    """All that `fit` is asked for, besides the data and the number of states.

    Attributes:
        settings: The method, the constraints and the chains' lengths.
        copies: One number, one for each state, or None.
        priors: Those from Python.
        start: An `HMM` to start from, or None.
        file: A model file, which supplies the priors and the start that Python does not.
    """

    settings: Settings
    copies: Any
    priors: Priors
    start: Any
    file: ModelFile | None

    def suits_plain_multilevel(self, columns: Columns) -> bool:
        """Whether every parameter can have correlated offsets, by the conjugate machinery."""
        settings = self.settings
        in_file = self.file.keys.get("prior", {}) if self.file else {}
        has_prior = self.priors.model is not None or any(key != "group" for key in in_file)
        has_copies = self.copies is not None and np.any(np.array(self.copies, object) != 1)
        if (
            columns.continuous
            or settings.shared
            or settings.fix
            or settings.has_start
            or settings.stays
            or has_prior
            or has_copies
        ):
            return False
        return all(x.blank(1).is_conjugate for x in columns.outcomes)


class Formulation:
    """A request, checked against its data. It must be made with float64 turned on.

    Attributes:
        data: What is fitted.
        request: What was asked for.
        settings: With the kind of initial distribution settled, and any longest stay.
        blank: A model of the right shapes.
        model: The same, with the fixed values, and emissions that suit all the data.
        constraints: Its entries that are fixed or shared.
        priors: From Python, or else from the model file.
        start: Starting values by the name of their array, or None.
        is_general: Whether some part has no closed forms, and so needs the general estimators.
        specification: What an estimator is given.
    """

    model: HMM
    constraints: Constraints

    def __init__(self, data: Dataset, states: int, request: Request) -> None:
        self.data = data
        self.request = request
        self.settings = request.settings

        # Whether a stationary start will do depends on the constraints, so they come first.
        self.blank = self._blank(states)
        self._check_size()
        self.priors, self.start = self._given(request)
        check_known_states(data, states)
        check_precision(self.blank, data.sequences())
        self._constrain()
        self.settings = self.settings._replace(
            initial=self._kind_of_start(), has_prior=self.priors.model is not None
        )
        if self.settings.initial == "stationary":
            self.blank = changed(self.blank, initial=None)
            self.model = changed(self.model, initial=None)
            self.constraints = self.constraints.without_initial()
        self.is_general = self.start is not None or not (
            data.columns.by_subject or form.has_closed_forms(self.model, self.constraints)
        )
        self.specification = self._specification()

    def with_settings(self, **changes: Any) -> "Formulation":
        """With these among those that were settled before."""
        settings = self.request.settings._replace(**changes)
        return Formulation(self.data, self.blank.states, self.request._replace(settings=settings))

    def _blank(self, states: int) -> HMM:
        """With an initial distribution. It settles the stays of `settings`."""
        data = self.data
        copies = self.request.copies
        copies = (copies,) * states if copies is not None and np.ndim(copies) == 0 else copies
        check_stays(self.settings, copies, data.columns.continuous)
        if self.settings.stays is None or states == 1:  # whose one stay never ends
            self.settings = self.settings._replace(stays=None, longest_stay=None)
            if self.request.settings.stays is not None:
                self.settings = _without_options_for_stays(self.settings, data.outcomes)
            return form.blank_model(data, states, "estimated", copies)

        stays = stays_named(self.settings.stays).blank(states, longest=2)
        blank = form.blank_model(data, states, "estimated", None, stays)
        longest = self.settings.longest_stay
        longest = first_longest(blank, data) if longest is None else longest
        longest = whole_number(f"with {states} states, --longest-stay", longest, 2, stays.most_ages)
        self.settings = self.settings._replace(longest_stay=longest)
        with_ages: HMM = changed(blank, stays=stays.with_longest(longest))
        return with_ages

    def _check_size(self) -> None:
        settings = self.settings
        parameters = sum(x.size for x in jax.tree.leaves(self.blank))
        if settings.method == "gibbs":
            kept = settings.chains * settings.draws * parameters
            _check_limit(kept, MOST_KEPT_VALUES, "numbers in its draws")
        else:
            _check_limit(parameters, MOST_POINT_PARAMETERS, "parameters, too many for a point fit")
        copies = self.blank.chain.tied
        if any(term.order for term in self.blank.terms):
            _check_limit(
                copies.total, MOST_JOINT_STATES, "joint states of a step and those of ar()"
            )
        by_step = self.data.columns.by_subject or bool(self.blank.columns_needed)
        by_step &= not self.data.columns.continuous  # whose matrices are made a block at a time
        cells = len(self.data.values) * copies.total ** (1 + by_step)
        _check_limit(cells, MOST_STEPS_BY_STATES, "steps times states" + " squared" * by_step)

    def _given(self, request: Request) -> tuple[Priors, dict[str, np.ndarray] | None]:
        priors, file = request.priors, request.file
        start = None
        if request.start is not None:
            start = checked_start(arrays_of(request.start), self.blank)
        try:
            if file is not None:
                own = file.priors(self.blank)
                priors = Priors(priors.model or own.model, priors.group or own.group)
                if start is None and file.has_start:
                    start = checked_start(file.start(self.blank, self.data), self.blank)
        except InputError as error:
            raise InputError(f"{file and file.path}: {error}") from None
        if start is not None and self.blank.stay_distribution is not None:
            start = with_stays(start)
        if priors.model is not None:
            blank = self.blank
            if self.data.columns.continuous:
                if np.ndim(priors.model.transition) or priors.model.transition != 1:
                    raise InputError("intensities take no Dirichlet prior. For zeros, use --fix")
                blank = self.data.blank_model(blank.states, "estimated", None)
            check_prior(priors.model, blank, for_mode=self.settings.method != "gibbs")
        return priors, start

    def _constrain(self) -> None:
        """Set `model`, which suits all the data and has the fixed values, and `constraints`."""
        model = form.with_guesses(self.blank, self.data)
        model = form.with_zeros(model, self.start or {})
        model = form.with_zeros(model, concentrations(self.priors.model))
        settings = self.settings
        model, constraints = form.constrained(model, self.data, settings.shared, settings.fix)
        self.constraints = form.with_stretches(constraints, model, self.data)
        self.model = form.with_sds_between(model, self.constraints)

    def _kind_of_start(self) -> str:
        """The initial distribution is estimated wherever the stationary one cannot be meant."""
        columns, prior = self.data.columns, self.priors.model
        fixes = [parse_fix(text, columns.outcomes, self.blank) for text in self.settings.fix]
        needs = {
            "--fix on": any(x.array == "initial" for x in fixes),
            "a formula for": bool(self.blank.terms_on("initial")),
            "a prior on": prior is not None and prior.initial is not None,
            "a start for": "initial" in (self.start or {}),
        }
        causes = [cause for cause, is_given in needs.items() if is_given]
        if self.settings.initial == "stationary":
            if causes and causes[0] != "a start for":
                raise InputError(f'{causes[0]} the initial distribution needs initial="estimated"')
            check_one_stationary(self.model.transition)
        if self.settings.initial or causes or not is_irreducible(self.model.transition):
            return self.settings.initial or "estimated"
        has_own = columns.by_subject or (
            self.blank.effects is None and bool(self.blank.terms_on("transition"))
        )
        # An estimated start begins a new stay, but most records begin in the middle of one.
        is_stationary = len(self.data.lengths) == 1 or has_own or self.settings.stays
        return "stationary" if is_stationary else "estimated"

    def _specification(self) -> Specification:
        data = self.data
        prior, group = self.priors
        if self.settings.method == "gibbs":
            prior = prior or Prior()
            is_flat = self.settings.initial == "estimated" and prior.initial is None
            initial = 1.0 if is_flat else prior.initial
            prior = Prior(prior.transition, prior.emission, initial, prior.effects, prior.stays)
        if data.columns.by_subject:
            by_block = {}
            for block in BLOCKS if data.covariates is not None else ():
                columns = [i for i, *_ in terms_of(data.columns.covariates, block)]
                by_block[block] = np.asarray(data.covariates)[:, columns]
            return Specification.of(self.blank, prior).with_subjects(
                len(data.lengths), by_block, group
            )

        if group is not None and data.subject_of_sequence is None:
            raise InputError(
                "a GroupPrior needs subjects: give --multilevel, or (1 | id) in a formula"
            )
        if group is not None and (group.conjugate(True) or group.conjugate(False)):
            raise InputError(
                "the conjugate group prior is for a plain --multilevel. Subjects' offsets in "
                "formulas take only its scale"
            )
        if not self.is_general:
            zeros = {p.name: p.value for p in parameters_of(self.model)}
            return Specification.of(form.with_zeros(self.blank, zeros), prior)
        free = Places.of(self.constraints.coordinates(self.model)).common.size
        if not free:
            raise InputError("--fix leaves nothing to estimate")
        _check_limit(free, MOST_GENERAL_PARAMETERS, "free parameters besides subjects' offsets")
        return Specification(self.model, prior, {}, self.constraints)


def _without_options_for_stays(settings: Settings, outcomes: Sequence[Outcome]) -> Settings:
    def others(texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(x for x in texts if not _is_about_stays(x, outcomes))

    return settings._replace(shared=others(settings.shared), fix=others(settings.fix))


def _is_about_stays(text: str, outcomes: Sequence[Outcome]) -> bool:
    """An outcome's name may begin with that word too."""
    name = re.split(r"[\[=]", text)[0]
    return name.strip().lower().startswith("stays") and target_named(name, outcomes) in STAY_TARGETS


def check_stays(settings: Settings, copies: Any, is_continuous: bool) -> None:
    """Refuse options for the stays that contradict each other. It needs no data."""
    has_copies = copies is not None and bool(np.any(np.array(copies, object) != 1))
    if settings.stays is not None:
        stays_named(settings.stays)
    elif settings.longest_stay is not None:
        raise InputError("--longest-stay needs --stays")
    for option, is_given in (("--copies", has_copies), ("--stays", settings.stays)):
        if is_given and is_continuous:
            raise InputError(
                f"{option} counts stays in steps, so it has no meaning with --continuous"
            )
    if has_copies and settings.stays:
        raise InputError("--copies and --stays both say how long a stay lasts. Give one of them")


def _check_limit(found: int, most: int, what: str) -> None:
    if found > most:
        raise InputError(f"this fit has {found:,} {what}. The limit is {most:,}")

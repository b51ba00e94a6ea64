"""From a scenario's settings to its truth."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxhmm.analysis.model_file import outcomes_in
from jaxhmm.data.tables.columns import Columns
from jaxhmm.errors import InputError
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.description import model_from, outcome_tables, prior_from
from jaxhmm.model.hmm import HMM, MOST_STATES
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.prior import Prior, check_prior
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.chain import reaches
from jaxhmm.model.transitions.histories import MOST_JOINT_STATES
from jaxhmm.model.transitions.stationary import check_unique
from jaxhmm.study import patterns
from jaxhmm.study.settings import Kind, Settings
from jaxhmm.study.truth import effects, from_fit, from_prior
from jaxhmm.study.truth.between import between_roots
from jaxhmm.study.truth.damage import Damage
from jaxhmm.study.truth.layout import stated_layout
from jaxhmm.study.truth.subjects import Subjects, centre_of
from jaxhmm.study.truth.truth import Truth

MOST_SYMBOLS = 1000

_OF_A_MODEL = {"transition", "intensity", "emission", "initial", "copies", "stays"}


def symbols_of(model: HMM) -> int:
    return max((p.value.shape[-1] for p in parameters_of(model.emission) if p.axes > 1), default=0)


def truth_of(settings: Settings, record: from_fit.Record | None) -> Truth:
    """It must be called with float64 turned on.

    Args:
        settings: With any patterns written out.
        record: That of the fit which the truth comes from, if it comes from one.
    """
    given = settings.truth
    keys = _model_keys(settings, record)
    model = _model(keys, "truth")
    _check_sizes(model, settings)
    columns = Columns(outcomes_in(keys["emission"], model.emission), has_stays="stays" in keys)
    if isinstance(model, ContinuousHMM):
        columns = columns.changed(time="time", continuous=True)
    for name in settings.covariates:
        if columns.is_outcome(name):
            raise InputError(f"{name} is an outcome, so it cannot also be a covariate")

    if record is None:
        layout, gaps, known = stated_layout(settings), None, None
        regressions = effects.regressions_of(given.effects or {}, model, columns, layout)
        roots = {}
    else:
        if record["has_prior"] and settings.prior is None:
            raise InputError(
                "the fit of truth.from had a prior of your own, which a saved fit does not hold. "
                "State it as prior, or give prior.transition = 1 for the default"
            )
        layout, gaps, known = from_fit.layout_in(record, settings)
        regressions = from_fit.regressions_in(record)
        regressions = effects.with_effects_changed(
            regressions, given.effects or {}, model, columns, layout
        )
        roots = from_fit.roots_in(record)
    if given.between is not None:
        roots |= between_roots(given.between, model)
    kinds = [(x.share, _of_a_kind(x, keys, model, i)) for i, x in enumerate(given.kinds or [])]
    model = centre_of(model, kinds)
    subjects = Subjects.of(model, roots, kinds) if roots or kinds else None

    model, columns = effects.with_regressions(model, columns, regressions)
    if any(x.order for x in model.terms) and model.chain.tied.total > MOST_JOINT_STATES:
        raise InputError(f"ar() gives the truth more than {MOST_JOINT_STATES} joint states")
    damage = Damage.of(settings, columns.outcomes, model, gaps, known)
    form = _form(settings, model, columns) if record is None else record["form"]
    return Truth(model, columns, layout, damage, subjects, _prior(settings, model), form)


def _model_keys(settings: Settings, record: from_fit.Record | None) -> dict[str, Any]:
    """Those of a model file. The design's own replace a fit's, one by one."""
    if settings.truth.source == "prior":
        return from_prior.blank_keys(settings)
    for key in ("family", "prior"):
        if getattr(settings.truth, key) is not None:
            raise InputError(f'truth.{key} needs from = "prior"')
    own = settings.truth.model_dump(include=_OF_A_MODEL, exclude_none=True)
    return own if record is None else _overlaid(record["model"], own)


def _overlaid(keys: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    found = {**keys, **others}
    if "emission" in others:
        old, new = (outcome_tables(x["emission"]) for x in (keys, others))
        if len(old) != len(new):
            raise InputError(f"emission must have a table for each of {len(old)} outcomes")
        found["emission"] = [x | y for x, y in zip(old, new, strict=True)]
    return found


def _model(keys: Mapping[str, Any], where: str) -> HMM:
    """In NumPy, and without effects."""
    model: HMM = jax.device_get(model_from(keys, where))
    if model.initial is None:
        check_unique(model.transition, f". Give {where}.initial")
    return model


def _check_sizes(model: HMM, settings: Settings) -> None:
    sizes = (("states", model.states, MOST_STATES), ("symbols", symbols_of(model), MOST_SYMBOLS))
    for name, found, most in sizes:
        if found > most:
            raise InputError(f"the truth has {found} {name}, above the limit of {most}")
        if getattr(settings, name) not in (None, found):
            advice = f". For the fitted model's, give fit.{name}" * (name == "states")
            raise InputError(
                f"{name} is {getattr(settings, name)}, but the truth has {found}{advice}"
            )
    for p in parameters_of(model.emission):
        if p.transform is Constraint.ORDERED.value and p.value[:, 0].any():
            raise InputError(f"a fit holds the first of {p.name} at 0, so the truth's must be 0")


def _of_a_kind(kind: Kind, keys: Mapping[str, Any], truth: HMM, place: int) -> HMM:
    where = f"truth.kinds[{place}]"
    own = kind.model_dump(exclude={"share"}, exclude_none=True)
    if isinstance(kind.transition, dict):
        own["transition"] = patterns.transition(
            f"{where}.transition", kind.transition, truth.states
        )
    model = _model(_overlaid(keys, own), where)
    if jax.tree.map(np.shape, jax.tree.leaves(model)) != jax.tree.map(
        np.shape, jax.tree.leaves(truth)
    ):
        raise InputError(f"{where} must have the truth's parameters, in the same shapes")
    return model


def _prior(settings: Settings, model: HMM) -> Prior | None:
    if settings.truth.source != "prior":
        return None
    given = from_prior.proper(settings.truth.prior or settings.prior, model.emission)
    prior = prior_from(given.model_dump(exclude={"group"}, exclude_none=True), model.emission)
    if model.initial is None or settings.truth.initial is not None:
        prior = Prior(prior.transition, prior.emission)
    check_prior(prior, model)
    return prior


def _form(settings: Settings, model: HMM, columns: Columns) -> dict[str, Any]:
    """An intensity of 0 is structural, and so may be a start that is not stationary."""
    form: dict[str, Any] = {"formula": [x.text for x in columns.designs]}
    form |= settings.truth.model_dump(include={"shared", "fix"}, exclude_none=True)
    needs_initial = bool(model.terms_on("initial"))
    needs_initial |= model.stay_distribution is not None and model.initial is not None
    if columns.continuous:
        zeros = np.argwhere((model.transition == 0) & ~np.eye(model.states, dtype=bool)) + 1
        form.setdefault("fix", [f"intensity[{i},{j}]=0" for i, j in zeros])
        needs_initial |= not reaches(model.transition).all()
    return form | ({"initial": "estimated"} if needs_initial else {})

"""A truth that each replicate draws from a prior.

The draws are NumPy's, and share no code with the samplers whose calibration they test.
"""

from typing import Any

import jax
import numpy as np

from jaxhmm._jax.modules import changed
from jaxhmm.errors import InputError
from jaxhmm.model.description import outcome_tables
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.gaussian import NormalInverseGamma
from jaxhmm.model.families.link_normal import LinkNormal
from jaxhmm.model.families.poisson import Gamma
from jaxhmm.model.families.registry import family_named, name_of_family, outcomes_of
from jaxhmm.model.families.simplex import Dirichlet
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of, with_values
from jaxhmm.model.prior import Prior
from jaxhmm.study.settings import Concentrations, Settings

# A fit's default priors depend on its data, so they cannot be drawn from before there are any.
_PROPER: dict[type, Any] = {
    Dirichlet: 1.0,
    Gamma: {"shape": 2.0, "rate": 0.4},
    NormalInverseGamma: {"mean": 0.0, "weight": 0.1, "shape": 3.0, "scale": 2.0},
    LinkNormal: {"centre": 0.0, "sd": 1.0},
}


def blank_keys(settings: Settings) -> dict[str, Any]:
    """The keys of a model with the truth's sizes and families."""
    truth = settings.truth
    allowed = {"source", "family", "emission", "prior", "copies", "initial"}
    for key in truth.model_dump(exclude_none=True).keys() - allowed:
        raise InputError(f'with from = "prior", the truth takes no {key}')
    if (states := settings.states) is None:
        raise InputError('with from = "prior", give the number of states above the first [table]')
    tables = []
    for table in outcome_tables(truth.emission or {"family": truth.family or "categorical"}):
        kind = family_named(str(table.get("family", "categorical")))
        if kind.reads is not Reads.NUMBER and settings.symbols is None:
            raise InputError('with from = "prior", give the symbols above the first [table]')
        blank = kind.blank(states, settings.symbols or 0)
        values = {p.name: np.asarray(p.value).tolist() for p in parameters_of(blank)}
        for key in table.keys() & values.keys():
            raise InputError(f'with from = "prior", the truth takes no emission.{key}')
        tables.append(table | values | {"family": name_of_family(kind)})
    even = np.full((states, states), 1 / states).tolist()
    initial = truth.initial or (even[0] if settings.initial == "estimated" else None)
    return {"transition": even, "emission": tables, "initial": initial, "copies": truth.copies}


def proper(given: Concentrations | None, emission: Emission) -> Concentrations:
    """With a prior that does not depend on the data, for each outcome that has none."""
    given = given or Concentrations()
    families = outcomes_of(emission)
    own: Any = [given.emission] if len(families) == 1 else given.emission or [None] * len(families)
    if not isinstance(own, list) or len(own) != len(families):
        return given  # which `prior_from` refuses
    filled = []
    for family, prior in zip(families, own, strict=True):
        is_joint = any(p.transform.is_joint for p in parameters_of(family))
        if is_joint or family.kind_of_prior() not in _PROPER:
            raise InputError(
                f"a study cannot draw from the prior of {name_of_family(type(family))}"
            )
        filled.append(prior or _PROPER[family.kind_of_prior()])
    return given.model_copy(update={"emission": filled[0] if len(families) == 1 else filled})


def draw_model(rng: np.random.Generator, prior: Prior, like: HMM) -> HMM:
    """A NumPy model. Its initial distribution is drawn only if the prior has one."""
    prior = jax.device_get(prior)
    families = outcomes_of(like.emission)
    priors = prior.emission if len(families) > 1 else [prior.emission]
    arrays = [x for pair in zip(priors, families, strict=True) for x in _emission(rng, *pair)]
    initial: Any = like.initial
    if prior.initial is not None:
        initial = _dirichlet(rng, prior.initial, (like.states,))
    model: HMM = changed(
        like,
        transition=_dirichlet(rng, prior.transition, like.transition.shape),
        emission=with_values(like.emission, arrays),
        initial=initial,
    )
    return model


def _dirichlet(rng: np.random.Generator, concentration: Any, shape: tuple[int, ...]) -> np.ndarray:
    rows = np.broadcast_to(concentration, shape).reshape(-1, shape[-1]).astype(float)
    drawn = np.array([rng.dirichlet(row) for row in rows])
    return np.where(rows > 0, np.maximum(drawn, 1e-30), 0).reshape(shape)


def _emission(rng: np.random.Generator, prior: Any, family: Emission) -> list[np.ndarray]:
    parameters = parameters_of(family)
    states = family.states
    if isinstance(prior, Gamma):
        return [rng.gamma(prior.shape, 1 / prior.rate, states)]
    if isinstance(prior, NormalInverseGamma):
        sd = np.sqrt(prior.scale / rng.gamma(prior.shape, size=states))
        return [rng.normal(prior.mean, sd / np.sqrt(prior.weight)), sd]
    if not isinstance(prior, LinkNormal):
        return [_dirichlet(rng, getattr(prior, "concentration", prior), parameters[0].value.shape)]

    ends = np.cumsum([p.value[0].size for p in parameters])
    links = np.split(rng.normal(prior.centre, prior.sd, (states, ends[-1])), ends[:-1], 1)
    arrays = []
    for p, link in zip(parameters, links, strict=True):
        if p.transform.is_row:
            arrays.append(_dirichlet(rng, 1, p.value.shape))
        elif p.transform.is_circular:
            arrays.append(rng.uniform(-np.pi, np.pi, p.value.shape))
        else:
            arrays.append(np.asarray(p.transform.from_link(link.reshape(p.value.shape))))
    return arrays

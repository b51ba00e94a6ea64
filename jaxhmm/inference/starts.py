"""Where fits and chains start: the one search for the main mode, and starts around it."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import each, member, member_or_shared, stacked
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import from_words, uniforms
from jaxhmm._jax.modules import unchecked
from jaxhmm.inference.point.em import from_many_starts
from jaxhmm.inference.point.label_search import in_best_order, with_starts_of
from jaxhmm.inference.point.point_fit import PointFit
from jaxhmm.inference.point.problem import pose
from jaxhmm.inference.point.varied_starts import varied_start
from jaxhmm.model.coordinates import held_entries
from jaxhmm.model.hmm import BLOCKS, HMM, in_one_precision
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.prior import Prior, match
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.matching import stated_order
from jaxhmm.posterior.relabelling import reordered
from jaxhmm.posterior.symmetry import Orders

_STICKINESS = 0.8
_ROUGH_TOLERANCE = 0.01
_ROUGH_ITERATIONS = (60, 200)  # as many as there are starts, within these
_RIVAL = 3.0  # a mode whose log density is within this of the best holds much of the posterior
_SPREAD = 8.0  # the starts' variance, over that of the posterior given the path


@dataclass(frozen=True)
class Search:
    """How starting values are found.

    Attributes:
        starts: Those of EM. With 0 there is no search, and each chain starts at random.
        given: The `BLOCKS` whose values in the specification's model are a start.
        tries_labels: Whether the best mode is also tried with its states in other orders.
    """

    starts: int
    given: tuple[str, ...] = ()
    tries_labels: bool = False

    def run(
        self,
        key: Array,
        model: HMM,
        y: Data,
        prior: Prior | None,
        fixed: tuple[str, ...],
        iterations: int | None = None,
        tolerance: float = _ROUGH_TOLERANCE,
        extrapolates: bool = False,
    ) -> PointFit:
        """EM on one traced data set, without the effects of covariates. By default it is rough."""
        model = model.replace(effects=None)
        held = held_entries(model, fixed)
        climb = functools.partial(
            from_many_starts,
            y=y,
            prior=prior,
            held=held,
            key=key,
            extrapolates=extrapolates,
            tolerance=jnp.asarray(tolerance, model.transition.dtype),
            max_iterations=iterations or int(np.clip(self.starts, *_ROUGH_ITERATIONS)),
        )
        found = climb(model, starts=self.starts, given=self.given)
        if not self.tries_labels or self.starts == 1:
            return found
        problem, template, _ = pose(model, y, prior, held)
        return with_starts_of(climb(in_best_order(found.model, template, problem), starts=1), found)

    def for_chains(self, specifications: Specification, y: Data, keys: Any) -> tuple[HMM, HMM]:
        """Starts for a flat batch, with the [data set, chain, 2] words of their keys.

        Returns:
            The [data set] models at the main mode, and the [data set, chain] starts.
        """
        models = specifications.model
        if self.given == BLOCKS:
            return models, alike_for_chains(models, keys.shape[1])
        if not self.starts:
            return models, _random_starts(specifications, y, keys, given=self.given)

        found = jax.device_get(_modes(specifications, y, keys, search=self))
        specifications, keys = jax.device_get((specifications, keys))
        chosen = []
        for i, own_keys in enumerate(keys):
            specification = member_or_shared(specifications, i)
            chosen.append(self._around_modes(specification, own_keys, *member(found, i)))
        return stacked(chosen)

    def _around_modes(
        self, specification: Specification, keys: np.ndarray, ends: HMM, gaps: Any, steps: Any
    ) -> tuple[HMM, HMM]:
        """From where each start of EM ended, and how far below the best that is."""
        chains, like = len(keys), specification.model
        modes = [member(ends, i) for i in rival_modes(gaps, chains)]
        if specification.by_subject:  # one labelling for all chains, and for good
            if not self.given and not specification.has_fixed_initial:
                modes[0] = reordered(
                    modes[0], stated_order(modes[0], Orders.unrestricted(like.states))
                )
            modes = modes[:1] * chains
        form = {"effects": like.effects} | ({"initial": None} if like.initial is None else {})
        modes = [unchecked(HMM, **vars(mode) | form) for mode in modes]
        starts = modes
        if chains > 1:
            rngs = map(np.random.default_rng, keys)
            starts = [self._dispersed(x, steps, rng) for x, rng in zip(modes, rngs, strict=True)]
        return modes[0], stacked(starts)

    @np.errstate(all="ignore")  # at a structural zero, or for impossible data
    def _dispersed(self, mode: HMM, steps: int, rng: np.random.Generator) -> HMM:
        """A few posterior sds from the mode, so that R-hat can show a chain that is slow."""
        shares = np.linalg.matrix_power(mode.transition, 64).mean(0)
        visits = 1 + steps * shares / _SPREAD
        sds = [None, *mode.emission.observation_sds()]
        values = jax.tree.leaves(mode)
        for i, (p, sd) in enumerate(zip(parameters_of(mode), sds, strict=False)):
            if not p.name.startswith(self.given):
                values[i] = _jittered(p, sd, visits, rng).astype(p.value.dtype)
        return with_values(mode, values)


def alike_for_chains(models: HMM, chains: int) -> HMM:
    """[data set, chain] copies of [data set] models."""
    copies: HMM = jax.tree.map(lambda x: np.repeat(np.asarray(x)[:, None], chains, 1), models)
    return copies


def rival_modes(gaps: np.ndarray, chains: int) -> np.ndarray:
    """An end of the search for each chain: the best, and any rival, so that R-hat shows it."""
    near = np.flatnonzero(np.abs(gaps) < _RIVAL)
    if not len(near):  # the data are impossible, which the sampler will report
        return np.zeros(chains, int)
    near = near[np.argsort(np.abs(gaps[near]), kind="stable")]
    distinct = near[np.unique(np.round(np.abs(gaps[near]) * 5), return_index=True)[1]]
    if len(distinct) > chains:
        distinct = distinct[np.arange(chains) * len(distinct) // chains]
    return np.resize(distinct, chains)


def _jittered(p: Parameter, sd: Any, visits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As if estimated from that many visits to each state. `sd` is that from one."""
    visits = np.expand_dims(visits, tuple(range(1, p.axes)))
    if p.transform.is_row:
        weights = np.where(p.value > 0, rng.gamma(1 + visits * p.value), 0)
        return np.asarray(weights / weights.sum(-1, keepdims=True))
    link_sd = np.asarray(sd) / p.transform.slope(p.value) / np.sqrt(visits)
    shift = np.fmin(link_sd, p.transform.longest_step) * rng.standard_normal(p.value.shape)
    return np.asarray(p.transform.shifted(p.value, shift))


@compiled("search")
def _modes(specifications: Specification, y: Data, keys: Array, *, search: Search) -> Any:
    """For each data set: where each start ended, its gap to the best, and the number of steps."""

    def one(specification: Specification, y: Data, keys: Array) -> tuple[HMM, Array, Array]:
        model, prior = in_one_precision(specification.model), specification.prior or Prior()
        fixed = search.given + ("initial",) * specification.has_fixed_initial
        if model.initial is None:  # a stationary start would slow each M step
            prior = unchecked(Prior, **vars(prior) | {"initial": jnp.ones(())})
        matched, model = match(prior, model.replace(effects=None), y)
        fit = search.run(from_words(keys[0]), model, y, matched.smoothed(), fixed)
        steps = y.lengths.sum() if hasattr(y, "lengths") else jnp.asarray(len(y))
        return fit.start_models, fit.objective - fit.start_objectives, steps

    return each(one, specifications, y, keys)


@compiled("given")
def _random_starts(
    specifications: Specification, y: Data, keys: Array, *, given: tuple[str, ...]
) -> HMM:
    def for_each_chain(model: HMM, y: Data, keys: Array) -> HMM:
        return jax.vmap(lambda words: _random_start(from_words(words), model, y, given))(keys)

    return each(for_each_chain, specifications.model, y, keys)


def _random_start(key: Array, model: HMM, y: Data, given: tuple[str, ...]) -> HMM:
    """A sticky chain with random emissions, which finds the main mode sooner than a prior draw."""
    dtype = model.transition.dtype
    if "transition" not in given and model.states > 1:
        leaving = (1 - _STICKINESS) / (model.states - 1)
        rows = jnp.where(jnp.eye(model.states, dtype=bool), _STICKINESS, leaving)
        model = model.replace(transition=rows.astype(dtype))
    if "emission" in given:
        return model
    first, *others = parameters_of(model.emission)
    if others or not first.transform.is_row:
        # Rates and means have no natural scale, so they come from stretches of the data.
        problem, *_ = pose(model, y, None, held_entries(model))
        return model.replace(emission=varied_start(key, jnp.int32(0), model, problem).emission)
    noise = uniforms(key, first.value.size).reshape(first.value.shape[::-1]).T.astype(dtype)
    weights = jnp.where(first.value > 0, -jnp.log(noise), 0)
    rows = weights / weights.sum(1, keepdims=True)
    return model.replace(emission=with_values(model.emission, [rows]))

"""The generator: each replicate's data, from the scenario's key and the replicate's number."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch, each, stacked
from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import from_words, threefry
from jaxhmm.data.tables.table import matches
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.unrolling import Recipe, Steps, unroll
from jaxhmm.model.simulation import simulate_steps
from jaxhmm.study.truth.damage import Damage
from jaxhmm.study.truth.effects import column_named
from jaxhmm.study.truth.from_prior import draw_model
from jaxhmm.study.truth.layout import Layout
from jaxhmm.study.truth.subjects import Subjects
from jaxhmm.study.truth.truth import Truth

# Streams that no chain reaches: of missing values, outliers, known states, and the layout.
_STREAMS = np.array([0, *range(2**31, 2**31 + 4)], np.uint32)


class Simulated(NamedTuple):
    """One replicate, or a batch with the replicate in front.

    Attributes:
        states: [step] true states.
        y: [step, ...] outcomes, with NaN where they are missing.
        covariates: [step] values by name.
        intervals: [step] times since the step before, or None.
        known: [step] states where they are known and -1 elsewhere, or None.
        model: The truth, with any subjects' offsets.
    """

    states: Any
    y: Any
    covariates: dict[str, Any]
    intervals: Any
    known: Any
    model: HMM


@compiled()
def words_for(words: Any, numbers: Any, streams: Any) -> Array:
    """[replicate, stream, 2] words of keys, from those of a scenario's key."""
    streams = jnp.asarray(streams, jnp.uint32)
    return jnp.stack(threefry(from_words(words), numbers[:, None], streams), -1)


def simulate_replicates(truth: Truth, words: np.ndarray, numbers: np.ndarray) -> Simulated:
    """A NumPy batch, in the precision that JAX is set to."""
    models = as_batch(truth.model)
    if truth.prior is not None:
        generators = [np.random.default_rng([*words, number]) for number in numbers]
        models = stacked(draw_model(rng, truth.prior, truth.model) for rng in generators)
    parts = (truth.layout, truth.subjects, truth.damage)
    found: Simulated = jax.device_get(_batch(words, numbers, models, parts, recipe=_recipe(truth)))
    return found._replace(model=models) if truth.prior is not None else found


def _recipe(truth: Truth) -> Recipe:
    columns = truth.columns
    names = tuple(dict.fromkeys(name for x in columns.designs for name, _ in x.variables))
    outcomes = [name for outcome in columns.outcomes for name in outcome.columns]
    places = tuple(next(iter(matches(name, outcomes)), None) for name in names)
    return Recipe(columns.designs, names, places)


@compiled("recipe")
def _batch(
    words: Array,
    numbers: Array,
    models: HMM,
    parts: tuple[Layout, Subjects | None, Damage],
    *,
    recipe: Recipe,
) -> Simulated:
    layout, subjects, damage = parts

    def one(keys: Array, model: HMM) -> Simulated:
        key, *damage_keys, layout_key = keys
        if subjects is not None:
            key, model = subjects.draw(key, model, layout.subjects)
        covariates, intervals = layout.draw(layout_key)
        states, y = _drawn(
            key, model, recipe, layout, layout.with_time(covariates, intervals), intervals
        )
        y, known = damage.applied(damage_keys, states, y)
        return Simulated(states, y, covariates, intervals, known, model)

    return each(one, from_words(words_for(words, numbers, _STREAMS)), models)


def _drawn(
    key: Array, model: HMM, recipe: Recipe, layout: Layout, given: dict[str, Any], intervals: Any
) -> tuple[Array, Array]:
    """The states and the outcomes, from the `given` covariates by name."""
    if not model.columns_needed:
        return simulate_steps(key, model, layout.lengths, layout.steps)
    position = layout.position
    further = [x for x in (intervals, layout.by_step(layout.subject_of_sequence)) if x is not None]
    if recipe.has_feedback:
        variables = [
            column_named(name, given) if outcome is None else jnp.full(layout.steps, jnp.nan)
            for name, outcome in zip(recipe.variables, recipe.outcomes, strict=True)
        ]
        never = jnp.zeros(layout.steps, bool)
        steps = Steps(
            jnp.column_stack(variables), jnp.column_stack(further), position == 0, None, never
        )
        return unroll(key, model, recipe, steps)[:2]

    def get(name: str, lag: int) -> Array:
        return jnp.where(position >= lag, jnp.roll(column_named(name, given), lag), jnp.nan)

    # A term that is missing is at the reference point.
    columns = [jnp.nan_to_num(x.matrix(get, jnp, layout.steps)) for x in recipe.designs]
    covariates = jnp.column_stack([*columns, *further])
    return simulate_steps(key, model, layout.lengths, layout.steps, None, covariates)

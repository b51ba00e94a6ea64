"""Checking a user's data against a model, and turning the two into a trellis."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import as_batch
from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.hoisting import Hoisted
from jaxhmm._jax.numerics import sum_in_blocks
from jaxhmm._jax.screening import all_pass
from jaxhmm.data.sequences import Sequences, as_numbers, real_length
from jaxhmm.errors import InputError
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.scoring import Weighted
from jaxhmm.model.families.supplied import Supplied
from jaxhmm.model.hmm import HMM, check_model
from jaxhmm.model.own_columns import WithOwnColumns
from jaxhmm.model.parameters import first_where
from jaxhmm.model.predictors.autoregression import for_each_history
from jaxhmm.model.predictors.by_step import (
    chain_by_step,
    for_each_step,
    moves_by_step,
    stepwise_moves,
)
from jaxhmm.model.transitions.chain import is_state
from jaxhmm.recursions.on_demand import MovesOnDemand
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.trellis import Trellis

Data = Any  # an array for one complete sequence, or Sequences


def values_of(y: Data) -> Any:
    return y.values if isinstance(y, Sequences) else y


def sequence_count(y: Data) -> int:
    return len(y) if isinstance(y, Sequences) else 1


def locate(y: Data, step: int) -> str:
    return y.locate(step) if isinstance(y, Sequences) else f"step {step}"


def checked_data(model: HMM, y: Data) -> Data:
    """Check a model and its data. Shapes are always checked, and values if they are concrete."""
    check_model(model)
    if not isinstance(y, Sequences):
        y = as_numbers("y", y)
    check_observations(model.emission, y)
    check_covariates(model, getattr(y, "covariates", None), getattr(y, "intervals", None))
    model.chain.check_length(len(values_of(y)))
    if isinstance(y, Sequences) and y.states is not None and is_concrete(y.states):
        _check_known_states(y, model.states)
    return jax.tree.map(_widened, y)


def check_covariates(model: HMM, covariates: Any, intervals: Any = None) -> None:
    """A model without effects ignores covariates, so that it can be fitted to the same data."""
    found = 0 if covariates is None else covariates.shape[-1]
    made = model.own_columns(found, intervals) if isinstance(model, WithOwnColumns) else 0
    needed = model.columns_needed - made or found
    if found < needed or (found > needed and not model.terms):
        raise InputError(
            f"the model has effects of {needed} covariates, but was given "
            f"{found}. Data take them as Sequences([y], covariates=[x])"
        )


def check_observations(emission: Emission, y: Data) -> None:
    values = values_of(y)
    if values.ndim == 0 or values.shape[1:] != emission.event_shape:
        wanted = ", ".join(["time", *map(str, emission.event_shape)])
        raise InputError(
            f"y has shape {values.shape}, but the model needs [{wanted}]. Use Independent for "
            "several outcomes, and Sequences or jax.vmap for several sequences"
        )
    if len(values) == 0:
        raise InputError("y is empty")
    if is_concrete(y):
        _check_values(emission, y)


def _widened(x: Any) -> Any:
    """Small types wrap around in comparisons, and JAX would wrap integers beyond 32 bits."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.max() >= 2**31:
        return x.astype(float)
    if x.dtype.itemsize < 4:
        return x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)
    return x


def _check_values(emission: Emission, y: Data) -> None:
    values = np.asarray(values_of(y))
    present = ~np.isnan(values)

    def refuse(mask: Any, complaint: str) -> None:
        if np.any(mask):
            step, *column = first_where(mask)
            where = locate(y, int(step)) + (f", column {column[0]}" if column else "")
            complaint = complaint.format(emission.support(int(column[0]) if column else 0))
            raise InputError(f"y is {values[(step, *column)]} at {where}, {complaint}")

    if not isinstance(y, Sequences):
        refuse(~present, "but an array must be complete. For missing values, pass Sequences([y])")
    with np.errstate(invalid="ignore"):
        supported = emission.accepts(values)
    if is_concrete(supported):
        refuse(present & ~np.asarray(supported), "but must be {}")
    refuse(emission.partly_missing(present), "but an outcome must be missing whole or not at all")


def _check_known_states(y: Sequences, states: int) -> None:
    known = np.asarray(y.states)
    if (wrong := ~is_state(known, states) & (known != -1)).any():
        step = int(np.argmax(wrong))
        raise InputError(
            f"the known state at {y.locate(step)} is {known[step]:g}, but must be from 0 to "
            f"{states - 1}, or -1 for unknown"
        )


def restarts(lengths: Array, steps: int) -> Array:
    return jnp.zeros(steps, bool).at[jnp.cumsum(lengths) - lengths].set(True)


class Observations(NamedTuple):
    """Data as the kernels take them. Every array but `length` has time as its first axis."""

    # A missing entry holds a harmless stand-in. An invalid one may stay, so look-ups must clamp.
    values: Array
    present: Array | None
    known: Array | None
    restart: Array | None
    covariates: Array | None = None
    length: Array | None = None  # the steps from here on are padding

    @property
    def real_steps(self) -> Array | int:
        return len(self.values) if self.length is None else self.length

    def is_coded(self, emission: Emission) -> bool:
        return self.known is None and emission.is_conjugate and emission.table() is not None

    def codes(self, emission: Emission) -> Array | None:
        """Each step's row of `table`, or None if the evidence is dense."""
        table = emission.table()
        if table is None or not self.is_coded(emission):
            return None
        codes = self.values.astype(jnp.int32)
        return codes if self.present is None else jnp.where(self.present, codes, len(table))

    def table(self, emission: Emission) -> Array:
        """[code, state] likelihoods, with a last row of ones for a missing value."""
        table = emission.table()
        assert table is not None
        return table if self.present is None else jnp.vstack([table, jnp.ones_like(table[0])])

    def log_evidence(self, emission: Emission) -> Array:
        if self.present is None:
            evidence = emission.log_density(self.values)
        else:
            evidence = emission.present_log_density(self.values, self.present)
        if self.known is None:
            return evidence
        known = self.known[:, None]
        return jnp.where((known < 0) | (known == jnp.arange(emission.states)), evidence, -jnp.inf)

    def statistics(self, emission: Emission, weights: Array) -> Any:
        """From [time, state] weights."""
        return sum_in_blocks(functools.partial(_statistics, emission), self.by_step, weights)

    @property
    def by_step(self) -> "Observations":
        """All that a family's densities and statistics read."""
        return Observations(self.values, self.present, self.known, None)

    def stepwise_densities(self, emission: Emission) -> Stepwise | None:
        """`log_evidence`, if the kernels can work it out for themselves."""
        return self._stepwise(lambda x, data: data.log_evidence(x), emission)

    def stepwise_statistics(self, emission: Emission) -> Stepwise | None:
        """The same for `statistics`."""
        dtype = jnp.result_type(*jax.tree.leaves(emission))
        weights: Any = jax.ShapeDtypeStruct((1, emission.states), dtype)
        return self._stepwise(_statistics, emission, weights)

    def _stepwise(self, function: Any, emission: Emission, *weights: Any) -> Stepwise | None:
        hoisted = Hoisted.of(function, emission, self.by_step, *weights)
        if hoisted is None or not hoisted.keeps_columns_apart:
            return None
        return Stepwise.of(hoisted, emission, self.by_step)

    def weighted(self, emission: Emission, weights: Array) -> list[Weighted]:
        """Each outcome's data with [time, state] weights, for an update that has no statistics."""
        present = jnp.ones(self.values.shape, bool) if self.present is None else self.present
        return emission.weighted(self.values, present, weights)

    def table_statistics(self, emission: Emission, counts: Array) -> Any:
        """From [code, state] counts."""
        return emission.table_statistics(counts if self.present is None else counts[:-1])


def _statistics(emission: Emission, data: Observations, weights: Array) -> Any:
    if data.present is None:
        return emission.statistics(data.values, weights)
    return emission.present_statistics(data.values, data.present, weights)


def observe(model: HMM, y: Data) -> tuple[Observations, Array]:
    """The data for the kernels, and whether they and the model are valid."""
    data, valid = observe_like(model, y)
    return data, valid & model.chain.is_defined()


def observe_like(model: HMM, y: Data) -> tuple[Observations, Array]:
    """The data, and whether they are valid. Only the model's shapes matter, not its values."""
    data, valid = _as_given(model, y)
    if isinstance(model, WithOwnColumns):
        data = model.with_own_columns(data, getattr(y, "intervals", None))
    if data.covariates is not None:
        valid &= jnp.isfinite(data.covariates).all()
    return data, valid


def _as_given(model: HMM, y: Data) -> tuple[Observations, Array]:
    emission = model.emission
    values = jnp.asarray(values_of(y))
    if jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(model.transition.dtype)
    if not isinstance(y, Sequences):
        return Observations(values, None, None, None), all_pass(emission.accepts, values)

    usable = emission.accepts(values)
    present = ~jnp.isnan(values)
    valid = ((usable | ~present) & ~emission.partly_missing(present)).all()
    # A value that occurs in the data is harmless to any family, and to its derivatives.
    seen = jnp.take_along_axis(values, usable.argmax(0, keepdims=True), 0)
    values = jnp.where(usable, values, jnp.where(usable.any(0), seen, 1))
    known = None
    if y.states is not None:
        valid &= (is_state(y.states, model.states) | (y.states == -1)).all()
        known = y.states.astype(jnp.int32)
    restart = restarts(y.lengths, len(values)) if len(y) > 1 else None
    has_gaps = jnp.issubdtype(values.dtype, jnp.floating)
    has_covariates = model.columns_needed and y.covariates is not None
    covariates = jnp.asarray(y.covariates) if has_covariates else None
    gaps = present if has_gaps else None
    return Observations(values, gaps, known, restart, covariates, real_length(y)), valid


def chain_of(model: HMM, covariates: Array | None) -> tuple[Array, Array]:
    """The initial distribution and the transition matrix, or one for each of [..., covariate]."""
    first, moves = model.chain.over_copies()
    if not model.columns_needed or covariates is None:
        return first, moves
    by_step = moves_by_step(model, covariates.reshape(-1, covariates.shape[-1]))
    return first, by_step.reshape(*covariates.shape[:-1], *moves.shape)


def evidence_of(model: HMM, data: Observations) -> Array:
    """[time, state] log-likelihoods, under each step's own parameters."""
    if data.covariates is None or not model.terms_on("emission"):
        return data.log_evidence(model.emission)

    def at_one_step(emission: Emission, step: Observations) -> Array:
        return as_batch(step).log_evidence(emission)[0]

    return jnp.asarray(for_each_step(at_one_step, model, data.covariates, data.by_step))


def _evidence_and_codes(model: HMM, data: Observations, dense: bool) -> tuple[Array, Array | None]:
    codes = None if dense or model.terms_on("emission") else data.codes(model.emission)
    if codes is None:
        evidence = for_each_history(lambda x: evidence_of(x, data), model, data.covariates)
    else:
        evidence = data.table(model.emission)[..., None]
    return model.chain.tied.from_histories(evidence).astype(model.transition.dtype), codes


def _chain(model: HMM, data: Observations) -> tuple[Array, Array, Array | None]:
    if data.covariates is None:
        return *model.chain.over_copies(), data.restart
    return chain_by_step(model, data.covariates, data.restart)


def trellis_of(model: HMM, data: Observations, dense: bool = False) -> Trellis:
    """Over the copies of the states, if the model has any. `dense` evidence has no codes."""
    first, moves, restart = _chain(model, data)
    return Trellis(first, moves, *_evidence_and_codes(model, data, dense), restart, data.length)


def tuned_trellis_of(model: HMM, data: Observations, dense: bool = False) -> Trellis:
    """The same, with `Stepwise` functions in place of its arrays by step where that can be."""
    moves: Any = None if data.covariates is None else stepwise_moves(model, data.covariates)
    if moves is None:
        first, moves, restart = _chain(model, data)
    else:
        first, restart = model.chain.over_copies()[0], data.restart
    is_plain = model.chain.tied.trivial and not model.terms_on("emission")
    is_coded = not dense and data.is_coded(model.emission)
    is_given = isinstance(model.emission, Supplied)
    densities: Any = None
    if is_plain and not (is_coded or is_given or isinstance(moves, MovesOnDemand)):
        densities = data.stepwise_densities(model.emission)
    if densities is None:
        return Trellis(first, moves, *_evidence_and_codes(model, data, dense), restart, data.length)
    return Trellis(first, moves, densities, None, restart, data.length)

"""What happens to outcomes once they are drawn: outliers and missing values. Also known states."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.generators import subkeys, uniforms
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.errors import InputError, listed
from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.study.settings import OutlierKeys, Settings


class Outliers(eqx.Module):
    """At a share of the steps, an outcome gains a uniform amount.

    Attributes:
        share: Of the steps, for each outcome apart.
        ends: The least and the most that is added.
        is_hit: [column] mask.
        is_count: [column]: whether the amount is rounded.
    """

    share: Any
    ends: Any
    is_hit: Any
    is_count: Any

    @classmethod
    def of(cls, keys: OutlierKeys, outcomes: Sequence[Outcome]) -> "Outliers":
        amounts = [x.name for x in outcomes if x.kind.reads is Reads.NUMBER and not x.is_angle]
        if not amounts:
            raise InputError("outliers add to a number, but the truth has no such outcome")
        if keys.outcome is None and len(amounts) > 1:
            raise InputError(f"outliers.outcome must name one of {listed(amounts)}")
        if (name := keys.outcome or amounts[0]) not in amounts:
            raise InputError(f"outliers.outcome is {name}, but must be one of {listed(amounts)}")
        owners = [x for x in outcomes for _ in x.columns]
        return cls(
            share=np.float32(keys.share),
            ends=np.broadcast_to(keys.add, 2).astype(float),
            is_hit=np.array([x.name == name for x in owners]),
            is_count=np.array([x.kind.is_discrete for x in owners]),
        )

    def added(self, key: Array, y: Array) -> Array:
        chance, size = (uniforms(x, len(y))[:, None] for x in subkeys(key, 2))
        amount = self.ends[0] + size * (self.ends[1] - self.ends[0])
        amount = jnp.where(self.is_count, jnp.round(amount), amount)
        return y + jnp.where(self.is_hit & (chance < self.share), amount, 0).reshape(y.shape)


class Damage(eqx.Module):
    """Each is None if it does not apply.

    Attributes:
        outliers: They come first, so that one may also be missing.
        missing: [state]: the chance that an outcome is missing at a step.
        gaps: [step, column]: true where it is missing in every replicate.
        known: The chance that a step's state is known: one number, or [step].
        owners: For each column, the place of its outcome.
    """

    outliers: Outliers | None
    missing: Any
    gaps: Any
    known: Any
    owners: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        settings: Settings,
        outcomes: Sequence[Outcome],
        model: HMM,
        gaps: Any = None,
        known: Any = None,
    ) -> "Damage":
        """The design's `missing` and `known` replace the `gaps` and `known` of a fit's data."""
        states = model.states
        widths = [math.prod(x.event_shape) for x in outcomes_of(model.emission)]
        if np.shape(settings.missing) not in ((), (states,)):
            raise InputError(f"missing must be a number, or one for each of {states} states")
        missing = np.broadcast_to(settings.missing, states).astype(np.float32)
        if missing.min() == 1:
            raise InputError("missing is 1 in every state, which leaves no data")
        if "known" in settings.model_fields_set:
            known = np.float32(settings.known) if settings.known else None
        return cls(
            outliers=Outliers.of(settings.outliers, outcomes) if settings.outliers else None,
            missing=missing if missing.any() else None,
            gaps=None if "missing" in settings.model_fields_set else gaps,
            known=known,
            owners=tuple(i for i, width in enumerate(widths) for _ in range(width)),
        )

    @property
    def hides(self) -> bool:
        return self.missing is not None or self.gaps is not None

    def applied(self, keys: Sequence[Array], states: Array, y: Array) -> tuple[Array, Any]:
        """The outcomes as they are seen, and the known states, from three keys."""
        missing_key, outlier_key, known_key = keys
        if self.outliers is not None:
            y = self.outliers.added(outlier_key, y)
        if self.missing is not None:
            chances = uniforms(missing_key, len(y) * (self.owners[-1] + 1)).reshape(len(y), -1)
            is_hidden = chances[:, np.array(self.owners)] < self.missing[states, None]
            y = jnp.where(is_hidden.reshape(y.shape), jnp.nan, y)
        if self.gaps is not None:
            y = jnp.where(self.gaps.reshape(y.shape), jnp.nan, y)
        if self.known is None:
            return y, None
        return y, jnp.where(uniforms(known_key, len(y)) < self.known, states, -1)

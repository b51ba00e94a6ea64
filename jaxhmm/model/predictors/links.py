"""The scale on which subjects differ: logits against the first entry, logs, or plain numbers."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxhmm.model.conjugate import to_simplex
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Constraint, Parameter, parameters_of, with_values


def varying(model: HMM) -> list[Parameter]:
    """The parameters that differ between subjects. They are the model's first arrays."""
    return [p for p in parameters_of(model) if p.name.startswith(("transition", "emission"))]


def to_link(value: Array, constraint: Constraint) -> Array:
    """[..., row, coordinate]. Each state's probabilities are a row.

    The states' rates, means or sds together are one, so that a subject can be high in all of them.
    """
    if constraint is Constraint.SIMPLEX:
        return jnp.log(value[..., 1:]) - jnp.log(value[..., :1])
    return (value if constraint is Constraint.REAL else jnp.log(value))[..., None, :]


def from_link(x: Array, constraint: Constraint) -> Array:
    if constraint is Constraint.SIMPLEX:
        logits = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(1, 0)])
        return to_simplex(logits, jnp.array(True))
    return x[..., 0, :] if constraint is Constraint.REAL else jnp.exp(x[..., 0, :])


def links_of(model: HMM) -> list[Array]:
    return [to_link(p.value, p.constraint) for p in varying(model)]


def with_links(model: HMM, links: list[Any]) -> HMM:
    """A given initial distribution is the same for every subject, and for the group."""
    values = [from_link(x, p.constraint) for x, p in zip(links, varying(model), strict=True)]
    if model.initial is not None:
        values.append(jnp.broadcast_to(model.initial, values[0].shape[:-1]))
    return with_values(model, values)

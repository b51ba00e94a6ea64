"""The steps after the data end."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.emissions.family import Emission
from jaxhmm.inference.exact import last_filters, poisoned
from jaxhmm.model import HMM, as_hmm, in_one_precision
from jaxhmm.numerics import log_sum_exp, safe_log
from jaxhmm.observations import Data, check_observations
from jaxhmm.parameters import whole_number
from jaxhmm.sequences import as_numbers
from jaxhmm.transitions.chain import MarkovChain


class Forecast(eqx.Module):
    """`states[step, state]` is the distribution of the state `step + 1` steps after the end.

    For `Sequences`, every result has one more axis in front, for the sequence.
    """

    states: Array
    emission: Emission

    @property
    def observations(self) -> Any:
        """[step, ...]: each symbol's probability for `Categorical`, and otherwise the mean.

        `Independent` gives a tuple with one such array for each outcome.
        """
        mix = functools.partial(jnp.tensordot, self.states, axes=1, precision="highest")
        return jax.tree.map(mix, self.emission.expectation())

    def log_density(self, values: Any) -> Array:
        """[step, value]: the log probability, or density, of each of `values` at each step."""
        values = as_numbers("values", values)
        check_observations(self.emission, values)
        by_state = self.emission.log_density(jnp.asarray(values))
        mixed = log_sum_exp(safe_log(self.states)[..., None, :] + by_state)
        return poisoned(self.emission.accepts(jnp.asarray(values)).all(), mixed)


def forecast(model: HMM | MarkovChain, y: Data, steps: int) -> Forecast:
    """The states and observations of the next `steps` steps, given `y`."""
    model, steps = as_hmm(model), whole_number("steps", steps, 1)
    return Forecast(states_ahead(model, last_filters(model, y), steps), model.emission)


@functools.partial(jax.jit, static_argnums=2)
def states_ahead(model: HMM, last: Array, steps: int) -> Array:
    copies = model.chain.tied
    moves = copies.expand(in_one_precision(model).transition)

    def step(now: Array, _: None) -> tuple[Array, Array]:
        following = jnp.matmul(now, moves, precision="highest")
        following /= following.sum(-1, keepdims=True)
        return following, following

    return copies.merge(jnp.moveaxis(lax.scan(step, last, length=steps)[1], 0, -2))

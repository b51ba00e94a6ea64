"""Drawing and counting paths again and again on the same data, as a Gibbs sampler does."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxhmm.recursions import kernels
from jaxhmm.recursions.arithmetic import can_scale
from jaxhmm.recursions.counting import PathCounter
from jaxhmm.recursions.layout import Layout, Steps
from jaxhmm.recursions.stepwise import InLanes
from jaxhmm.recursions.trellis import Counts
from jaxhmm.recursions.underflow import Job

_Drawn = tuple[Array, Array]


class PathSampler:
    """Holds a tile's data in lanes, so that a sweep moves only parameters and counts."""

    def __init__(self, layout: Layout, steps: Steps, states: int, alphabet: int) -> None:
        self.layout = layout
        self.steps = steps
        self.count = PathCounter(layout, steps, states, alphabet)

    def __call__(
        self,
        keys: Array,
        initial: Array,
        transition: Array,
        evidence: Array | InLanes,
        log_space: bool | None,
    ) -> tuple[Array, Counts, Array]:
        """The path as `Packing.path` takes it, its counts, and which members' data are possible.

        `evidence` is in lanes already. The other arguments have the members first.
        If `log_space` is None, the members that need it get it. If it is False, they are reported
        as not possible.
        """
        layout = self.layout
        parameters = (layout.spread(initial), layout.spread_moves(transition), evidence)
        job = Job(
            functools.partial(kernels.path_in_lanes, keys=keys), layout, self.steps, parameters
        )

        def choose(scalable: Array, fast: _Drawn, safe: _Drawn) -> _Drawn:
            words = jnp.where(layout.spread(scalable), fast[0], safe[0])
            return words, jnp.where(scalable, fast[1], safe[1])

        scalable = can_scale(initial, transition)
        if log_space is None:
            words, possible = job.run(scalable, choose)
        else:
            words, possible = job.safe() if log_space else job.fast()
            possible &= scalable | log_space
        return words, self.count(words), possible

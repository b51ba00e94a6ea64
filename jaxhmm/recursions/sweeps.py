"""Drawing and counting paths again and again on the same data, as a Gibbs sampler does."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.recursions import kernels
from jaxhmm.recursions.arithmetic import SCALED, Arithmetic, can_scale
from jaxhmm.recursions.counting import PathCounter
from jaxhmm.recursions.lanes import Lanes
from jaxhmm.recursions.layout import Layout, Steps
from jaxhmm.recursions.packing import PackedPath
from jaxhmm.recursions.trellis import Counts

_Drawn = tuple[PackedPath, Array]


class PathSampler:
    """Holds a tile's data in lanes, so that a sweep moves only parameters and counts."""

    def __init__(self, layout: Layout, steps: Steps, states: int, alphabet: int) -> None:
        self.layout, self.steps = layout, steps
        self.count = PathCounter(layout, steps, states, alphabet)

    def __call__(
        self,
        keys: Array,
        initial: Array,
        transition: Array,
        evidence: Array,
        arithmetic: Arithmetic | None,
    ) -> tuple[Array, Counts, Array]:
        """The [step, lane] path, its counts, and which members' data are possible.

        `evidence` is in lanes already. The other arguments have the members first.
        With no `arithmetic`, each member gets the one that it needs. With the scaled one, a member
        that needs log space is reported as not possible.
        """
        layout = self.layout
        parameters = (layout.spread(initial), layout.spread_moves(transition), evidence)

        def run(arithmetic: Arithmetic) -> _Drawn:
            lanes = Lanes.build(arithmetic, layout, self.steps, parameters)
            return kernels.path_in_lanes(lanes, keys)

        def choose(scalable: Array, fast: _Drawn, safe: _Drawn) -> _Drawn:
            by_lane = layout.spread(scalable)
            path = jax.tree.map(lambda x, y: jnp.where(by_lane, x, y), fast[0], safe[0])
            return path, jnp.where(scalable, fast[1], safe[1])

        scalable = can_scale(initial, transition)
        if arithmetic is None:
            path, possible = kernels.safely(run, scalable, choose)
        else:
            path, possible = run(arithmetic)
            possible &= scalable | (arithmetic is not SCALED)
        return self.count.packing.unpack(path.at), self.count(path), possible

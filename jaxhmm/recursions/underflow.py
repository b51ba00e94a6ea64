"""Running a kernel the fast way where underflow does no harm, and in log space elsewhere."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import select
from jaxhmm._jax.compiling import surely_scalable
from jaxhmm._jax.simd.calling import in_vectors
from jaxhmm._jax.simd.registers import MOST_NUMBERS
from jaxhmm.recursions.arithmetic import SCALED, BestPath, Logarithmic
from jaxhmm.recursions.bounds import loses_nothing
from jaxhmm.recursions.lanes import Lanes
from jaxhmm.recursions.layout import Layout, Steps


class Logs(NamedTuple):
    """How a kernel marks a result that must be right even for a state that is far behind.

    A caller may go on from it with later data, on which no bound was checked.
    """

    values: Array


@dataclass(frozen=True)
class Job:
    """A kernel and the tile that it is to run on.

    `parameters` are the initial distribution, the transition matrix and the evidence, in lanes.
    `best_path` asks for the maximum in place of the sum.
    """

    kernel: Callable[[Lanes], Any]
    layout: Layout
    steps: Steps
    parameters: tuple[Array, Array, Any]
    best_path: bool = False

    def fast(self) -> Any:
        """Right for the members that `can_scale`, and for those that lose nothing to underflow."""
        arithmetic = BestPath() if self.best_path else SCALED
        return self.kernel(Lanes.build(arithmetic, self.layout, self.steps, self.parameters))

    def safe(self) -> Any:
        """Right for every member.

        A state can fall millions of nats behind and still win in the end. In float32 its odds
        would be rounded away by then, so the logs are float64 whatever JAX's setting.
        """
        dtype = self.parameters[1].dtype
        arithmetic = (BestPath if self.best_path else Logarithmic)(single=dtype == jnp.float32)

        def narrowed(x: Array) -> Array:
            return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x

        with jax.enable_x64(True):
            initial, transition, evidence = self.parameters
            if self.steps.codes is not None:  # any other is widened a step at a time
                evidence = evidence.astype(jnp.float64)
            wide = (initial.astype(jnp.float64), transition.astype(jnp.float64), evidence)
            result = self.kernel(Lanes.build(arithmetic, self.layout, self.steps, wide))
            return jax.tree.map(narrowed, result)

    def _scalable_on_its_data(self, scalable: Array) -> Array:
        """[member]: those that are `scalable` on any data, and those that lose nothing on theirs.

        The bound does not cover a GPU, which multiplies the chunks' matrices in another order.
        """
        strategy = self.layout.strategy
        if self.best_path or not strategy.for_cpu:
            return scalable
        scalable = jnp.broadcast_to(scalable, strategy.width)

        def bounded() -> Array:
            lanes = Lanes.build(SCALED, self.layout, self.steps, self.parameters)
            return scalable | loses_nothing(lanes)

        return jnp.asarray(lax.cond(scalable.all(), lambda: scalable, bounded))

    def run(self, scalable: Array, choose: Callable[[Array, Any, Any], Any] = select) -> Any:
        """The fast result for the members for which it is right, and the safe one for the rest.

        The choice is by member, so that no result depends on its neighbours in the tile.

        Args:
            scalable: [member], from `can_scale`.
            choose: Merges the two results, given [member] whether the fast one is right.
        """
        fast = jax.jit(lambda: self.fast())
        shapes = fast.eval_shape()
        gives_logs = isinstance(shapes, Logs)
        is_log_space_already = self.best_path and self.parameters[1].dtype == jnp.float64

        def by_member() -> Any:
            if surely_scalable.value or is_log_space_already:
                return fast()
            is_right = scalable if gives_logs else self._scalable_on_its_data(scalable)

            def nothing() -> Any:
                return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

            result = lax.cond(is_right.any(), fast, nothing)
            return lax.cond(
                is_right.all(), lambda x: x, lambda x: choose(is_right, x, self.safe()), result
            )

        is_one_kernel = self._fits_in_registers(shapes)
        result = in_vectors(by_member, self.layout.lanes) if is_one_kernel else by_member()
        return result.values if gives_logs else result

    def _fits_in_registers(self, results: Any) -> bool:
        """Then XLA has next to nothing to schedule, which is most of the time of a short job."""
        strategy = self.layout.strategy
        most = MOST_NUMBERS if strategy.width == 1 else strategy.width
        is_small = all(x.size <= most for x in jax.tree.leaves(results))
        has_one_matrix = self.parameters[1].ndim == 3
        return is_small and has_one_matrix and strategy.for_cpu and strategy.chunks == 1

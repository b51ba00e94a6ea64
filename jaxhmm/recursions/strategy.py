"""The one place that chooses how a batch is laid out, from the platform and the shapes."""

from dataclasses import dataclass

import jax

from jaxhmm._jax.compiling import on_cpu

WORD = 32  # steps that fit one word of a bit plane; a chunk is a whole number of words

_CPU_LANES = 64
_CPU_VECTOR = 16
_CPU_TILE_VALUES = 2**26
_CPU_CHUNKED_VALUES = 2**21
_GPU_LANES = 2**18
_GPU_UNROLL = 8


@dataclass(frozen=True)
class Strategy:
    """A tile runs `width` members side by side, each cut into `chunks` along time.

    `unroll` is the number of steps in one turn of a loop. It is 1 on a CPU, where the whole
    loop becomes one function, and 8 on a GPU, where each turn launches kernels.
    `unrolled.origins` takes twice as many.
    """

    width: int
    chunks: int = 1
    unroll: int = 1

    @property
    def for_cpu(self) -> bool:
        return self.unroll == 1


def choose(size: int, steps: int, states: int) -> Strategy:
    """The strategy for a batch of `size` trellises on JAX's default platform."""
    if on_cpu():
        return _for_cpu(size, steps, states)
    return for_gpu(size, steps, states, device_bytes())


def for_sums(size: int, steps: int, columns: int) -> Strategy:
    """For work that carries nothing from step to step, and so loses nothing by chunks."""
    if not on_cpu():
        return choose(size, steps, columns)
    width = _widest(size, steps, columns)
    return Strategy(width, min(_CPU_LANES // width, _power_of_two_below(max(steps // WORD, 1))))


def device_bytes() -> int:
    """The memory that one batch may use on an accelerator. Two may be in flight."""
    limits = [
        (device.memory_stats() or {}).get("bytes_limit", 2**33) for device in jax.local_devices()
    ]
    return int(min(limits)) // 4


def for_gpu(size: int, steps: int, states: int, memory: int) -> Strategy:
    """Cut time into chunks until the lanes fill the device. More states need fewer lanes."""
    tiles = -(-size // max(memory // bytes_for(steps, states), 1))
    width = -(-size // tiles)
    lanes = _GPU_LANES * 16 // max(states, 4) ** 2
    most = min(lanes // width, steps // WORD)
    return Strategy(width, -(-steps // (WORD * -(-steps // (WORD * max(most, 1))))), _GPU_UNROLL)


def bytes_for(steps: int, states: int) -> int:
    """An upper bound for one member: its evidence, filters and results, and their copies."""
    return steps * (states + 1) * 32


def _widest(size: int, steps: int, states: int) -> int:
    """A power of two that holds the batch, unless memory or the cache is too small for that."""
    fitting = _power_of_two_below(max(_CPU_TILE_VALUES // (steps * states), 1))
    return min(_power_of_two_below(2 * size - 1), fitting, _CPU_LANES)


def _for_cpu(size: int, steps: int, states: int) -> Strategy:
    width = _widest(size, steps, states)
    if states > 8:  # or the lanes' transition matrices would not fit the first cache
        width = min(width, _CPU_VECTOR)
    if states > 16:
        return Strategy(1)
    if width * (states + 2) <= 48 and steps >= 1024 and states <= 8:
        # Long sequences fill the lanes with fewer members, and so with less memory.
        width = min(width, _power_of_two_below(max(_CPU_CHUNKED_VALUES // (steps * states), 1)))
        return Strategy(width, min(_CPU_LANES // width, _power_of_two_below(steps // WORD)))
    return Strategy(1 if width == 1 else max(width, _widest(_CPU_VECTOR, steps, states)))


def _power_of_two_below(n: int) -> int:
    return 1 << (n.bit_length() - 1)

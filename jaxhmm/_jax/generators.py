"""Random numbers for the inner loops, where `jax.random` would cost more than the sampling."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import as_one_function, on_cpu
from jaxhmm.errors import InputError

# [4, lane]. With four separate arrays, a loop has so many operations that JAX 0.12 spreads each
# turn over threads, and runs ten times slower.
Stream = Array

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _rotate(x: Array, bits: Array | int) -> Array:
    return (x << bits) | (x >> (32 - bits))


def typed_key(key: Array) -> Array:
    """A key from `jax.random.key`, given one from there or from `jax.random.PRNGKey`."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.ndim:
        key = jax.random.wrap_key_data(key)
    if not isinstance(key, Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        raise InputError(f"key is {key!r:.40}, but must be one from jax.random.key(seed)")
    if key.ndim:
        raise InputError(f"key has shape {key.shape}. Use jax.vmap for several keys")
    return key


def key_words(key: Array) -> Array:
    """The two words of a user's key that seed a sampler."""
    return jax.random.key_data(typed_key(key))[:2]


def from_words(words: Any) -> Array:
    """Keys from their [..., 2] words. Unlike keys, words can be made and kept on the host."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def words_from(seed: int, *shape: int) -> np.ndarray:
    """The [*shape, 2] words of independent keys, made on the host."""
    return np.random.SeedSequence(seed).generate_state(2 * math.prod(shape)).reshape(*shape, 2)


@jax.jit
def threefry(key: Array, high: Array | int, low: Array | int) -> tuple[Array, Array]:
    """Two random words for the counter (high, low): Threefry-2x32-20 (Salmon et al. 2011)."""
    words = jax.random.key_data(key)
    # On a CPU, XLA would compile unrolled rounds again into every operation that reads them.
    return threefry_rounds(words[..., 0], words[..., 1], high, low, unroll=not on_cpu())


def threefry_rounds(
    first: Array, second: Array, high: Array | int, low: Array | int, unroll: bool = True
) -> tuple[Array, Array]:
    """The same from the key's two words, for use inside a kernel."""
    schedule = jnp.stack([first, second, first ^ second ^ jnp.uint32(0x1BD11BDA)] * 3)

    def four_rounds(group: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = state
        for odd, even in zip(*_ROTATIONS, strict=True):
            x = x + y
            y = _rotate(y, jnp.where(group & 1, jnp.uint32(odd), jnp.uint32(even))) ^ x
        keys = lax.dynamic_slice_in_dim(schedule, group, 2, allow_negative_indices=False)
        return x + keys[0], y + keys[1] + jnp.uint32(group)

    x, y = jnp.broadcast_arrays(jnp.uint32(high) + first, jnp.uint32(low) + second)
    if not unroll:
        return as_one_function(lambda: lax.fori_loop(1, 6, four_rounds, (x, y)))
    for group in range(1, 6):
        x, y = four_rounds(group, (x, y))
    return x, y


def xoshiro(stream: Stream) -> tuple[Stream, Array]:
    """The next state and word of xoshiro128+ (Blackman and Vigna 2021)."""
    a, b, c, d = stream
    return jnp.stack([a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 9), _rotate(d ^ b, 11)]), a + d


def to_uniform(word: Array) -> Array:
    """The midpoint of one of 2**23 cells of (0, 1), from a word's upper bits.

    An end point would pick a state of vanishing probability once in 8 million draws.
    """
    one_to_two = lax.bitcast_convert_type((word >> 9) | jnp.uint32(0x3F800000), jnp.float32)
    return one_to_two - jnp.float32(1 - 2.0**-24)


def subkeys(key: Array, count: int, index: Array | int = 0) -> Array:
    """[count, ...] independent keys, and another such set for each `index`."""
    low = jnp.expand_dims(jnp.arange(count), range(1, key.ndim + 1))
    return from_words(jnp.stack(threefry(key, index, low), -1))


def uniforms(key: Array, count: int) -> Array:
    """`count` uniforms. A longer run of them begins with the shorter one."""
    return to_uniform(threefry(key, 0, jnp.arange(count))[0])


def normals(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard normal numbers, from uniforms of 23 bits."""
    uniform = uniforms(key, math.prod(shape)).reshape(shape).astype(dtype)
    return math.sqrt(2) * lax.erf_inv(2 * uniform - 1)


def cumulative(probabilities: Array) -> Array:
    """Upper ends of the cells that `pick` reads. A probability of zero gets no cell."""
    ends = jnp.where(probabilities > 0, jnp.cumsum(probabilities, -1), 0)
    top = ends.max(-1, keepdims=True)
    return jnp.where(ends == top, 1, ends / top)


def pick(ends: Array, uniform: Array) -> Array:
    """The first cell whose end lies above the uniform."""
    cells = jnp.arange(ends.shape[-1], dtype=jnp.int32)
    return jnp.where(ends > uniform[..., None], cells, len(cells) - 1).min(-1)

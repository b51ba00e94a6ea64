"""Telling concrete calls from traced ones, and asking XLA for faster CPU code."""

import contextlib
import contextvars
import functools
import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Tree = TypeVar("Tree")

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Each of these two compiles a quarter to a third faster, and our loops run no slower.
    "xla_backend_optimization_level": 1,
    "xla_cpu_use_fusion_emitters": False,
    # In JAX 0.10.2, YNNPACK gives wrong sums for some products of large, broadcast arrays.
    "xla_cpu_experimental_ynn_fusion_type": "",
}


_QUICK_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}

_MOST_MAPS = 40_000  # the usual limit is 65,530

# A caller's promise that no probability can underflow, which spares compiling the log-space
# kernels. Making a context outdates every compiled function, so it is made with the first import.
surely_scalable = jax.make_user_context(False)

_is_quick = contextvars.ContextVar("is_quick", default=False)


@contextlib.contextmanager
def compiling_quickly(wanted: bool = True) -> Iterator[None]:
    """For work so small that optimising its code would take longer than running it."""
    token = _is_quick.set(wanted)
    try:
        yield
    finally:
        _is_quick.reset(token)


@functools.cache
def _cpu_options(is_quick: bool) -> dict[str, Any]:
    """Those that this version of XLA knows."""
    trial = jax.jit(lambda: None).lower()

    def are_known(options: dict[str, Any]) -> bool:
        try:
            trial.compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    wanted = _CPU_OPTIONS | (_QUICK_OPTIONS if is_quick else {})
    return wanted if are_known(wanted) else {k: x for k, x in wanted.items() if are_known({k: x})}


def is_concrete(*trees: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_outermost(*trees: Any) -> bool:
    """Whether a call on these arguments runs at once, with no JAX transformation around it."""
    return is_concrete(trees) and is_concrete(lax.iota(jnp.int32, 1))


def compiled(*static: str) -> Callable[[Callable[..., Tree]], Callable[..., Tree]]:
    """`jax.jit`, with options for the CPU where XLA takes them: on an outermost call."""

    def decorate(function: Callable[..., Tree]) -> Callable[..., Tree]:
        nested = jax.jit(function, static_argnames=static)

        @functools.cache
        def outermost(is_quick: bool) -> Any:
            options = _cpu_options(is_quick)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Tree:
            takes_options = on_cpu() and is_outermost(arguments, options)
            chosen = outermost(_is_quick.get()) if takes_options else nested
            result: Tree = chosen(*arguments, **options)
            return result

        return call

    return decorate


def free_programs_if_many() -> None:
    """Each program holds hundreds of memory maps, and XLA crashes at Linux's limit on those."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > _MOST_MAPS:
        jax.clear_caches()
        gc.collect()


def side_by_side(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """The results of calls that run in threads, so that XLA compiles them at the same time."""
    float64 = jnp.result_type(float) == "float64"  # that setting belongs to one thread

    def run(call: Callable[[], Any]) -> Any:
        with jax.enable_x64(float64):
            return call()

    pool = ThreadPoolExecutor(len(others) or 1)
    futures = [pool.submit(contextvars.copy_context().run, run, call) for call in others]
    pool.shutdown(wait=False)
    return [first(), *(future.result() for future in futures)]


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def once(x: Tree) -> Tree:
    """Have arrays worked out once. XLA's CPU code would repeat them in everything that reads them.

    JAX 0.10 drops a barrier too early for that, but does not look into a call.
    """
    if not on_cpu():
        return x
    if jax.__version_info__ < (0, 11):
        x = set_xla_metadata(_unchanged(x), inlineable="false")
    kept: Tree = lax.optimization_barrier(x)
    return kept


@jax.jit
def _unchanged(x: Any) -> Any:
    return x


def as_one_function(loop: Callable[[], Tree]) -> Tree:
    """Have a whole loop compiled as one CPU function, which halves the time of a sweep.

    Later versions of XLA do so by themselves; that of JAX 0.10 only for tiny loops, or for a call
    with these attributes. Such a call must not sort, scatter, or reduce floats.
    """
    if not on_cpu() or jax.__version_info__ >= (0, 11):
        return loop()
    closed, shapes = jax.make_jaxpr(loop, return_shape=True)()

    @jax.jit
    def call(*arguments: Any) -> tuple[Any, Any]:
        # XLA aborts if it optimises away every use of an argument, so each one is read.
        corners = [x[None][(0,) * (x.ndim + 1)] for x in arguments if x.size]
        return jax.core.eval_jaxpr(closed.jaxpr, list(arguments)), corners

    outputs = set_xla_metadata(call(*closed.consts), xla_cpu_small_call="true", inlineable="false")
    result, _ = lax.optimization_barrier(outputs)  # or JAX would drop those reads
    return jax.tree.unflatten(jax.tree.structure(shapes), result)

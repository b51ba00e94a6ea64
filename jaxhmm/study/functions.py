"""The user's own functions in a design, run on a batch."""

import contextlib
import functools
import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import jax
import loky
import numpy as np

from jaxhmm._jax.batching import member, stacked
from jaxhmm.errors import InputError
from jaxhmm.study.digests import as_numbers, is_in_a_library

_LOG = logging.getLogger("jaxhmm")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Failure(NamedTuple):
    """Why one replicate has no result."""

    reason: str


def reads_levels(function: Callable[..., Any]) -> bool:
    return "levels" in inspect.signature(function).parameters


@dataclass(eq=False)
class UsersFunction:
    """One that JAX can trace runs on a whole batch at once, and any other in worker processes.

    Attributes:
        function: It is given `levels` too, if it has an argument of that name.
        levels: The scenario's.
    """

    function: Callable[..., Any]
    levels: dict[str, Any]

    @classmethod
    def labelled(
        cls, label: str, functions: Mapping[str, Callable[..., Any]], levels: dict[str, Any]
    ) -> "UsersFunction":
        if label not in functions:
            raise InputError(
                f"the design names the function {label!r:.80}, but a file never runs code. Give "
                "jaxhmm.run_study a mapping that holds the function itself"
            )
        return cls(functions[label], levels)

    @functools.cached_property
    def _bound(self) -> Callable[..., Any]:
        given = {"levels": self.levels} if reads_levels(self.function) else {}
        return functools.partial(self.function, **given)

    @functools.cached_property
    def _batched(self) -> Callable[..., Any]:
        return jax.jit(jax.vmap(self._bound))

    def on_each(self, arguments: Sequence[tuple[Any, ...]], size: int) -> list[Any]:
        """Its result or a `Failure` for each tuple of NumPy arguments, of at most `size`."""
        if arguments and self._is_traceable(arguments[0]):
            return self._in_batches(arguments, size)
        pool = loky.get_reusable_executor(env=_ONE_THREAD)
        float64 = jax.numpy.result_type(float) == "float64"
        futures = [pool.submit(_caught, self._bound, own, float64) for own in arguments]
        return [future.result() for future in futures]

    def _in_batches(self, arguments: Sequence[tuple[Any, ...]], size: int) -> list[Any]:
        """One batch for each form, since an estimator may choose its number of states."""
        places: dict[Any, list[int]] = {}
        for place, own in enumerate(arguments):
            leaves, structure = jax.tree.flatten(own)
            places.setdefault((structure, *map(np.shape, leaves)), []).append(place)
        found: dict[int, Any] = {}
        for group in places.values():
            batch = stacked(arguments[i] for i in np.resize(group, size))
            results = jax.device_get(self._batched(*batch))
            found |= {place: member(results, i) for i, place in enumerate(group)}
        return [found[place] for place in range(len(arguments))]

    def _is_traceable(self, arguments: tuple[Any, ...]) -> bool:
        """Tracing runs Python once, so a function that draws with NumPy must not count as that."""
        if "traces" not in vars(self):
            try:
                first, second = (_traced(self._bound, arguments) for _ in range(2))
                vars(self)["traces"] = first == second
            except Exception:
                _LOG.debug("JAX cannot trace %s", self.function, exc_info=True)
                vars(self)["traces"] = False
        return bool(vars(self)["traces"])


def _traced(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, list[bytes]]:
    """Its program and its constants. A new wrapper each time keeps JAX from reusing a trace."""
    with _exceptions_in_users_code() as caught:
        program = jax.make_jaxpr(lambda *x: function(*x))(*arguments)
    if caught:
        raise ValueError("its handler of exceptions would be compiled in its place") from caught[0]
    if not program.eqns:
        raise ValueError("it computes nothing in JAX")
    return str(program), [cloudpickle.dumps(as_numbers(x)) for x in program.consts]


@contextlib.contextmanager
def _exceptions_in_users_code() -> Iterator[list[BaseException]]:
    """Also those that it catches itself, such as JAX's refusal to make a float of a tracer."""
    seen = []

    def watch(frame: Any, event: str, details: Any) -> Any:
        if event == "exception" and not issubclass(details[0], StopIteration | GeneratorExit):
            seen.append(details[1])
        return None if is_in_a_library(frame.f_code.co_filename) else watch

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield seen
    finally:
        sys.settrace(before)


def _caught(function: Callable[..., Any], arguments: tuple[Any, ...], float64: bool) -> Any:
    try:
        with jax.enable_x64(float64):
            return jax.device_get(function(*arguments))
    except Exception as error:
        return Failure(traceback.format_exception_only(error)[0].strip()[:300])

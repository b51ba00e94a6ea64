"""The user's own functions in a design: their labels, and running them on a batch."""

import functools
import hashlib
import inspect
import logging
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import jax
import loky
import numpy as np

from jaxhmm._jax.batching import member, stacked
from jaxhmm.errors import InputError

_LOG = logging.getLogger("jaxhmm")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Failure(NamedTuple):
    """Why one replicate has no result."""

    reason: str


def label_of(function: Callable[..., Any]) -> str:
    """Its name and a digest of its code, with the values and the user's functions that it uses."""
    digest = hashlib.sha256()
    for part in _parts(function, set(), _module_of(function)):
        digest.update(part.encode() + b"\0")
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return f"{name} {digest.hexdigest()[:16]}"


def _module_of(function: Any) -> str:
    return str(inspect.unwrap(getattr(function, "func", function)).__module__).partition(".")[0]


def _parts(value: Any, seen: set[int], package: str) -> Iterator[str]:
    """What tells one value from another. Code outside the user's `package` counts by its name."""
    if isinstance(value, bool | int | float | str | bytes | None | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray | jax.Array):
        yield hashlib.sha256(cloudpickle.dumps(_as_numbers(value))).hexdigest()
    elif id(value) not in seen:
        seen.add(id(value))
        for inner in _inside(value, package):
            yield from _parts(inner, seen, package)


def _as_numbers(array: Any) -> Any:
    is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tolist()


def _inside(value: Any, package: str) -> list[Any]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, Mapping):
        return [x for pair in value.items() for x in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, types.FunctionType | type):
        if _module_of(value) != package:
            return [value.__module__, value.__qualname__]
        if isinstance(value, type):
            return [x for x in vars(value).values() if isinstance(x, types.FunctionType)]
        used = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used]
    if hasattr(value, "__array__"):
        return [np.asarray(value)]
    return [type(value), *getattr(value, "__dict__", {}).values()]


def _names_in(code: types.CodeType) -> list[str]:
    inner = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return [*code.co_names, *(name for x in inner for name in _names_in(x))]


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

    @property
    def reads_levels(self) -> bool:
        return "levels" in inspect.signature(self.function).parameters

    @functools.cached_property
    def _bound(self) -> Callable[..., Any]:
        given = {"levels": self.levels} if self.reads_levels else {}
        return functools.partial(self.function, **given)

    @functools.cached_property
    def _batched(self) -> Callable[..., Any]:
        return jax.jit(jax.vmap(self._bound))

    def on_each(self, arguments: Sequence[tuple[Any, ...]], size: int) -> list[Any]:
        """Its result or a `Failure` for each tuple of NumPy arguments, of at most `size`."""
        if not arguments:
            return []
        batch = stacked([*arguments, *[arguments[-1]] * (size - len(arguments))])
        if self._is_traceable(batch):
            results = jax.device_get(self._batched(*batch))
            return [member(results, i) for i in range(len(arguments))]
        pool = loky.get_reusable_executor(env=_ONE_THREAD)
        float64 = jax.numpy.result_type(float) == "float64"
        futures = [pool.submit(_caught, self._bound, own, float64) for own in arguments]
        return [future.result() for future in futures]

    def _is_traceable(self, batch: tuple[Any, ...]) -> bool:
        """Tracing runs Python once, so a function that draws with NumPy must not count as that."""
        if "traces" not in vars(self):
            try:
                first, second = (_traced(self._bound, member(batch, 0)) for _ in range(2))
                vars(self)["traces"] = first == second
            except Exception:
                _LOG.debug("JAX cannot trace %s", self.function, exc_info=True)
                vars(self)["traces"] = False
        return bool(vars(self)["traces"])


def _traced(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, list[bytes]]:
    """Its program and its constants. A new wrapper each time keeps JAX from reusing a trace."""
    program = jax.make_jaxpr(lambda *x: function(*x))(*arguments)
    if not program.eqns:
        raise ValueError("it computes nothing in JAX")
    return str(program), [cloudpickle.dumps(_as_numbers(x)) for x in program.consts]


def _caught(function: Callable[..., Any], arguments: tuple[Any, ...], float64: bool) -> Any:
    try:
        with jax.enable_x64(float64):
            return jax.device_get(function(*arguments))
    except Exception as error:
        return Failure(traceback.format_exception_only(error)[0].strip()[:300])

"""A digest of a user's function, by which a study's folder notices that it has changed."""

import functools
import hashlib
import inspect
import site
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import cloudpickle
import jax
import numpy as np

_LIBRARIES: tuple[Any, ...] = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[1],
)


def label_of(function: Callable[..., Any]) -> str:
    """Its name and a digest of its code, with the values and the user's functions that it uses."""
    named = getattr(function, "func", function)
    digest = hashlib.sha256()
    for part in _parts(function, set(), _package_of(inspect.unwrap(named))):
        digest.update(part.encode() + b"\0")
    return f"{getattr(named, '__name__', type(function).__name__)} {digest.hexdigest()[:16]}"


@functools.cache
def is_in_a_library(file: str) -> bool:
    """Whether code was installed, and not written by the user."""
    return file.startswith("<frozen") or any(map(Path(file).is_relative_to, _LIBRARIES))


def as_numbers(array: Any) -> Any:
    is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tolist()


def _package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _is_the_users(value: Any, package: str) -> bool:
    """Whether a function, class or module is from the user's `package` or files."""
    if isinstance(value, types.FunctionType):
        module = value.__globals__  # a wrapper's `__module__` is that of what it wraps
    else:
        module = getattr(inspect.getmodule(value), "__dict__", {})
    file = module.get("__file__")
    is_in_the_package = str(module.get("__name__")).partition(".")[0] == package
    return is_in_the_package or (file is not None and not is_in_a_library(file))


def _parts(value: Any, seen: set[int], package: str) -> Iterator[str]:
    """What tells one value from another. A library's code counts only by its name."""
    if isinstance(
        value, int | float | complex | str | bytes | range | None | np.generic | PurePath
    ):
        yield repr(value)
    elif isinstance(value, np.ndarray | jax.Array):
        yield hashlib.sha256(cloudpickle.dumps(as_numbers(value))).hexdigest()
    elif id(value) not in seen:
        seen.add(id(value))
        for inner in _inside(value, package):
            yield from _parts(inner, seen, package)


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
    if isinstance(value, types.FunctionType) and _is_the_users(value, package):
        return _used_by(value, package)
    if isinstance(value, type) and _is_the_users(value, package):
        own = vars(value).items()
        members = [x for name, x in own if not name.startswith("__") or inspect.isfunction(x)]
        return [*value.__bases__, *members]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, types.FunctionType | type):
        return [value.__module__, value.__qualname__]
    if hasattr(value, "__array__"):
        return [np.asarray(value)]
    return [type(value), *getattr(value, "__dict__", {}).values()]


def _used_by(function: types.FunctionType, package: str) -> list[Any]:
    names = _names_in(function.__code__)
    used = [cell.cell_contents for cell in function.__closure__ or ()]
    used += [function.__globals__.get(name) for name in names]
    modules = []
    for x in used:  # this list grows, so that `helpers.part.shift` is followed to its end
        if isinstance(x, types.ModuleType) and x not in modules and _is_the_users(x, package):
            modules.append(x)
            used += [vars(x).get(name) for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *used]


def _names_in(code: types.CodeType) -> list[str]:
    inner = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return [*code.co_names, *(name for x in inner for name in _names_in(x))]

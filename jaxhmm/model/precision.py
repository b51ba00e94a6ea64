"""Running an array function in a precision that holds its model and its data."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhmm._jax import rounding
from jaxhmm._jax.compiling import is_concrete, is_outermost
from jaxhmm._jax.numerics import nan_unless
from jaxhmm.errors import InputError
from jaxhmm.model.observations import Data, values_of
from jaxhmm.model.parameters import parameters_of, with_values


def precisely(
    function: Callable[..., Any],
    model: Any,
    y: Data,
    *arguments: Any,
    fitting: bool = False,
    covariates: Any = (),
) -> Any:
    """`function(model, y, *arguments)`, in float64 if the model's own precision is too coarse.

    Args:
        model: An `HMM`, or a family alone.
        y: Checked data, or None if the function makes them.
        fitting: Whether `model` is only a start, so that the data show what precision is needed.
        covariates: [row, covariate] arrays that `y` does not hold.

    Returns:
        The function's result, with NumPy arrays if it ran in float64. It is NaN if the model and
        the data are both traced, and float32 cannot hold the model.

    Raises:
        InputError: If more precision is needed inside a JAX transformation, which fixes it.
    """
    dtype = jnp.result_type(*jax.tree.leaves(model))
    errors = _errors(model, y, covariates, dtype, fitting)
    is_coarse = dtype == np.float32 and max(errors) > rounding.NEGLIGIBLE
    if is_coarse and is_outermost(model, y, arguments):
        return in_float64(function, model, y, *arguments, fitting=fitting)
    _refuse(errors[0], dtype)
    result = function(model, y, *arguments)
    emission = getattr(model, "emission", model)
    if dtype != np.float32 or y is None or is_concrete(emission) or is_concrete(values_of(y)):
        return result
    error: Any = rounding.over_steps(emission.rounding(dtype), len(values_of(y)))
    return result if is_concrete(error) else nan_unless(error <= rounding.TOLERABLE, result)


def in_float64(
    function: Callable[..., Any], model: Any, y: Data, *arguments: Any, fitting: bool = True
) -> Any:
    """As `precisely`, but in float64 wherever that is possible."""
    if not is_outermost(model, y, arguments):
        return precisely(function, model, y, *arguments, fitting=fitting)
    with jax.enable_x64(True):
        model = _exactly_on_simplex(model)
        return jax.device_get(precisely(function, model, y, *arguments, fitting=fitting))


def check_precision(model: Any, y: Data) -> None:
    """Refuse concrete data that the precision of a fit from `model` cannot hold."""
    dtype = jnp.result_type(*jax.tree.leaves(model))
    _refuse(_errors(model, y, (), dtype, fitting=True)[0], dtype)


def _errors(model: Any, y: Data, covariates: Any, dtype: Any, fitting: bool) -> list[float]:
    """What rounding does to all that is concrete, in sds. The first of them can refuse a call."""
    emission = getattr(model, "emission", model)
    values = values_of(y)
    steps = 1 if y is None else len(values)
    with jax.ensure_compile_time_eval():  # under jit, even sums of concrete arrays are traced
        of_model = float(emission.rounding(dtype)) if is_concrete(emission) else None
    of_data = None
    if y is not None and is_concrete(values):
        of_data = emission.data_rounding(np.asarray(values), dtype)
    if dtype == np.float64 and y is not None:
        # The numbers are as the user gave them, so only squares that overflow can go wrong.
        return [np.inf if fitting and of_data == np.inf else 0.0]

    has_parameters = bool(jax.tree.leaves(emission))
    in_order = (of_model, of_data) if has_parameters and not fitting else (of_data, of_model)
    errors = [rounding.over_steps(x, steps) for x in in_order if x is not None] or [0.0]
    if getattr(model, "effects", None) is not None:
        covariates = getattr(y, "covariates", None)
    for x in filter(is_concrete, jax.tree.leaves(covariates)):
        errors[0] = max(errors[0], rounding.of_covariates(x, dtype))
    return errors


def _refuse(error: float, dtype: Any) -> None:
    if error <= rounding.TOLERABLE:
        return
    if dtype == np.float64:
        smallest, largest = rounding.SCALES[np.dtype(dtype)]
        raise InputError(
            f"even float64 cannot hold an outcome whose sd is below {smallest:g}, above "
            f"{largest:g}, or too small beside its mean. Give it in other units"
        )
    raise InputError(
        "float32 cannot hold these numbers: an outcome or a covariate lies too far from zero for "
        "its sd, or is on too extreme a scale. Inside jit, vmap or grad the precision cannot "
        "change, so put the whole call in a block `with jax.enable_x64(True):`"
    )


def _exactly_on_simplex(model: Any) -> Any:
    """A float32 row is off by 1e-8, which a long sequence's log-likelihood would multiply."""
    values = []
    for parameter in parameters_of(model):
        value = np.asarray(parameter.value, np.float64)
        is_row = parameter.transform.is_row
        values.append(value / value.sum(-1, keepdims=True) if is_row else value)
    return with_values(model, values)

"""Reading `--fix NAME=VALUE`, and refusing values that contradict each other."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.targets import check_name_of_moves, target_named
from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.constraints import share_out
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.hmm import HMM
from jaxhmm.model.names import entries_by_array
from jaxhmm.model.parameters import ROW_SUM_TOLERANCE, Parameter, parameters_of
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import with_diagonal

_FIX = re.compile(r"(?P<name>.+?)\s*(\[(?P<index>[^\[\]]*)\])?\s*=\s*(?P<value>[^=]+)", re.S)


class Fix(NamedTuple):
    """One `--fix`.

    Attributes:
        text: As it was typed.
        array: As Python reaches it.
        mask: The entries of that array which it names.
        value: What they are.
    """

    text: str
    array: str
    mask: np.ndarray
    value: float


def as_texts(given: Any) -> tuple[str, ...]:
    """From None, one text, a list of them, or a mapping from names to values."""
    if isinstance(given, Mapping):
        return tuple(f"{name}={value}" for name, value in given.items())
    return () if given is None else tuple(map(str, np.atleast_1d(np.array(given, object))))


def parse_fix(text: str, outcomes: Sequence[Outcome], model: HMM) -> Fix:
    try:
        return _parsed(text, outcomes, model)
    except InputError as error:
        raise InputError(f"--fix {text[:200]}: {error}") from None


def check_has_array(model: HMM, name: str) -> None:
    """Refuse a parameter of the stays that this model's do not have."""
    if name.startswith("stays") and name not in [p.name for p in parameters_of(model)]:
        families = "negative_binomial" if name == "stays.size" else "poisson or negative_binomial"
        raise InputError(f"{name} needs --stays {families}, and at least 2 states")


def _parsed(text: str, outcomes: Sequence[Outcome], model: HMM) -> Fix:
    if len(text) > 500 or not (found := _FIX.fullmatch(text.strip())):
        raise InputError("write NAME=VALUE, such as y.mean=0, y.mean[2]=0 or transition[2,1]=0")
    name = target_named(found["name"], outcomes)
    check_name_of_moves(found["name"], outcomes, isinstance(model, ContinuousHMM))
    check_has_array(model, name)
    place, p = next((i, p) for i, p in enumerate(parameters_of(model)) if p.name == name)
    if p.transform.is_joint:
        raise InputError("its entries depend on each other, so they cannot be fixed one by one")
    try:
        value = float(found["value"])
    except ValueError:
        raise InputError(f"{found['value']!r} is not a number") from None
    is_sure = p.transform is Constraint.UNIT_INTERVAL.value and value == 0
    if not (p.transform.allows(np.array(value)) or is_sure) or (p.transform.is_row and value > 1):
        raise InputError(f"it must be {p.transform.description}")

    texts = found["index"].split(",") if found["index"] is not None else []
    if len(texts) > p.axes or (
        (p.transform.is_row or name == "transition") and len(texts) < p.axes
    ):
        example = ",".join("21"[: p.axes])
        raise InputError(f"name one entry, as in {found['name']}[{example}]")
    outcome = entries_by_array(model)[place][0].outcome
    categories = () if outcome is None else outcomes[outcome].categories
    index = [
        _position(x.strip(), size, categories if axis else ())
        for axis, (x, size) in enumerate(zip(texts, p.value.shape, strict=False))
    ]
    mask = np.zeros(p.value.shape, bool)
    if p.transform is Constraint.INTENSITY.value and index[0] == index[1]:
        if value:
            raise InputError("the diagonal follows from the rest of its row, so it can only be 0")
        index.pop()  # an absorbing state
    is_embedded = name == "transition" and model.stay_distribution is not None
    if is_embedded and index[0] == index[1] and value:
        raise InputError("with --stays the diagonal is 0. For a stay's length, fix stays.mean")
    mask[tuple(index)] = True
    return Fix(text, name, mask, value)


def _position(text: str, size: int, categories: Sequence[Any]) -> int:
    """From a number that counts from 1, or from a category's label, in quotes if it is a number."""
    if text.isdecimal() and 1 <= int(text) <= size:
        return int(text) - 1
    labels = list(map(str, categories))
    if not text.isdecimal() and text.strip("\"'") in labels:
        return labels.index(text.strip("\"'"))
    if not labels:
        raise InputError(f"{text!r} is not a state. The states are 1 to {size}")
    raise InputError(
        f"{text!r} is not a category{suggestion(text, labels)}. Give its place, from 1 to {size}, "
        f"or its label in quotes: {listed(labels)}"
    )


def fixed_values(p: Parameter, fixes: Sequence[Fix], is_shared: bool) -> tuple[Any, Any]:
    """The array with its own `fixes` in it, and a mask of all that they and its zeros determine."""
    held = (p.value == 0) & p.transform.has_zeros
    value = np.array(p.value)
    for i, fix in enumerate(fixes):
        mask = np.broadcast_to(fix.mask.any(0), held.shape) if is_shared else fix.mask
        if (mask & held & (value != fix.value)).any():
            others = [x.text for x in fixes[:i] if is_shared or (x.mask & mask).any()]
            cause = f"--fix {others[0]}" if others else "a zero of the prior or the start"
            raise InputError(
                f"--fix {fix.text} contradicts {cause}" + ", since the states share it" * is_shared
            )
        value[mask] = fix.value
        held = held | mask
    if p.transform is Constraint.INTENSITY.value:
        return with_diagonal(value), held
    if not p.transform.is_row:
        return value, held

    taken = value.sum(-1, keepdims=True, where=held)
    is_full = taken > 1 - ROW_SUM_TOLERANCE
    wrong = (taken > 1 + ROW_SUM_TOLERANCE) | (held.all(-1, keepdims=True) & ~is_full)
    if wrong.any():
        texts = [x.text for x in fixes if is_shared or (x.mask & wrong).any()]
        raise InputError(
            f"--fix {' and '.join(texts)}: the probabilities of that row sum to "
            f"{taken[wrong][0]:.6g}, but must sum to 1"
        )
    value = np.where(is_full & ~held, 0, value)
    held = held | is_full
    value = share_out(value, held)
    return value, held | ((~held).sum(-1, keepdims=True) == 1)

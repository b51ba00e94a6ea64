"""Ragged or incomplete data."""

from collections.abc import Iterable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.modules import unchecked
from jaxhmm.errors import InputError


def as_numbers(name: str, values: Any) -> Any:
    """One sequence as an array. None and masked entries become NaN; no precision is lost."""
    if not is_concrete(values):
        return jnp.asarray(values)
    if np.ma.is_masked(values):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise ValueError
        if array.dtype.kind in "bO" or array.dtype.itemsize > 8:
            return array.astype(float)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be an array of numbers with time as its first axis. Code labels as "
            "0, 1, 2, ..., and pass sequences of different lengths as jaxhmm.Sequences([...])"
        ) from None


def _joined(name: str, sequences: Iterable[Any]) -> tuple[Any, list[int]]:
    arrays = [as_numbers(f"{name} {i}", sequence) for i, sequence in enumerate(sequences)]
    if not arrays:
        raise InputError("Sequences needs at least one sequence")
    for i, array in enumerate(arrays):
        if array.ndim == 0:
            raise InputError(f"{name} {i} is a single number; for one sequence, pass [sequence]")
        if len(array) == 0:
            raise InputError(f"{name} {i} is empty")
        if array.shape[1:] != arrays[0].shape[1:]:
            raise InputError(
                f"{name} {i} has shape {array.shape}, but {name} 0 has shape {arrays[0].shape}; "
                "only their lengths may differ"
            )
    join = np.concatenate if is_concrete(arrays) else jnp.concatenate
    return join(arrays), [len(array) for array in arrays]


class Sequences(eqx.Module):
    """Independent sequences of any lengths that share one model.

    The sequences are held end to end, without padding. Results for each step come back the same
    way, and `split` cuts them apart.

    Args:
        sequences: A [time, ...] array for each. NaN (or None, or a masked entry) is a missing
            value, and concerns its own outcome only.
        states: A [time] array for each sequence, with the state where it is known and -1 (or NaN)
            elsewhere; or None for a sequence with no known state.
        covariates: A [time, covariate] array for each sequence. A row acts on the move into its own
            step.
        times: A [time] array of rising numbers for each sequence, for a `ContinuousHMM`. A model
            in steps ignores them.

    Attributes:
        values: [time, ...] observations of all the sequences, end to end.
        lengths: [sequence] numbers of steps.
        states: [time] known states or -1, end to end. None if none were given.
        covariates: [time, covariate], end to end. None if none were given.
        intervals: [time] since the step before, and 0 at a sequence's first. None without `times`.
    """

    values: Any
    lengths: Any
    states: Any
    covariates: Any
    intervals: Any

    def __init__(
        self,
        sequences: Iterable[Any],
        states: Iterable[Any] | None = None,
        covariates: Iterable[Any] | None = None,
        times: Iterable[Any] | None = None,
    ) -> None:
        self.values, lengths = _joined("sequence", sequences)
        self.lengths = np.array(lengths, np.int32)
        self.states = None if states is None else _known_states(list(states), lengths)
        self.covariates = None if covariates is None else _covariates(covariates, lengths)
        self.intervals = None if times is None else _intervals(list(times), lengths)

    @classmethod
    def end_to_end(
        cls,
        values: Any,
        lengths: Any,
        covariates: Any = None,
        states: Any = None,
        intervals: Any = None,
    ) -> Self:
        """From arrays that are joined already. Nothing is checked.

        Args:
            values: [time, ...] observations of all the sequences.
            lengths: [sequence] numbers of steps.
            covariates: [time, covariate], or None.
            states: [time] known states or -1, or None.
            intervals: [time] since the step before, or None.

        Returns:
            The sequences.
        """
        optional = {"states": states, "covariates": covariates, "intervals": intervals}
        return unchecked(cls, values=values, lengths=lengths, **optional)

    def __len__(self) -> int:
        return int(self.lengths.shape[-1])

    def split(self, steps: Any) -> list[Any]:
        """Cut a result that runs over all the sequences into one array for each.

        Args:
            steps: [time, ...], with a row for every step, as from `smoothed`, or for every pair of
                steps, as from `smoothed_pairs`.

        Returns:
            A list with each sequence's rows.
        """
        lengths = np.asarray(self.lengths)
        if len(steps) == lengths.sum() - len(lengths):
            lengths = lengths - 1
        if len(steps) != lengths.sum():
            raise InputError(f"cannot split {len(steps)} rows into {lengths.sum()} steps")
        return np.split(np.asarray(steps) if is_concrete(steps) else steps, np.cumsum(lengths)[:-1])

    def locate(self, step: int) -> str:
        """Words for a position in `values`."""
        ends = np.cumsum(self.lengths)
        sequence = int(np.searchsorted(ends, step, side="right"))
        return f"sequence {sequence}, step {step - ends[sequence] + self.lengths[sequence]}"


class Padded(Sequences):
    """Sequences with room to spare, so that data of about one size share their programs.

    Steps beyond the sum of `lengths` take no move and carry no evidence. `lengths` may end in
    zeros. Results by step have rows for the padding too.
    """

    @classmethod
    def of(cls, y: Sequences, more_sequences: bool) -> "Padded":
        """From NumPy floats. With `more_sequences`, their number is padded too."""

        def padded(x: Any, size: int, value: float) -> Any:
            padding = [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1)
            return np.pad(x, padding, constant_values=value)

        steps = capacity_for(len(y.values))
        # Up to three sequences have a cheaper update than more do.
        count = 3 if 1 < len(y) <= 3 else capacity_for(len(y))
        lengths = padded(y.lengths, count, 0) if more_sequences and len(y) > 1 else y.lengths
        covariates = None if y.covariates is None else padded(y.covariates, steps, 0)
        states = None if y.states is None else padded(y.states, steps, -1)
        intervals = None if y.intervals is None else padded(y.intervals, steps, 0)
        values = padded(y.values, steps, np.nan)
        return cls.end_to_end(values, lengths, covariates, states, intervals)


def capacity_for(size: int) -> int:
    """A power of two from 128 to 1024, and beyond that at most a quarter more than `size`."""
    octave = 1 << (size - 1).bit_length()
    grain = max(octave if octave <= 1024 else octave // 8, 128)
    return -(-size // grain) * grain


def real_length(y: Any) -> Any:
    """The steps before the padding, with any axes of a batch. None if there is no padding."""
    return y.lengths.sum(-1, dtype=np.int32) if isinstance(y, Padded) else None


def _covariates(given: Iterable[Any], lengths: list[int]) -> Any:
    joined, found = _joined("covariates", given)
    if found != lengths or joined.ndim > 2:
        raise InputError("covariates must hold a [time, covariate] array as long as each sequence")
    joined = joined.reshape(len(joined), -1)
    if is_concrete(joined) and not np.isfinite(joined).all():
        row = int(np.argmin(np.isfinite(joined).all(1)))
        where = Sequences.end_to_end(None, np.array(lengths)).locate(row)
        raise InputError(f"covariates are {joined[row]} at {where}, but must be finite")
    return joined


def as_times(name: str, given: Any) -> Any:
    """An array of times that rise along its last axis. Concrete ones are checked."""
    try:
        times = as_numbers(name, given)
    except InputError:
        raise InputError(
            f"{name} must be an array of numbers, in the unit of the intensities. Give dates as, "
            "say, the days since the first"
        ) from None
    if times.ndim == 0 or times.size == 0:
        raise InputError(f"{name} has shape {times.shape}, but must hold a time for each step")
    if is_concrete(times):
        is_wrong = ~np.isfinite(times)
        is_wrong[..., 1:] |= times[..., 1:] <= times[..., :-1]
        if is_wrong.any():
            place = tuple(np.argwhere(is_wrong)[0])
            raise InputError(
                f"{name} is {times[place]} at step {place[-1]}, but must be finite, and later "
                "than at the step before"
            )
    return times


def intervals_between(times: Any, first: Any) -> Any:
    """[..., time] since the step before, or at the first step since `first`.

    Concrete times are subtracted on the host, since float32 holds a date only to some minutes.
    """
    if not is_concrete(times):
        return jnp.diff(times, prepend=first).astype(float)
    exact = times if times.dtype.kind in "iu" else times.astype(np.float64)
    return np.diff(exact, prepend=first).astype(np.float64)


def _intervals(given: list[Any], lengths: list[int]) -> Any:
    if len(given) != len(lengths):
        raise InputError(f"times has {len(given)} entries for {len(lengths)} sequences")
    parts = []
    for i, length in enumerate(lengths):
        times = as_times(f"the time of sequence {i}", given[i])
        if times.shape != (length,):
            raise InputError(f"times {i} must hold one number for each of its {length} steps")
        parts.append(intervals_between(times, times[:1]))
    return (np if is_concrete(parts) else jnp).concatenate(parts)


def _known_states(states: list[Any], lengths: list[int]) -> Any:
    if len(states) != len(lengths):
        raise InputError(f"states has {len(states)} entries for {len(lengths)} sequences")
    filled = [np.full(n, -1) if s is None else s for s, n in zip(states, lengths, strict=True)]
    known, known_lengths = _joined("states", filled)
    for i, (found, wanted) in enumerate(zip(known_lengths, lengths, strict=True)):
        if found != wanted or known.ndim != 1:
            raise InputError(f"states {i} must hold one number for each of its {wanted} steps")
    return (np if is_concrete(known) else jnp).nan_to_num(known, nan=-1)

"""The models that one call of `fit` is asked for: each number of states, with each of copies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.errors import InputError, counted, listed
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.transitions.chain import MOST_COPIES, as_copies

MOST_CANDIDATES = 256

Copies = int | tuple[int, ...]


class Candidate(NamedTuple):
    """One model among those that are compared.

    Attributes:
        states: Their number.
        copies: One number for all states, or one for each. None unless copies are compared.
    """

    states: int
    copies: Copies | None = None

    @property
    def key(self) -> Any:
        """In `Comparison.fits`."""
        return self.states if self.copies is None else tuple(self)

    @property
    def copies_as_text(self) -> str:
        """As `--copies` takes them."""
        return ",".join(map(str, np.atleast_1d(self.copies or 1)))

    @property
    def size(self) -> tuple[int, int]:
        """By which the simpler of two comes first: its states, and then all its copies."""
        return self.states, int(np.broadcast_to(self.copies or 1, self.states).sum())

    @property
    def file_name(self) -> str:
        copies = "" if self.copies is None else f"-copies-{self.copies_as_text.replace(',', '-')}"
        return f"fit-{self.states}{copies}.nc"

    def __str__(self) -> str:
        if self.copies is None:
            return f"{self.states} states"
        copies = "1 copy" if self.copies == 1 else f"{self.copies_as_text} copies"
        return f"{counted(self.states, 'state')} and {copies}"


def compares_copies(copies: Any) -> bool:
    """A range, or a list that holds lists, gives alternatives. A flat list is by state."""
    if isinstance(copies, np.ndarray):
        return copies.ndim > 1
    is_nested = isinstance(copies, list | tuple) and any(map(_is_list, copies))
    return is_nested or isinstance(copies, range)


def _is_list(given: Any) -> bool:
    return isinstance(given, list | tuple | range) or np.ndim(given) > 0


def candidates_of(counts: Sequence[int], copies: Any) -> list[Candidate]:
    """From the simplest on. Copies for each state go with that number of states alone.

    Args:
        counts: The numbers of states.
        copies: The option of `fit`.
    """
    if not compares_copies(copies):
        for states in counts if _is_list(copies) else ():
            if len(copies) != states:
                raise InputError(
                    f"copies has {len(copies)} entries, but there are {states} states. To compare "
                    "numbers of copies, repeat --copies or, in Python, give a list of lists"
                )
        return [Candidate(states) for states in counts]
    if not 0 < len(copies) * len(counts) <= MOST_CANDIDATES:
        raise InputError(
            f"that is {len(copies) * len(counts):,} models to compare, but there must be from 1 "
            f"to {MOST_CANDIDATES}"
        )

    found = {Candidate(1, 1)} if 1 in counts else set()  # its one stay never ends
    for given in copies:
        each = as_copies(given) if _is_list(given) else None
        each = each or (whole_number("copies", given, 1, MOST_COPIES),)
        if len(each) > 1 and len(each) not in counts:
            raise InputError(
                f"the copies {listed(each)} are for {len(each)} states, but the fit has "
                f"{listed(counts)}"
            )
        own = each[0] if len(set(each)) == 1 else each
        found |= {Candidate(x, own) for x in counts if x > 1 and len(each) in (1, x)}
    if lacking := set(counts) - {x.states for x in found}:
        raise InputError(f"none of the copies to compare are for {min(lacking)} states")
    return sorted(found, key=lambda x: (x.size, x.copies_as_text))

"""Which sweeps a chain runs, and which of them it keeps."""

from dataclasses import dataclass

import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.model.parameters import whole_number

MOST_SWEEPS = 2**31 - 1


@dataclass(frozen=True)
class Schedule:
    """`warmup` sweeps, and then `draws` times `thin` more, of which every `thin`-th is kept."""

    draws: int
    warmup: int
    thin: int

    @classmethod
    def checked(cls, draws: int, warmup: int, thin: int) -> "Schedule":
        schedule = cls(
            whole_number("draws", draws, 1),
            whole_number("warmup", warmup, 0),
            whole_number("thin", thin, 1),
        )
        if schedule.sweeps > MOST_SWEEPS:
            raise InputError(f"{schedule.sweeps} sweeps are above the limit of {MOST_SWEEPS}")
        return schedule

    @property
    def sweeps(self) -> int:
        return self.warmup + self.draws * self.thin

    def kept(self, stride: int = 1) -> np.ndarray:
        """The sweeps, counted from 1, that are kept; or one in `stride` of them."""
        sweeps = self.warmup + self.thin * np.arange(1, self.draws + 1)
        return sweeps[sweeps // self.thin % stride == 0]

    def doubled(self) -> "Schedule":
        """Twice as long, with as many draws.

        If the warm-up is a multiple of `thin`, those of its draws that fall within this schedule
        are draws of this one too. So a chain can go on without having kept any more.
        """
        return Schedule(self.draws, 2 * self.warmup, 2 * self.thin)

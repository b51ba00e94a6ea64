"""The planner's search, by simulation, for the shortest length that meets a target."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.model.hmm import BLOCKS
from jaxhmm.study.design import load_design
from jaxhmm.study.results import measured
from jaxhmm.study.runner import fill
from jaxhmm.study.store import Share, Store

LONGEST = 1_000_000
_RUNG = 1.07  # from one length that can be tried to the next
_CHAINS = {"draws": 750, "warmup": 250, "min_ess": 40, "max_rhat": 1.1}
_MOST_SWEEPS = 16_000
_MOST_STEPS = 3e10  # of one trial, beyond which its chains are not extended


def _ladder(expected: float) -> list[int]:
    """Round lengths, from far below the expected one to far above it."""
    top = min(max(expected, 10) * 32, 2 * LONGEST)
    lengths = top / _RUNG ** np.arange(math.log(top, _RUNG))
    return sorted({int(float(f"{x:.2g}")) for x in lengths if x > expected / 64})


def _cap(length: int, replicates: int) -> int:
    return int(np.clip(_MOST_STEPS / (length * replicates), 1, _MOST_SWEEPS))


class Trials:
    """Studies at the lengths of a ladder. Neighbouring lengths share a compiled program."""

    def __init__(
        self,
        design: dict[str, Any],
        folder: Path,
        measure: str,
        block: str | None,
        average: bool,
        expected: float,
        progress: Callable[[str], None],
    ) -> None:
        self.expected = expected
        lengths = _ladder(expected)
        caps = {str(x): {"max_sweeps": _cap(x, design["replicates"])} for x in lengths}
        ladder = {"factors": {"length": lengths}, "levels": {"length": caps}}
        self.design = load_design(design | _CHAINS | ladder)
        self.folder = folder
        self.measure = measure
        self.block = block
        self.average = average
        self.lengths = lengths
        self.progress = progress
        self.rows: dict[int, dict[str, Any]] = {}

    def _run(self, length: int) -> float:
        chosen = {"length": length}
        count = self.design.replicates

        def show(done: int, total: int) -> None:
            self.progress(
                f"Trial {len(self.rows) + 1}, of {count} data sets of {length:,} steps: "
                f"{done / max(total, 1):.0%}"
            )

        with Store.claimed(self.folder, self.design, Share()) as store:
            fill(store, self.design.select(chosen), count, Share(), None, show)
        result = measured(store)
        summary, parameters = (
            x.merge(pd.DataFrame([chosen])) for x in (result.summary, result.parameters)
        )
        rows = summary if self.average else parameters
        rows = rows[rows["block"].isin(BLOCKS)]
        worst = (
            rows[rows["block"] == (self.block or rows["block"])].nlargest(1, self.measure).iloc[0]
        )
        self.rows[length] = chosen | {
            self.measure: worst[self.measure],
            "mcse": worst[f"{self.measure}_mcse"],
            "limiting": worst["block" if self.average else "parameter"],
            "not_converged": int(summary["not_converged"].iloc[0]),
        }
        return float(worst[self.measure])

    def search(self, target: float) -> int | None:
        """The length that meets the target while the next shorter one does not, or None."""
        fails = -1
        meets = len(self.lengths)
        guess = self.expected
        while meets - fails > 1:
            rung = int(np.clip(np.searchsorted(self.lengths, guess), fails + 1, meets - 1))
            value = self._run(self.lengths[rung])
            if value <= target:
                meets = rung
            else:
                fails = rung
            # Precision goes with the root of the length. Where it does not, take bolder steps.
            guess = self.lengths[rung] * (value / target) ** (2 * 2 ** max(len(self.rows) - 3, 0))
            if len(self.rows) > 3 and fails >= 0 and meets < len(self.lengths):
                guess = self.lengths[(fails + meets) // 2]
        return self.lengths[meets] if meets < len(self.lengths) else None

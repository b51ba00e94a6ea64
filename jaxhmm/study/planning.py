"""The shortest sequence that gives a wanted precision."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxhmm.errors import InputError, listed, one_of
from jaxhmm.model import HMM, check_model
from jaxhmm.output.pages import Section, fragment, plain_text
from jaxhmm.parameters import whole_number
from jaxhmm.study.design import MOST_REPLICATES, load_design
from jaxhmm.study.information import variance_per_step
from jaxhmm.study.results import measured
from jaxhmm.study.runner import fill
from jaxhmm.study.scores import INTERVAL
from jaxhmm.study.store import Share, Store
from jaxhmm.transitions.stationary import check_unique

LONGEST = 1_000_000

_RUNG = 1.07  # from one length that can be tried to the next
_SWEEPS = (1000, 4000, 16_000)
_MOST_UNCONVERGED = 0.1
_MOST_EXTRA_STEPS = 3e10  # of one trial, beyond which its chains are not lengthened


@dataclass(frozen=True, eq=False, repr=False)
class LengthPlan:
    """`length` meets the target in simulation. It is None if no sensible length does."""

    length: int | None
    information_length: float  # from the Fisher information alone; inf if not identified
    limiting: str  # the parameter, or block, that needs the most data
    trials: pd.DataFrame  # each simulated length
    verdict: str

    def sections(self) -> list[Section]:
        shown = self.trials.map(lambda x: f"{x:.3g}" if isinstance(x, float) else str(x))
        return [Section("Sequence length", [self.verdict], shown if len(shown) else None)]

    def as_json(self) -> dict[str, Any]:
        expected = (
            None if math.isinf(self.information_length) else math.ceil(self.information_length)
        )
        return vars(self) | {
            "information_length": expected,
            "trials": self.trials.to_dict("records"),
        }

    def __repr__(self) -> str:
        return plain_text(self.sections())

    def _repr_html_(self) -> str:
        return fragment(self.sections())


def plan(
    model: HMM,
    *,
    width: float | None = None,
    rmse: float | None = None,
    block: str | None = None,
    average: bool = False,
    replicates: int | None = None,
    seed: int = 0,
    progress: Callable[[str], None] = lambda stage: None,
) -> LengthPlan:
    """The shortest length at which every parameter's mean 95% interval `width`, or `rmse`, is met.

    `block` limits that to "transition" or "emission". With `average`, each block's figure must
    meet the target, as a study's summary gives it. The fit is Gibbs with the default prior.
    """
    check_model(model)
    if model.effects is not None:
        raise InputError("the planner cannot use a model with the effects of covariates")
    target, name = (width, "interval_width") if rmse is None else (rmse, "rmse")
    if target is None or (width is not None and rmse is not None) or not 0 < target < math.inf:
        raise InputError("give one target above 0: --width or --rmse")
    one_of("block", block, (None, "transition", "emission"))
    count = whole_number(
        "replicates", replicates or (256 if width is None else 64), 2, MOST_REPLICATES
    )
    check_unique(model.transition, ", so one sequence cannot show it all")
    if len(transient := np.flatnonzero(np.asarray(model.chain.stationary()) == 0)):
        raise InputError(
            f"the chain leaves states {listed(list(transient + 1))} (counting from 1) for good, "
            "so a longer sequence says no more about them. Run a study with sequences as a factor"
        )
    zeros = {
        "truth": model,
        "start": "truth",
        "seed": whole_number("seed", seed, 0),
        "replicates": count,
    }

    progress("Working out the Fisher information")
    table = pd.DataFrame(load_design(zeros | {"length": 1}).scenarios[0].parameters)
    table["rmse"] = np.sqrt(variance_per_step(model.replace(initial=None), seed)[: len(table)])
    table = table[(table["rmse"] > 0) & (table["block"] == (block or table["block"]))]
    if table.empty:
        raise InputError("the model has no free parameter there")
    table["interval_width"] = 2 * ndtri(INTERVAL[1]) * table["rmse"]
    power = 2 if width is None else 1  # a block's RMSE is a root of mean squares
    by_block = (table[name] ** power).groupby(table["block"]).mean() ** (1 / power)
    at_one_step = by_block if average else table.set_index("parameter")[name]
    limiting, expected = str(at_one_step.idxmax()), float((at_one_step.max() / target) ** 2)
    wanted = f"{'an RMSE' if width is None else 'a mean interval width'} of {target:g}"
    if expected > LONGEST:
        need = (
            "no length is enough"
            if math.isinf(expected)
            else f"it takes about {expected:.1e} steps"
        )
        verdict = (
            f"The model is too weakly identified for any sensible length: for {wanted} on "
            f"{limiting}, {need}. Make its states more distinct, use fewer, or ask for less "
            "precision."
        )
        return LengthPlan(None, expected, limiting, pd.DataFrame(), verdict)

    with tempfile.TemporaryDirectory() as folder:
        trial = _Trials(zeros, Path(folder), name, block, average, _ladder(expected), progress)
        length = trial.search(target, expected)
    trials = pd.DataFrame(trial.rows.values()).sort_values("length", ignore_index=True)
    first = f"The Fisher information gives {math.ceil(expected):,} steps for {wanted}."
    if length is None:
        verdict = (
            f"{first} In simulation even {trials['length'].max():,} are not enough, so the model "
            "is too weakly identified for any sensible length."
        )
    else:
        limiting = trial.rows[length]["limiting"]
        verdict = (
            f"Use {length:,} steps. {first} {length:,} is the shortest length that met it in "
            f"{count} simulated fits. It is set by {limiting}, with states and symbols counted "
            "from 0."
        )
        if trial.rows[length]["not_converged"] > _MOST_UNCONVERGED * count:
            verdict += " Many of their chains had not converged, so take it as a lower bound."
    return LengthPlan(length, expected, limiting, trials, verdict)


def _ladder(expected: float) -> list[int]:
    """Round lengths, from far below the expected one to far above it."""
    top = min(max(expected, 10) * 32, 2 * LONGEST)
    lengths = top / _RUNG ** np.arange(math.log(top, _RUNG))
    return sorted({int(float(f"{x:.2g}")) for x in lengths if x > expected / 64})


class _Trials:
    """Studies at the lengths of a ladder. Neighbouring lengths share a compiled program."""

    def __init__(
        self,
        design: dict[str, Any],
        folder: Path,
        measure: str,
        block: str | None,
        average: bool,
        lengths: list[int],
        progress: Callable[[str], None],
    ) -> None:
        self.design = load_design(
            design
            | {
                "min_ess": 40,
                "max_rhat": 1.1,
                "factors": {"length": lengths, "sweeps": list(_SWEEPS)},
            }
        )
        self.folder, self.measure, self.block, self.average = folder, measure, block, average
        self.lengths, self.progress, self.sweeps = lengths, progress, list(_SWEEPS)
        self.rows: dict[int, dict[str, Any]] = {}

    def _run(self, length: int) -> float:
        chosen, count = {"length": length, "sweeps": self.sweeps[0]}, self.design.replicates

        def show(done: int, total: int) -> None:
            self.progress(
                f"Trial {len(self.rows) + 1}, of {count} data sets of {length:,} steps: "
                f"{done / max(total, 1):.0%}"
            )

        with Store.claimed(self.folder, self.design, Share()) as store:
            fill(store, self.design.select(chosen), count, Share(), None, show)
        summary, parameters = (x.merge(pd.DataFrame([chosen])) for x in measured(store)[:2])
        unconverged = int(summary["not_converged"].iloc[0])
        affordable = len(self.sweeps) > 1 and self.sweeps[1] * length * count <= _MOST_EXTRA_STEPS
        if unconverged > _MOST_UNCONVERGED * count and affordable:
            self.sweeps.pop(0)
            return self._run(length)
        rows = summary if self.average else parameters
        worst = (
            rows[rows["block"] == (self.block or rows["block"])].nlargest(1, self.measure).iloc[0]
        )
        self.rows[length] = chosen | {
            self.measure: worst[self.measure],
            "mcse": worst[f"{self.measure}_mcse"],
            "limiting": worst["block" if self.average else "parameter"],
            "not_converged": unconverged,
        }
        return float(worst[self.measure])

    def search(self, target: float, guess: float) -> int | None:
        """Until a length meets the target and the rung below it does not."""
        fails, meets = -1, len(self.lengths)
        while meets - fails > 1:
            rung = int(np.clip(np.searchsorted(self.lengths, guess), fails + 1, meets - 1))
            value = self._run(self.lengths[rung])
            fails, meets = (fails, rung) if value <= target else (rung, meets)
            # Precision goes with the root of the length. Where it does not, take bolder steps.
            guess = self.lengths[rung] * (value / target) ** (2 * 2 ** max(len(self.rows) - 3, 0))
            if len(self.rows) > 3 and fails >= 0 and meets < len(self.lengths):
                guess = self.lengths[(fails + meets) // 2]
        return self.lengths[meets] if meets < len(self.lengths) else None

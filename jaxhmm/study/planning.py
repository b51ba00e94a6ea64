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
from jaxhmm.model.hmm import BLOCKS, HMM, check_model
from jaxhmm.model.names import entries_of
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.transitions.stationary import check_unique
from jaxhmm.posterior.summaries import TAILS
from jaxhmm.report.pages import Section, fragment, plain_text
from jaxhmm.study.design import MOST_REPLICATES, load_design
from jaxhmm.study.fisher import variance_per_step
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.trials import LONGEST, Trials

MOST_UNCONVERGED = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class LengthPlan:
    """What `plan` returns.

    Attributes:
        length: The shortest that meets the target in simulation. None if no sensible length does.
        information_length: The length from the Fisher information alone; inf if the model is not
            identified.
        limiting: The parameter, or block, that needs the most data.
        trials: A row for each simulated length, with the precision that it reached.
        verdict: The advice in words.
    """

    length: int | None
    information_length: float
    limiting: str
    trials: pd.DataFrame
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
    """The shortest sequence that estimates every parameter with a wanted precision.

    The fit is Gibbs with the default prior. Give one target: `width` or `rmse`.

    Args:
        model: The truth to plan for. It must be in steps, with no `effects` and no formulas.
        width: The target for the mean width of a 95% interval.
        rmse: The target for the root mean squared error.
        block: "transition" or "emission", to limit the target to those parameters.
        average: Whether each block's figure must meet the target, as a study's summary gives it,
            and not each parameter's.
        replicates: For each simulated length. By default, 64 for a width and 256 for an RMSE.
        seed: For the random numbers.
        progress: Called with the name of each stage.

    Returns:
        The length, what limits it, and the trials behind it.
    """
    check_model(model)
    if model.stay_distribution is not None:
        raise InputError("the planner cannot use a semi-Markov model. Run a study of its lengths")
    if model.columns_needed:
        raise InputError(
            "the planner cannot use a model with the effects of covariates, with any other "
            "formula, or in continuous time"
        )
    target, name = (width, "interval_width") if rmse is None else (rmse, "rmse")
    if target is None or (width is not None and rmse is not None) or not 0 < target < math.inf:
        raise InputError("give one target above 0: --width or --rmse")
    one_of("block", block, (None, *BLOCKS))
    count = whole_number(
        "replicates", replicates or (256 if width is None else 64), 2, MOST_REPLICATES
    )
    check_unique(model.transition, ", so one sequence cannot show it all")
    if len(transient := np.flatnonzero(np.asarray(model.chain.stationary()) == 0)):
        raise InputError(
            f"the chain leaves states {listed(list(transient + 1))} (counting from 1) for good, "
            "so a longer sequence says no more about them. Run a study with sequences as a factor"
        )
    design = {
        "truth": model,
        "start": "truth",
        "seed": whole_number("seed", seed, 0),
        "replicates": count,
    }

    progress("Working out the Fisher information")
    at_one_step = _at_one_step(design, name, block, average)
    limiting = str(at_one_step.idxmax())
    expected = float((at_one_step.max() / target) ** 2)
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
        trial = Trials(design, Path(folder), name, block, average, expected, progress)
        length = trial.search(target)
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
        if trial.rows[length]["not_converged"] > MOST_UNCONVERGED * count:
            verdict += " Many of their chains had not converged, so take it as a lower bound."
    return LengthPlan(length, expected, limiting, trials, verdict)


def _at_one_step(design: dict[str, Any], name: str, block: str | None, average: bool) -> pd.Series:
    """The measure of each parameter or block, times the root of the length."""
    (scenario,) = load_design(design | {"length": 1}).scenarios
    entries = [x.in_a_study for x in entries_of(scenario.truth.model) if x.block in BLOCKS]
    table = pd.DataFrame(
        [(x, Name.of(x).block, Name.of(x).unit) for x in entries],
        columns=["parameter", "block", "unit"],
    )
    if table["unit"][table["block"] == (block or table["block"])].nunique() > 1:
        has_one_unit = table.groupby("block", sort=False)["unit"].nunique() == 1
        choices = " or --block ".join(has_one_unit.index[has_one_unit])
        raise InputError(
            f"one target cannot serve parameters of different units. Give --block {choices}"
        )
    table["rmse"] = np.sqrt(
        variance_per_step(design["truth"].replace(initial=None), design["seed"])[: len(table)]
    )
    table = table[(table["rmse"] > 0) & (table["block"] == (block or table["block"]))]
    if table.empty:
        raise InputError("the model has no free parameter there")
    table["interval_width"] = 2 * ndtri(TAILS[1]) * table["rmse"]
    power = 2 if name == "rmse" else 1  # a block's RMSE is a root of mean squares
    by_block = (table[name] ** power).groupby(table["block"]).mean() ** (1 / power)
    return by_block if average else table.set_index("parameter")[name]

"""How many subjects and steps give a wanted power for an effect."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxhmm.errors import InputError, listed, suggestion
from jaxhmm.model.parameters import whole_number
from jaxhmm.posterior.summaries import tails_of
from jaxhmm.report.pages import Section, fragment, plain_text
from jaxhmm.study.design import MOST_REPLICATES, Design, Source, load_design, parse_design
from jaxhmm.study.runner import fill
from jaxhmm.study.scoring.parameters import truth_alone
from jaxhmm.study.scoring.target import Target
from jaxhmm.study.store import Share, Store

MOST_STEPS = 1_000_000  # in a data set that is tried

_MOST_TRIALS = 5
_FURTHEST_STEP = 8.0  # as a factor, from one trial's size to the next
_CLOSE = 1.15  # a size within this factor of the one that it points to needs no further trial
_SIZES = ("length", "lengths", "sequences")


@dataclass(frozen=True, eq=False, repr=False)
class PowerPlan:
    """What `plan_power` returns.

    Attributes:
        effect: Its name, as in a study's tables.
        sizes: A row for each answer, with its `sequences`, their mean `length`, and its simulated
            `power` and `mcse`. `is_enough` is false where the search gave up.
        trials: The same, for each size that was simulated.
        verdict: The advice in words.
    """

    effect: str
    sizes: pd.DataFrame
    trials: pd.DataFrame
    verdict: str

    def sections(self) -> list[Section]:
        shown = self.trials.map(lambda x: f"{x:.3g}" if isinstance(x, float) else str(x))
        return [Section("Power", [self.verdict], shown)]

    def as_json(self) -> dict[str, Any]:
        tables = {name: getattr(self, name).to_dict("records") for name in ("sizes", "trials")}
        return vars(self) | tables

    def __repr__(self) -> str:
        return plain_text(self.sections())

    def _repr_html_(self) -> str:
        return fragment(self.sections())


def plan_power(
    design: Source,
    power: float = 0.8,
    *,
    effect: str | None = None,
    lengths: Sequence[int] | None = None,
    replicates: int | None = None,
    seed: int = 0,
    progress: Callable[[str], None] = lambda stage: None,
) -> PowerPlan:
    """The subjects and steps with which an effect's interval excludes 0 as often as is wanted.

    Args:
        design: A study of one scenario, such as {"truth": {"from": fit}}.
        power: The wanted share of data sets.
        effect: Its name in the study's tables, such as "effects.transition.x[0,1]". It may be
            left out if the truth has only one that is not 0.
        lengths: The number of sequences is found for each of these. By default, it is found for
            the design's own lengths; or for a design of one sequence, its length is.
        replicates: For each size that is simulated; 200 by default.
        seed: For the random numbers.
        progress: Called with the name of each stage.

    Returns:
        The sizes, and the trials behind them.
    """
    count = whole_number("replicates", replicates or 200, 20, MOST_REPLICATES)
    loaded = load_design(design, replicates=count, seed=whole_number("seed", seed, 0))
    if loaded.factors:
        raise InputError("a plan needs a design of one scenario, so leave out its [factors]")
    (scenario,) = loaded.scenarios
    if not 1 - scenario.settings.level < power < 1:
        raise InputError(f"power is {power}, but must lie between the test's size and 1")
    search = _Search(loaded, _effect_named(effect, loaded), power, progress)
    layout = scenario.truth.layout
    if lengths is None and len(layout.lengths) == 1:
        answers = [search.run("length", layout.steps, {})]
    else:
        own = [
            {"length": whole_number("lengths", x, 2)} for x in ([] if lengths is None else lengths)
        ]
        answers = [
            search.run("sequences", layout.steps / x.get("length", layout.lengths.mean()), x)
            for x in own or [{}]
        ]
    verdict = " ".join([*(_in_words(x) for x in answers), search.method])
    return PowerPlan(search.effect, pd.DataFrame(answers), pd.DataFrame(search.trials), verdict)


def _effect_named(name: str | None, design: Design) -> str:
    truth = design.scenarios[0].truth
    names, numbers = truth_alone(Target(truth, truth.model))
    effects = [
        x for x, true in zip(names, numbers[0], strict=True) if x.startswith("effects.") and true
    ]
    if not effects:
        raise InputError("the truth has no effect that is not 0, so there is no power to plan for")
    if name is None and len(effects) == 1:
        return effects[0]
    tight = {x.removeprefix("effects.").replace(" ", ""): x for x in effects}
    if found := tight.get(str(name).removeprefix("effects.").replace(" ", "")):
        return found
    raise InputError(
        f"give --effect one of the truth's{suggestion(name or '', tight)}, with states counted "
        f"from 0: {listed(list(tight), 30)}"
    )


def _in_words(answer: dict[str, Any]) -> str:
    size = f"{answer['length']:,.0f} steps"
    size = f"{answer['sequences']:,} sequences of {size}" if answer["sequences"] > 1 else size
    reached = f"a power of {answer['power']:.2f} (MCSE {answer['mcse']:.2f})"
    return (
        f"Use {size}, for {reached}."
        if answer["is_enough"]
        else f"Even {size} give only {reached}."
    )


class _Search:
    """Each trial's power says, by the normal approximation, which size to try next."""

    def __init__(
        self, design: Design, effect: str, power: float, progress: Callable[[str], None]
    ) -> None:
        self.design = design
        self.effect = effect
        self.power = power
        self.progress = progress
        self.trials: list[dict[str, Any]] = []
        self.critical = float(ndtri(tails_of(design.scenarios[0].settings.level)[1]))

    @property
    def method(self) -> str:
        level = self.design.scenarios[0].settings.level
        return (
            f"Power is the share of {self.design.replicates} simulated data sets whose "
            f"{level:.0%} interval for {self.effect} excludes 0, on the side of the truth."
        )

    def run(self, key: str, first: float, fixed: dict[str, int]) -> dict[str, Any]:
        """The trial of the smallest size that has the power, within its Monte Carlo error."""
        size = max(round(first), 2)
        tried = {}
        for _ in range(_MOST_TRIALS):
            row, factor = self._trial(fixed | {key: size})
            tried[size] = row | {"is_enough": row["power"] >= self.power - row["mcse"]}
            if tried[size]["is_enough"] and factor > 1 / _CLOSE:
                break
            factor = np.clip(factor, 1 / _FURTHEST_STEP, _FURTHEST_STEP)
            factor = factor if tried[size]["is_enough"] else max(factor, _CLOSE)
            most = size * MOST_STEPS // (row["sequences"] * row["length"])
            size = int(np.clip(math.ceil(size * factor), 2, max(most, 2)))
            if size in tried:
                break
        enough = [x for x in tried if tried[x]["is_enough"]]
        return tried[min(enough) if enough else max(tried)]

    def _trial(self, sizes: dict[str, int]) -> tuple[dict[str, Any], float]:
        """Its row, and the factor by which its size should grow."""
        design = self._resized(sizes)
        (scenario,) = design.scenarios
        lengths = scenario.truth.layout.lengths
        stage = f"Trial {len(self.trials) + 1}, of {len(lengths):,} x {lengths.mean():,.0f} steps"
        self.progress(stage)
        scenario.prepare()

        def show(done: int, total: int) -> None:
            self.progress(f"{stage}: {done / max(total, 1):.0%}")

        with (
            tempfile.TemporaryDirectory() as folder,
            Store.claimed(Path(folder), design, Share()) as store,
        ):
            fill(store, [scenario], design.replicates, Share(), None, show)
            scores = store.read(scenario).of_parameters([self.effect])
        if np.isnan(scores.estimate).all():
            reason = next(filter(None, scores.reasons), "it has no such term")
            raise InputError(f"the fit gave no estimate of {self.effect}: {reason}")

        sign = np.sign(scores.truth)
        power = float(((sign * scores.lower > 0) & (sign * scores.upper > 0)).mean())
        row = {"sequences": len(lengths), "length": round(lengths.mean()), "power": power}
        row |= {"mcse": math.sqrt(power * (1 - power) / len(scores))}
        self.trials.append(row | {"not_converged": int(scores.not_converged.sum())})
        # Near 0 or 1 the share says little, and the typical test statistic says more.
        shift = self.critical + ndtri(power)
        if not ndtr(-1) < power < ndtr(2):
            shift = np.median(np.nan_to_num(sign * scores.estimate / scores.sd))
        return row, float(((self.critical + ndtri(self.power)) / max(shift, 1e-3)) ** 2)

    def _resized(self, sizes: dict[str, int]) -> Design:
        design = self.design
        table = dict(design.table)
        if "length" in sizes:
            table = {key: x for key, x in table.items() if key not in _SIZES}
        elif "lengths" in table:
            table["lengths"] = table["lengths"][: sizes["sequences"]]
        return parse_design(
            table | sizes, design.name, {}, design.version, design.sources.functions
        )

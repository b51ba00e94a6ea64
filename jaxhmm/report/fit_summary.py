"""A fit's tables and sentences, for the terminal, a notebook and the report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import Covariate
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.errors import counted, listed
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.names import in_words
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.transforms import Constraint
from jaxhmm.posterior.summaries import LEVEL
from jaxhmm.report.fit_view import FitView
from jaxhmm.report.pages import Section

_MOST_ROWS = 60
_LINKS = {
    Constraint.REAL: "its own units",
    Constraint.CIRCLE: "radians",
    Constraint.POSITIVE: "the log",
    Constraint.NONNEGATIVE: "the log",
    Constraint.UNIT_INTERVAL: "log odds",
    Constraint.SIMPLEX: "log odds against the first category",
}
_OF_THE_CHAIN = (  # the parameter in a table's row, its name, and its link
    ("", "an initial probability", "log odds against state 1"),
    ("mean", "stays.mean", "log(mean - 1)"),
    ("size", "stays.size", "the log"),
)
_STAYS = {"poisson": "Poisson", "negative_binomial": "negative binomial"}
_PROBABILITIES = ("transition", "initial", "stationary")


def trouble(notices: Sequence[str]) -> list[Section]:
    return [Section("Read this first", notices, alert=True)] if notices else []


def _with_interval(row: Any) -> str:
    """With enough decimals to show two digits of the interval's width."""
    estimate = row["estimate"]
    lower = row["lower"]
    upper = row["upper"]
    if not math.isfinite(estimate) or (row["block"] == "stay" and estimate > 1e9):
        return "endless"
    width = upper - lower if 0 < upper - lower < math.inf else abs(estimate) / 100 or 1
    decimals = max(1 - math.floor(math.log10(width)), 1)
    is_probability = row["block"] in _PROBABILITIES or (
        row["block"] == "emission" and row["parameter"] == "probs"
    )
    if is_probability:
        decimals = min(max(decimals, 3), 5) if upper > lower else 3
    digits = math.ceil(math.log10(max(abs(estimate) / width, 1))) + 2
    form = f".{decimals}f" if decimals < 9 and abs(estimate) < 1e15 else f".{digits}g"
    if abs(estimate) < 1e9 < max(-lower, upper) or (row["parameter"] == "size" and estimate > 1e6):
        form = ".3g"  # the data leave it open
    ends = f" [{lower:{form}}, {upper:{form}}]" if upper > lower else ""
    return f"{estimate:{form}}{ends}"


def _grid(
    rows: pd.DataFrame, corner: str, heads: Sequence[Any], columns: Sequence[Any]
) -> pd.DataFrame:
    """The rows' cells, with a line for each head and a column for each of `columns`."""
    cells: dict[Any, dict[Any, str]] = {}
    for head, column, (_, row) in zip(heads, columns, rows.iterrows(), strict=True):
        if head in cells or len(cells) < _MOST_ROWS:
            cells.setdefault(head, {corner: str(head)})[column] = _with_interval(row)
    table = pd.DataFrame(list(cells.values()))
    if (left_out := len(set(heads)) - len(cells)) > 0:
        table.loc[len(table)] = [f"and {left_out} more"] + [""] * (table.shape[1] - 1)
    return table


def covariates_of_the_tables(columns: Columns) -> list[Covariate]:
    """The covariates on which the parameters depend. With ar(), a mean is the same at any lag."""
    read = {
        name
        for design in columns.designs
        for i, lag in enumerate(design.ar_lags)
        for name, _ in design.variables_of(i)
        if not lag
    }
    return [x for x in columns.covariates if columns.by_subject or x.name in read]


def _method(fit: FitView) -> list[str]:
    settings = fit.settings
    first = fit.data.outcomes[0]
    table = fit.estimates
    start = f"{counted(fit.states, 'state')}. The initial distribution is {settings.initial}."
    if fit.draws.copies and max(fit.draws.copies) > 1:
        start += f" Stays are negative binomial, with {listed(fit.draws.copies)} copies."
    if (stays := fit.draws.stay_distribution) is not None:
        start += (
            f" A stay is 1 + a {_STAYS[stays.family]} count, with a geometric tail from "
            f"{stays.longest} steps on."
        )
    if settings.initial == "estimated" and max(fit.draws.chain.tied.counts) > 1:
        start += " Each sequence begins with a new stay."
    typed = [x.text for x in fit.data.columns.designs if not x.is_implied]
    for title, texts in (("Formulas", typed), ("Shared", settings.shared), ("Fixed", settings.fix)):
        if texts:
            start += f" {title}: {'; '.join(texts)}."
    if covariates := covariates_of_the_tables(fit.data.columns):
        start += (
            f" The tables are for {', '.join(f'{x.name} = {x.reference}' for x in covariates)}."
        )
    order = f"States are in rising order of the mean of {first.name}"
    if first.kind.reads is not Reads.NUMBER:
        order += ", with its categories counted in the order shown" * first.has_probabilities
    if len(set(fit.draws.copies or ())) > 1:
        order += ", where their copies are equal"
    if settings.fix or fit.data.known is not None:
        order += ", unless a fixed value or a known state tells them apart"
    if settings.has_start:
        order = "States are in the order of the starting values"
    if not fit.is_bayesian:
        name = "EM" if settings.method == "em" else "a quasi-Newton method"
        kind = "Posterior modes" if settings.has_prior else "Point estimates"
        how = (
            f"{kind} by {name}, with {LEVEL:.0%} Wald intervals. Log-likelihood "
            f"{fit.log_likelihood:.4f}, with {counted(fit.parameters, 'parameter')}. "
            f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}, ICL {fit.icl:.2f}."
        )
        return [f"{start} {order}.", how]
    thinned = "" if settings.thin == 1 else f", one every {settings.thin} sweeps,"
    how = (
        f"Posterior means (medians for stays) with {LEVEL:.0%} credible intervals. Gibbs sampling: "
        f"{counted(settings.chains, 'chain')} of {settings.draws:,} draws{thinned} after "
        f"{settings.warmup:,} sweeps of warm-up, seed {settings.seed}."
    )
    if fit.subjects is not None:
        start += " Each subject has its own parameters, and the tables are the group's."
    if fit.data.columns.by_subject:
        how += " The group's transitions and emissions are averaged as log odds or logs."
        order += ", in the pooled fit"
    if table["rhat"].notna().any():
        how += f" Largest R-hat {table['rhat'].max():.3f}, smallest ESS {table['ess'].min():.0f}."
    return [f"{start} {order}.", how]


def model_section(fit: FitView) -> Section:
    return Section("Model", _method(fit))


def opening(fit: FitView) -> list[Section]:
    return [Section("Data", fit.data.describe()), model_section(fit)]


def results(fit: FitView) -> dict[str, list[Section]]:
    table = fit.estimates
    emissions = []
    columns = fit.data.columns
    unit = f"{columns.time_unit}" if columns.time_unit else f"unit of {columns.time}"
    moves = table[table["block"] == columns.name_of_moves]
    transitions = _grid(moves, "from", list(moves["state"]), [f"to {x}" for x in moves["to"]])
    for outcome, family in zip(fit.data.outcomes, outcomes_of(fit.model.emission), strict=True):
        rows = table[(table["block"] == "emission") & (table["outcome"] == outcome.name)]
        heads = [
            name if x == "" else x if name == "probs" else f"{name} ({x})"
            for name, x in zip(rows["parameter"], rows["category"], strict=True)
        ]
        grid = _grid(rows, "", heads, [f"state {x}" for x in rows["state"]])
        emissions.append(Section(f"Emissions: {outcome.name}", table=grid))
        if outcome.has_probabilities and "probs" not in set(rows["parameter"]):
            emissions.append(_implied_probabilities(outcome, family))
    stay_unit = f"{unit}s" if columns.time_unit else f"units of {columns.time}"
    stay_unit = stay_unit if columns.continuous else "steps"
    rows = table[table["block"].isin(["initial", "stationary", "stay"])]
    rows = pd.concat([rows, table[(table["block"] == "stays") & (table["parameter"] == "size")]])
    names = rows["block"].replace({"stay": f"mean stay, in {stay_unit}", "stays": "size"})
    title = f"Intensities, per {unit}" if columns.continuous else "Transition probabilities"
    title += ", at the end of a stay" * (fit.draws.stay_distribution is not None)
    times = _grid(rows, "state", list(rows["state"]), list(names))
    found = {
        "transitions": [Section(title, table=transitions)],
        "emissions": emissions,
        "stays": [Section("Time in each state", table=times)],
    }
    for kind, blocks, title in (
        ("effects", ["intercept", "effect"], "Effects of one unit of each covariate"),
        ("subjects", ["between"], "Differences between subjects"),
    ):
        if len(rows := pd.concat([table[table["block"] == block] for block in blocks])):
            plain = {"block": columns.name_of_moves}
            heads = [in_words(row | plain) for row in rows.to_dict("records")]
            terms = rows["covariate"].replace("", "sd" if kind == "subjects" else "(intercept)")
            grid = _grid(rows, "", heads, list(terms)).fillna("")
            found[kind] = [Section(title, [_scales(fit, rows)], grid)]
    return found


def _implied_probabilities(outcome: Outcome, family: Emission) -> Section:
    """An ordinal outcome's own parameters are not on the scale of its ratings."""
    probabilities = np.asarray(family.expectation())[:, :_MOST_ROWS]
    cells = {f"state {i}": [f"{x:.3f}" for x in row] for i, row in enumerate(probabilities, 1)}
    table = pd.DataFrame({"": list(map(str, outcome.categories[:_MOST_ROWS]))} | cells)
    return Section(f"The probabilities of {outcome.name}, at those estimates", table=table)


def _scales(fit: FitView, rows: pd.DataFrame) -> str:
    """The link of each parameter in those rows, in words."""
    reference = "state 1" if fit.data.columns.by_subject else "staying"
    if fit.draws.stay_distribution is not None:
        reference = "the first other state"
    links = {}
    if (rows["to"] != "").any():
        is_rate = fit.data.columns.continuous
        links["a transition"] = "its log intensity" if is_rate else f"log odds against {reference}"
    of_the_chain = set(rows["parameter"][(rows["to"] == "") & (rows["outcome"] == "")])
    links |= {name: link for parameter, name, link in _OF_THE_CHAIN if parameter in of_the_chain}
    families = outcomes_of(fit.draws.emission)
    for outcome, family in zip(fit.data.outcomes, families, strict=True):
        named = set(rows["parameter"][rows["outcome"] == outcome.name])
        for p in parameters_of(family):
            if p.name in named:
                links[f"{outcome.name}.{p.name}"] = _LINKS.get(Constraint(p.transform), "its link")
    return f"The scales: {'; '.join(f'for {name}, {x}' for name, x in links.items())}."


def tables(fit: FitView) -> list[Section]:
    return [section for part in results(fit).values() for section in part]


def sections(fit: FitView) -> list[Section]:
    return [*trouble(fit.notices), *opening(fit), *tables(fit)]


def _remedy(fit: FitView) -> str:
    if fit.data.doubts:
        return "See to the wild values first."
    if fit.subjects is not None:
        return "More states may help."
    if fit.data.columns.continuous or fit.draws.stay_distribution is not None:
        return "More states may help."
    subjects = ", or --multilevel" if len(fit.data.names) > 1 else ""
    regular = "--copies or --stays, if the real runs are more regular"
    return f"More states may help. So may {regular}{subjects}."


def checks_section(fit: FitView, table: pd.DataFrame, every_row: bool = False) -> Section:
    failed = table[table["fails"]]
    if failed.empty:
        verdict = f"Data simulated from the fit resemble the real data in all {len(table)} checks."
    else:
        verdict = (
            f"The model fails {len(failed)} of {len(table)} checks: data simulated from it are far "
            f"from the real data. {_remedy(fit)}"
        )
    rows = (
        table.sort_values("fails", ascending=False, kind="stable") if every_row else failed
    ).head(_MOST_ROWS if every_row else 20)

    def number(x: float) -> str:
        return f"{x:.0f}" if abs(x) >= 1000 else f"{x:.4g}"

    shown = rows[["outcome", "check", "category"]].assign(
        observed=rows["observed"].map(number),
        predicted=[
            f"{number(x)} [{number(a)}, {number(b)}]"
            for x, a, b in rows[["predicted", "lower", "upper"]].to_numpy()
        ],
    )
    if every_row:
        shown["verdict"] = rows["fails"].map({True: "fails", False: ""})
    return Section(
        "Predictive checks", [verdict], shown if len(rows) else None, alert=not failed.empty
    )

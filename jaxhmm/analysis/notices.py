"""What is wrong with a fit, in plain words, and what to do next."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxhmm.analysis.estimates import series
from jaxhmm.analysis.fitted import CONVERGENCE, Settings
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import counted, listed
from jaxhmm.inference.point.point_fit import PointFit
from jaxhmm.model.names import in_words
from jaxhmm.model.predictors.subject_offsets import varying
from jaxhmm.model.transforms import Constraint
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.draws import Drawn
from jaxhmm.posterior.matching import orders_like

MAX_RHAT = CONVERGENCE.max_rhat
MIN_ESS = CONVERGENCE.min_ess
_WIDEST_LINK = 10  # the standard error of log odds or of a log rate
_SPREADS = {"sd", "scale"}
_MAX_SUBJECT_RHAT = 1.1  # among thousands of parameters with fewer draws, some pass 1.01 by chance


def _numbered(mask: np.ndarray) -> str:
    states = (np.flatnonzero(mask) + 1).tolist()
    return f"State {states[0]} has" if len(states) == 1 else f"States {listed(states)} have"


def _subjects(names: Any) -> str:
    return f"subject{'s' * (len(names) > 1)} {listed(list(names))}"


def of_draws(drawn: Drawn, data: Dataset, table: pd.DataFrame, settings: Settings) -> list[str]:
    rhat = table["rhat"].fillna(1)
    ess = table["ess"].fillna(np.inf)
    if not ((rhat > MAX_RHAT) | (ess < MIN_ESS)).any():
        return []
    worst = int(np.argmax(rhat))
    slowest = int(np.argmin(ess))
    factor = int(np.clip(2 * MIN_ESS / ess.min(), 4, 20))
    longer = f"--thin {factor * (settings.thin or 1)}"
    if settings.chains > 1 and rhat.max() > 1.2:
        chains = series(drawn, data)[worst]
        if np.nan_to_num(rhat_and_ess(chains[:, None])[0], nan=1).max() < 1.1:
            means = listed([f"{x:.3g}" for x in chains.mean(1)])
            return [
                "The chains settled in different modes: they put the "
                f"{in_words(table.iloc[worst])} "
                f"at {means} (R-hat {rhat.max():.2f}). The data support more than one solution, "
                "and the tables mix them, so do not report these. Try fewer states. "
                "The traces show the solutions."
            ]
    found = []
    if rhat.max() > MAX_RHAT:
        found.append(
            f"R-hat is {rhat.max():.3f} for the {in_words(table.iloc[worst])}, "
            f"and should be at most {MAX_RHAT}."
        )
    if ess.min() < MIN_ESS:
        found.append(
            f"The draws are worth {ess.min():.0f} independent ones (ESS) for the "
            f"{in_words(table.iloc[slowest])}, and should be worth {MIN_ESS}."
        )
    verdict = (
        "The chains have not converged, so do not report these numbers yet."
        if rhat.max() > 1.05 or ess.min() < MIN_ESS / 4
        else "The chains are too short for the ends of the intervals to be precise."
    )
    return [
        f"{verdict} {' '.join(found)} Run them for longer with {longer}. If that does not help, "
        "the data cannot tell this many states apart: try fewer."
    ]


def of_subjects(drawn: Drawn, data: Dataset, table: pd.DataFrame) -> list[str]:
    found = []
    table = table.rename(columns={"subject": "sequence"})
    names = np.array(data.names, object)
    swapped = np.zeros(len(names), bool)
    if drawn.subjects is not None:
        means = jax.tree.map(lambda x: x.mean(1), drawn.subjects)  # [chain, subject]
        swapped = (orders_like(means, drawn.model) != np.arange(drawn.draws.states)).any((0, 2))
    if swapped.any():
        found.append(
            f"For {_subjects(names[swapped])}, in at least one chain, the states "
            "resemble the group's more in another order. Their states may not mean what the "
            "group's do: see their rows of the subjects' table, and try fewer states."
        )
    positive = [p for p in varying(drawn.draws) if p.transform is Constraint.POSITIVE.value]
    spreads = table[
        table["parameter"].isin({p.name.rpartition(".")[2] for p in positive} & _SPREADS)
    ]
    usual = spreads.groupby(["outcome", "parameter", "state"])["estimate"].transform("median")
    if len(flat := spreads[spreads["lower"] < usual / 8]):
        found.append(
            f"For {_subjects(flat['sequence'].unique())}, the {in_words(flat.iloc[0])} or another "
            "is near zero, which distorts the group's. Look for identical values, as from a "
            "stuck sensor or a floor, and mark them as missing or treat the outcome as "
            "categorical."
        )
    worst = table.groupby("sequence", sort=False)["rhat"].max()
    if (apart := worst[worst > _MAX_SUBJECT_RHAT]).any():
        found.append(
            f"The chains disagree about {_subjects(apart.index)} (R-hat up to "
            f"{apart.max():.2f}). If a larger --thin does not mend that, their data support more "
            "than one solution, which also blurs the group's estimates a little."
        )
    return found


def of_point(fit: PointFit, order: np.ndarray, table: pd.DataFrame, at_maximum: bool) -> list[str]:
    """`order` has the fit's own state in the place of each reported one."""
    found = []
    if fit.redundant.any():
        found.append(
            f"{_numbered(np.asarray(fit.redundant)[order])} the same estimates, so the data give "
            "no sign of that many states. Try fewer."
        )
    elif not fit.converged:
        found.append(
            f"The fit had not converged after {fit.iterations:,} iterations. The likelihood is "
            "nearly flat, which usually means too many states. Try fewer, or --method gibbs."
        )
    if fit.unvisited.any():
        found.append(
            f"{_numbered(np.asarray(fit.unvisited)[order])} no steps, and so no estimates. "
            "Try fewer states."
        )
    if fit.collapsed.any():
        found.append(
            f"{_numbered(np.asarray(fit.collapsed)[order])} collapsed onto identical values, "
            "where the likelihood has no maximum. Try fewer states, or --method gibbs."
        )
    if (slight := np.asarray(fit.slight & ~fit.collapsed)[order]).any():
        found.append(
            f"{_numbered(slight)} so few steps that it may be a chance cluster. Compare --method "
            "gibbs."
        )
    if fit.starts_at_best == 1 < len(fit.start_objectives) and len(order) > 1:
        found.append(
            f"Only 1 of {len(fit.start_objectives)} starts reached this maximum, so there may be a "
            "higher one. Compare a fit with another --seed."
        )
    if not at_maximum:
        found.append(
            "The data do not pin down every parameter, so there are no intervals. Try fewer "
            "states, or --method gibbs."
        )
    elif blank := int(
        table.query("block in ('transition', 'intensity', 'emission', 'stays')")["sd"].isna().sum()
    ):
        found.append(
            f"There is no interval for {counted(blank, 'estimate')} on the boundary, such as a "
            "probability of 0 or a size without end. --method gibbs gives intervals there too."
        )
    links = table[(table["block"] == "intercept") & (table["to"] != "")]
    if len(vague := links[links["sd"] > _WIDEST_LINK]):
        found.append(
            f"The data say next to nothing about the {in_words(vague.iloc[0])}. That move may "
            "never be seen at some value of a covariate. Fix it at 0, or use --method gibbs."
        )
    return found

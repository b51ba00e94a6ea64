"""Whether the ranks of simulation-based calibration are uniform."""

import numpy as np
from scipy.special import chdtrc

from jaxhmm.study.scores import RANK, Scores
from jaxhmm.study.scoring.ranks import RANKED_DRAWS

_DEGREES = 4  # a wrong centre, a wrong width, a skew, and heavy tails


def ranks_in(scores: Scores) -> dict[str, np.ndarray]:
    """By parameter, those of the replicates that have one."""
    return {
        name.removeprefix(RANK): x[~np.isnan(x)].astype(int)
        for name, x in scores.measures.items()
        if name.startswith(RANK)
    }


def uniformity(ranks: np.ndarray) -> float:
    """The p-value of Neyman's smooth test."""
    grid = np.linspace(-1, 1, RANKED_DRAWS + 1)
    polynomials = np.linalg.qr(np.vander(grid, _DEGREES + 1, increasing=True))[0][:, 1:]
    statistic = (polynomials[ranks].sum(0) ** 2).sum() * len(grid) / len(ranks)
    return float(chdtrc(_DEGREES, statistic))


def calibration_p(ranks: dict[str, np.ndarray]) -> float:
    """The smallest parameter's, times their number (Bonferroni)."""
    return min(len(ranks) * min(map(uniformity, ranks.values())), 1)

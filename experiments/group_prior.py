"""Do the default multilevel prior's intervals cover the group's centre and its sds?"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxhmm as jh
from jaxhmm.files.writing import write_csv
from jaxhmm.posterior.diagnostics import rhat_and_ess

TRUTH = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Categorical([[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]))
LENGTH = 300
_AT_ONCE = 8


def log_odds(rows):
    """[row, coordinate], against the first entry."""
    rows = np.asarray(rows, float)
    return np.log(rows[:, 1:] / rows[:, :1])


def simulate(rng, subjects, sd):
    """[subject, time] symbols, drawn with NumPy so that they share no code with the sampler."""
    to_second = expit(log_odds(TRUTH.transition)[:, 0] + sd * rng.normal(size=(subjects, 2)))
    odds = np.exp(log_odds(TRUTH.emission.probs) + sd * rng.normal(size=(subjects, 2, 2)))
    weights = np.concatenate([np.ones((subjects, 2, 1)), odds], -1)
    ends = weights.cumsum(-1) / weights.sum(-1, keepdims=True)

    subject, symbols = np.arange(subjects), []
    chance = to_second[:, 0] / (to_second[:, 0] + 1 - to_second[:, 1])  # stationary
    for _ in range(LENGTH):
        state = (rng.random(subjects) < chance).astype(int)
        symbols.append((rng.random((subjects, 1)) > ends[subject, state, :-1]).sum(1))
        chance = to_second[subject, state]
    return np.array(symbols).T


def scores(subjects, sd, replicates, draws=2000, prior=None):
    """Means over the replicates and the six log odds, for their centres and for their sds."""

    def fit(key, y):
        options = {"draws": draws, "warmup": draws // 5, "prior": prior}
        return jh.multilevel_gibbs(key, TRUTH, jh.Sequences(y), **options).groups

    rng, centres, sds = np.random.default_rng([subjects, round(10 * sd)]), [], []
    for batch in range(0, replicates, _AT_ONCE):
        data = np.stack([simulate(rng, subjects, sd) for _ in range(_AT_ONCE)])
        groups = jax.device_get(
            jax.vmap(fit)(jax.random.split(jax.random.key(batch), _AT_ONCE), data)
        )
        pair = groups["transition"], groups["emission.probs"]
        centres.append(_side_by_side([x.coefficients[..., 0, :] for x in pair]))
        sds.append(_side_by_side([np.diagonal(x.covariance, 0, -2, -1) ** 0.5 for x in pair]))

    true_centre = np.append(log_odds(TRUTH.transition), log_odds(TRUTH.emission.probs))
    found = {"subjects": subjects, "true_sd": sd}
    found |= _measures("centre", np.concatenate(centres), true_centre)
    return found | _measures("sd", np.concatenate(sds), sd)


def _side_by_side(arrays):
    """[replicate, draw, parameter]."""
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], -1)


def _measures(name, draws, truth):
    lower, upper = np.quantile(draws, [0.025, 0.975], 1)
    covered = (lower <= truth) & (truth <= upper)
    _, ess = rhat_and_ess(draws.swapaxes(1, 2).reshape(-1, 1, draws.shape[1]))
    found = {
        "coverage": covered.mean(),
        "coverage_mcse": covered.mean(1).std(ddof=1) / np.sqrt(len(covered)),
        "worst_coverage": covered.mean(0).min(),
        "estimate_less_truth": np.abs((draws.mean(1) - truth).mean(0)).max(),
        "median_ess": np.median(ess),
    }
    if name == "sd":
        found |= {"lower": lower.mean(), "upper": upper.mean(), "below_0.15": (lower < 0.15).mean()}
    return {f"{name}_{measure}": value for measure, value in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args()
    rows = []
    for subjects in (10, 40):
        for sd in (0, 0.3, 1):
            rows.append(scores(subjects, sd, options.replicates))
            print({name: round(float(x), 3) for name, x in rows[-1].items()}, flush=True)
    write_csv(options.out / "group-prior.csv", pd.DataFrame(rows), 4)


if __name__ == "__main__":
    main()

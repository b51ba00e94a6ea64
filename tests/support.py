"""Small models, and answers by brute force in float64."""

import contextlib
import itertools
import os
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm import cli
from jaxhmm._jax.simd.program import Unsupported

OUTSIDE_DATA = Path(__file__).resolve().parents[2] / "shared"
needs_outside_data = pytest.mark.skipif(
    not (OUTSIDE_DATA / "reference").is_dir(), reason="the reference data are not distributed"
)

TRANSITION = np.array([[0.87, 0.06, 0.07], [0.03, 0.92, 0.05], [0.07, 0.01, 0.92]])
EMISSION = np.array([[0.68, 0.24, 0.06, 0.02], [0.02, 0.22, 0.75, 0.01], [0.03, 0.03, 0.01, 0.93]])


def thesis_model(initial=None):
    return jh.HMM(TRANSITION, jh.Categorical(EMISSION), initial)


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def without_cache():
    return os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}


def command(monkeypatch, *arguments):
    """Run the command line in this process, and give its exit status."""
    monkeypatch.setattr(os, "environ", dict(os.environ))  # the command sets JAX's cache folder
    monkeypatch.setattr(sys, "argv", ["jaxhmm", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    return stop.value.code


def random_rows(rng, rows, columns, zeros=0.0):
    """Each entry is zero with probability `zeros`, but no row is."""
    weights = rng.gamma(1.0, size=(rows, columns)) * (rng.random((rows, columns)) >= zeros)
    weights[np.arange(rows), rng.integers(columns, size=rows)] += 0.2
    return weights / weights.sum(1, keepdims=True)


def exact_stationary(transition):
    """Of [..., state, state] matrices."""
    states = transition.shape[-1]
    system = np.swapaxes(np.eye(states) - transition + 1, -1, -2)
    return np.linalg.solve(system, np.ones((*transition.shape[:-1], 1)))[..., 0]


def enumerate_paths(initial, transition, likelihoods, restart=None):
    """Every path, and its joint probability with [time, state] likelihoods."""
    steps, states = likelihoods.shape
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    joint = likelihoods[np.arange(steps), paths].prod(1)
    for t in range(steps):
        begins = t == 0 or (restart is not None and restart[t])
        joint = joint * (
            initial[paths[:, t]] if begins else transition[paths[:, t - 1], paths[:, t]]
        )
    return paths, joint


def marginals(paths, joint, states):
    return np.einsum("p,ptk->tk", joint / joint.sum(), np.eye(states)[paths])


def frequency_p_value(observed, probabilities):
    """Pearson's test, with rare cells pooled. A draw in an impossible cell gives 0."""
    expected = probabilities / probabilities.sum() * observed.sum()
    if observed[expected == 0].any():
        return 0.0
    rare = expected < 10
    observed, expected = (np.append(x[~rare], x[rare].sum()) for x in (observed, expected))
    return stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue


def path_p_value(drawn, joint, states):
    index = np.asarray(drawn) @ states ** np.arange(drawn.shape[1])[::-1]
    return frequency_p_value(np.bincount(index, minlength=len(joint)), joint)


def assert_trees_close(found, wanted, **tolerances):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(x, y, **tolerances)


@contextlib.contextmanager
def by_xla_alone():
    """As if no loop had a translation. It holds for programs that are compiled inside it."""
    with mock.patch("jaxhmm._jax.simd.loading.registered", side_effect=Unsupported("a test")):
        yield

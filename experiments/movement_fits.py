"""Fits a second of a movement model: gamma steps, von Mises angles, and a covariate on the moves.

All climb from the truth by L-BFGS or BFGS. The peer is dynamax's filter with Optax, compiled once
and called in a loop. Its fits and those of `jax.vmap(jh.optimise)` must end at the same maxima.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dynamax.hidden_markov_model.inference import hmm_filter
from jax import Array, lax
from jax.scipy.stats import gamma, vonmises

import jaxhmm as jh
from experiments.workloads import hardware, seconds

FITS, STEPS = 500, 1000
TRANSITION = [[0.9, 0.1], [0.2, 0.8]]
EFFECTS = [[0.0, 0.5], [-0.5, 0.0]]
STEP = {"mean": [1.0, 5.0], "sd": [1.0, 3.0]}
ANGLE = {"mean": [3.0, 0.0], "concentration": [0.7, 2.0]}
FLAT_ENOUGH = 10 * np.finfo(np.float32).eps ** 0.5 / STEPS**0.5  # where `jh.optimise` stops
MOST_ITERATIONS = 200
TURNS = 5

TRUTH = jh.HMM(
    TRANSITION,
    jh.Independent([jh.GammaFamily(**STEP), jh.VonMises(**ANGLE)]),
    [0.5, 0.5],
    effects=np.array(EFFECTS)[..., None],
)
DESIGN = {
    "replicates": FITS,
    "length": STEPS,
    "method": "gradient",
    "covariates": {"x": {"kind": "normal"}},
    "truth": {
        "transition": TRANSITION,
        "emission": [{"family": "gamma", **STEP}, {"family": "von_mises", **ANGLE}],
        "effects": {"transition": {"x": EFFECTS}},
    },
}


def peer_loss(links: Array, y: Array, x: Array) -> Array:
    odds, slopes, mean, sd, direction, concentration = links
    leaving = jax.nn.sigmoid(odds + slopes * x[1:, None])[..., None]
    moves = jnp.where(np.eye(2, dtype=bool), 1 - leaving, leaving)
    steps = gamma.logpdf(y[:, :1], jnp.exp(2 * (mean - sd)), scale=jnp.exp(2 * sd - mean))
    angles = vonmises.logpdf(y[:, 1:] - direction, jnp.exp(concentration))
    return -hmm_filter(TRUTH.initial, moves, steps + angles).marginal_loglik / STEPS


@jax.jit
def peer_fit(y: Array, x: Array) -> Array:
    """Its highest log-likelihood."""
    rule = optax.lbfgs(memory_size=30)
    leaving = np.fliplr(TRANSITION).diagonal()
    links = jnp.array(
        [
            np.log(leaving / (1 - leaving)),
            np.fliplr(EFFECTS).diagonal(),
            *np.log(list(STEP.values())),
            ANGLE["mean"],
            np.log(ANGLE["concentration"]),
        ]
    )

    def loss(links: Array) -> Array:
        return peer_loss(links, y, x)

    def iterate(carry: Any) -> Any:
        links, state = carry
        value, slope = optax.value_and_grad_from_state(loss)(links, state=state)
        change, state = rule.update(slope, state, links, value=value, grad=slope, value_fn=loss)
        return links + change, state

    def goes_on(carry: Any) -> Array:
        count, slope = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | ((count < MOST_ITERATIONS) & (abs(slope).max() > FLAT_ENOUGH))

    return -STEPS * loss(lax.while_loop(goes_on, iterate, (links, rule.init(links)))[0])


@jax.jit
@jax.vmap
def our_fits(y: Array, x: Array) -> Array:
    data = jh.Sequences([y], covariates=[x[:, None]])
    return jh.optimise(TRUTH, data, fixed="initial", max_iterations=MOST_ITERATIONS).log_likelihood


def study(**keys: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        summary = jh.run_study(DESIGN | keys, Path(folder, "out")).summary
    assert (abs(summary["coverage"] - 0.95) < 0.02).all()


def main() -> None:
    print(hardware())
    x = jax.random.normal(jax.random.key(0), (FITS, STEPS))
    keys = jax.random.split(jax.random.key(1), FITS)
    y = jax.vmap(lambda key, x: jh.simulate(key, TRUTH, STEPS, covariates=x[:, None])[1].values)(
        keys, x
    )
    on_host = list(zip(np.asarray(y), np.asarray(x), strict=True))
    calls = {
        "dynamax with Optax": lambda: np.array([peer_fit(*one) for one in on_host]),
        "jax.vmap(jh.optimise)": lambda: np.asarray(our_fits(y, x)),
    }
    maxima, first = [], {}
    for name, call in calls.items():
        started = time.perf_counter()
        maxima.append(call())
        first[name] = time.perf_counter() - started
    turns = [[seconds(call) for call in calls.values()] for _ in range(TURNS)]
    for name, taken in zip(calls, np.median(turns, 0), strict=True):
        print(f"{name:32} {FITS / taken:6.1f} fits/s, {first[name]:.0f} s with compiling")
    np.testing.assert_allclose(*maxima, atol=0.2)
    for name, keys in {"from the truth": {"start": "truth"}, "from 8 starts": {}}.items():
        taken = seconds(lambda keys=keys: study(**keys))
        print(f"{'A study, ' + name:32} {FITS / taken:6.1f} fits/s, {taken:.0f} s in all")


if __name__ == "__main__":
    main()

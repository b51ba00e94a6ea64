"""Bad input is refused with its name and place. None of this compiles a sampler."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxhmm as jh
from tests.support import EMISSION, TRANSITION, thesis_model

KEY, MODEL, FAMILY = jax.random.key(0), thesis_model(), jh.Categorical(EMISSION)
TWO = jh.HMM(TRANSITION, jh.Independent([jh.Poisson([1, 2, 3]), jh.Multinomial(EMISSION)]))
APART = jh.HMM(np.eye(3), FAMILY)


def gibbs(model=MODEL, y=(0, 1), **options):
    return jh.gibbs(KEY, model, y, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jh.Categorical([[0.5, 0.5], [0.6, 0.3]]), "probs row 1 sums to 0.9"),
        (lambda: jh.Categorical([[1.2, -0.2]]), r"probs\[0, 1\] is -0.2"),
        (lambda: jh.Categorical([[1], [0.5, 0.5]]), "rows of equal length"),
        (lambda: jh.Gaussian([0, np.nan], [1, 1]), r"mean\[1\] is nan"),
        (lambda: jh.Gaussian([0, 1], [1, 0]), r"sd\[1\] is 0"),
        (lambda: jh.Poisson([-1]), r"rate\[0\] is -1"),
        (lambda: jh.Independent(FAMILY), "a list of families"),
        (lambda: jh.HMM(TRANSITION[:2], FAMILY), "must be square"),
        (lambda: jh.HMM(TRANSITION, EMISSION), "must be a family"),
        (lambda: jh.HMM(TRANSITION, jh.Categorical(EMISSION[:2])), r"probs has shape \(2, 4\)"),
        (lambda: jh.HMM(TRANSITION, jh.Categorical([0.2, 0.3, 0.5])), r"needs \(3, any\)"),
        (lambda: jh.HMM(TRANSITION, jh.Gaussian([0, 1, 2], 1)), r"sd has shape \(\)"),
        (lambda: thesis_model([0.5, 0.5]), r"initial has shape \(2,\)"),
        (lambda: thesis_model([0.5, 0.4, 0.3]), "initial sums to 1.2"),
        (lambda: MODEL.replace(copies=[1, 0, 2]), r"copies\[1\] is 0"),
        (lambda: MODEL.replace(copies=[1, 2]), "copies has 2 entries"),
        (lambda: jax.jit(lambda: jh.HMM(TRANSITION * 2, FAMILY))(), "row 0 sums to 2"),
        (lambda: jh.Prior(transition=-0.1), "Prior transition is -0.1"),
        (lambda: jh.Prior(emission=[[1, -1]]), r"Prior emission\[0, 1\] is -1"),
        (lambda: gibbs(prior=jh.Prior(np.ones((2, 2)))), r"transition prior has shape \(2, 2\)"),
        (lambda: gibbs(prior=jh.Prior(emission=np.ones(4))), r"emission prior has shape \(4,\)"),
        (lambda: gibbs(prior=jh.Prior(emission=0)), r"emission prior\[0\] is 0 wherever"),
        (lambda: gibbs(prior=jh.Prior(np.eye(3))), "no unique stationary .* the prior's zeros"),
        (lambda: gibbs(prior=jh.Prior(emission=jh.Gamma(1, 1))), "must be a Dirichlet"),
        (lambda: gibbs(TWO, np.ones((2, 5)), prior=jh.Prior(emission=1)), "each of the 2 outcomes"),
        (lambda: gibbs(prior=1.0), "must be a jaxhmm.Prior"),
        (lambda: gibbs(draws=0), "draws is 0"),
        (lambda: gibbs(thin=1.5), "thin is 1.5"),
        (lambda: gibbs(y=[0, 4]), "y is 4 at step 1, but must be a symbol from 0 to 3"),
        (lambda: gibbs(y=[99]), "y is 99 at step 0"),
        (lambda: gibbs(y=[0, 0, -1]), "y is -1 at step 2"),
        (lambda: gibbs(y=np.array([2**32 + 1])), "y is 4294967297 at step 0"),
        (lambda: gibbs(y=[0.5]), "y is 0.5 at step 0"),
        (lambda: gibbs(y=[0, np.inf]), "y is inf at step 1"),
        (lambda: gibbs(y=[0, np.nan]), r"step 1.*pass Sequences\(\[y\]\)"),
        (lambda: gibbs(y=[]), "y is empty"),
        (lambda: gibbs(y=["a", "b"]), "array of numbers"),
        (lambda: gibbs(y=[[0, 1], [2]]), "Sequences"),
        (lambda: gibbs(y=np.zeros((9, 4))), r"y has shape \(9, 4\), but the model needs \[time\]"),
        (lambda: gibbs(y=jh.Sequences([[0, 1], [1, 7]])), "7 at sequence 1, step 1"),
        (
            lambda: gibbs(y=jh.Sequences([[0], [1]], [None, [3]])),
            "state at sequence 1, step 0 is 3",
        ),
        (lambda: gibbs(TWO, [[1, 0, 2, -1, 0]]), "-1 at step 0, column 3, but must be a count"),
        (lambda: gibbs(TWO, jh.Sequences([[[1, 0, None, 1, 0]]])), "column 2.*missing whole"),
        (lambda: gibbs(APART), r"never leaves states \[0\], nor states \[1\]"),
        (lambda: gibbs(jax.tree.map(lambda x: x[None], MODEL)), "a batch of models"),
        (lambda: jh.Sequences([0, 1, 2]), r"pass \[sequence\]"),
        (lambda: jh.Sequences([[0], []]), "sequence 1 is empty"),
        (lambda: jh.Sequences([[0, 1]], states=[[0]]), "each of its 2 steps"),
        (lambda: jh.simulate(KEY, MODEL, 0), "length is 0"),
        (lambda: jh.simulate(KEY, APART, 5), "no unique stationary"),
        (lambda: APART.chain.stationary(), "no unique stationary"),
        (lambda: MODEL.chain.log_probability([0, 3]), r"path\[1\] is 3"),
        (lambda: jh.path_log_probability(MODEL, [0, 1], [0]), "path has 1 steps, but y has 2"),
        (lambda: jh.em(KEY, MODEL, [0], fixed="emision"), "are transition, emission.probs"),
        (lambda: jh.em(KEY, MODEL, [0], fixed={"transition": [1, 0]}), "booleans of shape"),
        (lambda: jh.em(KEY, MODEL, [0], prior=jh.Prior(0.5)), "has no mode"),
        (lambda: jh.optimise(MODEL, [0], "adam"), "Optax optimiser"),
        (lambda: jh.log_likelihood(MODEL.chain, np.zeros((5, 2))), r"needs \[time, 3\]"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(jh.InputError, match=message):
        call()


def test_importing_changes_nothing_global_and_the_command_needs_no_jax():
    script = """
import sys, jaxhmm.cli
assert "jax" not in sys.modules
import jax, jaxhmm
before = dict(jax.config.values)
[getattr(jaxhmm, name) for name in jaxhmm.__all__]
assert before.items() <= jax.config.values.items()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

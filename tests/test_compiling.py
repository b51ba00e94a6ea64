"""How many programs a fit compiles, which is nearly all of the wait for a small one."""

import json
import subprocess
import sys

from tests.support import without_cache

SCRIPT = """
import json, warnings, jax, numpy as np, jaxhmm as jh

warnings.simplefilter("ignore")
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: "backend_compile" in event and compiled.append(about["fun_name"])
)

def programs_for(steps, **options):
    compiled.clear()
    y = np.random.default_rng(steps).poisson(np.array([5, 20])[np.arange(steps) // 9 % 2])
    fit = jh.fit(y, 2, family="poisson", **options)
    fit.decode(), fit.check(), fit.residuals()
    return [name for name in compiled if "lambda" not in name]  # which try XLA's options

print(json.dumps([programs_for(107), programs_for(106), programs_for(90, draws=700, warmup=90)]))
"""


def test_a_fit_compiles_few_programs_and_a_like_one_compiles_none():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, env=without_cache())
    assert done.returncode == 0, done.stderr
    first, shorter, other_draws = json.loads(done.stdout)
    assert 3 <= len(first) <= 12, first
    assert shorter == other_draws == []

import os
from importlib.metadata import version

import pytest

# What jaxhmm asks for itself. Here it also covers the tests' own jit, for a shorter run.
_FLAGS = "--xla_backend_optimization_level=1"
if version("jax").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)


@pytest.fixture(autouse=True)
def within_the_limit_on_memory_maps():
    from jaxhmm._jax.compiling import free_programs_if_many  # after the flags are set

    yield
    free_programs_if_many()

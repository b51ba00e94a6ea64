import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

# What jaxhmm asks for itself. Here it also covers the tests' own jit, for a shorter run.
_FLAGS = "--xla_backend_optimization_level=1"
if version("jax").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)


@pytest.fixture(autouse=True)
def within_the_limit_on_memory_maps():
    """Compiled programs hold memory maps, and XLA crashes at Linux's usual limit of 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        sys.modules["jax"].clear_caches()
        gc.collect()

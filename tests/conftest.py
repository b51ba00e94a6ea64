import os
from importlib.metadata import version

# What jaxhmm asks for itself. Here it also covers the tests' own jit, for a shorter run.
_FLAGS = "--xla_backend_optimization_level=1"
if version("jax").startswith("0.10."):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)

import os

# The level that jaxhmm asks for itself. Here it also covers the tests' own jit, for a shorter run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

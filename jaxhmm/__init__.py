"""Hidden Markov models in JAX: fast Gibbs sampling, simulation studies, EM and gradients."""

import lazy_loader

# The exports are listed in __init__.pyi. They load on first use, so that the command line can
# answer without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

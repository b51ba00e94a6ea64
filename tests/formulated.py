"""A table's model with its terms and constraints, without fitting it."""

import jax
import numpy as np

from jaxhmm.analysis.fitted import Settings
from jaxhmm.analysis.fixing import as_texts
from jaxhmm.analysis.formulation import Formulation, Request
from jaxhmm.analysis.given import Priors
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read
from jaxhmm.model.parameters import with_values


def formulated(table, states, outcome, *, shared=None, fix=None, copies=None, **options):
    initial = options.pop("initial", "")
    priors = Priors.of(options.pop("prior", None))
    settings = Settings("gibbs", initial, 0, 4, 100, 100, 1, as_texts(shared), as_texts(fix))
    data = read(table, Columns.parse(outcome, **options))
    with jax.enable_x64(True):
        return Formulation(data, states, Request(settings, copies, priors, None, None))


def at_random(form, seed=0):
    """A NumPy model that meets the constraints, with every free parameter moved."""
    with jax.enable_x64(True):
        coordinates = form.constraints.coordinates(form.model)
        noise = np.random.default_rng(seed).normal(0, 0.6, coordinates.size)
        model = jax.jit(lambda x: x.to_model(x.to_vector(x.template) + noise))(coordinates)
    return with_values(model, [np.asarray(x) for x in jax.tree.leaves(model)])

"""An estimated initial distribution, from its Dirichlet posterior. All subjects share it."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model import conjugate
from jaxhmm.model.specification import Part


class Initial(Update):
    concentration: Array

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        if part.block != "initial" or setting.prior.initial is None:
            return None
        return cls(part, setting.prior.initial)

    def step(self, key: Array, state: State, path: Path) -> tuple[State, bool]:
        firsts = path.counts.initial
        counts = firsts.reshape(-1, firsts.shape[-1]).sum(0)
        drawn = conjugate.dirichlet(
            key, conjugate.posterior_concentration(self.concentration, counts)
        )
        model = self.part.replaced(state.model, jnp.broadcast_to(drawn, firsts.shape))
        return state._replace(model=model), True

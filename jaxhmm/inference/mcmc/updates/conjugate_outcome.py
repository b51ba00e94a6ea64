"""An outcome's parameters, from their conjugate posterior."""

from typing import ClassVar, Self

from jax import Array

from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.registry import by_outcome
from jaxhmm.model.specification import Part


class ConjugateOutcome(Update):
    priority: ClassVar[int] = 1

    prior: EmissionPrior

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        model = setting.specification.model
        if part.block != "emission" or not part.family(model).is_conjugate:
            return None
        return cls(part, by_outcome(model.emission, setting.prior.emission)[part.outcome])

    def step(self, key: Array, state: State, path: Path) -> tuple[State, bool]:
        part = self.part
        family = self.prior.draw(key, part.family(state.model), path.statistics[part.outcome])
        return state._replace(model=part.replaced(state.model, family)), True

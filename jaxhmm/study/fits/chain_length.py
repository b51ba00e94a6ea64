"""The first stage of a scenario's chains, from its `sweeps`, `draws`, `warmup` and `thin`."""

from jaxhmm.errors import InputError
from jaxhmm.inference.mcmc.schedule import Schedule
from jaxhmm.posterior.diagnostics import FEWEST_DRAWS
from jaxhmm.study.settings import FIRST_STAGE, Settings

# A Hamiltonian sweep costs as much as many conjugate ones, and moves as much further.
_FIRST_GENERAL_STAGE = 800
MOST_GENERAL_SWEEPS = 6400


def schedule_of(settings: Settings, is_general: bool) -> Schedule:
    """A chain's draws, warm-up and thinning. By default, a quarter of its sweeps are warm-up."""
    if settings.sweeps is not None and settings.draws is not None:
        raise InputError(
            "give sweeps, for chains of a fixed length, or draws, for chains that go on until they "
            "have converged; but not both"
        )
    sweeps = settings.sweeps or (_FIRST_GENERAL_STAGE if is_general else FIRST_STAGE)
    thin = settings.thin
    usual_warmup = sweeps // 4 if settings.draws is None else settings.draws * thin // 3
    warmup = usual_warmup if settings.warmup is None else settings.warmup
    if settings.sweeps is None:
        warmup += -warmup % thin  # so that a longer stage can use these draws
    draws = settings.draws or (sweeps - warmup) // thin
    if draws < FEWEST_DRAWS:
        cause = (
            f"sweeps = {sweeps}, warmup = {warmup} and thin = {thin} leave {max(draws, 0)} draws"
        )
        if settings.draws is not None:
            cause = f"draws is {draws}"
        raise InputError(f"{cause}, but at least {FEWEST_DRAWS} are needed")
    return Schedule.checked(draws, warmup, thin)

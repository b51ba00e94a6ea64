"""A semi-Markov model and its data as the recursion by age takes them."""

from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations, evidence_of
from jaxhmm.model.predictors.by_step import firsts_by_step, shifted_arrays
from jaxhmm.model.semi_markov import SemiMarkovHMM
from jaxhmm.model.transitions.ages import SemiMarkovChain
from jaxhmm.recursions.by_age import AgeTrellis


def goes_by_age(model: HMM) -> bool:
    """Whether its copies are ages and nothing more. With ar() they hold histories too."""
    return isinstance(model, SemiMarkovHMM) and not model.chain.order


def age_trellis_of(model: HMM, data: Observations) -> AgeTrellis:
    """For a model that `goes_by_age`. It has the same likelihood as `trellis_of`."""
    assert isinstance(model, SemiMarkovHMM)
    chain = model.chain
    firsts = None
    if data.covariates is None:
        moves = chain.moves_by_age()
    else:
        varying = shifted_arrays(model, model.terms_on("transition"), data.covariates)
        embedded = varying.get("transition", model.transition)
        moves = model.for_each_step(SemiMarkovChain.moves_by_age, embedded, data.covariates)
        firsts = firsts_by_step(model, data.covariates)
    firsts = chain.first() if firsts is None else firsts
    evidence = chain.tied.repeat(evidence_of(model, data)).astype(moves.dtype)
    return AgeTrellis(firsts, moves, evidence, None, data.restart, data.length)

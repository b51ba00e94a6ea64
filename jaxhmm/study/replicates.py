"""A batch of replicates: their data and their keys, from their numbers."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxhmm._jax.batching import as_batch, member_or_shared
from jaxhmm._jax.modules import unchecked
from jaxhmm.data.sequences import Padded
from jaxhmm.inference.estimators.estimator import Batch
from jaxhmm.model.observations import Data
from jaxhmm.model.parameters import with_values
from jaxhmm.model.prior import Prior
from jaxhmm.model.specification import Specification
from jaxhmm.study.batches import Batching, Piece
from jaxhmm.study.fits.fitting import Posed
from jaxhmm.study.scenario import Scenario, digest
from jaxhmm.study.scoring.target import Target
from jaxhmm.study.truth.generator import Simulated, words_for
from jaxhmm.study.truth.layout import Layout
from jaxhmm.study.truth.truth import Truth


class Case(NamedTuple):
    """One replicate on its way to its scores, on the host.

    Attributes:
        scenario: Its own.
        number: From 0.
        simulated: What was generated.
        y: Its data, as the scored fit sees them.
        failure: Why it cannot be fitted, or empty.
        measures: Those that are known already.
    """

    scenario: Scenario
    number: int
    simulated: Simulated
    y: Data
    failure: str
    measures: dict[str, float]

    @property
    def target(self) -> Target:
        truth = self.scenario.truth
        return _one_target(truth) if truth.prior is None else Target(truth, self.simulated.model)


@functools.lru_cache(64)
def _one_target(truth: Truth) -> Target:
    return Target(truth, truth.model)


class Generated(NamedTuple):
    """A full batch.

    Attributes:
        batch: For the scored fit.
        cases: By their places in it, those that were asked for.
        simulated: Of its first piece, for any further fits.
    """

    batch: Batch
    cases: dict[int, Case]
    simulated: Simulated


def batch_of(pieces: list[Piece], batching: Batching, seed: int) -> Generated:
    parts = [_of_a_piece(piece, batching, seed) for piece in pieces]
    if batching.pieces == 1:
        return parts[0]
    size = batching.replicates
    cases = {i * size + place: x for i, part in enumerate(parts) for place, x in part.cases.items()}
    batches = [part.batch for part in parts + parts[-1:] * (batching.pieces - len(parts))]

    def joined(*arrays: np.ndarray) -> np.ndarray:
        return np.concatenate([np.broadcast_to(x, (size, *x.shape[1:])) for x in arrays])

    return Generated(jax.tree.map(joined, *batches), cases, parts[0].simulated)


def _of_a_piece(piece: Piece, batching: Batching, seed: int) -> Generated:
    """A full piece, which begins with the piece's replicates."""
    scenario = piece.scenario
    count = len(piece.replicates)
    numbers = piece.replicates.start + np.arange(batching.replicates, dtype=np.uint32)
    words = scenario.key(seed)
    if scenario.is_plain:
        truth, specification = _widened(scenario, batching)
        simulated, failures = scenario.simulated(words, numbers, count, truth)
        y = Padded.end_to_end(simulated.y, scenario.truth.layout.lengths[None])
        posed = Posed(as_batch(specification), y, {})
    else:
        simulated, failures = scenario.simulated(words, numbers, count)
        with scenario.precision():
            posed = scenario.fittings[0].posed(simulated)

    reasons = posed.refusals | {
        place: f"the generator failed with {x}" for place, x in failures.items()
    }
    cases = {
        place: Case(
            scenario,
            number,
            *member_or_shared((simulated, posed.y), place),
            reasons.get(place, ""),
            {},
        )
        for place, number in enumerate(piece.replicates)
    }
    return Generated(Batch(*posed[:2], *_keys(scenario, words, numbers)), cases, simulated)


def _keys(scenario: Scenario, words: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    """The [replicate, chain, 2] words for the starts, and those for the chains."""
    settings = scenario.settings
    if settings.fit.seed is not None:
        words = np.frombuffer(digest([words.tolist(), settings.fit.seed])[:8], "<u4")
    chain = np.arange(settings.chains if settings.method == "gibbs" else 1, dtype=np.uint32)
    return [np.asarray(words_for(words, numbers, 2 * chain + i)) for i in (2, 1)]


def _widened(scenario: Scenario, batching: Batching) -> tuple[Truth, Specification]:
    """As long as the batch's buffers, and with structural zeros for the symbols that it lacks."""
    specification = scenario.fittings[0].specification
    start, prior = specification.model, specification.prior
    assert prior is not None
    (concentration,) = jax.tree.leaves(prior.emission) or [np.ones((), start.transition.dtype)]
    prior = unchecked(Prior, **vars(prior) | {"emission": concentration})
    shapes = [*(x.shape for x in jax.tree.leaves(start)), (start.states,)]

    def widened(tree: Any) -> Any:
        transition, emission, *initial = map(np.broadcast_to, jax.tree.leaves(tree), shapes)
        emission = np.pad(emission, [(0, 0), (0, batching.symbols - emission.shape[1])])
        return with_values(tree, [transition, emission, *initial])

    truth = scenario.truth
    truth = dataclasses.replace(
        truth, model=widened(truth.model), layout=Layout([batching.capacity], {})
    )
    return truth, Specification.of(widened(start), widened(prior))

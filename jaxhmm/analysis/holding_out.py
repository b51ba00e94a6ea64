"""How well a model forecasts steps that its fit has not seen."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import logsumexp

from jaxhmm.analysis.fitted import affordable
from jaxhmm.analysis.steps import one_step_ahead
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.errors import InputError
from jaxhmm.posterior.draws import Drawn

FOLDS = 4
FEWEST_SEQUENCES = 8

_BLOCKS_IN_A_FOLD = 5


def holds_out_sequences(data: Dataset) -> bool:
    return len(data.lengths) >= FEWEST_SEQUENCES and not (
        data.columns.by_subject or data.columns.subject
    )


def _folds(data: Dataset, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The steps that a fit must not see, and each step's unit if it is scored, or else -1."""
    sequence = data.sequence_of_step
    if holds_out_sequences(data):
        fold_of = np.random.default_rng(seed).permutation(len(data.lengths)) % FOLDS
        for fold in range(FOLDS):
            hidden = fold_of[sequence] == fold
            yield hidden, np.where(hidden, sequence, -1)
        return
    # Fit the past and forecast the next tenth, from six tenths of each sequence on.
    position = data.position_of_step
    block = position * 10 * _BLOCKS_IN_A_FOLD // data.lengths[sequence]
    for tenth in range(10 - FOLDS, 10):
        first = tenth * _BLOCKS_IN_A_FOLD
        yield block >= first, np.where(block // _BLOCKS_IN_A_FOLD == tenth, block, -1)


def check_enough(data: Dataset) -> None:
    seen = ~np.isnan(data.values).all(1)
    scored = {unit for _, units in _folds(data, 0) for unit in np.unique(units[seen])} - {-1}
    if len(scored) < FOLDS:
        raise InputError("the data are too short to compare models. Give one value of --states")


def held_out_scores(data: Dataset, seed: int, refit: Callable[[np.ndarray], Drawn]) -> np.ndarray:
    """The log score of each unit's one-step forecasts. `refit` takes a mask of hidden steps."""
    seen = ~np.isnan(data.values).all(1)
    scores = []
    for hidden, units in _folds(data, seed):
        scored = seen & (units >= 0)
        if not scored.any():
            continue
        models = affordable(refit(hidden).for_the_data, len(hidden))
        parts = [logsumexp(x.log_score[:, scored], 0) for x in one_step_ahead(models, data)]
        by_step = logsumexp(parts, 0) - np.log(len(models.transition))
        scores.append(np.bincount(np.unique(units[scored], return_inverse=True)[1], by_step))
    return np.concatenate(scores)

"""The column of known states."""

import numpy as np

from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.numbers import BLANK, PERHAPS_BLANK, as_numbers, distinct_texts, is_number
from jaxhmm.data.tables.table import Cells
from jaxhmm.model.hmm import MOST_STATES

_RULE = "but a known state is a whole number from 1, or is empty where it is unknown"


def known_states(data: Dataset, cells: Cells) -> np.ndarray:
    """[step] states from 0, and -1 where the state is unknown."""
    missing = data.columns.missing
    index, texts = distinct_texts(cells)
    is_readable = [
        is_number(x) or x in BLANK or x in missing or x.casefold() in PERHAPS_BLANK for x in texts
    ]
    if not all(is_readable):
        cells.refuse(~np.array(is_readable)[index], _RULE)
    states = as_numbers(cells, missing, data.columns.decimal)
    if (wrong := ~np.isnan(states) & ~np.isin(states, np.arange(1, MOST_STATES + 1))).any():
        cells.refuse(wrong, f"{_RULE}. If that means unknown, give it to --missing")
    known = np.full(len(data.values), -1, np.int32)
    known[data.steps] = np.nan_to_num(states) - 1
    return known

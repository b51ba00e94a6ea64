"""A model's numbers as a table, for a notebook."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxhmm.model.parameters import parameters_of, place

_MOST_ROWS = 60


def as_html(columns: Mapping[str, Any], paragraphs: Sequence[str] = ()) -> str | None:
    """A row for each entry, named as Python reaches it. None for a batch, which has no one table.

    Args:
        columns: By its heading, a model with the numbers of each column. All have the same form.
        paragraphs: They stand above the table.
    """
    import pandas as pd  # slow to import

    parameters = parameters_of(next(iter(columns.values())))
    if any(p.value.ndim > p.axes for p in parameters):
        return None
    names = [p.name + place(index) for p in parameters for index in np.ndindex(p.value.shape)]
    numbers = {
        heading: np.concatenate([np.ravel(p.value) for p in parameters_of(model)])
        for heading, model in columns.items()
    }
    table = pd.DataFrame(numbers, names).to_html(float_format="{:.6g}".format, max_rows=_MOST_ROWS)
    return "".join(f"<p>{html.escape(x)}</p>" for x in paragraphs) + table

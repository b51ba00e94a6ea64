"""The replicates themselves, as one tidy table."""

import numpy as np
import pandas as pd

from jaxhmm.study.scores import BY_PARAMETER, FLAGS, Scores
from jaxhmm.study.scoring.names import Name
from jaxhmm.study.tables.columns import OF_REPLICATES
from jaxhmm.study.tables.parameters import in_common


def tidy(scores: Scores) -> pd.DataFrame:
    """A row for each replicate and each scored parameter or measure. A measure is an `estimate`."""
    scores = scores.of_parameters(in_common(scores).parameters)
    names = [*scores.parameters, *scores.measures]
    blocks = [Name.of(x).block for x in scores.parameters] + ["measure"] * len(scores.measures)
    table = {
        "replicate": scores.numbers.repeat(len(names)),
        "block": np.tile(np.array(blocks, object), len(scores)),
        "parameter": np.tile(np.array(names, object), len(scores)),
    }
    for field in BY_PARAMETER:
        measures = [x if field == "estimate" else x * np.nan for x in scores.measures.values()]
        table[field] = np.column_stack([scores.by_parameter[field], *measures]).ravel()
    table |= {name: scores.flags[name].repeat(len(names)) for name in FLAGS}
    return pd.DataFrame(table, columns=OF_REPLICATES)

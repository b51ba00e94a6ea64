"""The design that asks whether a fit can be trusted."""

import json
from pathlib import Path
from typing import Any

from jaxhmm.analysis.result import load
from jaxhmm.errors import counted
from jaxhmm.study.truth.from_fit import form_of

_AIMS = (
    "Can this analysis be trusted? If the fitted model were true, how well would data with the "
    "same lengths, gaps and covariates recover it?"
)
_FEWER_STARTS = (
    "# The fit searched from up to 256 starts, and a study takes 8. More are slower, but miss\n"
    "# fewer maxima in short or unclear data:\n"
    "# starts = 256"
)
_LOST_PRIOR = "# A saved fit does not hold the prior that you gave it. State that here, as prior.*"


def template_of(path: Path) -> str:
    """The TOML of a study with a saved fit as its truth, its layout and its options."""
    fit = load(path)
    data = fit.data
    options = {"states": fit.states} | {name: x for name, x in form_of(fit).items() if x}
    options |= {"longest_stay": fit.settings.longest_stay} if fit.settings.stays else {}
    lines = [
        f"name = {_toml(path.resolve().stem)}",
        f"aims = {_toml(_AIMS)}",
        "replicates = 200",
        "",
        f"# The data have {counted(len(data.lengths), 'sequence')} and "
        f"{counted(len(data.values), 'step')} in all. To try other sizes:",
        "# [factors]",
        f"# sequences = [{len(data.lengths)}, {2 * len(data.lengths)}]",
        f"# length = [{data.lengths.max()}, {2 * data.lengths.max()}]",
        "",
        "[truth]",
        f"from = {_toml(str(path.resolve()))}",
        "",
        "[fit]",
        *(f"{name} = {_toml(x)}" for name, x in options.items()),
        _FEWER_STARTS,
        *[_LOST_PRIOR] * fit.settings.has_prior,
    ]
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    """JSON spells these values as TOML does, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

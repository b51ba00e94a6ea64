"""Running the code in the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run_examples(page, first=None):
    """Run a page's Python blocks in order, and give the names that they define."""
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[:first]:
        exec(compile(block, page, "exec", dont_inherit=True), names)
    return names

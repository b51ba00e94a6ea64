"""Running the code in the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run_examples(page, only=None):
    """Run a page's Python blocks in order, and give the names that they define."""
    names = {"__name__": "manual"}
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    for block in blocks if only is None else [blocks[i] for i in only]:
        exec(compile(block, page, "exec", dont_inherit=True), names)
    return names

"""Running the examples in the docs, and checking the results that their comments state."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

DOCS = Path(__file__).resolve().parents[1] / "docs"

_STATED = re.compile(r"  # (about )?(True|False|\[?-?\d[-\d., ]*\]?)$")


def blocks_of(page):
    """Pairs of a language and its text."""
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def commands_in(block):
    """The arguments of each jaxhmm command in a shell block."""
    for command in re.split(r"\n|&&", block.replace("\\\n", " ")):
        words = shlex.split(command.partition(" > ")[0], comments=True)
        if words and words[0].endswith("jaxhmm"):
            yield words[1:]


def check_stated(found, is_rough, stated):
    """A rough result is right to within one unit of its last digit."""
    wanted = ast.literal_eval(stated)
    if not is_rough:
        np.testing.assert_array_equal(found, wanted, strict=False)
        return
    units = [10.0 ** -len(x.partition(".")[2]) for x in re.findall(r"[\d.]+", stated)]
    assert np.shape(found) == np.shape(wanted)
    assert (abs(np.asarray(found) - wanted) < units).all(), f"{found} is not about {stated}"


def run_python(block, names, page="block"):
    lines = block.splitlines()
    for statement in ast.parse(block).body:
        stated = _STATED.search(lines[statement.end_lineno - 1])
        if stated and isinstance(statement, ast.Expr):
            found = eval(compile(ast.Expression(statement.value), page, "eval"), names)
            check_stated(found, *stated.groups())
        else:
            exec(compile(ast.Module([statement], []), page, "exec", dont_inherit=True), names)


def run_examples(page):
    """Run a page's blocks in order, in the present folder, and give the names that they define.

    Only a guide's commands are run, since the reference's are for the reader's own files.
    """
    names = {"__name__": "manual"}
    for language, block in blocks_of(page):
        if language == "python":
            run_python(block, names, str(page))
        elif language == "toml" and (file := re.match(r"# (\S+\.toml)\n", block)):
            Path(file[1]).write_text(block)
        elif language == "sh" and Path(page).parent.name == "guides":
            for arguments in commands_in(block):
                subprocess.run([sys.executable, "-m", "jaxhmm", *arguments], check=True)
    return names


def definitions_in(page):
    """The names of a page's first Python block."""
    names = {"__name__": "manual"}
    run_python(next(text for language, text in blocks_of(page) if language == "python"), names)
    return names

"""Sphinx's settings. Build the manual with `sphinx-build -W docs build/manual`."""

import inspect
from importlib.metadata import version as version_of
from pathlib import Path

from typer.testing import CliRunner

from jaxhmm.cli import app

project = "jaxhmm"
release = version_of("jaxhmm")
extensions = ["myst_nb", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
templates_path = ["_templates"]
default_role = "literal"

myst_heading_anchors = 3
nb_execution_mode = "off"  # the tests run the notebooks

autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
# Apart from the functions of the same names, also where file names ignore the letter case.
autosummary_filename_map = {
    f"jaxhmm.{x}": f"jaxhmm.{x}-class" for x in ("Fit", "Forecast", "Replay")
}

html_theme = "pydata_sphinx_theme"
html_title = f"jaxhmm {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["outputs.css"]
html_theme_options = {"secondary_sidebar_items": ["page-toc"]}

COMMANDS = [
    *("fit", "decode", "score", "forecast", "predict", "compare", "simulate", "plan", "benchmark"),
    *(
        f"study {x}"
        for x in ("template", "run", "report", "replicates", "replay", "merge", "submit")
    ),
]


def write_commands(sphinx):
    """A page with what each command prints for --help."""
    parts = ["# Commands"]
    for command in COMMANDS:
        arguments = [*command.split(), "--help"]
        shown = CliRunner().invoke(app, arguments, prog_name="jaxhmm", env={"NO_COLOR": "1"})
        assert shown.exit_code == 0, command
        parts.append(f"## jaxhmm {command}\n\n```text\n{shown.output.strip()}\n```")
    page = Path(sphinx.srcdir, "generated", "commands.md")
    page.parent.mkdir(exist_ok=True)
    page.write_text("\n\n".join(parts), encoding="utf-8")


def is_skipped(sphinx, kind, name, member, skipped, options):
    """Only a member with a docstring of its own is offered to users."""
    is_field = not (inspect.isroutine(member) or inspect.isdatadescriptor(member))
    is_field |= (getattr(member, "__doc__", None) or "").startswith("Alias for field")
    return True if is_field and kind == "class" else None


def setup(sphinx):
    sphinx.connect("builder-inited", write_commands)
    sphinx.connect("autodoc-skip-member", is_skipped)

"""Self-contained HTML pages."""

import base64
import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import pandas as pd

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxhmm.report"), autoescape=True, trim_blocks=True
)


class Section(NamedTuple):
    title: str
    paragraphs: Sequence[str] = ()
    table: pd.DataFrame | None = None  # of text
    images: Sequence[str] = ()  # from `image_of`
    alert: bool = False


def image_of(figure: Any) -> str:
    """SVG whose text stays text, so that the browser draws labels in any script."""
    import matplotlib

    image = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "jaxhmm"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator"]))
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def fragment(sections: Sequence[Section]) -> str:
    """For a notebook."""
    return _TEMPLATES.get_template("sections.html").render(sections=sections)


def page(title: str, sections: Sequence[Section]) -> str:
    template = _TEMPLATES.get_template("page.html")
    return template.render(title=title, sections=sections)


def plain_text(sections: Sequence[Section], width: int = 100) -> str:
    blocks = []
    for section in sections:
        lines = [section.title.upper() if section.alert else section.title]
        for paragraph in section.paragraphs:
            lines += textwrap.wrap(paragraph, width, initial_indent="  ", subsequent_indent="  ")
        if section.table is not None:
            rows = [list(map(str, section.table.columns)), *section.table.to_numpy(str).tolist()]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        # A label must not be able to send control codes to the terminal.
        blocks.append("\n".join("".join(c if c.isprintable() else "?" for c in x) for x in lines))
    return "\n\n".join(blocks)

"""A long page in chapters, with tables and pictures among its paragraphs."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxhmm.report"), autoescape=True, trim_blocks=True
)


class TableRow(NamedTuple):
    """Consecutive rows of one `group` stand under that heading, unless it is empty."""

    cells: Sequence[str]
    group: str = ""


class Table(NamedTuple):
    """Plain text, which is escaped for HTML or for LaTeX when it is written.

    Attributes:
        name: One word, for a label.
        caption: What it shows, and what it leaves out.
        headings: Of the columns.
        rows: Each has a cell for each heading.
        text_columns: How many of the first columns hold words. The rest hold numbers.
    """

    name: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[TableRow]
    text_columns: int = 1


class Picture(NamedTuple):
    image: str  # from `pages.image_of`
    caption: str


class Heading(NamedTuple):
    title: str


Block = str | Heading | Table | Picture


class Chapter(NamedTuple):
    title: str
    blocks: Sequence[Block]


def document(title: str, chapters: Sequence[Chapter]) -> str:
    """Self-contained HTML. Tables without rows are left out."""
    return _TEMPLATES.get_template("document.html").render(title=title, chapters=chapters)

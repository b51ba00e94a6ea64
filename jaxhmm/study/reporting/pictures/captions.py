"""Figures with captions that say what they leave out."""

from collections.abc import Sequence
from typing import TypeVar

from matplotlib.figure import Figure

from jaxhmm.report.document import Picture
from jaxhmm.report.pages import image_of

Item = TypeVar("Item")


def picture(figure: Figure, caption: str) -> Picture:
    return Picture(image_of(figure), caption)


def only(shown: int, count: int, what: str) -> str:
    """A sentence to add to a caption, or nothing if all are shown."""
    return f" Only {shown:,} of {count:,} {what} are drawn." if shown < count else ""


def first(items: Sequence[Item], most: int, what: str) -> tuple[Sequence[Item], str]:
    """At most that many, and a sentence if there are more."""
    return items[:most], only(most, len(items), what)


def noted(pictures: list[Picture], note: str) -> list[Picture]:
    """With the note after the last caption."""
    return [*pictures[:-1], *(x._replace(caption=x.caption + note) for x in pictures[-1:])]

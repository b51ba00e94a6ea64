"""What all plots share. They are plain Matplotlib figures, and touch no global state."""

import io
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555"]


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def colours(count: int) -> list[Any]:
    if count <= len(_COLOURS):
        return _COLOURS[:count]
    return list(colormaps["viridis"](np.linspace(0, 0.97, count)))  # it also rises in lightness


def literal(label: Any, most: int = 40) -> str:
    """A user's label, which Matplotlib must not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def panels(
    count: int, columns: int, size: tuple[float, float], **shared: Any
) -> tuple[Plot, list[Any]]:
    """`count` panels, each of `size` inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Plot(figsize=(max(size[0] * columns, 5), size[1] * rows + 0.5), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    for panel in axes[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
    return figure, axes[:count]


def as_compass(panel: Any) -> Any:
    """A polar panel in that one's place. An angle of 0 points up, and a left turn to the left."""
    figure, place = panel.figure, panel.get_subplotspec()
    panel.remove()
    compass = figure.add_subplot(place, projection="polar", theta_offset=np.pi / 2)
    compass.set_xticks(np.arange(4) * np.pi / 2, ["0", "π/2", "±π", "-π/2"], fontsize=8)
    compass.set_yticks([])
    compass.set_xlabel("angle, in radians")
    return compass


def label_all(figure: Figure, x: str, y: str) -> None:
    """Labels that hold for every panel: below each column, and beside each row."""
    columns = figure.axes[0].get_gridspec().ncols  # type: ignore[union-attr]
    for panel in figure.axes[-columns:]:
        panel.set_xlabel(x)
    for panel in figure.axes[::columns]:
        panel.set_ylabel(y)


def legend(figure: Figure, entries: dict[str, Any]) -> None:
    figure.legend(
        list(entries.values()),
        list(entries),
        loc="outside lower center",
        ncols=max(int(figure.get_figwidth() / (0.7 + 0.08 * max(map(len, entries)))), 1),
        frameon=False,
    )

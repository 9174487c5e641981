"""A grid with a small panel for each group of cells."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

MOST_PANELS = 60


def small_panels(figure: Figure, count: int, width: float, height: float) -> list[Axes]:
    """`width` and `height` are each one's inches."""
    n_columns = min(count, max(math.floor(12 / width), 1))
    n_rows = math.ceil(count / n_columns)
    n_columns = math.ceil(count / n_rows)  # so that the last row is about as full as the others
    figure.set_size_inches(n_columns * width + 0.4, n_rows * height + 0.4)
    figure.set_layout_engine("constrained")
    panels = [figure.add_subplot(n_rows, n_columns, number + 1) for number in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize="small")
    return panels

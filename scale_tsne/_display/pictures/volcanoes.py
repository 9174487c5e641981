"""A panel for each test, with each gene's change against its adjusted p-value."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._options.conditions import SIGNIFICANT

from .fonts import set_fonts
from .legends import wrapped
from .small_panels import MOST_PANELS, small_panels

_LEAST_P = 1e-300  # DESeq2's can be zero
_MOST_NAMED = 4
_FEW_DOTS = 200
_HEADROOM = 1.25  # above the highest dot, for the names


def draw_volcanoes(figure: Figure, table: pd.DataFrame) -> list[Axes]:
    """Of the first tests in a table of `tl.compare`."""
    tests = list(table.groupby(["group", "condition"], sort=False))[:MOST_PANELS]
    panels = small_panels(figure, len(tests), 2.9, 2.6)
    for panel, ((group, condition), genes) in zip(panels, tests, strict=True):
        _draw_genes(panel, genes.dropna(subset=["log2_fold_change", "padj"]))
        title = group if table["condition"].nunique() == 1 else f"{group}: {condition}"
        panel.set_title(wrapped(title, 28), size="medium")
    figure.supxlabel("log2 fold change", size="medium")
    figure.supylabel("\N{MINUS SIGN}log10 padj", size="medium")
    set_fonts(*panels)
    return panels


def _draw_genes(panel: Axes, genes: pd.DataFrame) -> None:
    changes = genes["log2_fold_change"]
    heights = -np.log10(genes["padj"].clip(_LEAST_P))
    differs = genes["padj"] < SIGNIFICANT
    size = 14 if len(genes) <= _FEW_DOTS else 3
    sides = {"silver": ~differs, "C3": differs & (changes > 0), "C0": differs & (changes <= 0)}
    for color, chosen in sides.items():
        panel.scatter(changes[chosen], heights[chosen], size, color, linewidths=0)
    panel.axvline(0, color="lightgray", linewidth=0.8, zorder=0)
    reach = 1.1 * max([*changes.abs(), 1])
    panel.set(xlim=(-reach, reach), ylim=(0, _HEADROOM * max([*heights, 2])))

    # In a row above, since the leading genes often lie on top of each other.
    leading = changes[differs].head(_MOST_NAMED).sort_values()
    for place, row in enumerate(leading.index):
        panel.annotate(
            genes["gene"][row],
            (changes[row], heights[row]),
            ((place + 0.5) / len(leading), 0.95),
            textcoords="axes fraction",
            ha="center",
            size="x-small",
            arrowprops={"arrowstyle": "-", "color": "silver", "linewidth": 0.5},
        )

"""Lines between islands that lie apart in the map but are joined in the data."""

from typing import TYPE_CHECKING

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from scale_tsne._errors import InputError

from .places import Places

if TYPE_CHECKING:
    from scale_tsne._study.islands import Islands


def read_links(adata: AnnData, places: Places) -> "Islands":
    from scale_tsne._study.islands import stored_islands
    from scale_tsne._study.study import Study

    found = stored_islands(Study(adata), places.key)
    if found is None:
        raise InputError(
            f"`links=True` draws what `tl.islands` found in obsm[{places.key!r}] as it is now. "
            "Run it first."
        )
    return found


def add_links(panel: Axes, places: Places, islands: "Islands") -> None:
    """The more cells join two islands, the wider their line."""
    ends = islands.ends[:, :, places.axes]
    shares = islands.cells / islands.cells.max(initial=1)
    lines = LineCollection(
        list(ends),
        linewidths=0.8 + 1.7 * np.sqrt(shares),
        colors="black",
        capstyle="round",
        path_effects=[withStroke(linewidth=4, foreground="white", alpha=0.7)],
    )
    panel.add_collection(lines, autolim=False)
    # A ring at each end, so that a link across a narrow gap is seen too.
    x, y = ends.reshape(-1, 2).T
    panel.plot(
        x, y, "o", color="black", markerfacecolor="white", markersize=4, scalex=False, scaley=False
    )

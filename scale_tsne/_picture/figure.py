"""The picture of a job's maps: points as pixels, so that any number of cells makes a small file, and text as text."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from .._matrix.containers import load
from .._runtime.replacing import replacing
from .colors import Colors, cell_colors
from .pixels import rasterize, sample_rows

_PANEL_INCHES, _DPI = 6, 200
_MOST_CELLS = 2_000_000  # more only cover each other
_LEGEND_ROWS, _LEGEND_COLUMNS, _LABEL_LENGTH = 28, 3, 40


def save_plot(target: Path, adata: AnnData, keys: Sequence[str], color: str | None) -> None:
    """A panel for each obsm key, coloured by a column of obs, by a feature, or else by density."""
    rows = sample_rows(adata.n_obs, _MOST_CELLS)
    colors = None if color is None else _colors(adata, color, rows)
    across = min(len(keys), 3) if len(keys) != 4 else 2
    down = -(-len(keys) // across)
    # Labels are the user's text: "$" must not start a formula. Type 42 fonts stay editable.
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure = Figure(figsize=(_PANEL_INCHES * across, _PANEL_INCHES * down), dpi=_DPI)
        figure.subplots_adjust(0, 0, 1, 1, wspace=0.06, hspace=0.12)
        panels = [figure.add_subplot(down, across, place + 1) for place in range(len(keys))]
        for panel, key in zip(panels, keys, strict=True):
            places = np.asarray(adata.obsm[key])
            # Drawn larger than it is shown, which smooths the dots' edges.
            panel.imshow(rasterize(places[rows], colors.rgb if colors else None, size=9 * _DPI))
            _label(panel, key, places.shape, len(rows))
        if colors is None:
            _color_bar(panels[across - 1], "density", (0, 1)).set_ticks([0, 1], labels=["low", "high"])
        elif colors.limits:
            _color_bar(panels[across - 1], colors.title, colors.limits)
        else:
            _legend(panels[across - 1], colors)
        with replacing(target) as partial:
            figure.savefig(partial, format=target.suffix[1:].lower(), bbox_inches="tight", facecolor="white")


def _colors(adata: AnnData, color: str, rows: np.ndarray) -> Colors:
    if color in adata.obs.columns:
        values = adata.obs[color]
        if values.dtype.kind not in "iu" or values.nunique() > 2 * _LEGEND_ROWS:
            return cell_colors(adata, color, rows)
        values = values.astype("category").array  # a few whole numbers are clusters, not amounts
    else:
        values = load(adata.X[:, [adata.var_names.tolist().index(color)]])
        values = np.ravel(values.toarray() if hasattr(values, "toarray") else values)
    return cell_colors(SimpleNamespace(obs=pd.DataFrame({color: values}), uns=adata.uns), color, rows)


def _label(panel: Axes, key: str, shape: tuple[int, ...], shown: int) -> None:
    cells = f"{shape[0]:,} cells" if shown == shape[0] else f"{shown:,} of {shape[0]:,} cells"
    panel.set_title(f"{'t-SNE' if key == 'X_tsne' else _short(key)}, {cells}")
    panel.set(xticks=[], yticks=[])
    if shape[1] == 2:
        panel.set(xlabel="t-SNE 1", ylabel="t-SNE 2")
    else:
        panel.set(xlabel="three axes, seen from above one corner")


def _color_bar(panel: Axes, title: str, limits: tuple[float, float]) -> Any:
    scale = ScalarMappable(Normalize(*limits), "viridis")
    return panel.figure.colorbar(scale, cax=panel.inset_axes((1.03, 0.25, 0.03, 0.5)), label=_short(title))


def _legend(panel: Axes, colors: Colors) -> None:
    entries, room = list(colors.legend), _LEGEND_ROWS * _LEGEND_COLUMNS
    if len(entries) > room:
        entries[room - 1 :] = [(f"and {len(entries) - room + 1:,} more", "none")]
    legend = panel.legend(
        [Line2D([], [], marker="o", linestyle="", color=shade) for _, shade in entries],
        [""] * len(entries),
        title=_short(colors.title),
        ncols=-(-len(entries) // _LEGEND_ROWS),
        loc="center left",
        bbox_to_anchor=(1.01, 0.5),
        frameon=False,
        alignment="left",
        handletextpad=0.2,
        columnspacing=1.0,
    )
    for text, (label, _) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(_short(label))  # set afterwards, because older matplotlib hides labels that begin with "_"


def _short(label: str) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= _LABEL_LENGTH else label[: _LABEL_LENGTH - 3] + "..."

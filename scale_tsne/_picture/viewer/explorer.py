"""What `pl.explore` returns: a colouring and a selection of all cells, which a widget shows and changes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._storage.replacing import replacing
from ..colors import Categories, Colors, Shading, read_colors
from ..columns import GeneSource, column_names_of, gene_names_of
from ..places import Places
from ..saving import require_extra
from .page import Scene

if TYPE_CHECKING:
    from .widget import Controls

_HOVER_COLUMNS, _SUMMARY_CATEGORIES = 5, 6


class Explorer:
    """A map to explore. It shows itself as the last line of a notebook's cell."""

    def __init__(
        self, adata: AnnData, places: Places, names: Sequence[str], source: GeneSource, shading: Shading, max_cells: int
    ) -> None:
        self._adata, self._places, self._source, self._shading = adata, places, source, shading
        self._named = read_colors(adata, list(dict.fromkeys(names)), source, shading)
        columns = [name for name in adata.obs.columns if isinstance(adata.obs[name].dtype, pd.CategoricalDtype)]
        self._hover = read_colors(adata, [name for name in columns if name not in names][:_HOVER_COLUMNS])
        self._scene = Scene(places, [*self._named, *self._hover], lambda rows: adata.obs_names[rows], max_cells)
        self._shown: Colors | None = self._named[0] if names else None
        self._selection = np.zeros(adata.n_obs, bool)
        self._stored: set[str] = set()
        self._controls: Controls | None = None

    @property
    def selection(self) -> np.ndarray:
        """A boolean mask over all cells, drawn or not. Assign one to select from Python."""
        return self._selection.copy()

    @selection.setter
    def selection(self, mask: np.ndarray | pd.Series) -> None:
        mask = np.array(mask)
        if mask.dtype != bool or mask.shape != self._selection.shape:
            raise InputError(f"A selection needs True or False for each of the {len(self._selection):,} cells.")
        self._selection = mask
        self._show_selection()

    @property
    def color(self) -> str | None:
        """The column of obs or the gene that is shown. Assign another to recolour, or None for density."""
        return None if self._shown is None else self._shown.title

    @color.setter
    def color(self, name: str | None) -> None:
        self._shown = None if name is None else read_colors(self._adata, [name], self._source, self._shading)[0]
        if self._controls:
            self._controls.show_coloring(self._scene.describe(self._shown), name)
            self._controls.show_summary(self._summary())

    def store(self, name: str) -> None:
        """Write the selection to `obs[name]`, as True and False. It replaces only columns that it wrote itself."""
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError("Give the selection a name, without a slash.")
        if name in self._adata.obs.columns and name not in self._stored:
            raise InputError(f"obs already has a column {name!r}. Choose another name.")
        if not self._selection.any():
            raise InputError("No cell is selected. Use the lasso, or click a category.")
        self._adata.obs[name] = self.selection
        self._stored.add(name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that works offline. It holds the cells' names and the columns named in `color`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot save a page as {path}. End its name with .html, or use pl.tsne for a picture.")
        with replacing(path) as staged:
            staged.write_bytes(self._scene.page(self._named).encode())

    def __repr__(self) -> str:
        return f"<Explorer of {len(self._selection):,} cells, {np.count_nonzero(self._selection):,} selected>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if self._controls is None:
            require_extra("anywidget", "The explorer")
            from .widget import Controls

            named = [each.title for each in self._named]
            columns = list(dict.fromkeys(filter(None, [*named, self.color, *column_names_of(self._adata)])))
            page = self._scene.page(self._named, self._hover, framed=True)
            self._controls = Controls(self, page, columns, gene_names_of(self._adata, self._source))
            if self.color != next(iter(named), None):
                self._controls.show_coloring(self._scene.describe(self._shown), self.color)
            self._show_selection()
        view = {"version_major": 2, "version_minor": 0, "model_id": self._controls.root.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": repr(self)}

    def _select_by(
        self, lasso: list[list[float]] | None = None, color: str = "", category: int | None = None, add: bool = False
    ) -> None:
        """Apply a gesture in the viewer to all cells. One that names nothing clears the selection."""
        mask = np.zeros_like(self._selection)
        if lasso is not None:
            mask = self._places.inside(self._scene.to_map(np.array(lasso, float).T))
        elif isinstance(self._shown, Categories) and color == self.color:
            mask = self._shown.codes == category
        self.selection = mask | self._selection if add else mask

    def _show_selection(self) -> None:
        if self._controls:
            self._controls.show_selection(self._selection[self._scene.rows])
            self._controls.show_summary(self._summary())

    def _summary(self) -> list[str]:
        """How many cells are selected, and their largest categories in each column."""
        total = np.count_nonzero(self._selection)
        lines = [f"{total:,} of {len(self._selection):,} cells selected"]
        columns = {
            each.title: each for each in (self._shown, *self._named, *self._hover) if isinstance(each, Categories)
        }
        for title, column in columns.items() if total else ():
            counts = column.count(self._selection)
            largest = [code for code in np.argsort(-counts, kind="stable")[:_SUMMARY_CATEGORIES] if counts[code]]
            parts = [f"{column.labels[code]} ({counts[code]:,}, {counts[code] / total:.1%})" for code in largest]
            rest = total - counts[largest].sum()
            lines.append(f"{title}: " + " · ".join(parts) + f" · others ({rest:,})" * bool(rest))
        return lines

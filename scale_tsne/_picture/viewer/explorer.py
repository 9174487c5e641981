"""What `pl.explore` returns: a colouring and a selection of all cells, which a widget shows and changes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._errors import InputError
from ..._slots.selection import detach_backed_view
from ..._storage.replacing import replacing
from ..colors import Categories, Colors, Shading, colors_by_name, note_colors, read_colors
from ..columns import GeneSource, gene_names_of
from ..palettes import category_palette, to_hex
from ..places import Places
from .naming import WouldReplace, column_to_write, with_name
from .page import Scene

if TYPE_CHECKING:
    from .widget import Frame

_HOVER_COLUMNS, _SUMMARY_CATEGORIES = 5, 6


class Explorer:
    """A map to explore. It shows itself as the last line of a notebook's cell."""

    def __init__(
        self,
        adata: AnnData,
        places: Places,
        names: list[str],
        source: GeneSource,
        shading: Shading,
        max_cells: int,
        rank_genes: Callable[[np.ndarray, int], pd.DataFrame],
    ) -> None:
        self._adata, self._places, self._source, self._shading = adata, places, source, shading
        self._cells, self._rank_genes, self._named = adata.obs_names, rank_genes, list(dict.fromkeys(names))
        columns = [name for name in adata.obs.columns if isinstance(adata.obs[name].dtype, pd.CategoricalDtype)]
        hover = read_colors(adata, [name for name in columns if name not in names][:_HOVER_COLUMNS])
        colorings = [*self._read(self._named, source), *hover]
        self._colorings = {each.title: each for each in colorings}
        self._scene = Scene(places, colorings, lambda rows: adata.obs_names[rows], max_cells)
        self._shown: Colors | None = colorings[0] if names else None
        self._written: list[Colors] = []
        self._selection = np.zeros(adata.n_obs, bool)
        self._frame: Frame | None = None

    @property
    def selection(self) -> np.ndarray:
        """A boolean mask over all cells, drawn or not. Assign one, or a Series with cells' names, to select."""
        self._check_cells()
        return self._selection.copy()

    @selection.setter
    def selection(self, mask: np.ndarray | pd.Series) -> None:
        self._check_cells()
        mask = _by_cell(mask, self._cells) if isinstance(mask, pd.Series) else np.array(mask)
        if mask.dtype != bool or mask.shape != self._selection.shape:
            raise InputError(f"A selection needs True or False for each of the {len(self._selection):,} cells.")
        self._selection = mask
        if self._frame:
            self._frame.show_selection()

    @property
    def color(self) -> str | None:
        """The column of obs or the gene that is shown. Assign another to recolour, or None for density."""
        return None if self._shown is None else self._shown.title

    @color.setter
    def color(self, name: str | None) -> None:
        self._recolor(name)

    def top_genes(self, n_genes: int = 15) -> pd.DataFrame:
        """The genes that are most raised in the selection against all other cells, by the test of `tl.markers`."""
        if not 2 <= np.count_nonzero(mask := self.selection) <= len(mask) - 2:
            raise InputError("Select at least two cells, and leave out at least two, to see their top genes.")
        return self._rank_genes(mask, n_genes)

    def name(self, name: str, column: str = "annotation", *, replace: bool = False) -> None:
        """Name the selected cells in a categorical column of obs, which is made if need be."""
        old = column_to_write(self._adata, column, self.selection, self._source)
        names = with_name(old, self._selection, name, replace)
        before = {} if old is None else colors_by_name(read_colors(self._adata, [column])[0])
        shades = zip(names.categories, category_palette(names.categories, before, (), None), strict=True)
        self._write(column, names, [before.get(each, to_hex(rgb)) for each, rgb in shades])

    def store(self, name: str, *, replace: bool = False) -> None:
        """Write the selection to `obs[name]`, as True and False."""
        old = column_to_write(self._adata, name, self.selection, self._source)
        if not (old is None or replace or (old.dtype == bool and (old == self._selection).all())):
            raise WouldReplace(f"obs already has a column {name!r}.")
        self._write(name, self.selection)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that works offline. It holds the cells' names and the columns named in `color`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot save a page as {path}. End its name with .html, or use pl.tsne for a picture.")
        with replacing(path) as staged:
            staged.write_bytes(self._scene.page([self._colorings[name] for name in self._named]).encode())

    def __repr__(self) -> str:
        return f"<Explorer of {len(self._selection):,} cells, {np.count_nonzero(self._selection):,} selected>"

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, object], dict[str, object]]:
        if self._frame is None:
            if find_spec("anywidget") is None:
                raise InputError("The explorer needs anywidget. Install it, or scale-tsne with its extra 'explore'.")
            from .widget import Frame

            colorings, count = list(self._colorings.values()), len(self._named)
            genes = gene_names_of(self._adata, self._source)
            page = self._scene.page(colorings[:count], colorings[count:], genes=genes)
            self._frame = Frame(self, page)
        data, metadata = self._frame._repr_mimebundle_() or ({}, {})  # by the metadata Colab loads its widget manager
        return data | {"text/plain": repr(self)}, metadata

    def _check_cells(self) -> None:
        if not self._adata.obs_names.equals(self._cells):
            raise InputError("The object's cells were filtered, reordered or renamed. Call `pl.explore` again.")

    def _read(self, names: Sequence[str], source: GeneSource) -> list[Colors]:
        colorings = read_colors(self._adata, names, source, self._shading)
        note_colors(self._adata, colorings, self._shading)
        return colorings

    def _recolor(self, name: str | None, only_genes: bool = False) -> None:
        self._check_cells()
        self._shown = None if name is None else self._read([name], replace(self._source, only_genes=only_genes))[0]
        if self._frame:
            self._frame.show_colorings()

    def _write(self, column: str, values: np.ndarray | pd.Categorical, shades: Sequence[str] = ()) -> None:
        detach_backed_view(self._adata)
        self._adata.obs[column] = values
        self._adata.uns.update({f"{column}_colors": shades} if shades else {})
        (self._colorings[column],) = self._read([column], self._source)
        self._written = [self._colorings[column], *(each for each in self._written if each.title != column)]
        self._shown = self._colorings[column] if self.color == column else self._shown
        if self._frame:
            self._frame.show_colorings()

    def _select_by(
        self, lasso: list[list[float]] | None = None, color: str = "", category: int | None = None, add: bool = False
    ) -> None:
        """Apply a gesture in the viewer to all cells. One that names nothing clears the selection."""
        mask = np.zeros_like(self._selection)
        if lasso is not None:
            mask = self._places.inside(self._scene.to_map(np.array(lasso, float)))
        elif isinstance(self._shown, Categories) and color == self.color:
            mask = self._shown.codes == category
        self.selection = mask | self._selection if add else mask

    def _summary(self) -> str:
        """How many cells are selected, and their largest categories in each column."""
        total = np.count_nonzero(self._selection)
        lines = [f"{total:,} of {len(self._selection):,} cells selected"]
        columns = {
            each.title: each for each in (self._shown, *self._colorings.values()) if isinstance(each, Categories)
        }
        for title, column in columns.items() if total else ():
            counts = column.count(self._selection)
            largest = [code for code in np.argsort(-counts, kind="stable")[:_SUMMARY_CATEGORIES] if counts[code]]
            parts = [f"{column.labels[code]} ({counts[code]:,}, {counts[code] / total:.1%})" for code in largest]
            rest = total - counts[largest].sum()
            lines.append(f"{title}: " + " · ".join(parts) + f" · others ({rest:,})" * bool(rest))
        return "\n".join(lines)


def _by_cell(mask: pd.Series, cells: pd.Index) -> np.ndarray:
    """Cells that the Series lacks, or has no value for, are not selected."""
    if not (mask.index.equals(cells) or mask.index.equals(pd.RangeIndex(len(cells)))):
        if not (cells.is_unique and mask.index.is_unique and mask.index.isin(cells).all()):
            raise InputError("A Series selects by its index, which must hold unique names of this object's cells.")
        mask = mask.reindex(cells, fill_value=False)
    return mask.to_numpy(bool, copy=True, na_value=False) if mask.dtype.kind == "b" else mask.to_numpy()

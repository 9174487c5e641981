"""What `pl.explore` returns: a colouring and a selection of all cells, which a widget shows and changes."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.pictures.color_names import GeneSource
from scale_tsne._display.pictures.colors import Colors, colors_by_name, read_colors
from scale_tsne._display.pictures.palettes import category_palette, to_hex
from scale_tsne._engine.storage.replacing import replacing
from scale_tsne._errors import InputError, say
from scale_tsne._study.anndata.selection import detach_backed_view
from scale_tsne._study.labels import NAMES

from .naming import WouldReplace, column_to_write, with_name
from .view import View

if TYPE_CHECKING:
    from .widget import Frame


class Explorer:
    """A map to explore. It shows itself as the last line of a notebook's cell."""

    def __init__(
        self, adata: AnnData, view: View, source: GeneSource, rank_genes: Callable[[np.ndarray, int], pd.DataFrame]
    ) -> None:
        self._adata, self._view, self._source, self._rank_genes = adata, view, source, rank_genes
        self._named_here: list[str] = []  # the columns that `name` wrote
        self._selection = np.zeros(adata.n_obs, bool)
        self._frame: Frame | None = None

    @property
    def selection(self) -> np.ndarray:
        """A boolean mask over all cells, drawn or not. Assign one, or a Series with cells' names, to select."""
        self._view.check_cells()
        return self._selection.copy()

    @selection.setter
    def selection(self, mask: np.ndarray | pd.Series) -> None:
        self._view.follow()
        mask = _by_cell(mask, self._view.cells) if isinstance(mask, pd.Series) else np.array(mask)
        if mask.dtype != bool or mask.shape != self._selection.shape:
            raise InputError(f"A selection needs True or False for each of the {len(self._selection):,} cells.")
        self._selection = mask
        if self._frame:
            self._frame.show_selection()

    @property
    def color(self) -> str | None:
        """The column of obs or the gene that is shown. Assign another to recolour, or None for density."""
        return None if self._view.shown is None else self._view.shown.title

    @color.setter
    def color(self, name: str | None) -> None:
        self._view.recolor(name)
        if self._frame:
            self._frame.show_view()

    def top_genes(self, n_genes: int = 15) -> pd.DataFrame:
        """The genes that are most raised in the selection against all other cells, by the test of `tl.markers`."""
        if not 2 <= np.count_nonzero(mask := self.selection) <= len(mask) - 2:
            raise InputError("Select at least two cells, and leave out at least two, to see their top genes.")
        return self._rank_genes(mask, n_genes)

    def name(self, name: str, column: str = NAMES, *, replace: bool = False) -> None:
        """Name the selected cells in a categorical column of obs, which is made if need be."""
        self._view.follow()
        old = column_to_write(self._adata, column, self._selection, self._source)
        names = with_name(old, self._selection, name, replace)
        before = {} if old is None else colors_by_name(read_colors(self._adata, [column])[0])
        shades = zip(names.categories, category_palette(names.categories, before, (), None), strict=True)
        self._write(column, names, [before.get(each, to_hex(rgb)) for each, rgb in shades])
        self._named_here.append(column)

    def store(self, name: str, *, replace: bool = False) -> None:
        """Write the selection to `obs[name]`, as True and False."""
        self._view.follow()
        old = column_to_write(self._adata, name, self._selection, self._source)
        if not (old is None or replace or (old.dtype == bool and (old == self._selection).all())):
            raise WouldReplace(f"obs already has a column {name!r}.")
        self._write(name, self.selection)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that works offline, with the cells' names, the columns in `color` and the names given here."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot save a page as {path}. End its name with .html, or use pl.tsne for a picture.")
        self._view.follow()
        with replacing(path) as staged:
            staged.write_bytes(self._view.scene.page(self._colorings_to_save()).encode())

    def __repr__(self) -> str:
        return f"<Explorer of {len(self._selection):,} cells, {np.count_nonzero(self._selection):,} selected>"

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, object], dict[str, object]]:
        if find_spec("anywidget") is None:
            raise InputError("The explorer needs anywidget. Install it, or scale-tsne with its extra 'explore'.")
        from .widget import Frame

        self._view.follow()
        self._frame = self._frame or Frame(self, self._view)
        self._frame.show_view()
        data, metadata = self._frame._repr_mimebundle_() or ({}, {})  # by the metadata Colab loads its widget manager
        return data | {"text/plain": repr(self)}, metadata

    def _write(self, column: str, values: np.ndarray | pd.Categorical, shades: Sequence[str] = ()) -> None:
        detach_backed_view(self._adata)
        self._adata.obs[column] = values
        if shades:
            self._adata.uns[f"{column}_colors"] = shades
        self._view.add_to_tip(column)
        if self._frame:
            self._frame.show_view()

    def _colorings_to_save(self) -> list[Colors]:
        """The one on show comes first. A column that was only looked at stays out, since a page is passed on."""
        shown, wanted = self._view.shown, self._view.named_colorings(also=self._named_here)
        if shown is not None and shown.title in (*wanted, NAMES):
            return [shown, *(each for title, each in wanted.items() if title != shown.title)]
        if shown is not None:
            say(f"The page leaves out {shown.title!r}, which is on show. To send it too, name it in `color`")
        return list(wanted.values())


def _by_cell(mask: pd.Series, cells: pd.Index) -> np.ndarray:
    """Cells that the Series lacks, or has no value for, are not selected."""
    if not (mask.index.equals(cells) or mask.index.equals(pd.RangeIndex(len(cells)))):
        if not (cells.is_unique and mask.index.is_unique and mask.index.isin(cells).all()):
            raise InputError("A Series selects by its index, which must hold unique names of this object's cells.")
        mask = mask.reindex(cells, fill_value=False)
    return mask.to_numpy(bool, copy=True, na_value=False) if mask.dtype.kind == "b" else mask.to_numpy()

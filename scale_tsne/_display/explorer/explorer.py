"""What `pl.explore` returns: a colouring and a selection, which a widget shows and changes."""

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
from scale_tsne._errors import InputError, say
from scale_tsne._study.anndata.selection import detach_backed_view
from scale_tsne._study.labels import NAMES
from scale_tsne._study.naming import WouldReplace

from .naming import column_to_write, palette_of, with_name
from .view import View

if TYPE_CHECKING:
    from .widget import ExplorerWidget


class Explorer:
    """A map to explore. It shows itself as the last line of a notebook's cell."""

    def __init__(
        self,
        adata: AnnData,
        view: View,
        source: GeneSource,
        rank_genes: Callable[[np.ndarray, int], pd.DataFrame],
    ) -> None:
        self._adata = adata
        self._view = view
        self._source = source
        self._rank_genes = rank_genes
        self._named_here: list[str] = []  # the columns that `name` wrote
        self._selection = np.zeros(adata.n_obs, bool)
        self._widget: ExplorerWidget | None = None

    @property
    def selection(self) -> np.ndarray:
        """A boolean mask over all cells, drawn or not.

        Assign one, or a Series with cells' names, to select.
        """
        self._view.check_cells()
        return self._selection.copy()

    @selection.setter
    def selection(self, mask: np.ndarray | pd.Series) -> None:
        self._view.refresh()
        mask = _by_cell(mask, self._view.cells) if isinstance(mask, pd.Series) else np.array(mask)
        if mask.dtype != bool or mask.shape != self._selection.shape:
            n_cells = len(self._selection)
            raise InputError(f"A selection needs True or False for each of the {n_cells:,} cells.")
        self._selection = mask
        if self._widget:
            self._widget.show_selection()

    @property
    def color(self) -> str | None:
        """The column of obs or the gene that is shown. Assign another, or None for density."""
        return None if self._view.shown is None else self._view.shown.title

    @color.setter
    def color(self, name: str | None) -> None:
        self._view.recolor(name)
        if self._widget:
            self._widget.show_view()

    def top_genes(self, n_genes: int = 15) -> pd.DataFrame:
        """The genes most specific to the selection, with the statistics of `tl.markers`."""
        mask = self.selection
        n_selected = np.count_nonzero(mask)
        if n_selected < 2 or len(mask) - n_selected < 2:
            raise InputError(
                "Select at least two cells, and leave out at least two, to see their top genes."
            )
        return self._rank_genes(mask, n_genes)

    def name(self, name: str, column: str = NAMES, *, replace: bool = False) -> None:
        """Name the selected cells in a categorical column of obs, which is made if need be."""
        self._view.refresh()
        old = column_to_write(self._adata, column, self._selection, self._source)
        names = with_name(old, self._selection, name, replace)
        known: dict[str, str] = {}
        if old is not None:
            (old_colors,) = read_colors(self._adata, [column])
            known = colors_by_name(old_colors)
        self._write(column, names, palette_of(names.categories, known))
        self._named_here.append(column)

    def store(self, name: str, *, replace: bool = False) -> None:
        """Write the selection to `obs[name]`, as True and False."""
        self._view.refresh()
        old = column_to_write(self._adata, name, self._selection, self._source)
        if old is not None and not replace:
            is_unchanged = old.dtype == bool and (old == self._selection).all()
            if not is_unchanged:
                raise WouldReplace(f"obs already has a column {name!r}.")
        self._write(name, self.selection)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one page that works offline.

        It holds the cells' names, the columns in `color` and the names given here.
        """
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"Cannot save a page as {path}. "
                "End its name with .html, or use pl.tsne for a picture."
            )
        self._view.refresh()
        self._view.scene.save_page(path, self._colorings_to_save())

    def __repr__(self) -> str:
        n_selected = np.count_nonzero(self._selection)
        return f"<Explorer of {len(self._selection):,} cells, {n_selected:,} selected>"

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, object], dict[str, object]]:
        if find_spec("anywidget") is None:
            raise InputError(
                "The explorer needs anywidget. Install it, or scale-tsne with its extra 'explore'."
            )
        from .widget import ExplorerWidget

        self._view.refresh()
        if self._widget is None:
            self._widget = ExplorerWidget(self, self._view)
        self._widget.show_view()
        # By the metadata Colab loads its widget manager.
        data, metadata = self._widget._repr_mimebundle_() or ({}, {})
        return data | {"text/plain": repr(self)}, metadata

    def _write(
        self, column: str, values: np.ndarray | pd.Categorical, palette: Sequence[str] = ()
    ) -> None:
        detach_backed_view(self._adata)
        self._adata.obs[column] = values
        if palette:
            self._adata.uns[f"{column}_colors"] = palette
        self._view.add_to_tooltip(column)
        if self._widget:
            self._widget.show_view()

    def _colorings_to_save(self) -> list[Colors]:
        """The one on show comes first. One only looked at stays out, since a page is passed on."""
        wanted = self._view.named_colorings(also=self._named_here)
        shown = self._view.shown
        if shown is None:
            return list(wanted.values())
        if shown.title in wanted or shown.title == NAMES:
            others = [each for title, each in wanted.items() if title != shown.title]
            return [shown, *others]
        say(
            f"The page leaves out {shown.title!r}, which is on show. "
            "To send it too, name it in `color`"
        )
        return list(wanted.values())


def _by_cell(mask: pd.Series, cells: pd.Index) -> np.ndarray:
    """Cells that the Series lacks, or has no value for, are not selected."""
    index = mask.index
    is_in_order = index.equals(cells) or index.equals(pd.RangeIndex(len(cells)))
    if not is_in_order:
        if not (cells.is_unique and index.is_unique and index.isin(cells).all()):
            raise InputError(
                "A Series selects by its index, "
                "which must hold unique names of this object's cells."
            )
        mask = mask.reindex(cells, fill_value=False)
    if mask.dtype.kind == "b":
        return mask.to_numpy(bool, copy=True, na_value=False)
    return mask.to_numpy()

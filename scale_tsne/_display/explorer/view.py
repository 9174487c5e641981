"""What an explorer shows of an object: its map, one colouring, and the tooltip's columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.pictures.color_names import (
    Column,
    GeneSource,
    column_names_of,
    find_columns,
    gene_names_of,
    read_obs_column,
)
from scale_tsne._display.pictures.colors import (
    Categories,
    Colors,
    Shading,
    note_colors,
    read_colors,
)
from scale_tsne._display.pictures.places import Places
from scale_tsne._errors import InputError

from .page import Scene

_UNNAMED_TOOLTIP_COLUMNS = 5
_SUMMARY_CATEGORIES = 6


class View:
    """The user goes on working with the object, so call `refresh` before relying on any of it."""

    def __init__(
        self,
        adata: AnnData,
        places: Places,
        named: Sequence[str],
        source: GeneSource,
        shading: Shading,
        max_cells: int,
    ) -> None:
        self._adata = adata
        self._places = places
        self._source = source
        self._shading = shading
        self._max_cells = max_cells
        self.cells = adata.obs_names
        # For each colouring by a column of obs: that column, and a copy of what it held.
        self._read_from: dict[Colors, tuple[Column, pd.Series]] = {}

        colorings = self._read(list(dict.fromkeys(named)), source, shading)
        self._named = [each.title for each in colorings]
        note_colors(adata, colorings, shading)
        self.shown: Colors | None = colorings[0] if colorings else None

        unnamed = [name for name in _categorical_columns(adata) if name not in named]
        colorings += self._read(unnamed[:_UNNAMED_TOOLTIP_COLUMNS], source, Shading())
        self.in_tooltip = {each.title: each for each in colorings}
        self.scene = self._new_scene()

    def check_cells(self) -> None:
        if not self._adata.obs_names.equals(self.cells):
            raise InputError(
                "The object's cells were filtered, reordered or renamed. Call `pl.explore` again."
            )

    def refresh(self) -> None:
        """Read again what has changed in the object, as the clusters do in a new `tl.leiden`."""
        self.check_cells()
        for old in self._colorings_in_use():
            if self._has_changed(old):
                self._renew(old)
        if self._places.have_moved(self._adata):
            self._places = Places(self._adata, self._places.key, self._places.axes)
            self.scene = self._new_scene()
        for unused in self._read_from.keys() - self._colorings_in_use():
            del self._read_from[unused]

    def recolor(self, name: str | None, only_genes: bool = False) -> None:
        self.refresh()
        if name is None:
            self.shown = None
        else:
            self.shown = self._read_one(name, replace(self._source, only_genes=only_genes))

    def add_to_tooltip(self, column: str) -> None:
        self.refresh()
        if column not in self.in_tooltip:
            self.in_tooltip[column] = self._read_one(column, self._source)

    def named_colorings(self, also: Sequence[str] = ()) -> dict[str, Colors]:
        """Those that `color` named, and these, as far as the object still has them."""
        names = [*self._named, *also]
        return {name: self.in_tooltip[name] for name in names if name in self.in_tooltip}

    def choices(self) -> list[str]:
        """The colourings to offer in a menu."""
        return list(dict.fromkeys([*self.named_colorings(), *column_names_of(self._adata)]))

    def page_for_notebook(self) -> str:
        named = list(self.named_colorings().values())
        return self.scene.page_for_notebook(named, gene_names_of(self._adata, self._source))

    def cells_inside(self, corners: list[list[float]]) -> np.ndarray:
        """Which of all cells, drawn or not, lie in a lasso."""
        return self._places.inside(self.scene.to_map(np.array(corners, float)))

    def summary(self, selection: np.ndarray) -> str:
        """How many cells are selected, and their largest categories in each column."""
        total = np.count_nonzero(selection)
        lines = [f"{total:,} of {len(selection):,} cells selected"]
        if total:
            in_use = self._colorings_in_use()
            columns = {each.title: each for each in in_use if isinstance(each, Categories)}
            for title, column in columns.items():
                lines.append(f"{title}: {_largest_categories(column, selection)}")
        return "\n".join(lines)

    def _colorings_in_use(self) -> list[Colors]:
        """The one on show, and then the tooltip's, each once."""
        colorings = dict.fromkeys([self.shown, *self.in_tooltip.values()])
        return [each for each in colorings if each is not None]

    def _new_scene(self) -> Scene:
        colorings = list(self.in_tooltip.values())
        return Scene(self._places, colorings, lambda rows: self.cells[rows], self._max_cells)

    def _read(self, names: Sequence[str], source: GeneSource, shading: Shading) -> list[Colors]:
        colorings = read_colors(self._adata, names, source, shading)
        columns = find_columns(self._adata, names, source)
        for name, colors in zip(names, colorings, strict=True):
            column = columns[name]
            if column.matrix is None:
                self._read_from[colors] = column, read_obs_column(column).copy()
        return colorings

    def _read_one(self, name: str, source: GeneSource) -> Colors:
        colorings = self._read([name], source, self._shading)
        note_colors(self._adata, colorings, self._shading)
        return colorings[0]

    def _has_changed(self, colors: Colors) -> bool:
        if colors not in self._read_from:  # a gene: checking it would take a pass over the counts
            return False
        column, old_values = self._read_from[colors]
        if column.name not in column.owner.obs.columns:
            return True
        return not read_obs_column(column).array.equals(old_values.array)

    def _renew(self, old: Colors) -> None:
        """Read a colouring again, or drop it if its column is gone."""
        new = None
        if old.title in column_names_of(self._adata):
            new = self._read_one(old.title, self._source)
        if self.shown is old:
            self.shown = new
        if self.in_tooltip.get(old.title) is old:
            if new is None:
                del self.in_tooltip[old.title]
            else:
                self.in_tooltip[old.title] = new


def _categorical_columns(adata: AnnData) -> list[str]:
    obs = adata.obs
    return [name for name in obs.columns if isinstance(obs[name].dtype, pd.CategoricalDtype)]


def _largest_categories(column: Categories, selection: np.ndarray) -> str:
    counts = column.count(selection)
    total = counts.sum()
    largest_first = np.argsort(-counts, kind="stable")
    largest = [code for code in largest_first[:_SUMMARY_CATEGORIES] if counts[code]]
    parts = []
    for code in largest:
        parts.append(f"{column.labels[code]} ({counts[code]:,}, {counts[code] / total:.1%})")
    if rest := total - counts[largest].sum():
        parts.append(f"others ({rest:,})")
    return " · ".join(parts)

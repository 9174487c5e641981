"""What an explorer shows of an object: its map, one colouring, and the columns of the hover tip."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from scale_tsne._display.pictures.color_names import (
    Column,
    GeneSource,
    column_names_of,
    find_column,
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

_HOVER_COLUMNS, _SUMMARY_CATEGORIES = 5, 6


class View:
    """The user goes on working with the object, so call `follow` before relying on any of it."""

    def __init__(
        self, adata: AnnData, places: Places, named: Sequence[str], source: GeneSource, shading: Shading, max_cells: int
    ) -> None:
        self._adata, self._places, self._max_cells = adata, places, max_cells
        self._source, self._shading = source, shading
        self.cells = adata.obs_names
        self._named = list(dict.fromkeys(named))
        self._read_from: dict[Colors, tuple[Column, pd.Series]] = {}

        categorical = [name for name in adata.obs.columns if isinstance(adata.obs[name].dtype, pd.CategoricalDtype)]
        others = [name for name in categorical if name not in named][:_HOVER_COLUMNS]
        colorings = self._read(self._named, source)
        note_colors(adata, colorings, shading)
        self.shown: Colors | None = colorings[0] if colorings else None
        self.in_tip = {each.title: each for each in colorings + self._read(others, source, Shading())}
        self.scene = self._new_scene()

    def check_cells(self) -> None:
        if not self._adata.obs_names.equals(self.cells):
            raise InputError("The object's cells were filtered, reordered or renamed. Call `pl.explore` again.")

    def follow(self) -> None:
        """Read again what has changed in the object, as the clusters do in a new `tl.leiden`."""
        self.check_cells()
        for old in dict.fromkeys([self.shown, *self.in_tip.values()]):
            if old is not None and self._has_changed(old):
                self._renew(old)
        if self._places.have_moved(self._adata):
            self._places = Places(self._adata, self._places.key, self._places.axes)
            self.scene = self._new_scene()
        in_use = {self.shown, *self.in_tip.values()}
        self._read_from = {colors: origin for colors, origin in self._read_from.items() if colors in in_use}

    def recolor(self, name: str | None, only_genes: bool = False) -> None:
        self.follow()
        self.shown = None if name is None else self._read_one(name, replace(self._source, only_genes=only_genes))

    def add_to_tip(self, column: str) -> None:
        self.follow()
        if column not in self.in_tip:
            self.in_tip[column] = self._read_one(column, self._source)

    def named_colorings(self, also: Sequence[str] = ()) -> dict[str, Colors]:
        """Those that `color` named, and these, as far as the object still has them."""
        return {name: self.in_tip[name] for name in [*self._named, *also] if name in self.in_tip}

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
            colorings = [self.shown, *self.in_tip.values()]
            columns = {each.title: each for each in colorings if isinstance(each, Categories)}
            lines += [f"{title}: {_largest_categories(column, selection)}" for title, column in columns.items()]
        return "\n".join(lines)

    def _new_scene(self) -> Scene:
        return Scene(self._places, list(self.in_tip.values()), lambda rows: self.cells[rows], self._max_cells)

    def _read(self, names: Sequence[str], source: GeneSource, shading: Shading | None = None) -> list[Colors]:
        colorings = read_colors(self._adata, names, source, shading or self._shading)
        for colors in colorings:
            column = find_column(self._adata, colors.title, source)
            if column.slot == "obs":
                self._read_from[colors] = column, read_obs_column(column).copy()
        return colorings

    def _read_one(self, name: str, source: GeneSource) -> Colors:
        colorings = self._read([name], source)
        note_colors(self._adata, colorings, self._shading)
        return colorings[0]

    def _has_changed(self, colors: Colors) -> bool:
        if colors not in self._read_from:  # a gene, which would take a pass over the counts to check
            return False
        column, then = self._read_from[colors]
        return column.name not in column.owner.obs.columns or not read_obs_column(column).array.equals(then.array)

    def _renew(self, old: Colors) -> None:
        new = self._read_one(old.title, self._source) if old.title in column_names_of(self._adata) else None
        if self.shown is old:
            self.shown = new
        if self.in_tip.get(old.title) is old:
            if new is None:
                del self.in_tip[old.title]
            else:
                self.in_tip[old.title] = new


def _largest_categories(column: Categories, selection: np.ndarray) -> str:
    counts = column.count(selection)
    total = counts.sum()
    largest = [code for code in np.argsort(-counts, kind="stable")[:_SUMMARY_CATEGORIES] if counts[code]]
    parts = [f"{column.labels[code]} ({counts[code]:,}, {counts[code] / total:.1%})" for code in largest]
    if rest := total - counts[largest].sum():
        parts.append(f"others ({rest:,})")
    return " · ".join(parts)

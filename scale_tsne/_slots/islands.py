"""A map's islands in obs, and their links in uns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError
from .._runtime.run import Run
from .._trust.islands import Pieces, find_pieces
from .._trust.links import NEIGHBORS, as_links, cells_to_search, find_links
from .judged import Judged, checksum
from .parts import table_column
from .results import map_key, open_for_results, read_map, read_record, result_key

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Islands:
    of_cell: np.ndarray
    sizes: np.ndarray
    pairs: np.ndarray
    cells: np.ndarray
    ends: np.ndarray
    """These three have a row for each link, the strongest first."""
    n_searched: int
    """The number of cells among which the links were counted."""

    @property
    def table(self) -> pd.DataFrame:
        one, other = self.pairs.T.astype(str).astype(object)
        return pd.DataFrame({"island": one, "joined_to": other, "cells": self.cells})


def pieces_of(judged: Judged) -> Pieces:
    if judged.places.shape[1] != 2:
        raise InputError(f"obsm[{judged.key!r}] has three axes, and islands are found in flat maps. Make a 2-D map.")
    return find_pieces(judged.places)


def link_pieces(judged: Judged, pieces: Pieces, run: Run) -> Islands:
    if len(pieces.sizes) == 1:
        return Islands(pieces.of_cell, pieces.sizes, *as_links(), 0)
    rows = cells_to_search(pieces)
    data = judged.read(run, rows, "islands")
    neighbors = np.vstack([part for _, part in data.neighbors(min(NEIGHBORS, len(rows) - 1))])
    links = find_links(neighbors, pieces.of_cell[rows], pieces.stray[rows], judged.places[rows])
    return Islands(pieces.of_cell, pieces.sizes, *links, len(rows))


def island_column(found: Islands) -> pd.Categorical:
    return pd.Categorical.from_codes(
        found.of_cell, pd.Index([str(number) for number in range(len(found.sizes))], object)
    )


def store_islands(adata: AnnData, judged: Judged, found: Islands) -> None:
    open_for_results(adata)
    adata.obs[column := result_key(judged.key, "island")] = island_column(found)
    adata.uns.pop(f"{column}_colors", None)  # they were another map's
    entries = {name: value for name, value in vars(found).items() if name != "of_cell"}
    adata.uns[result_key(judged.key, "islands")] = {"format_version": FORMAT_VERSION, **judged.record, **entries}


def stored_islands(adata: AnnData, key: str | None, judged: Judged | None = None) -> Islands | None:
    """What tl.islands found, unless the map or its cells have changed since. With `judged`, the matrix counts too."""
    key = map_key(adata, key)
    record, column = read_record(adata, result_key(key, "islands"), FORMAT_VERSION), result_key(key, "island")
    if not record or column not in adata.obs.columns or record["map_checksum"] != checksum(read_map(adata, key)[0]):
        return None
    if judged is not None and not judged.is_subject_of(record):
        return None
    islands = pd.Categorical(table_column(adata, "obs", column))
    if [str(name) for name in islands.categories] != [str(number) for number in range(np.size(record["sizes"]))]:
        return None  # renamed, so the links no longer say which is which
    links = as_links(record["pairs"], record["cells"], record["ends"])
    return Islands(islands.codes, np.ravel(record["sizes"]), *links, int(record["n_searched"]))

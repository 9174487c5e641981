"""A map's islands in obs, and their links in uns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from .._errors import InputError
from .._runtime.run import Run
from .._trust.islands import Pieces, find_pieces
from .._trust.links import NEIGHBORS, as_links, cells_to_search, find_links
from .judged import Judged, checksum, open_judged
from .representation import table_column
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


def find_islands(adata: AnnData, key: str | None, use_rep: str | None, run: Run) -> Islands:
    """It writes nothing."""
    judged = open_judged(adata, key, use_rep)
    return link_pieces(judged, pieces_of(judged), run)


def pieces_of(judged: Judged) -> Pieces:
    if judged.places.shape[1] != 2:
        raise InputError(f"obsm[{judged.key!r}] has three axes, and islands are found in flat maps. Make a 2-D map.")
    return find_pieces(judged.places)


def link_pieces(judged: Judged, pieces: Pieces, run: Run) -> Islands:
    if len(pieces.sizes) == 1:
        return Islands(pieces.of_cell, pieces.sizes, *as_links(), 0)
    rows = cells_to_search(pieces)
    neighbors, _ = judged.read(run, rows).nearest(None, min(NEIGHBORS, len(rows) - 1))
    links = find_links(neighbors, pieces.of_cell[rows], pieces.stray[rows], judged.places[rows])
    return Islands(pieces.of_cell, pieces.sizes, *links, len(rows))


def store_islands(adata: AnnData, judged: Judged, found: Islands) -> None:
    open_for_results(adata)
    column, names = result_key(judged.key, "island"), [str(number) for number in range(len(found.sizes))]
    adata.obs[column] = pd.Categorical.from_codes(found.of_cell, pd.Index(names, object))
    adata.uns.pop(f"{column}_colors", None)  # they were another map's
    entries = {name: value for name, value in vars(found).items() if name != "of_cell"}
    adata.uns[result_key(judged.key, "islands")] = {"format_version": FORMAT_VERSION, **judged.record, **entries}


def stored_islands(adata: AnnData, key: str | None) -> Islands | None:
    """What tl.islands found, unless the map or its cells have changed since."""
    key = map_key(adata, key)
    record, column = read_record(adata, result_key(key, "islands"), FORMAT_VERSION), result_key(key, "island")
    if not record or column not in adata.obs.columns or record["map_checksum"] != checksum(read_map(adata, key)[0]):
        return None
    of_cell = pd.Categorical(table_column(adata, "obs", column)).codes
    links = as_links(record["pairs"], record["cells"], record["ends"])
    return Islands(of_cell, np.ravel(record["sizes"]), *links, int(record["n_searched"]))

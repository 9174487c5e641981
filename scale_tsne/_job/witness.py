"""Remembers the cells of a file that stays on disk, since it may be moved or rewritten while the map is made."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._anndata.representation import layer_keys
from .._anndata.results import is_map
from .._errors import InputError
from .._files.lazy import open_lazily, read_cell_names
from .._matrix.containers import corner, load, take_rows, unwrap
from .paths import stamps

_PLACES, _ROWS = 8, 32  # where a matrix is looked at, and how many rows at each place


class Witness:
    def __init__(self, path: Path) -> None:
        self._path, self._stamps = path, stamps(path)
        self.names = read_cell_names(path)
        self._marks = _marks(path, self.names)

    def check(self) -> None:
        """Refuse a file that now holds other cells. One that has only gained something, such as a map, passes."""
        if not self._path.exists() or stamps(self._path) == self._stamps:
            return
        if not self._marks.items() <= _marks(self._path, read_cell_names(self._path)).items():
            raise InputError(f"{self._path} was rewritten during the run, and the map is of the cells that it held")


def _marks(path: Path, names: pd.Index) -> dict[str, str]:
    """Digests of the names, and of some rows of each matrix: names that only count the rows tell nothing."""
    adata = open_lazily(path, ())
    matrices = {"X": adata.X} | {f"layers/{key}": adata.layers[key] for key in layer_keys(adata)}
    matrices |= {f"obsm/{key}": matrix for key, matrix in adata.obsm.items() if not is_map(adata, key)}
    marks = {"names": hashlib.sha256(pd.util.hash_array(names.to_numpy(object)).data).hexdigest()}
    for name, matrix in matrices.items():
        with suppress(Exception):  # text, or a damaged matrix that the job has no use for
            marks[name] = _digest(unwrap(matrix))
    return marks


def _digest(matrix: Any) -> str:
    if getattr(matrix, "form", None) == "csc":  # its first columns hold every row
        pieces = [corner(matrix)]
    else:
        firsts = np.linspace(0, max(matrix.shape[0] - _ROWS, 0), _PLACES).astype(int)
        pieces = [load(take_rows(matrix, slice(first, first + _ROWS))) for first in firsts]
    digest = hashlib.sha256()
    for piece in map(sp.coo_array, pieces):
        for part in (*piece.coords, piece.data):
            digest.update(part.astype(np.float64).data)
    return digest.hexdigest()

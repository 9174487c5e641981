"""Opens an h5ad file or a zarr store without loading its matrices, or its cell names if they are not needed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from .._anndata.objects import assemble, quietly
from .._errors import InputError, suggest
from .._matrix.containers import as_dask
from .._matrix.stored import StoredMatrix, encoding, is_group, is_zarr, length_of, open_store

SLOTS = ("layers", "obsm", "obsp")


def open_lazily(path: str | os.PathLike[str], obs_columns: Iterable[str | None] | None = None) -> ad.AnnData:
    """An AnnData with obs, var and uns, and with X, layers, obsm and obsp as Dask arrays.

    With `obs_columns`, obs has only those, and its index is the row numbers: ten million names cost a gigabyte.
    """
    path = Path(path).expanduser().absolute()
    with open_anndata(path) as root:
        if is_legacy(root):
            return read_legacy(path, root)
        obs = _read_obs(root["obs"], obs_columns)
        slots = {slot: _matrices(path, root[slot], len(obs)) for slot in SLOTS if slot in root}
        matrix = (
            as_dask(StoredMatrix.describe(path, root["X"])) if "X" in root and encoding(root["X"]) != "null" else None
        )
        uns = ad.io.read_elem(root["uns"]) if "uns" in root else {}
        return assemble(matrix, obs, ad.io.read_elem(root["var"]), uns=uns, **slots)


def read_cell_names(path: str | os.PathLike[str], rows: np.ndarray | None = None) -> pd.Index:
    path = Path(path).expanduser().absolute()
    with open_anndata(path) as root:
        if is_legacy(root):
            names = read_legacy(path, root).obs_names
        else:
            key = root["obs"].attrs["_index"]
            names = pd.Index(ad.io.read_elem(root["obs"][key]), name=None if key == "_index" else key)
    return names if rows is None else names[rows]


def count_cells(root: Any) -> int:
    obs = root["obs"]
    return length_of(obs if is_legacy(root) else obs[obs.attrs["_index"]])


def is_legacy(root: Any) -> bool:
    """Whether the file dates from before anndata 0.7, when tables were single arrays."""
    return not is_group(root["obs"])


def read_legacy(path: Path, root: Any) -> ad.AnnData:
    """Only anndata's own readers can piece such a file together, so it is loaded whole."""
    return ad.read_zarr(root) if is_zarr(path) else ad.read_h5ad(path)


@contextmanager
def open_anndata(path: Path) -> Iterator[Any]:
    """The root group of a file that holds one AnnData. What goes wrong in reading it becomes an InputError."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    with open_store(path) as root, quietly():
        if "mod" in root:
            raise InputError(f"{path} holds a MuData. Save the modality that you want as an h5ad file.")
        if "obs" not in root or "var" not in root:
            raise InputError(f"{path} has no obs and var, so anndata did not write it. Convert it to h5ad first.")
        try:
            yield root
        except (InputError, MemoryError):
            raise
        except Exception as error:  # anndata, h5py, zarr and the codecs each raise their own kinds
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise InputError(f"Cannot read {path} ({reason}). It is damaged, or needs a newer anndata.") from error


def _read_obs(table: Any, wanted: Iterable[str | None] | None) -> pd.DataFrame:
    if wanted is None:
        return ad.io.read_elem(table)
    known, columns = list(table.attrs["column-order"]), {}
    for name in filter(None, wanted):
        if name not in known:
            raise InputError(f"obs has no column {name!r}. {suggest(name, known)}")
        if "categories" in table[name].attrs:  # anndata 0.7 keeps the categories apart from the codes
            categories = table["__categories"][name]
            ordered = bool(categories.attrs.get("ordered", False))
            columns[name] = pd.Categorical.from_codes(table[name][...], ad.io.read_elem(categories), ordered=ordered)
        else:
            columns[name] = ad.io.read_elem(table[name])
    return pd.DataFrame(columns, index=pd.RangeIndex(length_of(table[table.attrs["_index"]])))


def _matrices(path: Path, group: Any, n_cells: int) -> dict[str, Any]:
    found = {}
    for key in sorted(group):
        element = group[key]
        if is_group(element) and not ("indptr" in element or encoding(element) == "dataframe"):
            # Ragged data, such as an awkward array: it is listed, and refused only if someone chooses it.
            stored = StoredMatrix(path, element.name, "dense", np.dtype(object), (n_cells, 1), range(n_cells))
        else:
            stored = StoredMatrix.describe(path, element)
        found[key] = as_dask(stored)
    return found

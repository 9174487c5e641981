"""Opens an h5ad file or a zarr store without loading its matrices, or unneeded cell names."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import as_dask
from scale_tsne._engine.matrix.lost_chunks import check_chunks
from scale_tsne._engine.matrix.stored import (
    StoredMatrix,
    encoding,
    is_group,
    is_zarr,
    length_of,
    open_store,
    unreadable,
)
from scale_tsne._engine.storage.paths import AnyPath, Location, located
from scale_tsne._errors import InputError, Stopped, suggest
from scale_tsne._study.anndata.objects import assemble, quietly
from scale_tsne._study.marker_tables import restored

NAMES_PER_BLOCK = 2**18


def open_lazily(
    path: AnyPath | Location, obs_columns: Iterable[str | None] | None = None
) -> ad.AnnData:
    """An AnnData with obs, var and uns in memory, and every matrix, also raw's, as a Dask array.

    With `obs_columns` nothing else is loaded for each cell: obs has only those, its index is the
    row numbers, and the tables in obsm are Dask arrays too.
    """
    path = located(path)
    with open_anndata(path) as root:
        if not _has_tables_by_name(root):
            check_chunks(root)
            return ad.read_zarr(root) if is_zarr(path) else ad.read_h5ad(str(path))
        obs = _read_obs(root["obs"], obs_columns)
        var = ad.io.read_elem(root["var"])
        uns = ad.io.read_elem(root["uns"]) if "uns" in root else {}
        slots: dict[str, Any] = {"uns": {key: restored(entry) for key, entry in uns.items()}}
        for slot in ("layers", "obsm", "obsp"):
            slots[slot] = _matrices(path, root, slot, len(obs), load_tables=obs_columns is None)
        for slot in ("varm", "varp"):
            slots[slot] = _matrices(path, root, slot, len(var))
        if _has(root, "raw") and _has(root["raw"], "X") and _has(root["raw"], "var"):
            slots["raw"] = _open_raw(path, root["raw"])
        return assemble(_matrix_x(path, root), obs, var, **slots)


class StoredColumns(Mapping[str, pd.Series]):
    """The columns of a file's obs, each read when it is first asked for."""

    def __init__(self, path: AnyPath | Location) -> None:
        self._path = located(path)
        self._loaded: dict[str, pd.Series] = {}
        with open_anndata(self._path) as root:
            obs = root["obs"]
            self._names = list(obs.attrs["column-order"])
            self.categorical = [
                name for name in self._names if encoding(obs[name]) == "categorical"
            ]

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self._loaded:
            with open_anndata(self._path) as root:
                self._loaded[name] = _read_obs(root["obs"], [name])[name]
        return self._loaded[name]

    def head(self, name: str, n_cells: int) -> pd.Series:
        """Of a plain array, no more is read, and nothing is kept."""
        with open_anndata(self._path) as root:
            stored = root["obs"][name]
            if encoding(stored) in ("array", "string-array"):
                return pd.Series(np.asarray(stored[:n_cells]).tolist())
        return self[name].iloc[:n_cells]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def cell_names(self, rows: np.ndarray | None = None) -> Iterator[pd.Index]:
        """The names of all the file's cells, or of these, in one block or more."""
        return cell_name_blocks(self._path, rows)


def read_cell_names(path: AnyPath | Location, rows: np.ndarray | None = None) -> pd.Index:
    blocks = list(cell_name_blocks(path, rows))
    return blocks[0].append(blocks[1:])


def cell_name_blocks(
    path: AnyPath | Location, rows: np.ndarray | None = None
) -> Iterator[pd.Index]:
    """The cells' names, in one block or more. `rows` must rise."""
    path = located(path)
    with open_anndata(path) as root:
        n_cells = count_rows(root, "obs")
    for first in range(0, max(n_cells, 1), NAMES_PER_BLOCK):
        last = first + NAMES_PER_BLOCK
        names = _read_names(path, slice(first, last))
        if rows is None:
            yield names
        else:
            start, stop = np.searchsorted(rows, [first, last])
            yield names[rows[start:stop] - first]


def _read_names(path: Location, span: slice) -> pd.Index:
    # Opened anew for each block, so that the caller's own errors are not taken for damage.
    with open_anndata(path) as root:
        key = root["obs"].attrs["_index"]
        stored = root["obs"][key]
        if encoding(stored) == "nullable-string-array":
            stored = stored["values"]
        if is_group(stored):
            names = np.asarray(ad.io.read_elem(stored)[span])
        elif isinstance(stored, h5py.Dataset) and stored.dtype.kind in "OS":
            names = stored.asstr()[span]
        else:
            names = stored[span]
    title = None if key == "_index" else key
    return pd.Index(list(map(str, names.tolist())), object, name=title)


def can_stay_on_disk(path: Location) -> bool:
    with open_anndata(path) as root:
        return _has_tables_by_name(root)


def _has_tables_by_name(root: Any) -> bool:
    """Only anndata's own readers piece the other layouts together, in memory.

    Before anndata 0.7 a table was one array, and with `compat="0.14"` its columns go by number.
    """
    return is_group(root["obs"]) and "column-order" in root["obs"].attrs


def count_rows(root: Any, table: str) -> int:
    """The length of obs or var."""
    return _length_of_table(root[table])


def _length_of_table(table: Any) -> int:
    return length_of(table[table.attrs["_index"]])


@contextmanager
def open_anndata(path: Location) -> Iterator[Any]:
    """The root group of a file that holds one AnnData. A fault in it becomes an InputError."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    with open_store(path) as root, quietly():
        if "mod" in root:
            raise InputError(
                f"{path} holds a MuData. Save the modality that you want as an h5ad file."
            )
        if "obs" not in root or "var" not in root:
            raise InputError(
                f"{path} has no obs and var, so anndata did not write it. Convert it to h5ad first."
            )
        try:
            yield root
        except (InputError, ConnectionError, MemoryError, Stopped):
            raise
        except Exception as error:  # anndata, h5py, zarr and the codecs each raise their own kinds
            raise unreadable(str(path), error) from error


def _read_obs(table: Any, wanted: Iterable[str | None] | None) -> pd.DataFrame:
    if wanted is None:
        return ad.io.read_elem(table)
    known = list(table.attrs["column-order"])
    columns = {}
    for name in filter(None, wanted):
        if name not in known:
            raise InputError(f"obs has no column {name!r}. {suggest(name, known)}")
        if encoding(table[name]):
            columns[name] = ad.io.read_elem(table[name])
        else:  # an older column can be read only with its table
            columns[name] = ad.io.read_elem(table)[name].array
    return pd.DataFrame(columns, index=pd.RangeIndex(_length_of_table(table)), copy=False)


def _open_raw(path: Location, raw: Any) -> dict[str, Any]:
    var = read_raw_var(raw["var"])
    return {"X": _matrix_x(path, raw), "var": var, "varm": _matrices(path, raw, "varm", len(var))}


def read_raw_var(stored: Any) -> pd.DataFrame:
    """SeuratDisk does not always mark it as a table, and anndata then numbers the genes."""
    var = ad.io.read_elem(stored)
    if isinstance(var, pd.DataFrame):
        return var
    if isinstance(var, Mapping):
        var = {title: values for title, values in var.items() if isinstance(values, np.ndarray)}
    table = pd.DataFrame(var)
    return table.set_index("_index").rename_axis(None) if "_index" in table else table


def _has(group: Any, key: str) -> bool:
    return is_group(group) and key in group and encoding(group[key]) != "null"


def _matrix_x(path: Location, group: Any) -> Any:
    return as_dask(StoredMatrix.describe(path, group["X"])) if _has(group, "X") else None


def _matrices(
    path: Location, root: Any, slot: str, n_rows: int, load_tables: bool = True
) -> dict[str, Any]:
    keys = sorted(root[slot]) if _has(root, slot) else []
    return {key: _matrix(path, root[slot][key], n_rows, load_tables) for key in keys}


def _matrix(path: Location, element: Any, n_rows: int, load_tables: bool) -> Any:
    is_matrix = "indptr" in element if is_group(element) else element.dtype.kind in "biufc"
    if load_tables and not is_matrix:
        # It may need a library that is not here. Only choosing it is refused.
        with suppress(Exception):
            return ad.io.read_elem(element)
    is_ragged = is_group(element) and not is_matrix and encoding(element) != "dataframe"
    if is_ragged:  # as an awkward array is
        shape = (n_rows, 1)
        stand_in = StoredMatrix(path, element.name, "dense", np.dtype(object), shape, range(n_rows))
        return as_dask(stand_in)
    return as_dask(StoredMatrix.describe(path, element))

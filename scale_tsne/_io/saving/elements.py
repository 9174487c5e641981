"""An AnnData and its parts, written with no matrix loaded and with text in the form that R can read too."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import is_dask, is_lazy, is_lazy_table, take_rows, unwrap
from scale_tsne._engine.matrix.hdf5 import writable_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix, is_group, is_zarr
from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import quietly
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.marker_tables import storable

from .arrays import mark, rows_per_step, write_lazy, write_text

MAPPINGS = ("layers", "obsm", "varm", "obsp", "varp", "uns")
TABLES = ("obs", "var")


@contextmanager
def open_for_writing(path: Path, zarr_format: Any = None) -> Iterator[Any]:
    """The root group of a staged file or store, which is made if it is not there."""
    with quietly():
        if is_zarr(path):
            import zarr

            usual: Any = getattr(ad.settings, "zarr_write_format", 3)  # newer anndata has dropped the choice
            version = None if path.exists() else zarr_format or usual
            yield zarr.open_group(path, mode="a", zarr_format=version, use_consolidated=False)
        else:
            with writable_hdf5(path) as root:
                yield root


def write_anndata(root: Any, adata: ad.AnnData, names: Iterable[pd.Index] | None = None) -> None:
    """As adata.write does, but with no change to the object. `names`, in blocks, stand in for its cell names."""
    mark(root, "anndata", "0.1.0")
    _write_table(root, "obs", adata.obs, names)
    _write_table(root, "var", adata.var)
    for slot in reversed(MAPPINGS):  # what is small goes first, so that a value that cannot be stored fails early
        write_value(root, slot, {key: value for key, value in getattr(adata, slot).items() if key is not None})
    if (matrix := matrix_x(adata)) is not None:
        write_value(root, "X", matrix)
    if (raw := adata.raw) is not None:
        mark(group := root.create_group("raw"), "raw", "0.1.0")
        for key, value in {"X": raw.X, "var": raw.var, "varm": dict(raw.varm)}.items():
            write_value(group, key, value)


def write_entries(root: Any, entries: Mapping[str, Any]) -> None:
    """Add or replace entries such as "obsm/X_tsne" and "obs/cluster". None deletes one of uns."""
    for name, value in entries.items():
        slot, key = name.split("/", 1)
        if slot not in root:
            write_value(root, slot, {})
        group = root[slot]
        if slot in TABLES:
            if key == group.attrs.get("_index"):
                raise InputError(f"{key!r} names the index of {slot}, so no column can. Choose another name.")
            _write_column(group, key, pd.Series(value, copy=False))
            group.attrs["column-order"] = list(dict.fromkeys([*group.attrs.get("column-order", ()), key]))
        elif value is not None:
            write_value(group, key, value)
        elif key in group:
            del group[key]


def write_value(group: Any, key: str, value: Any) -> None:
    """anndata's write_elem, for what that would load whole, or store as nullable strings."""
    if key in group:
        del group[key]
    value = storable(value, hasattr(group, "file")) if group.name.startswith("/uns/") else value
    if isinstance(value, pd.DataFrame) or is_lazy_table(value):
        _write_table(group, key, value)
    elif isinstance(value, Mapping):
        ad.io.write_elem(group, key, {})
        inner = group[key]
        for name, item in value.items():
            write_value(inner, str(name), item)
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        _write_column(group, key, pd.Series(value, copy=False))
    elif is_lazy(value):
        _write_matrix(group, key, unwrap(value))
    else:
        _write_element(group, key, value)


def _write_element(group: Any, key: str, value: Any) -> None:
    try:
        ad.io.write_elem(group, key, value)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # anndata, h5py and zarr each raise their own kinds
        place, reason = f"{group.name}/{key}".lstrip("/"), str(error).partition("\n")[0]
        raise InputError(f"{place} cannot be stored ({reason}). Convert, rename or delete it.") from error


def _write_matrix(group: Any, key: str, matrix: Any) -> None:
    if isinstance(matrix, StoredMatrix) and (matrix.form == "table" or matrix.dtype.kind == "O"):
        with matrix.opened() as element:  # as numbers it would lose its text and the names of its columns
            value = take_rows(ad.io.read_elem(element), np.asarray(matrix.rows))
        write_value(group, key, value)
    elif isinstance(matrix, StoredMatrix) or is_dask(matrix):
        write_lazy(group, key, matrix)
    else:
        _write_element(group, key, matrix)


def _write_table(parent: Any, key: str, table: Any, names: Iterable[pd.Index] | None = None) -> None:
    table = table if isinstance(table, pd.DataFrame) else table.to_memory()
    columns = [str(name) for name in table.columns]
    if clashes := [name for at, name in enumerate(columns) if name == "_index" or name in columns[:at]]:
        raise InputError(f"{key} has a column {clashes[0]!r}, whose name is taken. Rename it.")
    index_key = table.index.name if isinstance(table.index.name, str) else "_index"
    if index_key in columns and not np.array_equal(table[index_key], table.index):
        index_key = "_index"
    roomy = {"track_order": True} if hasattr(parent, "file") and len(columns) > 2000 else {}  # for their names
    group = parent.create_group(key, **roomy)
    mark(group, "dataframe", "0.2.0", **{"_index": index_key, "column-order": columns})
    if names is None and key not in TABLES and table.index.dtype.kind in "biuf":
        _write_element(group, index_key, table.index.to_numpy())
    else:
        write_text(group, index_key, len(table), _blocks(table.index) if names is None else names)
    by_name = dict(zip(columns, (column for _, column in table.items()), strict=True))
    for name in sorted(columns, key=lambda name: name.count("/")):  # "type" would wipe out an earlier "type/fine"
        if name != index_key:
            _write_column(group, name, by_name[name])


def _place_of_column(table: Any, column: str) -> tuple[Any, str]:
    """HDF5 keeps "NK/T" as T in a folder NK. Every anndata reads that, but newer ones refuse to write it."""
    *folders, key = column.split("/")
    if folders and not hasattr(table, "file"):
        raise InputError(f"zarr cannot store the column {column!r}, because of its slash. Rename it, or save as h5ad.")
    for folder in folders:
        is_nameless = folder in ("", ".") or key in ("", ".")
        if is_nameless or (folder in table and not is_group(table[folder])):
            raise InputError(f"h5ad cannot store the column {column!r}, because of its slash. Rename it.")
        table = table.require_group(folder)
    return table, key


def _write_column(table: Any, name: str, column: pd.Series) -> None:
    group, key = _place_of_column(table, name)
    if key in group:
        del group[key]
    if pd.api.types.is_object_dtype(column) or isinstance(column.dtype, pd.StringDtype):
        if pd.api.types.infer_dtype(column) not in ("string", "empty"):
            column = column.convert_dtypes()  # numbers or truth values, perhaps with gaps
        elif column.hasnans:
            column = column.astype("category")
        else:
            write_text(group, key, len(column), _blocks(column.array))
            return
    if isinstance(column.dtype, pd.CategoricalDtype):
        inner = group.create_group(key)
        mark(inner, "categorical", "0.2.0", ordered=bool(column.cat.ordered))
        _write_element(inner, "codes", column.array.codes)
        _write_element(inner, "categories", column.cat.categories.to_numpy())
    else:
        _write_element(group, key, column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array)


def _blocks(texts: Any) -> Iterator[Any]:
    step = rows_per_step((len(texts),), object)
    return (texts[first : first + step] for first in range(0, len(texts), step))

"""An AnnData and its parts, written with no matrix loaded, and with text that R can read too."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anndata as ad
import numpy as np
import pandas as pd

from scale_tsne._engine.matrix.containers import is_dask, is_lazy, is_lazy_table, take_rows, unwrap
from scale_tsne._engine.matrix.elements import is_group, is_hdf5, path_of
from scale_tsne._engine.matrix.hdf5 import writable_hdf5
from scale_tsne._engine.matrix.stored import StoredMatrix, is_zarr
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import quietly
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.marker_tables import storable
from scale_tsne._study.records.fields import portable, step_of

from .arrays import set_encoding, steps, write_dense, write_text
from .sparse import is_written_sparse, with_one_index_type, write_sparse

TABLES = ("obs", "var")
# What is small goes first, so that a value that cannot be stored fails early.
_MAPPINGS = ("uns", "varp", "obsp", "varm", "obsm", "layers")
_MOST_COLUMNS_IN_HEADER = 2000  # the names of more do not fit into an HDF5 group's header


@contextmanager
def open_for_writing(path: Path, zarr_format: int | None = None) -> Iterator[Any]:
    """The root group of a staged file or store, which is made if it is not there."""
    with quietly():
        if is_zarr(path):
            import zarr

            # An absent chunk of stored zeros could not be told from a lost one.
            with zarr.config.set({"array.write_empty_chunks": True}):
                yield _open_zarr(path, zarr_format)
        else:
            with writable_hdf5(path) as root:
                yield root


def _open_zarr(path: Path, zarr_format: int | None) -> Any:
    import zarr

    if path.exists():
        zarr_format = None  # it keeps its own
    elif zarr_format is None:
        zarr_format = getattr(ad.settings, "zarr_write_format", 3)  # newer anndata has no choice
    return zarr.open_group(path, mode="a", zarr_format=zarr_format, use_consolidated=False)


def write_anndata(
    root: Any, adata: ad.AnnData, run: Run, names: Iterable[pd.Index] | None = None
) -> None:
    """As adata.write does, but with no change to the object.

    `names`, in blocks, stand in for its cell names.
    """
    set_encoding(root, "anndata", "0.1.0")
    _write_table(root, "obs", adata.obs, names)
    _write_table(root, "var", adata.var)
    for slot in _MAPPINGS:
        write_value(root, slot, named_values(adata, slot), run)
    matrix = matrix_x(adata)
    if matrix is not None:
        write_value(root, "X", matrix, run)
    raw = adata.raw
    if raw is not None:
        group = root.create_group("raw")
        set_encoding(group, "raw", "0.1.0")
        write_value(group, "X", raw.X, run)
        # anndata loads SeuratDisk's genes into a column whose name no file can hold.
        write_value(group, "var", raw.var.rename(columns={"_index": "features"}))
        write_value(group, "varm", dict(raw.varm))


def named_values(adata: ad.AnnData, slot: str) -> dict[str, Any]:
    """A slot's content. Newer anndata also lists X among the layers, under None."""
    return {key: value for key, value in getattr(adata, slot).items() if key is not None}


def store_entries(root: Any, entries: Mapping[str, Any]) -> None:
    """Add or replace entries such as "obsm/X_tsne" and "obs/cluster". None deletes one of uns."""
    for name, value in entries.items():
        slot, key = name.split("/", 1)
        if slot not in root:
            write_value(root, slot, {})
        group = root[slot]
        if slot in TABLES:
            _add_column(group, slot, key, value)
        else:
            write_value(group, key, value)


def _add_column(table: Any, slot: str, name: str, values: Any) -> None:
    if name == table.attrs.get("_index"):
        raise InputError(
            f"{name!r} names the index of {slot}, so no column can. Choose another name."
        )
    _write_column(table, name, pd.Series(values, copy=False))
    listed = table.attrs.get("column-order", ())
    table.attrs["column-order"] = list(dict.fromkeys([*listed, name]))


def write_value(group: Any, key: str, value: Any, run: Run | None = None) -> None:
    """anndata's write_elem, for what that would load whole, store as nullable text, or not pack."""
    if key in group:
        del group[key]
    if value is None:  # anndata before 0.12 leaves it out too, and cannot open a file that has it
        return
    if group.name == "/uns" and step_of(value):  # it may be of an earlier release
        value = portable(value)
    if group.name.startswith("/uns/"):
        value = storable(value, is_hdf5(group))
    if isinstance(value, pd.DataFrame) or is_lazy_table(value):
        _write_table(group, key, value)
    elif isinstance(value, Mapping) and (store := _store_of_records(group)):
        _write_record(store, group, key, value)
    elif isinstance(value, Mapping):
        ad.io.write_elem(group, key, {})
        inner = group[key]
        for name, item in value.items():
            write_value(inner, str(name), item, run)
    elif isinstance(value, pd.api.extensions.ExtensionArray):
        _write_column(group, key, pd.Series(value, copy=False))
    elif is_lazy(value) or is_written_sparse(value):
        _write_matrix(group, key, unwrap(value), run or Run())
    else:
        _write_element(group, key, value)


def _store_of_records(group: Any) -> Path | None:
    """The folder of the zarr store whose uns this is."""
    return path_of(group) if group.name == "/uns" and not is_hdf5(group) else None


def _write_record(store: Path, uns: Any, key: str, record: Mapping[str, Any]) -> None:
    """By way of memory, where zarr makes its many small nodes three times as fast."""
    import zarr

    files: dict[str, Any] = {}
    in_memory = zarr.create_group(files, path="uns", zarr_format=uns.metadata.zarr_format)
    write_value(in_memory, key, record)
    for name, content in files.items():
        file = store / name
        if not file.exists():  # the groups around it are there already
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.to_bytes())


def _write_element(group: Any, key: str, value: Any) -> None:
    try:
        ad.io.write_elem(group, key, with_one_index_type(value))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # anndata, h5py and zarr each raise their own kinds
        place = f"{group.name}/{key}".lstrip("/")
        reason, _, _ = str(error).partition("\n")
        raise InputError(
            f"{place} cannot be stored ({reason}). Convert, rename or delete it."
        ) from error


def _write_matrix(group: Any, key: str, matrix: Any, run: Run) -> None:
    if isinstance(matrix, StoredMatrix) and (matrix.form == "table" or matrix.dtype.kind == "O"):
        # As numbers it would lose its text and the names of its columns.
        with matrix.opened() as element:
            value = take_rows(ad.io.read_elem(element), np.asarray(matrix.rows))
        write_value(group, key, value)
    elif is_written_sparse(matrix):
        write_sparse(group.create_group(key), matrix, run)
    elif isinstance(matrix, StoredMatrix) or is_dask(matrix):
        write_dense(group, key, matrix)
    else:
        _write_element(group, key, matrix)


def _write_table(
    parent: Any, key: str, table: Any, names: Iterable[pd.Index] | None = None
) -> None:
    if not isinstance(table, pd.DataFrame):
        table = table.to_memory()
    columns = _column_names(table, key)
    index_key = _index_key(table, columns)
    if is_hdf5(parent) and len(columns) > _MOST_COLUMNS_IN_HEADER:
        group = parent.create_group(key, track_order=True)  # this layout has room for them
    else:
        group = parent.create_group(key)
    set_encoding(group, "dataframe", "0.2.0", **{"_index": index_key, "column-order": columns})

    if names is not None:
        write_text(group, index_key, len(table), names)
    elif key not in TABLES and table.index.dtype.kind in "biuf":
        _write_element(group, index_key, table.index.to_numpy())
    else:
        write_text(group, index_key, len(table), _text_blocks(table.index))

    by_name = {str(name): column for name, column in table.items()}
    # "type" would wipe out an earlier "type/fine".
    for name in sorted(columns, key=lambda name: name.count("/")):
        if name != index_key:
            _write_column(group, name, by_name[name])


def _column_names(table: pd.DataFrame, key: str) -> list[str]:
    names = [str(name) for name in table.columns]
    taken = {"_index"}
    for name in names:
        if name in taken:
            raise InputError(f"{key} has a column {name!r}, whose name is taken. Rename it.")
        taken.add(name)
    return names


def _index_key(table: pd.DataFrame, columns: list[str]) -> str:
    """The index's own name, unless it has none or a column of other values has that name."""
    name = table.index.name
    if not isinstance(name, str):
        return "_index"
    if name in columns and not np.array_equal(table[name], table.index):
        return "_index"
    return name


def _place_of_column(table: Any, column: str) -> tuple[Any, str]:
    """HDF5 keeps "NK/T" as T in a folder NK. Every anndata reads that; newer ones write none."""
    *folders, key = column.split("/")
    if folders and not is_hdf5(table):
        raise InputError(
            f"zarr cannot store the column {column!r}, because of its slash. "
            "Rename it, or save as h5ad."
        )
    for folder in folders:
        is_nameless = folder in ("", ".") or key in ("", ".")
        if is_nameless or (folder in table and not is_group(table[folder])):
            raise InputError(
                f"h5ad cannot store the column {column!r}, because of its slash. Rename it."
            )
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
            write_text(group, key, len(column), _text_blocks(column.array))
            return
    if isinstance(column.dtype, pd.CategoricalDtype):
        inner = group.create_group(key)
        set_encoding(inner, "categorical", "0.2.0", ordered=bool(column.cat.ordered))
        _write_element(inner, "codes", column.array.codes)
        _write_element(inner, "categories", column.cat.categories.to_numpy())
    elif isinstance(column.dtype, np.dtype):
        _write_element(group, key, column.to_numpy())
    else:
        _write_element(group, key, column.array)


def _text_blocks(texts: Any) -> Iterator[Any]:
    return (texts[rows] for rows in steps((len(texts),), object))

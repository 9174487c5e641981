"""The groups and arrays of an open h5ad file or zarr store, read alike in both formats."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.sparse as sp

from .blocks import Entries

if TYPE_CHECKING:
    import h5py
    import zarr

Group: TypeAlias = "h5py.Group | zarr.Group"
Element: TypeAlias = "Group | h5py.Dataset | zarr.Array"


def is_hdf5(element: Element) -> bool:
    """Told without importing h5py or zarr."""
    return hasattr(element, "file")


def is_group(element: Element) -> bool:
    return not hasattr(element, "dtype")


def is_compressed(matrix: Element) -> bool:
    """Of an array, or of a sparse matrix's group."""
    array = matrix["data"] if is_group(matrix) else matrix
    if is_hdf5(array):
        return array.id.get_create_plist().get_nfilters() > 0
    return bool(array.compressors)


def encoding(element: Element) -> str:
    return str(element.attrs.get("encoding-type", ""))


def path_of(element: Element) -> Path | None:
    """Where an open element lies, or None if it is not on a file system."""
    if is_hdf5(element):
        from .hdf5 import path_of_open

        return path_of_open(element.file)
    root = getattr(element.store, "root", None)
    return root.absolute() if isinstance(root, Path) else None


def read_rows(array: Element, first: int, last: int) -> np.ndarray:
    """Small whole numbers may come in a narrower type than the array's."""
    if is_hdf5(array):
        from . import chunks

        return chunks.read_chunked_rows(array, first, last)
    return array[first:last]


def read_compressed(
    group: Group, first: int, last: int, width: int, dtype: np.dtype | None = None
) -> sp.csr_array:
    """Rows of a CSR group, or columns of a CSC group as rows.

    Without a `dtype`, the values may come in a narrower one than they are stored in.
    """
    offsets = np.asarray(group["indptr"][first : last + 1], np.int64)  # they may pass 2**31
    start, stop = int(offsets[0]), int(offsets[-1])
    indices = read_rows(group["indices"], start, stop)
    values = read_rows(group["data"], start, stop)
    _check_indices(indices, offsets, width)
    values = values.astype(dtype or sparse_dtype(values.dtype), copy=False)
    return Entries(values, indices, offsets - start).to_scipy(width)


def sparse_dtype(stored: np.dtype) -> np.dtype:
    """SciPy has no sparse float16, and no other order of bytes than the machine's."""
    native = stored.newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


def _check_indices(indices: np.ndarray, offsets: np.ndarray, width: int) -> None:
    """SciPy's routines trust the indices, and crash on a damaged one."""
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))  # a negative one becomes huge
    out_of_range = len(indices) > 0 and unsigned.max() >= width
    if out_of_range or (np.diff(offsets) < 0).any():
        raise ValueError("its indices are out of range")


def length_of(column: Element) -> int:
    """The length of a table's column, be it plain, nullable or categorical."""
    if is_group(column):
        column = column["codes" if "codes" in column else "values"]
    return int(column.shape[0])


def holds_numbers(column: Element) -> bool:
    if is_group(column):
        return encoding(column) in ("nullable-integer", "nullable-boolean")
    return column.dtype.kind in "biuf" and "categories" not in column.attrs


def read_column(column: Element, first: int, last: int) -> np.ndarray:
    """Rows of a column that holds numbers, with NaN for the missing ones."""
    if is_group(column):
        return np.where(column["mask"][first:last], np.nan, column["values"][first:last])
    return column[first:last].astype(np.float64)

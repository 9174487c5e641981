"""The groups and arrays of an open h5ad file or zarr store, read alike in both formats."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.sparse as sp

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
    if is_hdf5(array):
        from . import chunks

        return chunks.read_chunked_rows(array, first, last)
    return array[first:last]


def read_compressed(
    group: Group, first: int, last: int, width: int, dtype: np.dtype
) -> sp.csr_array:
    """Rows of a CSR group, or columns of a CSC group as rows."""
    offsets = np.asarray(group["indptr"][first : last + 1], np.int64)  # they may pass 2**31
    start, stop = int(offsets[0]), int(offsets[-1])
    indices = read_rows(group["indices"], start, stop)
    values = read_rows(group["data"], start, stop)
    _check_indices(indices, offsets, width)
    index_type = np.int32 if max(len(indices), width) < 2**31 else np.int64
    arrays = (
        values.astype(dtype, copy=False),
        indices.astype(index_type, copy=False),
        (offsets - start).astype(index_type),
    )
    return sp.csr_array(arrays, (last - first, width))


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

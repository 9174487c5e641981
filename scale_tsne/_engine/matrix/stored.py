"""A matrix in an h5ad file or a zarr store, named by absolute path so that any worker can read its own rows."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

import numpy as np
import scipy.sparse as sp

from scale_tsne._errors import InputError

from .checksum import Seal

if TYPE_CHECKING:
    import h5py
    import zarr

Group: TypeAlias = "h5py.Group | zarr.Group"
Element: TypeAlias = "Group | h5py.Dataset | zarr.Array"
Form = Literal["dense", "csr", "csc", "table"]

ELEMENTS_PER_READ = 2**25  # rows times columns, when chosen rows are picked from a stretch of the file


def is_zarr(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".zarr", ".zip")


@contextmanager
def open_store(path: Path, *, past_lock: bool = False) -> Iterator[Group]:
    """The root group, read-only. `past_lock` is for workers, when the driver itself holds the file for writing."""
    path.stat()  # a missing file raises FileNotFoundError, which tells the executor what a worker lacks
    with ExitStack() as stack:
        try:
            root = _open_zarr(path, stack) if is_zarr(path) else _open_hdf5(path, stack, past_lock)
        except InputError:
            raise
        except PermissionError:
            raise InputError(f"You have no permission to read {path}. Ask its owner for it.") from None
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            if "truncated" in str(error):
                raise InputError(f"{path} is truncated: its end is missing. Copy or download it again.") from None
            kind = "zarr store" if is_zarr(path) else "h5ad file"
            raise InputError(
                f"{path} is damaged or is no {kind} ({error}). Check the path, or copy it again."
            ) from None
        yield root


def _open_hdf5(path: Path, stack: ExitStack, past_lock: bool) -> "h5py.File":
    from .hdf5 import open_hdf5

    return stack.enter_context(open_hdf5(path, past_lock=past_lock))


def _open_zarr(path: Path, stack: ExitStack) -> "zarr.Group":
    import zarr

    if path.is_dir():
        return zarr.open_group(path, mode="r", use_consolidated=False)
    zipfile.ZipFile(path).close()  # a ZipStore that failed to open cannot be closed
    return zarr.open_group(stack.enter_context(zarr.storage.ZipStore(path, mode="r")), mode="r", use_consolidated=False)


def unreadable(what: str, error: Exception) -> InputError:
    reason = " ".join(f"{type(error).__name__}: {error}".split())
    if "plugin" in reason or "not registered" in reason:
        return InputError(f"{what} is compressed by a codec that is not installed ({reason}). Write it with gzip.")
    return InputError(f"{what} is damaged, or needs a newer anndata ({reason}). Copy or write the file again.")


def is_group(element: Element) -> bool:
    return not hasattr(element, "dtype")


def encoding(element: Element) -> str:
    return str(element.attrs.get("encoding-type", ""))


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """Chosen rows and columns of one element of a file. It holds no open handle."""

    path: Path
    element: str
    form: Form
    dtype: np.dtype
    stored_shape: tuple[int, ...]
    rows: range | np.ndarray
    columns: slice | np.ndarray | None = None
    keep_alive: object = None
    """What must outlive this matrix, such as the scratch folder that it lies in."""
    n_entries: int = 0
    """The stored entries of a sparse element."""
    seal: Seal | None = None

    @classmethod
    def describe(cls, path: Path, element: Element) -> Self:
        """From an open h5py or zarr element. What holds no plain numbers gets the dtype object."""
        form: Form = "dense"
        attrs = element.attrs
        if not is_group(element):
            shape, dtype = element.shape, element.dtype
        elif "indptr" in element and encoding(element) != "dataframe":
            from anndata.io import sparse_dataset

            form, shape, dtype = attrgetter("format", "shape", "dtype")(sparse_dataset(element))
            dtype = np.float32 if dtype == np.float16 else dtype  # SciPy has no sparse float16
        else:
            form, columns = "table", [element[name] for name in attrs["column-order"]]
            shape = (length_of(element[attrs["_index"]]), len(columns))
            dtype = np.float64 if all(map(_holds_numbers, columns)) else object
        dtype = np.dtype(dtype).newbyteorder("=") if np.dtype(dtype).kind in "biufc" else np.dtype(object)
        shape = tuple(map(int, shape))
        n_entries = int(element["data"].shape[0]) if form in ("csr", "csc") else 0
        seal = Seal.of(path, element)
        return cls(path, element.name, form, dtype, shape, range(shape[0]), n_entries=n_entries, seal=seal)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.columns is None:
            return (len(self.rows), *self.stored_shape[1:])
        return len(self.rows), len(np.arange(self.stored_shape[1])[self.columns])

    @property
    def sparse(self) -> bool:
        return self.form in ("csr", "csc")

    def take(self, rows: slice | np.ndarray) -> Self:
        if isinstance(self.rows, range) and not isinstance(rows, slice):
            return replace(self, rows=self.rows.start + self.rows.step * np.asarray(rows, np.int64))
        return replace(self, rows=self.rows[rows])  # type: ignore[index, arg-type]

    def take_columns(self, columns: slice | np.ndarray) -> Self:
        if self.columns is not None:
            columns = np.arange(self.stored_shape[1])[self.columns][columns]
        return replace(self, columns=columns)

    def read(self) -> np.ndarray | sp.csr_array:
        """The values, as an array or a csr_array. For CSC this reads all rows of the chosen columns."""
        with self.opened() as element:
            if isinstance(self.rows, range) and self.rows.step == 1:
                return self._read_stretch(element, self.rows.start, self.rows.start + len(self.rows))
            return self._read_scattered(element, np.asarray(self.rows))

    @contextmanager
    def opened(self) -> Iterator[Element]:
        if self.keep_alive is not None and not self.path.exists():
            raise InputError(
                f"The working copy {self.path} is gone, or out of this worker's sight. It lasts only as long as the "
                "process that made it. Read the files again, and keep a study with scale_tsne.write."
            )
        with open_store(self.path, past_lock=True) as root:
            try:
                element = root.get(self.element)
                if element is None or (self.seal is not None and self.seal.is_broken(self.path, element)):
                    raise InputError(f"{self.path} has changed since it was opened. Read it again.")
                yield element
            except InputError:
                raise
            except (OSError, KeyError, ValueError, RuntimeError) as error:  # codecs raise any of these
                raise unreadable(f"{self.element.lstrip('/')} in {self.path}", error) from None

    def _read_scattered(self, element: Element, rows: np.ndarray) -> np.ndarray | sp.csr_array:
        if not len(rows):
            return self._read_stretch(element, 0, 0)
        order = np.argsort(rows, kind="stable")
        width = int(np.prod(self.stored_shape[1:]))
        if self.n_entries:  # a graph is as wide as it is long, and nearly empty
            width = min(width, 16 * self.n_entries // self.stored_shape[0])
        reach = max(ELEMENTS_PER_READ // max(width, 1), 1)
        stretch = rows[order] // (self.stored_shape[0] if self.form == "csc" else reach)
        parts = [
            self._read_stretch(element, int(near[0]), int(near[-1]) + 1)[near - near[0]]
            for near in np.split(rows[order], np.flatnonzero(np.diff(stretch)) + 1)
        ]
        stack = partial(sp.vstack, format="csr") if self.sparse else np.concatenate
        whole = parts[0] if len(parts) == 1 else stack(parts)
        return whole if (np.diff(order) > 0).all() else whole[np.argsort(order)]

    def _read_stretch(self, element: Element, first: int, last: int) -> np.ndarray | sp.csr_array:
        if self.form == "dense":
            block = _read_rows(element, first, last).astype(self.dtype, copy=False)
        elif self.form == "table":
            names = element.attrs["column-order"]
            block = np.column_stack([_read_column(element[name], first, last) for name in names])
        elif self.form == "csr":
            block = read_compressed(element, first, last, self.stored_shape[1], self.dtype)
        else:
            columns = np.arange(self.stored_shape[1])[slice(None) if self.columns is None else self.columns]
            left, right = (int(columns.min()), int(columns.max()) + 1) if len(columns) else (0, 0)
            block = read_compressed(element, left, right, self.stored_shape[0], self.dtype).T
            return (block if self.columns is None else block[:, columns - left]).tocsr()[first:last]
        return block if self.columns is None else block[:, self.columns]


def read_compressed(group: Group, first: int, last: int, width: int, dtype: np.dtype) -> sp.csr_array:
    """Rows of a CSR group, or columns of a CSC group as rows. Offsets in the file may pass 2**31."""
    offsets = np.asarray(group["indptr"][first : last + 1], np.int64)
    indices, values = (_read_rows(group[name], int(offsets[0]), int(offsets[-1])) for name in ("indices", "data"))
    # SciPy's routines trust the indices, and crash on a damaged one.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if (np.diff(offsets) < 0).any() or (len(indices) and unsigned.max() >= width):
        raise ValueError("its indices are out of range")
    kind = np.int32 if max(len(indices), width) < 2**31 else np.int64
    arrays = values.astype(dtype, copy=False), indices.astype(kind, copy=False), (offsets - offsets[0]).astype(kind)
    return sp.csr_array(arrays, (last - first, width))


def _read_rows(array: Element, first: int, last: int) -> np.ndarray:
    if not hasattr(array, "file"):
        return array[first:last]
    from .chunks import read_rows

    return read_rows(array, first, last)


def length_of(column: Element) -> int:
    """The length of a stored column, be it plain, nullable or categorical."""
    if is_group(column):
        column = column["codes" if "codes" in column else "values"]
    return int(column.shape[0])


def _holds_numbers(column: Element) -> bool:
    if is_group(column):
        return encoding(column) in ("nullable-integer", "nullable-boolean")
    return column.dtype.kind in "biuf" and "categories" not in column.attrs


def _read_column(column: Element, first: int, last: int) -> np.ndarray:
    if is_group(column):
        return np.where(column["mask"][first:last], np.nan, column["values"][first:last])
    return column[first:last].astype(np.float64)


def path_of(element: Element) -> Path | None:
    """Where an open h5py or zarr element lies, or None if it is not on a file system."""
    if not hasattr(element, "file"):
        root = getattr(element.store, "root", None)
        return root.absolute() if isinstance(root, Path) else None
    from .hdf5 import path_of_open

    return path_of_open(element.file)

"""A matrix in an h5ad file or a zarr store, at an absolute path or a URL that workers can read."""

import hashlib
import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.storage.paths import Location
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError

from .blocks import with_dtype
from .checksum import MatrixChecksum
from .elements import (
    Element,
    Group,
    encoding,
    holds_numbers,
    is_compressed,
    is_group,
    length_of,
    read_column,
    read_compressed,
    read_rows,
    sparse_dtype,
)
from .lost_chunks import check_chunks, check_missed_chunks

Form = Literal["dense", "csr", "csc", "table"]

ELEMENTS_PER_READ = 2**25  # rows times columns, when chosen rows are picked from a stretch
_ELEMENTS_PER_ENTRY = 16  # the most that a stored entry of a sparse matrix counts for


def is_zarr(path: Location) -> bool:
    return isinstance(path, Url) or path.is_dir() or path.suffix.lower() in (".zarr", ".zip")


@contextmanager
def open_store(path: Location, *, past_lock: bool = False) -> Iterator[Group]:
    """The root group, read-only.

    `past_lock` is for workers, when the driver itself holds the file for writing.
    """
    if isinstance(path, Url):
        root = _open_url(path)
        yield root
        check_missed_chunks(root)
        return
    path.stat()  # FileNotFoundError tells the executor what a worker lacks
    with ExitStack() as stack:
        try:
            root = _open_zarr(path, stack) if is_zarr(path) else _open_hdf5(path, stack, past_lock)
        except InputError:
            raise
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise _cannot_open(path, error) from None
        yield root


def _open_url(url: Url) -> Group:
    from .remote import open_url

    try:
        return open_url(url)
    except InputError:
        raise
    except (ValueError, KeyError, FileNotFoundError) as error:
        raise _cannot_open(url, error) from None


def _open_hdf5(path: Path, stack: ExitStack, past_lock: bool) -> Group:
    from .hdf5 import open_hdf5

    return stack.enter_context(open_hdf5(path, past_lock=past_lock))


def _open_zarr(path: Path, stack: ExitStack) -> Group:
    import zarr

    if path.is_dir():
        return zarr.open_group(path, mode="r", use_consolidated=False)
    zipfile.ZipFile(path).close()  # a ZipStore that failed to open cannot be closed
    archive = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
    return zarr.open_group(archive, mode="r", use_consolidated=False)


def _cannot_open(path: Location, error: Exception) -> InputError:
    if isinstance(error, PermissionError):
        return InputError(f"You have no permission to read {path}. Ask its owner for it.")
    if "truncated" in str(error):
        return InputError(f"{path} is truncated: its end is missing. Copy or download it again.")
    kind = "zarr store" if is_zarr(path) else "h5ad file"
    return InputError(
        f"{path} is damaged or is no {kind} ({error}). Check the path, or copy it again."
    )


def unreadable(what: str, error: Exception) -> InputError:
    reason = " ".join(f"{type(error).__name__}: {error}".split())
    if "plugin" in reason or "not registered" in reason:
        return InputError(
            f"{what} is compressed by a codec that is not installed ({reason}). Write it with gzip."
        )
    return InputError(
        f"{what} is damaged, or needs a newer anndata ({reason}). Copy or write the file again."
    )


class RemoteChecksum(NamedTuple):
    """A MatrixChecksum for which no values are fetched: it is of the versions of the files."""

    digest: str

    @classmethod
    def of(cls, element: Element) -> Self:
        versions = element.store.versions(f"{element.path}/")
        return cls(hashlib.sha256(str(sorted(versions.items())).encode()).hexdigest())


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """Chosen rows and columns of one element of a file. It holds no open handle."""

    path: Location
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
    is_packed: bool = False
    """Whether its values are compressed."""
    checksum: MatrixChecksum | RemoteChecksum | None = None

    @classmethod
    def describe(cls, path: Location, element: Element) -> Self:
        """From an open h5py or zarr element. What holds no plain numbers gets the dtype object."""
        form, shape, dtype = _form_shape_and_dtype(element)
        check_chunks(element)
        dtype = dtype.newbyteorder("=") if dtype.kind in "biufc" else np.dtype(object)
        n_entries = int(element["data"].shape[0]) if form in ("csr", "csc") else 0
        return cls(
            path=path,
            element=element.name,
            form=form,
            dtype=dtype,
            stored_shape=tuple(map(int, shape)),
            rows=range(shape[0]),
            n_entries=n_entries,
            is_packed=form != "table" and is_compressed(element),
            checksum=_checksum(path, element),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        if self.columns is None:
            return (len(self.rows), *self.stored_shape[1:])
        return len(self.rows), len(self.column_numbers())

    @property
    def sparse(self) -> bool:
        return self.form in ("csr", "csc")

    @property
    def is_slow_to_read(self) -> bool:
        return self.is_packed or isinstance(self.path, Url)

    @property
    def entries_per_row(self) -> float:
        """As they are stored, on average."""
        if self.sparse:
            return self.n_entries / max(self.stored_shape[0], 1)
        return math.prod(self.stored_shape[1:])

    def column_numbers(self) -> np.ndarray:
        """Where the chosen columns are among the stored ones."""
        stored = np.arange(self.stored_shape[1])
        return stored if self.columns is None else stored[self.columns]

    def row_numbers(self) -> np.ndarray:
        """Where the chosen rows are among the stored ones."""
        rows = self.rows
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    def take(self, rows: slice | np.ndarray) -> Self:
        if isinstance(self.rows, range) and not isinstance(rows, slice):
            in_file = self.rows.start + self.rows.step * np.asarray(rows, np.int64)
            return replace(self, rows=in_file)
        return replace(self, rows=self.rows[rows])  # type: ignore[index, arg-type]

    def take_columns(self, columns: slice | np.ndarray) -> Self:
        if self.columns is not None:
            columns = self.column_numbers()[columns]
        return replace(self, columns=columns)

    def read(self, *, narrow: bool = False) -> np.ndarray | sp.csr_array:
        """The values. For CSC this reads all rows of the chosen columns.

        With `narrow`, whole numbers of a sparse matrix may come in a smaller type than its own.
        """
        with self.opened() as element:
            if isinstance(self.rows, range) and self.rows.step == 1:
                first = self.rows.start
                values = self._read_stretch(element, first, first + len(self.rows))
            else:
                values = self._read_scattered(element, self.row_numbers())
        if self.form != "csr" or (narrow and np.can_cast(values.dtype, self.dtype)):
            return values
        return with_dtype(values, self.dtype)

    @contextmanager
    def opened(self) -> Iterator[Element]:
        if self.keep_alive is not None and not self.path.exists():
            raise InputError(
                f"The working copy {self.path} is gone, or out of this worker's sight. "
                "It lasts only as long as the process that made it. "
                "Read the files again, and keep a study with scale_tsne.write."
            )
        with open_store(self.path, past_lock=True) as root:
            try:
                element = root.get(self.element)
                if element is None or self._has_changed(element):
                    raise InputError(f"{self.path} has changed since it was opened. Read it again.")
                yield element
            except (InputError, ConnectionError):
                raise
            except (OSError, KeyError, ValueError, RuntimeError) as error:  # codecs raise any
                raise unreadable(f"{self.element.lstrip('/')} in {self.path}", error) from None

    def _has_changed(self, element: Element) -> bool:
        if isinstance(self.checksum, MatrixChecksum) and isinstance(self.path, Path):
            return self.checksum.has_changed(self.path, element)
        return self.checksum is not None and self.checksum != RemoteChecksum.of(element)

    def _read_scattered(self, element: Element, rows: np.ndarray) -> np.ndarray | sp.csr_array:
        """Rows that lie near each other are picked from one read."""
        if not len(rows):
            return self._read_stretch(element, 0, 0)
        order = np.argsort(rows, kind="stable")
        read_of_row = rows[order] // self._rows_per_read()
        cuts = np.flatnonzero(np.diff(read_of_row)) + 1
        parts = []
        for near in np.split(rows[order], cuts):
            first, last = int(near[0]), int(near[-1]) + 1
            parts.append(self._read_stretch(element, first, last)[near - first])
        if len(parts) == 1:
            rising = parts[0]
        elif self.sparse:
            rising = sp.vstack(parts, format="csr")
        else:
            rising = np.concatenate(parts)
        is_in_order = (np.diff(order) > 0).all()
        return rising if is_in_order else rising[np.argsort(order)]

    def _rows_per_read(self) -> int:
        height = self.stored_shape[0]
        if self.form == "csc":  # any read takes in all rows
            return height
        width = int(np.prod(self.stored_shape[1:]))
        if self.n_entries:  # a graph is as wide as it is long, and nearly empty
            width = min(width, _ELEMENTS_PER_ENTRY * self.n_entries // height)
        return how_many_fit(ELEMENTS_PER_READ, width)

    def _read_stretch(self, element: Element, first: int, last: int) -> np.ndarray | sp.csr_array:
        if self.form == "csc":
            return self._read_chosen_columns(element)[first:last]
        if self.form == "csr":
            block = read_compressed(element, first, last, self.stored_shape[1])
        elif self.form == "table":
            names = element.attrs["column-order"]
            block = np.column_stack([read_column(element[name], first, last) for name in names])
        else:
            block = read_rows(element, first, last).astype(self.dtype, copy=False)
        return block if self.columns is None else block[:, self.columns]

    def _read_chosen_columns(self, element: Element) -> sp.csr_array:
        """Of a CSC element, with all their rows."""
        columns = self.column_numbers()
        left = right = 0
        if len(columns):
            left, right = int(columns.min()), int(columns.max()) + 1
        block = read_compressed(element, left, right, self.stored_shape[0], self.dtype).T
        if self.columns is not None:
            block = block[:, columns - left]
        return block.tocsr()


def _checksum(path: Location, element: Element) -> MatrixChecksum | RemoteChecksum:
    return RemoteChecksum.of(element) if isinstance(path, Url) else MatrixChecksum.of(path, element)


def how_many_fit(elements: int, length: int) -> int:
    """The rows, or columns, of this length that so many elements make; one at least."""
    return max(elements // max(length, 1), 1)


def _form_shape_and_dtype(element: Element) -> tuple[Form, tuple[int, ...], np.dtype]:
    if not is_group(element):
        return "dense", element.shape, np.dtype(element.dtype)
    if "indptr" in element and encoding(element) != "dataframe":
        from anndata.io import sparse_dataset

        sparse: Any = sparse_dataset(element)
        return sparse.format, sparse.shape, sparse_dtype(np.dtype(sparse.dtype))
    columns = [element[name] for name in element.attrs["column-order"]]
    n_rows = length_of(element[element.attrs["_index"]])
    is_numeric = all(map(holds_numbers, columns))
    return "table", (n_rows, len(columns)), np.dtype(np.float64 if is_numeric else object)

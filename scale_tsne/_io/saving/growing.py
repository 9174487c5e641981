"""Flat arrays of an h5ad file or a zarr store that grow by chunks, which any task can pack."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from scale_tsne._engine.matrix.chunks import deflated
from scale_tsne._engine.matrix.elements import is_hdf5, path_of

HDF5_CHUNK = 2**16  # values
ZARR_CHUNK = 2**19  # more, since each is a file

Packer = Callable[[int, np.ndarray], Any]
"""It takes the place where a chunk starts, and values from there on. It may run on a worker."""


class GrowingArray(Protocol):
    chunk: int

    def grow_to(self, length: int) -> Packer: ...

    def store(self, start: int, packed: Any) -> None:
        """Take what the packer gave."""


def growing_array(group: Any, key: str, dtype: np.dtype, is_packed: bool) -> GrowingArray:
    if is_hdf5(group):
        return _Hdf5Array(group, key, dtype, is_packed)
    return _ZarrArray(group, key, dtype)


class _Hdf5Array:
    """Shuffled and deflated, as Cell Ranger's are, which every build of HDF5 reads."""

    def __init__(self, group: Any, key: str, dtype: np.dtype, is_packed: bool) -> None:
        self.chunk = HDF5_CHUNK
        filters = {"shuffle": True, "compression": 1} if is_packed else {}
        self._array = group.create_dataset(
            key, (0,), dtype, maxshape=(None,), chunks=(self.chunk,), **filters
        )
        self._pack = partial(_hdf5_chunks, chunk=self.chunk, dtype=dtype, is_packed=is_packed)

    def grow_to(self, length: int) -> Packer:
        self._array.resize((length,))
        return self._pack

    def store(self, start: int, packed: list[bytes]) -> None:
        for number, chunk in enumerate(packed):
            self._array.id.write_direct_chunk((start + number * self.chunk,), chunk)


def _hdf5_chunks(
    start: int, values: np.ndarray, chunk: int, dtype: np.dtype, is_packed: bool
) -> list[bytes]:
    chunks = []
    for first in range(0, len(values), chunk):
        some = values[first : first + chunk]
        if len(some) < chunk:  # HDF5 stores even the last one whole
            some = np.pad(some, (0, chunk - len(some)))
        chunks.append(deflated(some, dtype) if is_packed else some.astype(dtype).tobytes())
    return chunks


class _ZarrArray:
    """A task that sees the store writes its own chunks."""

    def __init__(self, group: Any, key: str, dtype: np.dtype) -> None:
        self.chunk = ZARR_CHUNK
        self._array = group.create_array(key, shape=(0,), dtype=dtype, chunks=(self.chunk,))
        self._folder = path_of(group)

    def grow_to(self, length: int) -> Packer:
        self._array.resize((length,))
        return partial(_write_if_seen, self._array, self._folder)

    def store(self, start: int, packed: np.ndarray | None) -> None:
        if packed is not None:
            self._array[start : start + len(packed)] = packed


def _write_if_seen(
    array: Any, folder: Path | None, start: int, values: np.ndarray
) -> np.ndarray | None:
    """Gives the values back if it cannot. zarr would make the folder anew, on the wrong disk."""
    if folder is None or not folder.exists():
        return values
    array[start : start + len(values)] = values
    return None

"""Arrays that wait on disk. What a run spills and what it checkpoints are the same .npz files."""

import mmap
import struct
import uuid
import weakref
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any, BinaryIO, Generic, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from .scratch import Scratch, filling

_ALIGNMENT = 64  # a cache line, on which NumPy also ends its headers
# Before a member come a header, its name, a ZIP64 field, and a field that pads.
_ZIP_HEADER = 30  # bytes
_ZIP64_FIELD = 20
_FIELD_HEADER = struct.Struct("<HH")  # the field's ID and its length
_PADDING_ID = 0xD935
_T = TypeVar("_T")


def write_arrays(file: BinaryIO, arrays: Mapping[str, ArrayLike]) -> list[int]:
    """As numpy.savez, but each array begins on a cache line, for kernels to read in place.

    Gives the offsets.
    """
    offsets = []
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value, order="C")
            member = zipfile.ZipInfo(f"{name}.npy")
            headers = _ZIP_HEADER + len(member.filename) + _ZIP64_FIELD + _FIELD_HEADER.size
            padding = -(file.tell() + headers) % _ALIGNMENT
            member.extra = _FIELD_HEADER.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)
                offsets.append(file.tell() - array.nbytes)
    return offsets


class Shelved(Generic[_T]):
    """Stands for a value in a file, which goes when nothing refers to this any more."""

    def __init__(
        self, arrays: list[np.ndarray], rebuild: Callable[[list[np.ndarray]], _T], scratch: Scratch
    ) -> None:
        self.path = scratch.path / f"{uuid.uuid4().hex}.npz"
        self.rebuild = rebuild
        self.scratch = scratch  # keeps the folder alive
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with self.path.open("wb") as file:
            offsets = write_arrays(file, {str(at): array for at, array in enumerate(arrays)})
        self.places = [
            (array.shape, array.dtype, offset)
            for array, offset in zip(arrays, offsets, strict=True)
        ]

    def fetch(self) -> _T:
        """Read-only views of the file.

        They take memory only where they are read, and only while they are held.
        """
        with self.path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        views = [np.ndarray(shape, dtype, memory, offset) for shape, dtype, offset in self.places]
        return self.rebuild(views)


def shelve(value: Any, scratch: Scratch) -> object:
    """Move an array, a CSR matrix or a named tuple of arrays to disk.

    Anything else is returned as it is.
    """
    with filling(scratch):
        if isinstance(value, np.ndarray):
            return Shelved([value], itemgetter(0), scratch)
        if isinstance(value, sp.sparray | sp.spmatrix):
            parts = [value.data, value.indices, value.indptr]
            return Shelved(parts, partial(_as_csr, shape=value.shape), scratch)
        if _is_named_tuple_of_arrays(value):
            return Shelved(list(value), value._make, scratch)
    return value


def fetched(value: _T | Shelved[_T]) -> _T:
    """The value itself, whether it was shelved or not."""
    return value.fetch() if isinstance(value, Shelved) else value


def _is_named_tuple_of_arrays(value: object) -> bool:
    if not isinstance(value, tuple) or not hasattr(value, "_make"):
        return False
    return all(isinstance(part, np.ndarray) for part in value)


def _as_csr(arrays: list[np.ndarray], shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array(tuple(arrays), shape)

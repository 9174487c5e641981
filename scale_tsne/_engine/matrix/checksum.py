"""Tells a stored matrix from one that has taken its place, such as the same cells reordered."""

import socket
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .elements import Element, Group, is_compressed, is_group, is_hdf5

# An attribute of an h5ad file: its sizes and times before our saves in place, which only add to it.
_ADDED_TO = "scale-tsne-added-to"
_EARLIER_SAVES_KEPT = 100

_MOST_SUMMED_WHOLE = 2**20  # values of one array; a larger one is sampled
_SAMPLED_PLACES = 8
_VALUES_PER_PLACE = 256  # of a flat array
_ROWS_PER_PLACE = 8  # of a matrix


class MatrixChecksum(NamedTuple):
    """What an element's arrays were when it was opened."""

    crc: int | None
    """None if the values could not be read, which matters only once they are."""
    is_conclusive: bool
    """Whether the CRC alone decides: it is of all values, or this process is writing the file."""
    size_and_mtime: str
    host: str

    @classmethod
    def of(cls, path: Path, element: Element) -> Self:
        crc, is_of_all_values = _crc_of_arrays(element)
        is_being_written = is_hdf5(element) and element.file.mode != "r"
        return cls(
            crc=crc,
            is_conclusive=is_of_all_values or is_being_written,
            size_and_mtime=_size_and_mtime(path, element.name),
            host=socket.gethostname(),
        )

    def has_changed(self, path: Path, element: Element) -> bool:
        if _size_and_mtime(path, element.name) == self.size_and_mtime:
            return False
        only_added_to = is_hdf5(element) and self.size_and_mtime in _before_additions(element.file)
        may_be_a_copy = socket.gethostname() != self.host  # as on a worker's own disk
        if not (self.is_conclusive or only_added_to or may_be_a_copy):
            return True  # a sample cannot clear a large matrix that another program has written
        crc, _ = _crc_of_arrays(element)
        return crc != self.crc


def note_addition(copy: Group, original: Path) -> None:
    """Note in the copy that will replace an h5ad file that it only adds to that file."""
    earlier = _before_additions(copy)[-_EARLIER_SAVES_KEPT:]
    copy.attrs[_ADDED_TO] = " ".join([*earlier, _size_and_mtime(original)])


def _before_additions(root: Group) -> list[str]:
    return str(root.attrs.get(_ADDED_TO, "")).split()


def _size_and_mtime(path: Path, element: str = "") -> str:
    """Of the file; in a zarr store, of the folders into which the element's chunks are renamed."""
    places = [path]
    if path.is_dir():
        folder = path / element.lstrip("/")
        arrays = (folder, folder / "data", folder / "indices")  # of a dense and of a sparse matrix
        places = [array / chunks for array in arrays for chunks in ("", "c", "c/0")]
    statuses = [place.stat() for place in places if place.exists()]
    return ",".join(f"{status.st_size}:{status.st_mtime_ns}" for status in statuses)


def sampled_rows(n_rows: int, height: int) -> list[slice]:
    """A few stretches of `height` rows, evenly spread from the first row to the last."""
    last_start = max(n_rows - height, 0)
    starts = np.linspace(0, last_start, _SAMPLED_PLACES).astype(int).tolist()
    return [slice(start, start + height) for start in starts]


def _crc_of_arrays(element: Element) -> tuple[int | None, bool]:
    """The CRC of the shapes and numbers as they are stored, and whether it is of all numbers."""
    with suppress(Exception):
        sparse_shape = [int(size) for size in element.attrs.get("shape", ())]
        crc = zlib.crc32(str(sparse_shape).encode())
        is_of_all_values = True
        for array in _arrays(element):
            crc = zlib.crc32(str(tuple(array.shape)).encode(), crc)
            if array.dtype.kind not in "biuf":
                continue
            is_small = np.prod(array.shape) <= _MOST_SUMMED_WHOLE
            is_of_all_values &= bool(is_small)
            pieces = [_as_bytes(array[:])] if is_small else _sample_of(array)
            for piece in pieces:
                crc = zlib.crc32(piece, crc)
        return crc, is_of_all_values
    return None, False


def _sample_of(array: Element) -> list[bytes]:
    """HDF5's compressed chunks are taken as they are, since unpacking them is slow."""
    height = _VALUES_PER_PLACE if array.ndim == 1 else _ROWS_PER_PLACE
    stretches = sampled_rows(array.shape[0], height)
    if is_hdf5(array) and array.ndim == 1 and is_compressed(array):
        size = array.chunks[0]
        starts = [rows.start // size * size for rows in stretches]
        with suppress(RuntimeError):  # a chunk was never written
            return [array.id.read_direct_chunk((start,))[1] for start in starts]
    return [_as_bytes(array[rows]) for rows in stretches]


def _as_bytes(values: np.ndarray) -> bytes:
    return np.ascontiguousarray(values, np.float64).tobytes()


def _arrays(element: Element) -> list[Element]:
    if not is_group(element):
        return [element]
    return [array for key in sorted(element) for array in _arrays(element[key])]

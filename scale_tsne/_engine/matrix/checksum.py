"""Tells a stored matrix from one that has since taken its place, such as the same cells in another order."""

import socket
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

if TYPE_CHECKING:
    from h5py import Dataset, Group

ADDED_TO = "scale-tsne-added-to"  # an attribute of a file: its stamps before our saves in place, which only add to it
_WHOLE, _PLACES = 2**20, 8  # so many values are summed whole; of more, a stretch at each of so many places


class Seal(NamedTuple):
    stamp: str
    host: str
    checksum: int | None
    suffices: bool
    """Whether the checksum alone decides: it is of all values, or this process is itself writing the file."""

    @classmethod
    def of(cls, path: Path, element: "Dataset | Group") -> Self:
        checksum, is_whole = _checksum(element)
        is_written = hasattr(element, "file") and element.file.mode != "r"
        return cls(stamp(path, element.name), socket.gethostname(), checksum, is_whole or is_written)

    def is_broken(self, path: Path, element: "Dataset | Group") -> bool:
        """A sample cannot clear a large matrix in a file that another program has written."""
        if stamp(path, element.name) == self.stamp:
            return False
        only_added = hasattr(element, "file") and self.stamp in str(element.file.attrs.get(ADDED_TO, "")).split()
        may_be_a_copy = socket.gethostname() != self.host  # as on a worker's own disk
        return not (self.suffices or only_added or may_be_a_copy) or _checksum(element)[0] != self.checksum


def stamp(path: Path, element: str = "") -> str:
    """Sizes and times: of the file, or in a zarr store of the folders into which this element's chunks are renamed."""
    places = [path]
    if path.is_dir():
        places = [path / element.lstrip("/") / array / chunks for array in ("", "data") for chunks in ("", "c", "c/0")]
    return ",".join(f"{facts.st_size}:{facts.st_mtime_ns}" for facts in map(Path.stat, filter(Path.exists, places)))


def _checksum(element: "Dataset | Group") -> tuple[int | None, bool]:
    """And whether it is of all values. None if they cannot be read, which matters only once they are."""
    with suppress(Exception):
        checksum, is_whole = zlib.crc32(str([int(size) for size in element.attrs.get("shape", ())]).encode()), True
        for array in _arrays(element):
            checksum, n_rows = zlib.crc32(str(tuple(array.shape)).encode(), checksum), array.shape[0]
            if array.dtype.kind not in "biuf":
                continue
            is_whole &= (small := bool(np.prod(array.shape) <= _WHOLE))
            height = 256 if array.ndim == 1 else 8
            for first in [0] if small else np.linspace(0, max(n_rows - height, 0), _PLACES).astype(int).tolist():
                values = array[first : first + (n_rows if small else height)]
                checksum = zlib.crc32(np.ascontiguousarray(values, np.float64).data, checksum)
        return checksum, is_whole
    return None, False


def _arrays(element: "Dataset | Group") -> list["Dataset"]:
    if hasattr(element, "dtype"):
        return [element]
    return [array for key in sorted(element) for array in _arrays(element[key])]

"""Writing HDF5 without letting it see a write fail: after one, as on a full disk, it can crash the whole process."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

LARGEST_METADATA = 2**20  # bytes; HDF5 never reads a larger write back


@contextmanager
def writable_hdf5(path: Path) -> Iterator[h5py.Group]:
    """The root group of a file that no one else uses, made if need be. A failed write is raised once it is closed."""
    mode = "r+" if path.exists() else "w"
    with _Shield(path, "r+" if mode == "r+" else "w+") as shield:
        try:
            with h5py.File(shield, mode) as file:
                yield file["/"]
        finally:
            if shield.failure is not None:
                raise shield.failure


class _Shield(io.FileIO):
    """From the first failure on, writes only seem to succeed. The small ones are kept, for HDF5 to read back."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        view, start, done = memoryview(data).cast("B"), self.tell(), 0
        try:
            while self.failure is None and done < len(view):
                done += super().write(view[done:])
        except OSError as error:
            self.failure = error
        if self.failure is not None and len(view) <= LARGEST_METADATA:
            self.unwritten.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        found = super().readinto(view) or 0
        view[found:] = bytes(len(view) - found)
        for place, data in self.unwritten:
            first, last = max(place, start), min(place + len(data), start + len(view))
            if first < last:
                view[first - start : last - start] = data[first - place : last - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

"""Opening HDF5 files: to read them wherever they lie, and to write them so that a full disk is an ordinary error."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import hdf5plugin  # noqa: F401 - registers zstd, Blosc, LZ4 and other codecs
import psutil

from scale_tsne._errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Buffer

LARGEST_METADATA = 2**20  # bytes; HDF5 never reads a larger write back


@contextmanager
def open_hdf5(path: Path, *, past_lock: bool = False) -> Iterator[h5py.File]:
    """A file, read-only. `past_lock` is for workers, when the driver itself holds the file for writing."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        reason = str(error).replace(str(path), "")
        marked = "open for write" in reason  # HDF5's latest layout notes a writer in the file itself
        if isinstance(error, BlockingIOError) and not past_lock:
            raise InputError(f"{path} is open for writing in another program. Close it there first.") from None
        if marked and not past_lock:
            raise InputError(
                f"{path} is open for writing in another program, or that program crashed. "
                "Close it there, or clear the mark with HDF5's h5clear -s."
            ) from None
        if not marked and "lock" not in reason.replace("block", ""):
            raise
    else:
        with file:
            yield file
        return
    with path.open("rb") as stream, h5py.File(stream, "r") as file:  # on a stream HDF5 minds neither locks nor marks
        yield file


def path_of_open(file: h5py.File) -> Path | None:
    """Where an open file lies now. Its own name may be relative to a folder that the process has since left."""
    if file.driver not in ("sec2", "windows"):
        return None
    if file.mode != "r":
        file.flush()

    def candidates() -> Iterator[Path]:
        yield (named := Path(file.filename))
        yield from (
            path for entry in psutil.Process().open_files() if (path := Path(entry.path)).suffix == named.suffix
        )

    for path in candidates():
        with (
            suppress(OSError),
            h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, file.id.get_access_plist())) as other,
        ):
            if other.id.fileno == file.id.fileno:
                return path.absolute()
    return None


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
    """Hides a failed write from HDF5, which after one can crash the whole process.

    From the first failure on, writes only seem to succeed. The small ones are kept, for HDF5 to read back.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, data: "Buffer") -> int:
        view, start, done = memoryview(data).cast("B"), self.tell(), 0
        try:
            while self.failure is None and done < len(view):
                done += super().write(view[done:])
        except OSError as error:
            self.failure = error
        if self.failure is not None and len(view) <= LARGEST_METADATA:
            self.unwritten.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: "Buffer") -> int:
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

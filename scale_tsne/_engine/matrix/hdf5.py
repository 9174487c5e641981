"""Opens HDF5 files: to read them wherever they lie, and to write them safely on a full disk."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import hdf5plugin  # noqa: F401 - registers zstd, Blosc, LZ4 and other codecs
import psutil

from scale_tsne._errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Buffer

LARGEST_METADATA = 2**20  # bytes; HDF5 never reads a larger write back


@contextmanager
def open_hdf5(path: Path, *, past_lock: bool = False) -> Iterator[h5py.File]:
    """A file, read-only.

    `past_lock` is for workers, when the driver itself holds the file for writing.
    """
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        reason = str(error).replace(str(path), "")
        is_marked = "open for write" in reason  # HDF5's latest layout notes a writer in the file
        is_about_locks = "lock" in reason.replace("block", "")
        if isinstance(error, BlockingIOError) and not past_lock:
            raise InputError(
                f"{path} is open for writing in another program. Close it there first."
            ) from None
        if is_marked and not past_lock:
            raise InputError(
                f"{path} is open for writing in another program, or that program crashed. "
                "Close it there, or clear the mark with HDF5's h5clear -s."
            ) from None
        if not (is_marked or is_about_locks):
            raise
    else:
        with file:
            yield file
        return
    # On a stream HDF5 minds neither locks nor marks.
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


def members(group: h5py.Group) -> list[tuple[str, Any]]:
    """`group.items()`, which holds h5py's one lock for as long as it is iterated over.

    An error's traceback can keep that iterator, and every other thread would then wait for ever.
    """
    return [(name, group.get(name)) for name in list(group)]


def path_of_open(file: h5py.File) -> Path | None:
    """Where an open file lies now. Its name may be relative to a folder that the process left."""
    if file.driver not in ("sec2", "windows"):
        return None
    if file.mode != "r":
        file.flush()
    for path in _possible_paths(Path(file.filename)):
        with suppress(OSError):
            handle = h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, file.id.get_access_plist())
            with h5py.File(handle) as other:
                if other.id.fileno == file.id.fileno:
                    return path.absolute()
    return None


def _possible_paths(name: Path) -> Iterator[Path]:
    """The name itself, and only then the files of its kind that this process has open."""
    yield name
    for entry in psutil.Process().open_files():
        path = Path(entry.path)
        if path.suffix == name.suffix:
            yield path


@contextmanager
def writable_hdf5(path: Path) -> Iterator[h5py.Group]:
    """The root group of a file that no one else uses, made if need be.

    A failed write is raised once the file is closed.
    """
    exists = path.exists()
    with _DeferredErrorFile(path, "r+" if exists else "w+") as stream:
        try:
            with h5py.File(stream, "r+" if exists else "w") as file:
                yield file["/"]
        finally:
            if stream.failure is not None:
                raise stream.failure


class _DeferredErrorFile(io.FileIO):
    """Hides a failed write from HDF5, which after one can crash the whole process.

    From the first failure on, writes only seem to succeed. The small ones are kept, for HDF5 to
    read back.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def write(self, data: "Buffer") -> int:
        view = memoryview(data).cast("B")
        start = self.tell()
        done = 0
        try:
            while self.failure is None and done < len(view):
                done += super().write(view[done:])
        except OSError as error:
            self.failure = error
        if self.failure is not None and len(view) <= LARGEST_METADATA:
            self.unwritten.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: "Buffer") -> int:
        view = memoryview(buffer).cast("B")
        start = self.tell()
        found = super().readinto(view) or 0
        view[found:] = bytes(len(view) - found)  # zeros, past the file's end
        for place, data in self.unwritten:
            first = max(place, start)
            last = min(place + len(data), start + len(view))
            if first < last:
                view[first - start : last - start] = data[first - place : last - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            if self.failure is None:
                self.failure = error
            return size or 0

"""Arrays that wait on disk: what a run spills, and the finished pieces of a stage that a checkpoint holds."""

import mmap
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy

from .scratch import Scratch

_ALIGNMENT = 64  # a cache line, on which NumPy also ends its headers


def write_arrays(path: Path, arrays: Sequence[np.ndarray]) -> None:
    """One .npy record after another, each aligned."""
    with path.open("wb") as file:
        for array in map(np.ascontiguousarray, arrays):
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
            file.write(array.reshape(-1).view(np.uint8).data)
            file.write(bytes(-array.nbytes % _ALIGNMENT))


def map_arrays(path: Path) -> list[np.ndarray]:
    """Read-only views of the file. They take memory only where they are read, and only while they are held."""
    with path.open("rb") as file:
        memory, arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), []
        while file.tell() < len(memory):
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)
            arrays.append(np.frombuffer(memory, dtype, int(np.prod(shape)), file.tell()).reshape(shape))
            file.seek(arrays[-1].nbytes + -arrays[-1].nbytes % _ALIGNMENT, os.SEEK_CUR)
    return arrays


@dataclass(frozen=True)
class Shelved:
    """Stands for a value in a file, which goes when nothing refers to this any more."""

    path: Path
    rebuild: Callable[[list[np.ndarray]], Any]
    folder: object
    """What keeps the file's folder there."""

    def __del__(self) -> None:
        with suppress(OSError):
            self.path.unlink()


def shelve(value: Any, scratch: Scratch) -> Any:
    """Move an array, a CSR matrix or a named tuple of arrays to disk. Anything else is returned as it is."""
    rebuild: Callable[[list[np.ndarray]], Any]
    if isinstance(value, np.ndarray):
        arrays, rebuild = [value], itemgetter(0)
    elif sp.issparse(value):
        arrays, rebuild = [value.data, value.indices, value.indptr], partial(_as_csr, shape=value.shape)
    elif hasattr(value, "_make") and all(isinstance(part, np.ndarray) for part in value):
        arrays, rebuild = list(value), type(value)._make
    else:
        return value
    shelved = Shelved(scratch.path / uuid.uuid4().hex, rebuild, scratch)
    try:
        write_arrays(shelved.path, arrays)
    except OSError as error:
        raise OSError(
            f"The scratch folder {scratch.path.parent} takes no more ({error.strerror}). "
            "Make room or choose another with `scratch`, and run it again."
        ) from None
    return shelved


def fetched(value: Any) -> Any:
    """The value itself, whether it was shelved or not."""
    return value.rebuild(map_arrays(value.path)) if isinstance(value, Shelved) else value


def _as_csr(arrays: list[np.ndarray], shape: tuple[int, int]) -> sp.csr_array:
    return sp.csr_array(tuple(arrays), shape)

"""A large matrix that cannot stay in its file goes to the scratch folder, piece by piece.

Whoever has a reader called says whether it may, and where to.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np

from scale_tsne._engine.matrix import by_columns
from scale_tsne._engine.matrix.scanning import Tile, Tiles
from scale_tsne._engine.matrix.stored import StoredMatrix
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import Scratch, scratch_parent, working_folder
from scale_tsne._errors import InputError

from .stoppable import Result, StoppablePool

_place: ContextVar[tuple[Callable[[], Scratch], StoppablePool]] = ContextVar("place")


@contextmanager
def spilling_to(folder: Callable[[], Scratch], pool: StoppablePool) -> Iterator[None]:
    """For the readers that this pool runs. The folder is asked for only if one needs it."""
    token = _place.set((folder, pool))
    try:
        yield
    finally:
        _place.reset(token)


def call_spilling(run: Run, scratch: Path | None, read: Callable[[], Result]) -> Result:
    """As `call_stoppably`, for one file. What it spills goes to a new folder inside `scratch`."""
    folder = cache(lambda: working_folder(scratch_parent(scratch)))
    try:
        with StoppablePool(ThreadPoolExecutor(1), run) as pool, spilling_to(folder, pool):
            return pool.result_of(pool.submit(read))
    except BaseException:
        if folder.cache_info().currsize:
            folder().remove()
        raise


def should_spill(n_values: int) -> bool:
    return _place.get(None) is not None and n_values > by_columns.ENTRIES_PER_STRIP


def spilled(pieces: Iterable[Tile], shape: tuple[int, int]) -> StoredMatrix:
    """The sum of these sparse pieces, in float32."""
    folder, pool = _place.get()
    try:
        with pool.uninterrupted():  # an exception inside one of HDF5's writes can crash the process
            return by_columns.file_of_rows(
                _without_os_errors(pieces), shape, np.dtype(np.float32), folder(), pool.check
            )
    except OSError as error:  # it says that the disk is full, and the file is not at fault
        raise InputError(str(error)) from None


def _without_os_errors(pieces: Iterable[Tile]) -> Tiles:
    """Those of a damaged file would be taken for a full disk's."""
    try:
        yield from pieces
    except OSError as error:
        raise ValueError(str(error)) from None

"""Sparse matrices that are slow to read are read once in a run, and kept compactly.

They stay with the workers that read them, or else in memory or in the scratch folder.
"""

import shutil
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
from dask.delayed import Delayed

from scale_tsne._engine.runtime.executor import Executor, inline, task
from scale_tsne._engine.runtime.limits import is_in_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.scratch import Scratch, working_folder
from scale_tsne._engine.storage.shelf import fetched

from .blocks import Entries, block_bounds
from .by_columns import ENTRIES_PER_STRIP, turned
from .containers import Matrix, stack_of
from .sizes import bytes_a_value, entries_a_row
from .stacks import Stack
from .stored import StoredMatrix

_BLOCKS_A_BAND = 2  # that are kept together, since a task sums so many
_SHARE_OF_A_WORKER = 0.4  # of its memory; Dask spills from 0.6
_SHARE_OF_A_DISK = 0.25  # of what is free; the output may need the rest


@dataclass(frozen=True)
class Unpacked:
    rows: np.ndarray
    """Their rising numbers among all the stored ones."""
    bounds: list[int]
    bands: list[Delayed]
    """Each gives the canonical Entries of the rows between two bounds."""
    folder: Scratch | None
    """Where they lie, unless they are in memory."""

    def blocks(self, places: np.ndarray, bounds: list[int]) -> list[Delayed]:
        """Tasks for the Entries of these places in `rows`, cut at the bounds."""
        return [self._block(places[first:last]) for first, last in pairwise(bounds)]

    def _block(self, places: np.ndarray) -> Delayed:
        cuts = np.searchsorted(places, self.bounds)
        touched = np.flatnonzero(np.diff(cuts))
        if len(touched) == 1 and len(places) == np.diff(self.bounds)[touched[0]]:
            return self.bands[touched[0]]
        rows = [places[cuts[band] : cuts[band + 1]] - self.bounds[band] for band in touched]
        return inline(task("pick-rows", _pick, [self.bands[band] for band in touched], rows=rows))


def _pick(bands: list[Entries], rows: list[np.ndarray]) -> Entries:
    return Entries.joined([fetched(band).take(own) for band, own in zip(bands, rows, strict=True)])


def unpacked_blocks(matrix: Matrix, bounds: list[int], run: Run) -> list[Delayed] | None:
    """Tasks for its Entries between the bounds, if the run has unpacked all of its rows."""
    stack = stack_of(matrix)
    found = _find(stack, run) if stack else None
    return found and found[0].blocks(found[1], bounds)


def unpacked_bands(matrix: Matrix, run: Run) -> list[Delayed] | None:
    """`unpacked_blocks`, cut where they were as they were read."""
    stack = stack_of(matrix)
    found = _find(stack, run) if stack else None
    if found is None:
        return None
    kept, places = found
    return kept.blocks(places, np.unique(np.searchsorted(places, kept.bounds)).tolist())


def bytes_to_keep(matrix: Matrix, has_workers: bool) -> int:
    """What `unpack` would keep of counts. For threads, a plain file is as quick to read again."""
    stack = stack_of(matrix)
    if stack is None or not all(part.sparse for part in stack.parts):
        return 0
    first = stack.parts[0]
    if first.form == "csc":  # a small one is simply loaded
        is_worth_it = first.n_entries > ENTRIES_PER_STRIP
    else:
        is_worth_it = has_workers or any(part.is_slow_to_read for part in stack.parts)
    if not is_worth_it:
        return 0
    entry_size = np.min_scalar_type(stack.width - 1).itemsize + bytes_a_value(matrix)
    return int(stack.shape[0] * entries_a_row(matrix) * entry_size)


def unpack(matrix: Matrix, executor: Executor, until: int) -> int:
    """Read a matrix for the rest of the run, if that saves time and there is room for it.

    That fills the stage's bar `until` so many percent. Gives where the bar then stands.
    """
    run = executor.run
    stack = stack_of(matrix)
    if stack is None or not stack.shape[0] or _find(stack, run):
        return 0
    size = bytes_to_keep(matrix, run.client is not None)
    rows = _stored_rows(stack)
    if not size or (np.diff(rows) <= 0).any():
        return 0
    has_room, folder = _room_for(size, run)
    if not has_room:
        return 0

    bounds = [*block_bounds(*stack.shape)[:-1:_BLOCKS_A_BAND], len(rows)]
    by_rows = stack
    if stack.parts[0].form == "csc":  # those of many files were turned as they were opened
        by_rows = Stack.of([cast(StoredMatrix, turned(stack.parts[0], run, executor.stage))])
    tasks = [
        task("unpack", read_compact, rows=by_rows.stretch(first, last))
        for first, last in pairwise(bounds)
    ]
    bands = executor.keep_in(folder, tasks, (0, until), "reading counts", side_by_side=True)
    run.unpacked[_identity(stack)] = Unpacked(rows, bounds, bands, folder)
    return until


def read_compact(rows: Stack) -> Entries:
    return Entries.compact(rows.read_narrow())


def _room_for(size: int, run: Run) -> tuple[bool, Scratch | None]:
    """Whether so many bytes can be kept, and the folder for them if memory has no room."""
    if run.client is not None:
        return size <= _room_on_workers(run), None
    if run.held_by_counts + size <= run.spare:
        run.held_by_counts += size
        return True, None
    folder = working_folder(run.scratch_parent)
    room = _SHARE_OF_A_DISK * shutil.disk_usage(folder.path).free
    return size <= room and not is_in_memory(folder.path), folder


def _room_on_workers(run: Run) -> float:
    workers = run.client.scheduler_info(n_workers=-1)["workers"].values()
    if not workers or run.more_workers_may_come:
        return np.inf  # their memory was asked for with this in mind
    return _SHARE_OF_A_WORKER * sum(worker["memory_limit"] or np.inf for worker in workers)


def _find(stack: Stack, run: Run) -> tuple[Unpacked, np.ndarray] | None:
    """What holds these rows, and their places in it."""
    kept = run.unpacked.get(_identity(stack))
    if kept is None:
        return None
    rows = _stored_rows(stack)
    places = np.searchsorted(kept.rows, rows).clip(max=len(kept.rows) - 1)
    is_there = np.array_equal(kept.rows[places], rows) and (np.diff(places) > 0).all()
    return (kept, places) if is_there else None


def _identity(stack: Stack) -> Hashable:
    """It is the same for any choice of the rows."""
    return tuple(
        (part.path, part.element, part.checksum, hash(part.column_numbers().tobytes()))
        for part in stack.parts
    )


def _stored_rows(stack: Stack) -> np.ndarray:
    """Each row's number among all that the files store."""
    tops = np.cumsum([0, *(part.stored_shape[0] for part in stack.parts)])
    return np.concatenate(
        [top + part.row_numbers() for top, part in zip(tops, stack.parts, strict=False)]
    )

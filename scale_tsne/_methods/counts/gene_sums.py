"""Each group's sums of each gene. Thousands of groups take gigabytes, so they can wait on disk."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from scale_tsne._engine.jit.compiling import frozen
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.storage.scratch import Scratch, filling

from . import kernels

_N_MOMENTS = 3
_BYTES_A_GENE = _N_MOMENTS * np.dtype(np.float64).itemsize
_MOST_HELD = 2**26  # bytes that stay in memory while a run spills; usual clusters take less


def estimate_gene_sums(n_groups: int, width: int) -> Estimate:
    n_held = _groups_held(n_groups, width)
    of_a_group = _BYTES_A_GENE * width
    return Estimate.of_data(n_held * of_a_group, spillable=(n_groups - n_held) * of_a_group)


def _groups_held(n_groups: int, width: int) -> int:
    return min(n_groups, _MOST_HELD // max(_BYTES_A_GENE * width, 1))


class GeneSums:
    """For each group, a row for each feature: the cells that have it, its sum, and its squares'."""

    def __init__(self, n_groups: int, width: int, spill: Scratch | None) -> None:
        self.width = width
        self._n_groups = n_groups
        n_held = n_groups if spill is None else _groups_held(n_groups, width)
        self._held = np.zeros((n_held, width, _N_MOMENTS))
        if spill is not None and n_held < n_groups:
            self._on_disk = _RowsOnDisk(n_groups - n_held, width, spill)

    def __len__(self) -> int:
        return self._n_groups

    def __getitem__(self, group: int) -> np.ndarray:
        n_held = len(self._held)
        return self._held[group] if group < n_held else self._on_disk.read(group - n_held)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[group] for group in range(len(self)))

    def add(self, group: int, genes: np.ndarray, sums: np.ndarray) -> None:
        own = self[group]
        kernels.add_sums(frozen(genes), frozen(sums), own)
        if group >= len(self._held):
            self._on_disk.write(group - len(self._held), own)

    def pooled(self, groups: Iterable[int] | None = None) -> np.ndarray:
        """The sums over these groups, or over all."""
        if groups is None:
            groups = range(len(self))
        total = np.zeros((self.width, _N_MOMENTS))
        for group in groups:
            total += self[group]
        return total


class _RowsOnDisk:
    """It is read and written, not mapped: a map's pages would count as the process's memory."""

    def __init__(self, n_groups: int, width: int, scratch: Scratch) -> None:
        self._size = _BYTES_A_GENE * width
        self._scratch = scratch
        with filling(scratch):
            self._file = tempfile.TemporaryFile(dir=scratch.path, buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(n_groups * self._size)  # with zeros

    def read(self, group: int) -> np.ndarray:
        self._file.seek(group * self._size)
        return np.fromfile(self._file, np.float64, self._size // 8).reshape(-1, _N_MOMENTS)

    def write(self, group: int, sums: np.ndarray) -> None:
        with filling(self._scratch):
            self._file.seek(group * self._size)
            sums.tofile(self._file)

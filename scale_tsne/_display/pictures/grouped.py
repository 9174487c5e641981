"""Chosen genes or markers in groups of cells, as blocks for the tasks that summarise them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from anndata import AnnData

from scale_tsne._engine.matrix.blocks import block_bounds
from scale_tsne._engine.matrix.picking import rows_of_columns
from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.estimate import Estimate
from scale_tsne._engine.runtime.executor import task
from scale_tsne._engine.runtime.memory import check_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._methods.counts.sums import estimate_summing
from scale_tsne._study.features.matrix import FeatureMatrix

from .color_names import Column, GeneSource, find_columns, read_obs_column
from .colors import Categories
from .expression import features_of

STAGE = "picture"
_MOST_GENES = 600
_MOST_GROUPS = 200
_BYTES_A_VALUE = 8  # with one copy

Sets = dict[str, list[str]]
"""Genes by the name of their set. A plain list of genes is one set, with the name ""."""


@dataclass(frozen=True)
class Part:
    """Those of the chosen columns that lie in one matrix, or in obs."""

    columns: list[Column]
    features: FeatureMatrix | None
    """None for a cytometer's markers in obs."""
    codes: np.ndarray
    """The group of each of its rows, or -1."""
    n_groups: int

    @property
    def titles(self) -> list[str]:
        return [column.title for column in self.columns]

    @property
    def positions(self) -> np.ndarray:
        return np.array([column.position for column in self.columns])

    @property
    def stand_in(self) -> np.ndarray:
        """For estimates. It has the shape of `rows`, and takes no memory."""
        return np.broadcast_to(np.float32(1), (len(self.codes), len(self.columns)))

    def rows(self, run: Run) -> Rows:
        """Blocks of these columns alone."""
        if self.features is None:
            return self._rows_of_obs()
        return rows_of_columns(self.features.matrix, self.positions, self.features.name, run, STAGE)

    def _rows_of_obs(self) -> Rows:
        values = [read_obs_column(column).to_numpy(np.float32) for column in self.columns]
        shape = self.stand_in.shape
        bounds = block_bounds(*shape)
        blocks = [
            task("read-rows", np.column_stack, tup=[each[first:last] for each in values])
            for first, last in pairwise(bounds)
        ]
        return Rows("obs", shape, blocks, bounds, lazy=False, sparse=False)

    def estimate_reading(self, threads: int, workers: int) -> Estimate:
        """Of a pass whose tasks each read a block, and work on a dense copy of these columns."""
        matrix = self.stand_in if self.features is None else self.features.matrix
        height = block_bounds(*matrix.shape)[1]
        copies = threads * _BYTES_A_VALUE * height * len(self.columns)
        on_top = Estimate(worker=copies) if workers else Estimate.of_data(copies)
        return estimate_summing(matrix, 1, threads, workers) + on_top

    @contextmanager
    def within_budget(
        self, run: Run, estimate_for: Callable[[Self, int, int], Estimate]
    ) -> Iterator[None]:
        """For a pass over these columns. The estimate takes the numbers of threads and workers."""
        try:
            check_memory(len(self.codes), partial(estimate_for, self), run)
            yield
        finally:
            run.end_spilling()


@dataclass(frozen=True)
class Grouped:
    sets: Sets
    """By the titles that a picture shows."""
    parts: list[Part]
    groups: Categories
    present: np.ndarray
    """The codes of the categories that have cells. A part's codes count these alone."""

    @property
    def titles(self) -> list[str]:
        return [title for some in self.sets.values() for title in some]

    @property
    def labels(self) -> list[str]:
        return [self.groups.labels[code] for code in self.present]


def choose(adata: AnnData, sets: Sets, groups: Categories, source: GeneSource) -> Grouped:
    """Finds the genes, and reads none of their values."""
    genes = [gene for some in sets.values() for gene in some]
    present = np.flatnonzero(groups.counts[:-1])
    if not (0 < len(present) <= _MOST_GROUPS and 0 < len(genes) <= _MOST_GENES):
        raise InputError(
            f"This picture takes 1 to {_MOST_GROUPS} groups and 1 to {_MOST_GENES} genes, not "
            f"{len(present):,} and {len(genes):,}. Choose others with `groupby` or `var_names`."
        )
    found = find_columns(adata, genes, source)
    by_matrix: dict[tuple[str | None, str | None], dict[str, Column]] = {}
    for column in found.values():
        by_matrix.setdefault((column.modality, column.matrix), {})[column.title] = column

    renumbered = np.full(len(groups.labels), -1, np.int32)
    renumbered[present] = np.arange(len(present))
    codes = renumbered[groups.codes]
    parts = [
        _part(adata, list(columns.values()), source, codes, len(present))
        for columns in by_matrix.values()
    ]
    titles = {name: [found[gene].title for gene in some] for name, some in sets.items()}
    return Grouped(titles, parts, groups, present)


def _part(
    adata: AnnData, columns: Sequence[Column], source: GeneSource, codes: np.ndarray, n_groups: int
) -> Part:
    first = columns[0]
    features = None if first.matrix is None else features_of(first, source)
    if first.modality is not None:
        # obsmap counts from 1, and has 0 for a cell that the modality lacks.
        of_modality = np.full(first.owner.n_obs + 1, -1, np.int32)
        of_modality[np.ravel(adata.obsmap[first.modality])] = codes
        codes = of_modality[1:]
    return Part(list(columns), features, codes, n_groups)

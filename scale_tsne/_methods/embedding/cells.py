"""The first stage: check the cells, and reduce them to the distinct ones that are laid out."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.rows import Rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._errors import InputError, warn
from scale_tsne._methods.neighbors.points import Points, distinct_rows, read_points
from scale_tsne._methods.neighbors.search import choose_method
from scale_tsne._options.maps import MAX_CELLS, MapOptions
from scale_tsne._options.sizes import NEIGHBORS_PER_PERPLEXITY

MIN_CELLS = 3
STORED = "stored"  # in place of a method of search, for a graph that needs none


@dataclass(frozen=True)
class Source:
    """What maps are made from: rows to search, or a graph. Beside a graph, rows give the start."""

    rows: Rows | None = None
    distances: sp.csr_array | None = None
    affinities: sp.csr_array | None = None
    copy_of: np.ndarray | None = None
    """Beside stored affinities: for each cell, the one whose place it takes, mostly itself."""

    @property
    def graph(self) -> sp.csr_array | None:
        return self.distances if self.affinities is None else self.affinities

    def __len__(self) -> int:
        matrix = self.rows if self.graph is None else self.graph
        assert matrix is not None
        return matrix.shape[0]


@dataclass(frozen=True)
class DistinctCells:
    count: int
    method: str
    """How their neighbours are searched."""
    kept: np.ndarray | None
    """Their rows, if there are copies."""
    cell_rows: np.ndarray | None
    """Each cell's number among the distinct ones, if there are copies."""
    fingerprint: str


def check_size(n: int) -> None:
    if n < MIN_CELLS:
        raise InputError(f"A map of {n} cells has no meaning. It needs at least {MIN_CELLS}.")
    if n > MAX_CELLS:
        raise InputError(
            f"{n:,} cells are more than the limit of {MAX_CELLS:,}. "
            "Embed a sample, and project the rest."
        )


def read_cells(
    source: Source, options: MapOptions, run: Run
) -> tuple[DistinctCells, Points | None]:
    """The points come apart from the rest, so that the caller can drop them once indexed."""
    if source.graph is None:
        cells, points = _read_rows(source, options, run)
    else:
        cells, points = _read_graph(source, options, run)
    if points is not None and cells.kept is not None:
        points = points.subset(cells.kept)
        points = replace(points, blocks=Executor(run, "check").keep(points.blocks, (95, 99)))
    run.report("check", 100, 100)
    return cells, points


def _read_rows(
    source: Source, options: MapOptions, run: Run
) -> tuple[DistinctCells, Points | None]:
    """Copies are known by their values."""
    rows = source.rows
    assert rows is not None
    method = choose_method(options, rows.shape, rows.sparse)
    executor = Executor(run, "check")
    points, hashes = read_points(
        rows, options.metric, executor, dense=method.dense, first_look=True
    )
    kept, cell_rows = distinct_rows(hashes) or (None, None)
    count = len(source) if kept is None else len(kept)
    if count < MIN_CELLS:
        what = "is constant" if count == 1 else "has only two distinct rows"
        by = "" if options.metric == "euclidean" else f" by {options.metric} distance"
        raise InputError(
            f"{rows.name} {what}{by}, so there is nothing to map. Choose another matrix."
        )
    return DistinctCells(count, method.name, kept, cell_rows, digest(hashes)), points


def _read_graph(
    source: Source, options: MapOptions, run: Run
) -> tuple[DistinctCells, Points | None]:
    """Copies are those that were stored with the graph."""
    graph, rows = source.graph, source.rows
    assert graph is not None
    contents = [graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data]
    points = None
    if rows is not None:
        dense = choose_method(options, rows.shape, rows.sparse).dense
        points, hashes = read_points(rows, options.metric, Executor(run, "check"), dense=dense)
        contents.append(hashes)
    # Only checkpoints need the digest of a graph, which is slow.
    fingerprint = "".join(map(digest, contents)) if run.checkpoint.folder else ""
    if source.copy_of is None:
        return DistinctCells(len(source), STORED, None, None, fingerprint), points
    kept, cell_rows = np.unique(source.copy_of, return_inverse=True)
    return DistinctCells(len(kept), STORED, kept, cell_rows, fingerprint), points


def highest_perplexity(n: int) -> float:
    return max((n - 1) / NEIGHBORS_PER_PERPLEXITY, 1.0)


def usable_perplexities(options: MapOptions, n: int) -> tuple[float, ...]:
    """The perplexities, each once, and none higher than n cells allow."""
    asked = max(options.perplexities)
    allowed = highest_perplexity(n)
    if asked > allowed:
        warn(f"Perplexity {asked:g} is too high for {n} distinct cells, so {allowed:.4g} is used.")
    return tuple(dict.fromkeys(min(perplexity, allowed) for perplexity in options.perplexities))

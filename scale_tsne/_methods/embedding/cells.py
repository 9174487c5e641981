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

MIN_CELLS = 3


@dataclass(frozen=True)
class Source:
    """What maps are made from: rows to search, or a graph. With a graph, the rows only give the start."""

    rows: Rows | None = None
    distances: sp.csr_array | None = None
    affinities: sp.csr_array | None = None
    copy_of: np.ndarray | None = None
    """Beside stored affinities: for each cell, the cell whose place it takes, which is mostly itself."""

    @property
    def graph(self) -> sp.csr_array | None:
        return self.distances if self.affinities is None else self.affinities

    def __len__(self) -> int:
        matrix = self.rows if self.graph is None else self.graph
        assert matrix is not None
        return matrix.shape[0]


@dataclass(frozen=True)
class Cells:
    count: int
    """The number of distinct cells."""
    method: str
    kept: np.ndarray | None
    """The distinct cells' rows, if there are copies."""
    cell_rows: np.ndarray | None
    """Each cell's number among the distinct ones, if there are copies."""
    fingerprint: str


def check_size(n: int) -> None:
    if n < MIN_CELLS:
        raise InputError(f"A map of {n} cells has no meaning. It needs at least {MIN_CELLS}.")
    if n > MAX_CELLS:
        raise InputError(f"{n:,} cells are more than the limit of {MAX_CELLS:,}. Embed a sample, and project the rest.")


def read_cells(source: Source, options: MapOptions, run: Run) -> tuple[Cells, Points | None]:
    """The points come apart from the rest, so that the caller can let go of them once they are indexed."""
    points, distinct, method, parts = None, None, "stored", []
    if (graph := source.graph) is not None:
        parts = [graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data]
        if source.copy_of is not None:
            distinct = np.unique(source.copy_of, return_inverse=True)
    if source.rows is not None:
        searched, dense = choose_method(options, source.rows.shape, source.rows.sparse)
        executor = Executor(run, "check")
        points, hashes = read_points(source.rows, options.metric, executor, dense=dense, first_look=graph is None)
        parts.append(hashes)
        if graph is None:
            method, distinct = searched, distinct_rows(hashes)
            if distinct is not None and len(distinct[0]) < MIN_CELLS:
                what = "is constant" if len(distinct[0]) == 1 else "has only two distinct rows"
                by = "" if options.metric == "euclidean" else f" by {options.metric} distance"
                raise InputError(f"{source.rows.name} {what}{by}, so there is nothing to map. Choose another matrix.")
        if distinct is not None:
            points = points.subset(distinct[0])
            points = replace(points, blocks=executor.keep(points.blocks, (95, 99)))
    fingerprint = "".join(map(digest, parts)) if run.checkpoint.folder or graph is None else ""
    run.report("check", 100, 100)
    kept, cell_rows = distinct or (None, None)
    return Cells(len(source) if kept is None else len(kept), method, kept, cell_rows, fingerprint), points


def highest_perplexity(n: int) -> float:
    return max((n - 1) / 3, 1.0)


def usable_perplexities(options: MapOptions, n: int) -> tuple[float, ...]:
    most = highest_perplexity(n)
    if max(options.perplexities) > most:
        warn(f"Perplexity {max(options.perplexities):g} is too high for {n} distinct cells, so {most:.4g} is used.")
    return tuple(dict.fromkeys(min(perplexity, most) for perplexity in options.perplexities))

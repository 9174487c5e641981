"""The second stage: p(j|i) from a search or from a stored graph."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.storage.checkpoint import digest
from scale_tsne._methods.affinities.matrices import Conditional
from scale_tsne._methods.affinities.perplexity import conditional_weights, neighbors_needed
from scale_tsne._methods.affinities.thinning import Thinning
from scale_tsne._methods.neighbors.found import Found, Index
from scale_tsne._methods.neighbors.points import Points
from scale_tsne._methods.neighbors.search import build_index
from scale_tsne._options.maps import MapOptions
from scale_tsne._options.sizes import entries_kept

from .cells import STORED, DistinctCells, Source, check_size, read_cells, usable_perplexities
from .gather import RowRule, gather
from .record import one_or_list

_ENTRIES_AT_ONCE = 2**22  # of a stored graph
_LONGEST_DISTANCE = 2.0**30  # after scaling, so that squares stay in the range of float32


@dataclass(frozen=True)
class Searched:
    rows: dict[RowRule, Conditional]
    method: str = STORED
    recall: float | None = None

    @property
    def facts(self) -> dict[str, str | float]:
        """What a record says of the search."""
        if self.recall is None:
            return {"neighbors": self.method}
        return {"neighbors": self.method, "search_recall": self.recall}


def index_of(
    source: Source, points: Points | None, method: str, options: MapOptions, run: Run
) -> Index | None:
    """None for a stored graph, which needs no search."""
    if points is None or source.graph is not None:
        return None
    return build_index(points, method, options, Executor(run, "neighbors"))


def row_rule(source: Source, options: MapOptions, n: int) -> RowRule:
    """Stored affinities are calibrated already, so their rule has no perplexities."""
    perplexities = usable_perplexities(options, n) if source.affinities is None else ()
    most = entries_kept(options, n)
    if most is None:
        return RowRule(perplexities, Thinning(None))  # without a seed, so that maps can share it
    return RowRule(perplexities, Thinning(most, options.random_state))


def search_name(cells: DistinctCells, options: MapOptions) -> str:
    """What the names of a search's checkpoints begin with."""
    searched = f"{cells.fingerprint} {options.metric}"
    return f"search-{zlib.crc32(searched.encode()):08x}"


def search_origin(
    data: str, options: MapOptions, found: Found, k: int, rules: object, run: Run
) -> dict[str, object] | None:
    """What a search's checkpoints depend on, or None if the run keeps none."""
    if run.checkpoint.folder is None:
        return None
    return {
        "data": data,
        "metric": options.metric,
        "neighbors": found.method,
        "neighbour count": k,
        "rules": rules,
        "buckets": digest(found.order),  # another release may draw them otherwise
    }


def conditionals(
    source: Source,
    cells: DistinctCells,
    index: Index | None,
    rules: Sequence[RowRule],
    k: int,
    options: MapOptions,
    run: Run,
) -> Searched:
    """One conditional P for each rule, from a single search."""
    if source.affinities is not None:
        stored = source.affinities
        if cells.kept is not None:
            stored = stored[cells.kept][:, cells.kept]
        return Searched({rule: Conditional.from_matrix(stored, rule.thinning) for rule in rules})
    if source.distances is not None:
        rows = {}
        for rule in rules:
            weights = _calibrate_graph(source.distances, rule.perplexities, run)
            rows[rule] = Conditional.from_matrix(weights, rule.thinning)
        return Searched(rows)
    assert index is not None
    executor = Executor(run, "neighbors")
    found = index.search(None, k, executor)
    origin = search_origin(cells.fingerprint, options, found, k, rules, run)
    gathered = gather(found, k, rules, executor, origin, search_name(cells, options))
    return Searched(dict(zip(rules, gathered, strict=True)), found.method, found.recall)


def joint_matrix(
    source: Source, options: MapOptions, run: Run
) -> tuple[sp.csr_array, np.ndarray | None, dict[str, Any]]:
    """The full P; the cell that each is a copy of, if there are copies; and the record."""
    check_size(len(source))
    cells, points = read_cells(source, options, run)
    perplexities = usable_perplexities(options, cells.count)
    rule = RowRule(perplexities, Thinning(None))
    k = neighbors_needed(perplexities, cells.count - 1)
    index = index_of(source, points, cells.method, options, run)
    searched = conditionals(source, cells, index, [rule], k, options, run)
    del points, index

    conditional = searched.rows.pop(rule).to_matrix()
    p = conditional + conditional.T
    p.data /= np.float32(p.data.sum(dtype=np.float64))

    facts = searched.facts
    params = {
        "perplexity": one_or_list(perplexities),
        "metric": options.metric,
        "neighbors": facts.pop("neighbors"),
    }
    record = {"params": params, **facts}
    if cells.kept is None:
        return p, None, record
    rows, columns = p.tocoo().coords
    n = len(source)
    p = sp.csr_array((p.data, (cells.kept[rows], cells.kept[columns])), shape=(n, n))
    return p, cells.kept[cells.cell_rows], record


def _calibrate_graph(
    distances: sp.csr_array, perplexities: tuple[float, ...], run: Run
) -> sp.csr_array:
    """Each row is read at its own length. One no longer than the perplexity gets equal weights."""
    n = distances.shape[0]
    k = neighbors_needed(perplexities, n - 1)
    row_lengths = np.diff(distances.indptr)
    rows_at_once = max(_ENTRIES_AT_ONCE // int(row_lengths.max()), 1)
    scale = _LONGEST_DISTANCE / (float(distances.data.max()) or 1.0)
    weights = np.empty(distances.nnz, np.float32)
    for first in range(0, n, rows_at_once):
        run.raise_if_stopped()
        run.report("neighbors", first, n)
        last = min(first + rows_at_once, n)
        lengths = row_lengths[first:last]
        entries = slice(distances.indptr[first], distances.indptr[last])
        present = np.arange(lengths.max()) < lengths[:, None]
        squared = np.full(present.shape, np.inf, np.float32)
        squared[present] = np.square(distances.data[entries].astype(np.float64) * scale)
        weights[entries] = conditional_weights(squared, perplexities, k)[present]
    run.report("neighbors", n, n)
    result = sp.csr_array((weights, distances.indices, distances.indptr), shape=(n, n), copy=True)
    result.eliminate_zeros()
    return result

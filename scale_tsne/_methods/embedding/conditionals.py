"""The second stage: p(j|i) from a search or from a stored graph."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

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

from .cells import Cells, Source, check_size, read_cells, usable_perplexities
from .gather import RowRule, gather


def index_of(source: Source, points: Points | None, method: str, options: MapOptions, run: Run) -> Index | None:
    """None for a stored graph, which needs no search."""
    if points is None or source.graph is not None:
        return None
    return build_index(points, method, options, Executor(run, "neighbors"))


def row_rule(source: Source, options: MapOptions, n: int) -> RowRule:
    perplexities, most = (
        () if source.affinities is not None else usable_perplexities(options, n),
        entries_kept(options, n),
    )
    return RowRule(perplexities, Thinning(most, options.random_state if most else 0))


def search_name(cells: Cells, options: MapOptions) -> str:
    """What the names of a search's checkpoints begin with."""
    return f"search-{zlib.crc32(f'{cells.fingerprint} {options.metric}'.encode()):08x}"


@dataclass(frozen=True)
class Searched:
    rows: dict[RowRule, Conditional]
    method: str = "stored"
    recall: float | None = None

    @property
    def facts(self) -> dict[str, str | float]:
        return (
            {"neighbors": self.method}
            if self.recall is None
            else {"neighbors": self.method, "search_recall": self.recall}
        )


def conditionals(
    source: Source, cells: Cells, index: Index | None, rules: Sequence[RowRule], k: int, options: MapOptions, run: Run
) -> Searched:
    """One conditional P for each rule, from a single search."""
    if source.affinities is not None:
        stored = source.affinities if cells.kept is None else source.affinities[cells.kept][:, cells.kept]
        return Searched({rule: Conditional.from_matrix(stored, rule.thinning) for rule in rules})
    if source.distances is not None:
        graphs = ((rule, _calibrate_graph(source.distances, rule.perplexities, run)) for rule in rules)
        return Searched({rule: Conditional.from_matrix(graph, rule.thinning) for rule, graph in graphs})
    assert index is not None
    found = index.search(None, k, executor := Executor(run, "neighbors"))
    origin = checkpointed(cells.fingerprint, options, found, k, rules, run)
    gathered = gather(found, k, rules, executor, origin, search_name(cells, options))
    return Searched(dict(zip(rules, gathered, strict=True)), found.method, found.recall)


def checkpointed(
    data: str, options: MapOptions, found: Found, k: int, rules: object, run: Run
) -> dict[str, object] | None:
    """What a search's checkpoints depend on. The order stands for the buckets, which a release may draw otherwise."""
    if run.checkpoint.folder is None:
        return None
    origin = {"data": data, "metric": options.metric, "neighbors": found.method, "neighbour count": k}
    return origin | {"rules": rules, "buckets": digest(found.order)}


def joint_matrix(source: Source, options: MapOptions, run: Run) -> tuple[sp.csr_array, np.ndarray | None, dict]:
    """The full P among all cells; for each cell the one that it is a copy of, if any are; and the record."""
    check_size(len(source))
    cells, points = read_cells(source, options, run)
    setting = usable_perplexities(options, cells.count)
    rule, index = RowRule(setting, Thinning(None)), index_of(source, points, cells.method, options, run)
    found = conditionals(source, cells, index, [rule], neighbors_needed(setting, cells.count - 1), options, run)
    del points, index
    facts = found.facts
    half = found.rows.pop(rule).to_matrix()
    p = half + half.T
    p.data /= np.float32(p.data.sum(dtype=np.float64))
    params = {"perplexity": setting[0] if len(setting) == 1 else list(setting), "metric": options.metric}
    record = {"params": params | {"neighbors": facts.pop("neighbors")}, **facts}
    if cells.kept is None:
        return p, None, record
    rows, columns = p.tocoo().coords
    p = sp.csr_array((p.data, (cells.kept[rows], cells.kept[columns])), shape=(len(source), len(source)))
    return p, cells.kept[cells.cell_rows], record


def _calibrate_graph(distances: sp.csr_array, setting: tuple[float, ...], run: Run) -> sp.csr_array:
    """Each row is read at its own length. One with no more neighbours than the perplexity gets equal weights."""
    n, lengths = distances.shape[0], np.diff(distances.indptr)
    weights, scale = np.empty(distances.nnz, np.float32), 2.0**30 / (float(distances.data.max()) or 1.0)
    step = max(2**22 // int(lengths.max()), 1)
    for first in range(0, n, step):
        run.raise_if_stopped()
        run.report("neighbors", first, n)
        some = lengths[first : first + step]
        present, entries = np.arange(some.max()) < some[:, None], slice(*distances.indptr[[first, first + len(some)]])
        squared = np.full(present.shape, np.inf, np.float32)
        squared[present] = np.square(distances.data[entries].astype(np.float64) * scale)
        weights[entries] = conditional_weights(squared, setting, neighbors_needed(setting, n - 1))[present]
    run.report("neighbors", n, n)
    result = sp.csr_array((weights, distances.indices, distances.indptr), shape=(n, n), copy=True)
    result.eliminate_zeros()
    return result

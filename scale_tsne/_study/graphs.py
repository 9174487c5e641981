"""Stored graphs: neighbours from other tools, distance matrices, and the P that pp.affinities saves."""

from collections.abc import Mapping

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import Block, is_sparse, load, numeric_matrix
from scale_tsne._errors import InputError, say, suggest
from scale_tsne._options.maps import MapOptions

from .records.kinds import GraphRecord
from .records.origins import correction_of, is_gone, is_ours, is_overtaken, our_records, read_record
from .study import Study

_OUR_KEY = "tsne_neighbors"
_SHORT_ROWS = 0.1  # identical cells shorten a few rows too
_SAMPLED_EDGES = 5000


def graph_record(study: Study, key: str, affinities: bool = False) -> GraphRecord:
    """Of the graph or the P that uns[key] describes, or of obsp[key] itself. That of other cells is refused."""
    record = read_record(study, key, GraphRecord) or GraphRecord(distances_key=key)
    usual = key if affinities else "distances" if key == "neighbors" else f"{key}_distances"
    record = record.replacing(distances_key=record.distances_key or usual)
    kind, maker = ("affinities", "`pp.affinities`") if affinities else ("neighbour graph", "`pp.neighbors`")
    if record.distances_key not in study.obsp or (affinities and record.step != "affinities"):
        known = [name for name, entry in study.uns.items() if isinstance(entry, Mapping) and "distances_key" in entry]
        known = [name for name, _ in our_records(study, "affinities")] if affinities else known
        raise InputError(f"There is no {kind} {key!r}; {maker} makes one. {suggest(key, known)}")
    if not _is_of_these_cells(study, record):
        raise InputError(
            f"The {kind} {key!r} was computed for other cells, and has since been subset or changed. "
            f"Run {maker} again on this object."
        )
    return record


def current_graph(study: Study, search: MapOptions) -> str | None:
    """The key of a stored graph of these cells, which was made from the matrix that this search would take now."""
    wanted = search.use_rep or study.use_rep
    for key in ("neighbors", _OUR_KEY):
        record = read_record(study, key, GraphRecord)
        if record is None or not set(_matrix_keys(record, key)) <= set(study.obsp) or _is_outdated(study, key, record):
            continue
        origin, made_from = record.made_from, record.use_rep or "X_pca"
        if wanted and (wanted != made_from or f"obsm/{wanted}" in study.entries):
            continue
        if search.n_pcs and search.n_pcs != (origin.fingerprint.width if origin else record.params.get("n_pcs")):
            continue
        if search.metric not in ("euclidean", record.params.get("metric")) or (origin and is_gone(study, origin)):
            continue
        if _is_of_these_cells(study, record.replacing(distances_key=_matrix_keys(record, key)[0])):
            return key
    return None


def _is_outdated(study: Study, key: str, record: GraphRecord) -> bool:
    """Whether PCs or a correction of ours came after it."""
    if key == _OUR_KEY:
        return bool(latest := correction_of(study)) and record.use_rep != (latest and latest.key)
    return is_overtaken(study, record)


def is_foreign(study: Study) -> bool:
    """Whether the usual graph is another tool's, and no older than our PCs."""
    record = read_record(study, "neighbors", GraphRecord)
    return record is not None and not record.step and not is_overtaken(study, record)


def free_graph_key(study: Study) -> str:
    """Another tool's graph stays."""
    taken = study.has("uns/neighbors") or study.has("obsp/connectivities")
    return _OUR_KEY if taken and not is_ours(study, "uns/neighbors") else "neighbors"


def connectivities_key(study: Study, key: str) -> str:
    return _matrix_keys(graph_record(study, key), key)[1]


def _matrix_keys(record: GraphRecord, key: str) -> tuple[str, str]:
    prefix = "" if key == "neighbors" else f"{key}_"
    return record.distances_key or f"{prefix}distances", record.connectivities_key or f"{prefix}connectivities"


def edge_weights(study: Study, given: object, weighted: bool) -> sp.csr_array:
    """A symmetric matrix of similarities, from one that is given, or from its key in obsp."""
    name, n = f"obsp[{given!r}]" if isinstance(given, str) else "`adjacency`", study.n_obs
    if isinstance(given, str) and given not in study.obsp:
        raise InputError(f"There is no {name}. {suggest(given, study.obsp)}")
    matrix = load(numeric_matrix(study.obsp[given] if isinstance(given, str) else given, name))
    if matrix.shape != (n, n) or not n:
        raise InputError(f"{name} has shape {matrix.shape}. It needs a row and a column for each cell, and some cells.")
    graph = sp.csr_array(matrix, dtype=np.float32)
    if not (graph.data.min(initial=0) >= 0 and graph.data.max(initial=0) < 1e20):
        raise InputError(f"{name} has weights that are negative, missing or infinite. Pass similarities.")
    if weighted and isinstance(given, str) and given.endswith("distances"):
        raise InputError(f"{name} holds distances, which would join far cells most. Pass `use_weights=False`.")
    graph = graph if weighted else sp.csr_array(graph != 0, dtype=np.float32)
    probe = np.random.default_rng(0).random(n, np.float32)
    return graph if np.allclose(graph @ probe, probe @ graph, 1e-4, 0) else sp.csr_array(graph + graph.T)


def _is_of_these_cells(study: Study, record: GraphRecord) -> bool:
    """scanpy does not record how many there were, but a choice of cells cuts the edges to the others."""
    if record.step:
        return record.n_cells == study.n_obs
    if record.params.get("method") != "umap" or "n_neighbors" not in record.params:
        return True
    lengths = np.diff(sp.csr_array(load(study.obsp[record.distances_key])).indptr)
    return bool(np.mean(lengths < min(record.params["n_neighbors"] - 1, lengths.max())) < _SHORT_ROWS)


def stored_distances(study: Study, key: str) -> sp.csr_array:
    record = graph_record(study, key)
    name = str(record.distances_key)
    if name.endswith("connectivities"):
        raise InputError(f"obsp[{name!r}] holds similarities. Pass the graph's key in uns, such as 'neighbors'.")
    matrix, name = load(study.obsp[name]), f"obsp[{name!r}]"
    if "snn" in np.ravel(record.params.get("method", "")).tolist() or _is_most_like_itself(matrix):
        return _from_similarities(sp.csr_array(matrix), name)
    distances = clean_distances(matrix, name)
    return _from_similarities(distances, name) if _rises_with_overlap(distances) else distances


def clean_distances(matrix: Block, name: str, most: int | None = None) -> sp.csr_array:
    """Each cell's distances to other cells. A stored zero is a neighbour; the cell itself and column -1 are none.

    Of a dense matrix, only each row's `most` smallest are kept.
    """
    n = matrix.shape[0]
    if matrix.shape != (n, n):
        raise InputError(
            f"{name} must be a square matrix of distances, and is {n} x {matrix.shape[1]}. Change `metric`."
        )
    if _is_most_like_itself(matrix):
        raise InputError(f"{name} holds similarities: each cell has 1 to itself. Pass distances, such as 1 minus it.")
    if is_sparse(matrix):
        matrix = matrix if matrix.format == "csr" else matrix.tocsr()
        rows, columns, values = np.repeat(np.arange(n), np.diff(matrix.indptr)), matrix.indices, matrix.data
    else:
        matrix = np.asarray(matrix)
        _check_values(np.arange(n), matrix.argmin(axis=1), matrix.min(axis=1), name)
        k = min(n, (most or n) + 1)
        columns = np.concatenate([np.argpartition(matrix[i : i + 256], k - 1)[:, :k].ravel() for i in range(0, n, 256)])
        rows = np.repeat(np.arange(n), k)
        values = matrix[rows, columns]
    real = (columns >= 0) & (columns != rows) & (values != np.inf)
    rows, columns, values = rows[real], columns[real], values[real].astype(np.float32)
    _check_values(rows, columns, values, name)
    _, first = np.unique(rows * n + columns, return_index=True)  # a neighbour that is listed twice counts once
    lengths = np.bincount(rows[first], minlength=n)
    if empty := int(np.sum(lengths == 0)):
        raise InputError(
            f"{empty} cells have no neighbours in {name}, as happens after subsetting. Compute the graph again."
        )
    return sp.csr_array((values[first], columns[first], np.concatenate([[0], np.cumsum(lengths)])), shape=(n, n))


def stored_affinities(study: Study, key: str) -> tuple[sp.csr_array, np.ndarray | None]:
    """P, and for each cell the one that it is a copy of, if any are."""
    p = sp.csr_array(load(study.obsp[key]), dtype=np.float32)
    if not abs(p.data.sum(dtype=np.float64) - 1) < 1e-3 or p.data.min() < 0:
        raise InputError(f"obsp[{key!r}] has been subset or changed since it was computed. Run `pp.affinities` again.")
    copies = f"{key}_copies"
    return p, sp.csr_array(load(study.obsp[copies])).indices if copies in study.obsp else None


def _is_most_like_itself(matrix: Block) -> bool:
    """The mark of Jaccard indices, correlations and kernels: 1 on the diagonal, and nothing above that."""
    return bool(np.allclose(matrix.diagonal(), 1, atol=1e-4) and matrix.max() < 1 + 1e-4)


def _from_similarities(matrix: sp.csr_array, name: str) -> sp.csr_array:
    """Distances whose Gaussian is a power of the similarity. What is not above zero is no edge."""
    values = matrix.data.astype(np.float64)
    with np.errstate(divide="ignore"):
        lengths = np.sqrt(np.log(values.max(initial=0) / values.clip(min=0)))
    if np.ptp(values) > 0:  # a graph of plain ones reads the same either way
        say(f"{name} holds similarities, not distances, so the more similar cells are taken as the nearer ones")
    return clean_distances(sp.csr_array((lengths, matrix.indices, matrix.indptr), matrix.shape), name)


def _rises_with_overlap(graph: sp.csr_array) -> bool:
    """Near cells share more of their neighbours than far ones do, so true distances fall as that share rises."""
    from scipy.stats import spearmanr

    counts = np.diff(graph.indptr)
    edges = np.unique(np.linspace(0, graph.nnz - 1, min(_SAMPLED_EDGES, 2**22 // counts.max()), dtype=np.int64))
    one, other = np.searchsorted(graph.indptr, edges, side="right") - 1, graph.indices[edges]
    own, theirs = (graph[cells] for cells in (one, other))
    relative = graph.data[edges] / np.maximum(own.sum(axis=1) / counts[one], 1e-30)  # to each cell's own scale
    own.data[:] = theirs.data[:] = 1
    shared = own.multiply(theirs).sum(axis=1)
    overlap = shared / (counts[one] + counts[other] - shared)
    if len(edges) < 500 or not (np.ptp(relative) > 1e-5 and np.ptp(overlap)):
        return False
    return bool(spearmanr(relative, overlap)[0] > 0.25)


def _check_values(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, name: str) -> None:
    if not (good := values >= 0).all():
        at = np.argmin(good)
        raise InputError(
            f"{name} has {values[at]} in row {rows[at]}, column {columns[at]}, which is no distance. Compute it again."
        )

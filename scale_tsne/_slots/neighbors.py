"""Our search, in the slots of scanpy.pp.neighbors."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from .._affinity.connectivities import connectivities, distance_graph
from .._errors import InputError, warn
from .._matrix.rows import as_rows
from .._neighbors.points import distinct_rows, read_points
from .._neighbors.search import choose_method
from .._options.maps import Options
from .._pipeline.projection import nearest
from .._runtime.executor import Executor
from .._runtime.memory import available_memory, spill_if_needed
from .._runtime.run import Run
from .._runtime.threads import Threads
from .._version import __version__
from .correction import correct_batches
from .representation import Chosen, choose_matrix
from .results import open_for_results

FORMAT_VERSION = 1
_BYTES_AN_EDGE = 32  # both graphs, and the weights on their way


def make_graph(
    adata: AnnData, n_neighbors: int, correct: str | Sequence[str] | None, options: Options, run: Run
) -> str:
    """Gives the key of the matrix that was searched."""
    if adata.n_obs < 2:
        raise InputError(f"{adata.n_obs} cells have no neighbours. Pass an object with at least two.")
    if n_neighbors > adata.n_obs:
        warn(f"`n_neighbors={n_neighbors}` is more than there are cells, so {1 + adata.n_obs // 2} is used.")
        n_neighbors = 1 + adata.n_obs // 2
    if (needed := _BYTES_AN_EDGE * adata.n_obs * (n_neighbors - 1)) > (free := available_memory()):
        raise InputError(
            f"The graph of {adata.n_obs:,} cells needs about {needed / 1e9:.1f} GB, and {max(free, 0) / 1e9:.1f} GB is "
            "free. Lower `n_neighbors`, or use a machine with more memory."
        )
    use_rep = (
        correct_batches(adata, correct, run, options.use_rep, options.n_pcs).use_rep if correct else options.use_rep
    )
    chosen = choose_matrix(adata, use_rep, options.n_pcs, run)
    neighbors, distances, method = _search(chosen, n_neighbors - 1, options, run)

    def tick(done: int, total: int) -> None:
        run.raise_if_stopped()
        run.report("connectivities", done, total)

    with Threads(run.threads) as threads:
        weights = connectivities(neighbors, distances, threads, tick)
    prefix = "" if options.key_added is None else f"{options.key_added}_"
    open_for_results(adata, chosen.computed)
    adata.obsp[f"{prefix}distances"] = distance_graph(neighbors, distances)
    adata.obsp[f"{prefix}connectivities"] = weights
    params = {"n_neighbors": n_neighbors, "method": "umap", **options.model_dump(include={"random_state", "metric"})}
    # scanpy's UMAP looks `use_rep` up, and knows no layers.
    params["use_rep" if chosen.use_rep in (*adata.obsm, "X") else "layer"] = chosen.use_rep
    adata.uns[options.key_added or "neighbors"] = {
        "connectivities_key": f"{prefix}connectivities",
        "distances_key": f"{prefix}distances",
        "params": params | ({"n_pcs": options.n_pcs} if options.n_pcs else {}),
        "search": method,
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
    }
    return chosen.use_rep


def _search(chosen: Chosen, k: int, options: Options, run: Run) -> tuple[np.ndarray, np.ndarray, str]:
    rows = as_rows(chosen.matrix, chosen.name, run)
    spill_if_needed(*rows.shape, run)
    method, dense = choose_method(options, rows.shape, rows.sparse)
    points, hashes = read_points(rows, options.metric, Executor(run, "check"), dense=dense)
    run.report("check", 100, 100)
    # A search aims at a recall of 0.95 and mostly misses the farthest, so of twice as many the nearer half is above it.
    asked = k if method == "exact" else min(2 * k, len(points) - 1)
    neighbors, squared = nearest(points, None, asked, method, options, Executor(run, "neighbors"))
    neighbors, distances = np.ascontiguousarray(neighbors[:, :k]), np.sqrt(squared[:, :k])
    if options.metric not in ("cosine", "correlation"):
        distances /= points.scale
    # UMAP's weights tell a zero from a rounded one.
    for column, lengths in zip(neighbors.T, distances.T, strict=True) if distinct_rows(hashes) else ():
        lengths[(hashes[column] == hashes) & np.isfinite(lengths)] = 0
    return neighbors, distances, method

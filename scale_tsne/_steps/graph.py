"""The neighbour graph, by our search, in the slots of scanpy.pp.neighbors."""

from dataclasses import dataclass

import numpy as np

from .._affinity.connectivities import connectivities, distance_graph
from .._errors import InputError, say
from .._matrix.rows import Rows, as_rows
from .._neighbors.points import distinct_rows, read_points
from .._neighbors.search import choose_method
from .._options.maps import Options
from .._pipeline.projection import nearest
from .._runtime.estimate import PROCESS, Estimate
from .._runtime.executor import Executor
from .._runtime.memory import spill_if_needed
from .._runtime.run import Run
from .._runtime.threads import Threads
from .._slots.records.kinds import GraphRecord
from .._slots.records.origins import origin_of, read_record
from .._slots.representation import N_PCS, Chosen, find_matrix, remark_on
from .._slots.results import check_record_key
from .._slots.study import COMING, Changes, Study
from .step import Step

_BYTES_AN_EDGE = 32  # both graphs, and the weights on their way


@dataclass(frozen=True)
class MakeGraph(Step):
    n_neighbors: int
    options: Options
    """Of the search."""

    def check(self, study: Study) -> Changes:
        if study.n_obs < 2:
            raise InputError(f"{study.n_obs} cells have no neighbours. Pass an object with at least two.")
        if self.n_neighbors > study.n_obs:
            say(f"`n_neighbors={self.n_neighbors}` is more than there are cells, so {self._size(study)} is used.")
        key, *matrices = self._keys()
        check_record_key(study, key, "graph", "distances_key")
        paths = [f"uns/{key}", *(f"obsp/{name}" for name in matrices)]
        remark_on(study, self._matrix(study))
        return Changes(dict.fromkeys(paths, COMING))

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        needed = int(PROCESS + _BYTES_AN_EDGE * study.n_obs * (self._size(study) - 1))
        return Estimate(needed, least=needed)

    def run(self, study: Study, run: Run) -> Changes:
        chosen, options, size = self._matrix(study), self.options, self._size(study)
        rows = study.hashed_on_the_way(as_rows(chosen.matrix, chosen.name, run), chosen.use_rep)
        neighbors, distances, method = _search(rows, size - 1, options, run)

        def tick(done: int, total: int) -> None:
            run.raise_if_stopped()
            run.report("connectivities", done, total)

        with Threads(run.threads) as threads:
            weights = connectivities(neighbors, distances, threads, tick)
        params = {"n_neighbors": size, "method": "umap", **options.model_dump(include={"random_state", "metric"})}
        if chosen.use_rep == "X_pca" and study.adata.n_vars > N_PCS and "pca" not in study.obsm:
            # scanpy's ingest puts new cells through the PCA only if its default is left unnamed.
            params |= {"n_pcs": chosen.n_features} if chosen.n_features > N_PCS else {}
        else:  # its UMAP looks `use_rep` up, and knows no layers
            params["use_rep" if chosen.use_rep in (*study.obsm, "X") else "layer"] = chosen.use_rep
        key, distances_key, connectivities_key = self._keys()
        record = GraphRecord(
            step="graph",
            params=params | ({"n_pcs": options.n_pcs} if options.n_pcs else {}),
            n_cells=study.n_obs,
            made_from=origin_of(study, chosen.use_rep, chosen.n_features),
            distances_key=distances_key,
            connectivities_key=connectivities_key,
            search=method,
            serial=(read_record(study, key, GraphRecord) or GraphRecord()).serial + 1,
        )
        graphs = {f"obsp/{distances_key}": distance_graph(neighbors, distances), f"obsp/{connectivities_key}": weights}
        return Changes(record.entries(key, graphs))

    def _matrix(self, study: Study) -> Chosen:
        return find_matrix(study, self.options.use_rep or study.use_rep, self.options.n_pcs)

    def _size(self, study: Study) -> int:
        return self.n_neighbors if self.n_neighbors <= study.n_obs else 1 + study.n_obs // 2

    def _keys(self) -> tuple[str, str, str]:
        prefix = "" if self.options.key_added is None else f"{self.options.key_added}_"
        return self.options.key_added or "neighbors", f"{prefix}distances", f"{prefix}connectivities"


def _search(rows: Rows, k: int, options: Options, run: Run) -> tuple[np.ndarray, np.ndarray, str]:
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

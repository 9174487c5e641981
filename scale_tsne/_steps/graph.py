"""The neighbour graph, by our search, in the slots of scanpy.pp.neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass

from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.estimate import CLUSTERING, Estimate, estimate_search, rows_of_maps
from scale_tsne._engine.runtime.memory import budget, release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError, say
from scale_tsne._methods.affinities.connectivities import connectivities, distance_graph
from scale_tsne._methods.embedding.nearest import nearest_cells
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.maps import check_record_key
from scale_tsne._study.records.kinds import GraphRecord
from scale_tsne._study.records.origins import origin_of, read_record
from scale_tsne._study.representation import N_PCS, Chosen, find_matrix, remark_on
from scale_tsne._study.study import COMING, Changes, Study

from .step import Step

_BYTES_AN_EDGE = 32  # both graphs, and the weights on their way
_BYTES_STORED = 23


@dataclass(frozen=True)
class MakeGraph(Step):
    n_neighbors: int
    options: MapOptions
    """Of the search."""
    maps: Sequence[MapOptions] = ()
    """Those that may follow. They need no search of their own, if the budget can hold their rows until then."""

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
        edges = study.n_obs * (self._size(study) - 1)
        search = estimate_search(study.n_obs, self._matrix(study).n_features, 8 * edges, threads, workers)
        return search.then(
            Estimate.of(_BYTES_AN_EDGE * edges + min(threads * 10e6, 60 * edges), pinned=_BYTES_STORED * edges)
        )

    def run(self, study: Study, run: Run) -> Changes:
        chosen, options, size = self._matrix(study), self.options, self._size(study)
        rows = study.hashed_on_the_way(as_rows(chosen.matrix, chosen.name, run), chosen.use_rep)
        needed = self.memory(study, run.tasks, 0).least
        # The clusters come before a map, so their memory must fit beside its rows.
        room = needed + CLUSTERING * study.n_obs + rows_of_maps(study.n_obs, self.maps) <= budget(run)
        neighbors, distances, method, searched = nearest_cells(rows, size - 1, options, self.maps if room else (), run)

        def tick(done: int, total: int) -> None:
            run.raise_if_stopped()
            run.report("connectivities", done, total)

        release_freed_memory(run)
        with Threads(run.tasks) as threads:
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
        weights.shared_search = searched
        return Changes(record.entries(key, graphs))

    def _matrix(self, study: Study) -> Chosen:
        return find_matrix(study, self.options.use_rep or study.use_rep, self.options.n_pcs)

    def _size(self, study: Study) -> int:
        return self.n_neighbors if self.n_neighbors <= study.n_obs else 1 + study.n_obs // 2

    def _keys(self) -> tuple[str, str, str]:
        prefix = "" if self.options.key_added is None else f"{self.options.key_added}_"
        return self.options.key_added or "neighbors", f"{prefix}distances", f"{prefix}connectivities"

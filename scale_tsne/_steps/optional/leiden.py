"""Clusters of the neighbour graph, in the slots of scanpy.tl.leiden. Where there is no graph, one is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import CLUSTERING, Estimate
from scale_tsne._engine.runtime.memory import release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import InputError, say
from scale_tsne._methods.leiden.leiden import leiden
from scale_tsne._options.analysis import GraphOptions, LeidenOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.graph import MakeGraph
from scale_tsne._steps.step import Step
from scale_tsne._study.anndata.selection import select_cells
from scale_tsne._study.graphs import connectivities_key, current_graph, edge_weights, free_graph_key
from scale_tsne._study.maps import check_record_key
from scale_tsne._study.records.kinds import ClustersRecord, GraphRecord
from scale_tsne._study.records.origins import read_record
from scale_tsne._study.study import COMING, Changes, Study

STAGE = "clusters"
_STORED_GRAPH = 190  # bytes a cell, at scanpy's default size


def steps_of_a_job(options: LeidenOptions, maps: Sequence[MapOptions]) -> list[Step]:
    search = MapOptions(**maps[0].model_dump(include={"use_rep", "n_pcs", "metric", "neighbors"}))
    options = options.model_copy(update={"neighbors_key": options.neighbors_key or maps[0].neighbors_key})
    return [FindClusters(options, search, maps)]


@dataclass(frozen=True)
class FindClusters(Step):
    options: LeidenOptions
    search: MapOptions
    """Of the graph, if one has to be made."""
    maps: Sequence[MapOptions] = ()
    """Those that may share its search."""
    adjacency: object = None
    """A matrix, or its key in obsp, in place of a graph with a record."""
    restrict_to: tuple[str, Sequence[str]] | None = None
    use_weights: bool = True
    follows_maps = False

    def check(self, study: Study) -> Changes:
        key, making = self._graph(study)
        entries = dict(making.check(study).entries) if making else {}
        if making:
            say(f"There is no neighbour graph of these cells and values, so one is made, in uns[{key!r}]")
        elif key:
            connectivities_key(study, key)
        self._chosen(study)
        for name in self.options.keys:
            check_record_key(study, name, "clusters", "params")
            entries |= {f"obs/{name}": COMING, f"uns/{name}": COMING}
        return Changes(entries, clusters=list(self.options.keys))

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        making, n = self._graph(study)[1], study.n_obs
        per_cell = CLUSTERING + (0 if making else _STORED_GRAPH)
        own = Estimate.of(per_cell * n + min(threads * 25e6, 500 * n), 8e-6 * n / threads)
        return making.memory(study, threads, workers).then(own) if making else own

    def run(self, study: Study, run: Run) -> Changes:
        (key, making), options, chosen = self._graph(study), self.options, self._chosen(study)
        entries = dict(making.run(study, run).entries) if making else {}
        study = study.after(Changes(entries))
        graph = edge_weights(study, connectivities_key(study, key) if key else self.adjacency, self.use_weights)
        graph = graph if chosen is None else sp.csr_array(graph[chosen][:, chosen])
        of_graph = (key and read_record(study, key, GraphRecord)) or GraphRecord()
        origin = of_graph.made_from
        for turn, (name, resolution) in enumerate(options.keys.items()):
            release_freed_memory(run)
            with Threads(run.tasks) as threads:
                how = resolution, options.n_iterations, options.random_state, threads, partial(self._tick, run, turn)
                labels, modularity = leiden(graph, *how)
            record = ClustersRecord(
                step="clusters",
                params=options.model_dump(include={"random_state", "n_iterations"}) | {"resolution": resolution},
                n_cells=study.n_obs,
                made_from=origin and origin.model_copy(update={"history": [*origin.history, *of_graph.methods]}),
                modularity=modularity,
                n_clusters=int(labels.max()) + 1,
            )
            older = {path: None for end in ("", "_by_name") if study.has(path := f"uns/{name}_colors{end}")}
            entries |= record.entries(name, {f"obs/{name}": self._column(study, labels, chosen)}) | older
            say(f"Found {record.n_clusters:,} clusters at resolution {resolution:g}, in obs[{name!r}]")
        run.report(STAGE, 100, 100)
        return Changes(entries, clusters=list(options.keys))

    def _graph(self, study: Study) -> tuple[str | None, MakeGraph | None]:
        """Its key in uns, and the step that makes it if it is not there."""
        if self.adjacency is not None:
            return None, None
        if key := self.options.neighbors_key or current_graph(study, self.search):
            return key, None
        if self.search.is_of_graph:
            raise InputError("Clusters need a neighbour graph. Name a stored one with `neighbors_key`.")
        older = read_record(study, key := free_graph_key(study), GraphRecord) or GraphRecord()
        size = int(older.params.get("n_neighbors", GraphOptions().n_neighbors))
        return key, MakeGraph(size, self.search.replacing(key_added=None if key == "neighbors" else key), self.maps)

    def _chosen(self, study: Study) -> np.ndarray | None:
        if self.restrict_to is None:
            return None
        return select_cells(study.column("obs", self.restrict_to[0]), self.restrict_to[0], self.restrict_to[1])

    def _column(self, study: Study, labels: np.ndarray, chosen: np.ndarray | None) -> pd.Categorical:
        from natsort import natsorted

        names = [str(number) for number in range(labels.max() + 1)]
        if self.restrict_to is None:
            return pd.Categorical.from_codes(labels, pd.Index(names, object))
        groups = pd.Categorical(study.column("obs", self.restrict_to[0])).rename_categories(str)
        names = [f"{'-'.join(self.restrict_to[1])},{name}" for name in names]
        groups = groups.set_categories(natsorted({*groups.categories, *names}))
        groups[chosen] = np.array(names, object)[labels]
        return groups.remove_unused_categories()

    def _tick(self, run: Run, turn: int, done: int) -> None:
        run.raise_if_stopped()
        share = done / (self.options.n_iterations if self.options.n_iterations > 0 else done + 3)
        run.report(STAGE, int(100 * (turn + share) / len(self.options.keys)), 100)

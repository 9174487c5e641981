"""Clusters of the neighbour graph, in the slots of scanpy.tl.leiden."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp

from scale_tsne._engine.runtime.estimate import CLUSTERING, Estimate
from scale_tsne._engine.runtime.memory import release_freed_memory
from scale_tsne._engine.runtime.run import Run
from scale_tsne._engine.runtime.threads import Threads
from scale_tsne._errors import say
from scale_tsne._methods.leiden.leiden import leiden
from scale_tsne._options.analysis import LeidenOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.cluster_check import check_clusters
from scale_tsne._steps.correction import correction_of
from scale_tsne._steps.graph import ProvideGraph
from scale_tsne._steps.step import Step, Writes
from scale_tsne._study.anndata.selection import select_cells
from scale_tsne._study.edges import edge_weights, identical_cells
from scale_tsne._study.fingerprints import Texts
from scale_tsne._study.graphs import named_graph
from scale_tsne._study.labels import joined_labels
from scale_tsne._study.markers import markers_outdated_by
from scale_tsne._study.records.model import Content, Params, Record, StoredGraph
from scale_tsne._study.study import Changes, Entries, Study

STAGE = "clusters"
_STORED_GRAPH = 190  # bytes a cell, at scanpy's default size


class ClustersParams(Params):
    resolution: float
    random_state: int
    n_iterations: int


class ClustersRecord(Record):
    field_of_other_tools = "params"

    step: str = "clusters"
    params: ClustersParams
    modularity: float = 0.0
    n_clusters: int = 0
    older_markers: Texts | None = None
    """Checksums of the markers that another tool had found for the clusters that these replaced."""

    def sentences(self) -> Iterator[str]:
        yield (
            "The Leiden algorithm (Traag et al., 2019), at resolution "
            f"{self.params.resolution:g} and with seed {self.params.random_state}, found "
            f"{self.n_clusters:,} clusters in the neighbour graph."
        )


def steps_of_a_job(options: LeidenOptions, maps: Sequence[MapOptions]) -> list[Step]:
    if key := options.neighbors_key or maps[0].neighbors_key:
        return [FindClusters(options.replacing(neighbors_key=key))]
    return [ProvideGraph(search_for(maps[0]), maps), FindClusters(options)]


def search_for(of_map: MapOptions) -> MapOptions:
    """A job's graph is of the same matrix and metric as its map."""
    return MapOptions(**of_map.model_dump(include={"use_rep", "n_pcs", "metric", "neighbors"}))


@dataclass(frozen=True)
class FindClusters(Step):
    """Unless it is given a graph, it takes the one that the step before it provides."""

    section = "leiden"

    options: LeidenOptions
    adjacency: object = None
    """A matrix, or its key in obsp, in place of a graph with a record."""
    use_weights: bool = True

    @property
    def writes(self) -> Writes:
        names = list(self.options.columns)
        choice = self.options.restrict_to
        joins = dict.fromkeys(names, choice.column) if choice else {}
        records = dict.fromkeys(names, ClustersRecord)
        return Writes(records, labels=names, are_clusters=True, joins=joins)

    def check(self, study: Study) -> None:
        if self.options.neighbors_key:
            named_graph(study, self.options.neighbors_key)
        self._chosen_cells(study)

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        n = study.n_obs
        bytes_a_cell = CLUSTERING
        if not study.is_new(f"uns/{study.defaults.graph}"):  # a new one is counted already
            bytes_a_cell += _STORED_GRAPH
        in_threads = min(threads * 25e6, 500 * n)
        return Estimate.of(bytes_a_cell * n + in_threads, 8e-6 * n / threads)

    def run(self, study: Study, run: Run) -> Changes:
        options = self.options
        graph = self._graph(study)
        source = graph.connectivities_key if self.adjacency is None else self.adjacency
        weights = edge_weights(study, source, self.use_weights)
        chosen = self._chosen_cells(study)
        if chosen is not None and len(chosen) < study.n_obs:
            weights = sp.csr_array(weights[chosen][:, chosen])
        sets = identical_cells(study, graph, chosen) if self.adjacency is None else None
        of_graph = None
        if isinstance(source, str):
            of_graph = Content(key=source, checksum=study.edges(source).checksum)
        origin = graph.made_from
        if origin is not None:
            origin = origin.replacing(history=[*origin.history, *graph.methods])

        entries: Entries = {}
        for turn, (name, resolution) in enumerate(options.columns.items()):
            release_freed_memory(run)
            tick = partial(self._tick, run, turn)
            with Threads(run.tasks) as threads:
                labels, modularity = leiden(
                    weights,
                    resolution,
                    options.n_iterations,
                    options.random_state,
                    threads,
                    tick,
                    sets,
                )
            column = self._column(study, labels, chosen)
            record = ClustersRecord(
                params=ClustersParams(
                    resolution=resolution,
                    random_state=options.random_state,
                    n_iterations=options.n_iterations,
                ),
                n_cells=study.n_obs,
                made_from=origin,
                of_graph=of_graph,
                modularity=modularity,
                n_clusters=int(labels.max()) + 1,
                older_markers=markers_outdated_by(study, name, column) or None,
            )
            entries |= record.entries(name, {f"obs/{name}": column})
            entries |= without_colors(study, name)
            say(
                f"Found {record.n_clusters:,} clusters at resolution {resolution:g}, "
                f"in obs[{name!r}]"
            )
        if graph.use_rep and (correction := correction_of(study, graph.use_rep)):
            self._check_against(correction.batches, study.after(Changes(entries)))
        run.report(STAGE, 100, 100)
        return Changes(entries)

    def _check_against(self, batches: Sequence[str], study: Study) -> None:
        for check in check_clusters(study, batches, list(self.options.columns)):
            if check.line:
                say(check.line)

    def _graph(self, study: Study) -> StoredGraph:
        key = self.options.neighbors_key or study.defaults.graph
        return named_graph(study, key) if key else StoredGraph()

    def _chosen_cells(self, study: Study) -> np.ndarray | None:
        choice = self.options.restrict_to
        if choice is None:
            return None
        return select_cells(study.column("obs", choice.column), choice.column, choice.values)

    def _column(
        self, study: Study, labels: np.ndarray, chosen: np.ndarray | None
    ) -> pd.Categorical:
        names = [str(number) for number in range(labels.max() + 1)]
        choice = self.options.restrict_to
        if choice is None or chosen is None:
            return pd.Categorical.from_codes(labels, pd.Index(names, object))
        names = [f"{'-'.join(choice.values)},{name}" for name in names]
        clusters = pd.Categorical.from_codes(labels, pd.Index(names, object))
        return joined_labels(study.column("obs", choice.column), clusters, chosen)

    def _tick(self, run: Run, turn: int, done: int) -> None:
        run.raise_if_stopped()
        is_open_ended = self.options.n_iterations < 0
        expected = done + 3 if is_open_ended else self.options.n_iterations
        share = (turn + done / expected) / len(self.options.columns)
        run.report(STAGE, int(100 * share), 100)


def without_colors(study: Study, column: str) -> Entries:
    """Those that are stored were the earlier clusters'."""
    paths = (f"uns/{column}_colors", f"uns/{column}_colors_by_name")
    return dict.fromkeys(filter(study.has, paths))

"""A finished map beside the matrix that it is compared with, for scores, islands and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from scale_tsne._engine.matrix.containers import load, take_rows
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import spill_if_needed
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.embedding.cells import check_size
from scale_tsne._methods.neighbors.points import read_points
from scale_tsne._methods.neighbors.search import choose_method
from scale_tsne._methods.scores.scores import SearchableCells
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.current import is_current
from scale_tsne._study.maps import map_key, read_map
from scale_tsne._study.records.model import Content, Origin, Params, Record, StoredGraph
from scale_tsne._study.records.reading import origin_of, our_records, read_record
from scale_tsne._study.representation import N_PCS, UNIT_KEY, Representation, mapped_matrix
from scale_tsne._study.study import Study

from .map_records import map_record


@dataclass(frozen=True)
class MapAndMatrix:
    study: Study
    key: str
    """Of the map in obsm."""
    places: np.ndarray
    chosen: Representation
    search: MapOptions
    origin: Origin

    def read(
        self, run: Run, rows: np.ndarray | None = None, stage: str = "neighbors"
    ) -> SearchableCells:
        """The values of all cells, or of these."""
        matrix, name = self.chosen.matrix, self.chosen.name
        if rows is not None and len(rows) < len(self.places):
            matrix, name = take_rows(matrix, rows), f"A sample of {name}"
        blocks = as_rows(matrix, name, run)
        spill_if_needed(*blocks.shape, run)
        method, dense = choose_method(self.search, blocks.shape, blocks.sparse)
        points, _ = read_points(blocks, self.search.metric, Executor(run, "check"), dense=dense)
        run.report("check", 100, 100)
        return SearchableCells(points, method, self.search, Executor(run, stage))

    def stored_neighbors(self, k: int) -> np.ndarray | None:
        """Each cell's k nearest, if a graph of ours holds just those that a search would find."""
        study = self.study
        for _, graph in our_records(study, "graph"):
            if not isinstance(graph, StoredGraph) or not self._was_searched_for(graph):
                continue
            distances = sp.csr_array(load(study.obsp[graph.distances_key]))
            if (np.diff(distances.indptr) == k).all():
                return distances.indices.reshape(-1, k)
        return None

    def _was_searched_for(self, graph: StoredGraph) -> bool:
        metrics = {graph.params.metric, self.search.metric}
        if self.chosen.use_rep == UNIT_KEY:  # there the two find the same neighbours
            metrics = {"euclidean" if metric == "cosine" else metric for metric in metrics}
        is_there = graph.distances_key in self.study.obsp
        return len(metrics) == 1 and is_there and self._is_of_this_matrix(graph)

    def _is_of_this_matrix(self, record: Record) -> bool:
        if record.made_from is None or not is_current(self.study, record):
            return False
        return record.made_from.fingerprint.checksum == self.origin.fingerprint.checksum

    def inputs(self) -> dict[str, Any]:
        """The fields by which a record names these two."""
        chosen = self.chosen
        return {
            "params": Params(
                use_rep=chosen.use_rep, n_features=chosen.n_features, metric=self.search.metric
            ),
            "n_cells": self.study.n_obs,
            "made_from": self.origin,
            "of_map": Content(key=self.key, checksum=self.study.fingerprint(self.key).checksum),
        }

    def is_subject_of(self, record: Record | None) -> bool:
        """Whether stored scores or islands are current, and compare the map in this very way."""
        if record is None or not self._is_of_this_matrix(record):
            return False
        return record.params.metric == self.search.metric


def open_map(study: Study, key: str | None, use_rep: str | None) -> MapAndMatrix:
    key = map_key(study, key)
    places = read_map(study, key)
    check_size(study.n_obs)
    record: Record = map_record(study, key)
    if key == "X_umap":  # scanpy lays out the neighbour graph, whose record names the matrix
        record = read_record(study, "neighbors", Record) or Record()
    chosen, search = mapped_matrix(study, record, use_rep)
    origin = origin_of(study, chosen.use_rep, chosen.n_features)
    return MapAndMatrix(study, key, places, chosen, search, origin)


def mapped_width(study: Study, key: str) -> int:
    """For an estimate. Where no record tells yet, it is taken to be that of the usual PCs."""
    if study.is_coming(f"obsm/{key}"):
        return N_PCS
    return map_record(study, key).params.n_features or N_PCS

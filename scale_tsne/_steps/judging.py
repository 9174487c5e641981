"""A finished map with the matrix that it is judged against, for the scores, the islands and the report."""

from dataclasses import dataclass

import numpy as np

from scale_tsne._engine.matrix.containers import take_rows
from scale_tsne._engine.matrix.rows import as_rows
from scale_tsne._engine.runtime.executor import Executor
from scale_tsne._engine.runtime.memory import spill_if_needed
from scale_tsne._engine.runtime.run import Run
from scale_tsne._methods.embedding.cells import check_size
from scale_tsne._methods.neighbors.points import read_points
from scale_tsne._methods.neighbors.search import choose_method
from scale_tsne._methods.scores.scores import Data
from scale_tsne._options.maps import MapOptions
from scale_tsne._study.maps import map_key, map_record, read_map
from scale_tsne._study.records.kinds import Judgement, MapRecord
from scale_tsne._study.records.origins import origin_of, read_record
from scale_tsne._study.representation import N_PCS, Chosen, mapped_matrix
from scale_tsne._study.study import Study


@dataclass(frozen=True)
class Judged:
    key: str
    """In obsm."""
    places: np.ndarray
    chosen: Chosen
    options: MapOptions
    """Of a search in the matrix."""
    subject: Judgement
    """What a stored judgement says about the map and the matrix."""

    def read(self, run: Run, rows: np.ndarray | None = None, stage: str = "neighbors") -> Data:
        """The values of all cells, or of these."""
        matrix, name = self.chosen.matrix, self.chosen.name
        if rows is not None and len(rows) < len(self.places):
            matrix, name = take_rows(matrix, rows), f"A sample of {name}"
        blocks = as_rows(matrix, name, run)
        spill_if_needed(*blocks.shape, run)
        method, dense = choose_method(self.options, blocks.shape, blocks.sparse)
        points, _ = read_points(blocks, self.options.metric, Executor(run, "check"), dense=dense)
        run.report("check", 100, 100)
        return Data(points, method, self.options, Executor(run, stage))

    def is_subject_of(self, record: Judgement | None) -> bool:
        def subject(each: Judgement) -> tuple[object, ...]:
            return each.of_map, each.made_from and each.made_from.fingerprint.checksum, each.params.get("metric")

        return record is not None and subject(record) == subject(self.subject)


def open_judged(study: Study, key: str | None, use_rep: str | None) -> Judged:
    key = map_key(study, key)
    places, record = read_map(study, key), map_record(study, key)
    check_size(study.n_obs)
    if key == "X_umap":  # scanpy lays out the neighbour graph, whose record names the matrix
        record = read_record(study, "neighbors", MapRecord) or MapRecord()
    chosen, options = mapped_matrix(study, record, use_rep)
    subject = Judgement(
        params={"use_rep": chosen.use_rep, "n_features": chosen.n_features, "metric": options.metric},
        n_cells=study.n_obs,
        made_from=origin_of(study, chosen.use_rep, chosen.n_features),
        of_map=study.fingerprint(key).checksum,
    )
    return Judged(key, places, chosen, options, subject)


def judged_width(study: Study, key: str | None) -> int:
    """For an estimate. That of a map that is yet to be made, or another tool's, is taken to be the usual PCs'."""
    key = map_key(study, key)
    return N_PCS if study.is_coming(f"obsm/{key}") else map_record(study, key).params.get("n_features", N_PCS)

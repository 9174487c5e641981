"""A finished map with the matrix that it is judged against."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from .._errors import InputError, warn
from .._matrix.containers import take_rows
from .._matrix.rows import as_rows
from .._neighbors.points import read_points
from .._neighbors.search import choose_method
from .._options.maps import Options, make_options
from .._pipeline.cells import check_size
from .._runtime.executor import Executor
from .._runtime.memory import spill_if_needed
from .._runtime.run import Run
from .._trust.scores import Data
from .representation import Chosen, find_matrix, other_representations, recorded_matrix
from .results import map_key, read_map, read_record


@dataclass(frozen=True)
class Judged:
    key: str
    """In obsm."""
    places: np.ndarray
    params: dict[str, Any]
    chosen: Chosen
    options: Options
    """Of a search in the matrix."""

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

    @property
    def record(self) -> dict[str, Any]:
        """What a stored judgement says about its subject."""
        params = {"use_rep": self.chosen.use_rep, "n_features": self.chosen.n_features, "metric": self.options.metric}
        return {"params": params, "map_checksum": checksum(self.places)}

    def is_subject_of(self, record: Mapping[str, Any]) -> bool:
        return self.record.items() <= record.items()


def checksum(places: np.ndarray) -> int:
    """Tells whether a stored judgement is still of this map."""
    return zlib.crc32(np.ascontiguousarray(places, "<f4").data)


def open_judged(adata: AnnData, key: str | None, use_rep: str | None) -> Judged:
    key = map_key(adata, key)
    places, params = read_map(adata, key)
    check_size(adata.n_obs)
    made_with = params
    if key == "X_umap":  # scanpy lays out the neighbour graph, whose record names the matrix
        made_with = dict(read_record(adata, "neighbors").get("params", {}))
    metric = str(np.ravel(made_with.get("metric", "euclidean"))[0])
    if use_rep is None and metric == "precomputed":
        raise InputError("This map was made from distances, not from the cells' values. Name those with `use_rep`.")
    chosen = recorded_matrix(adata, made_with) if use_rep is None else find_matrix(adata, use_rep, None)
    if chosen.needs_pca:
        raise InputError(f"There are no PCs to compare obsm[{key!r}] with. Name the map's matrix with `use_rep`.")
    if not (use_rep or made_with) and (others := other_representations(adata, chosen)):
        warn(
            f"No record says what obsm[{key!r}] was made from, so it is compared with {chosen.name}. "
            f"For another, such as {others[0]!r}, pass `use_rep`."
        )
    method = "auto" if params.get("neighbors") == "stored" else params.get("neighbors", "auto")
    options = make_options(metric="euclidean" if metric == "precomputed" else metric, neighbors=method)
    return Judged(key, places, params, chosen, options)

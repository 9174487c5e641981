"""The pieces that the eye sees in a map, and which of them are joined in the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scale_tsne._engine.runtime.estimate import Estimate, estimate_scoring
from scale_tsne._engine.runtime.run import Run
from scale_tsne._errors import InputError
from scale_tsne._methods.scores.islands import Pieces, find_pieces
from scale_tsne._methods.scores.links import (
    NEIGHBORS,
    SEARCHED,
    as_links,
    cells_to_search,
    find_links,
)
from scale_tsne._options.analysis import IslandsOptions
from scale_tsne._options.maps import MapOptions
from scale_tsne._steps.evaluation import MapAndMatrix, mapped_width, open_map
from scale_tsne._steps.step import Step, Writes
from scale_tsne._study.islands import Islands, IslandsRecord
from scale_tsne._study.maps import result_key
from scale_tsne._study.study import Changes, Study


def steps_of_a_job(options: IslandsOptions, maps: Sequence[MapOptions]) -> list[Step]:
    return [FindIslands(each.obsm_key) for each in maps]


@dataclass(frozen=True)
class FindIslands(Step):
    section = "islands"

    key: str
    """Of the map in obsm."""
    use_rep: str | None = None

    @property
    def column(self) -> str:
        return result_key(self.key, "island")

    @property
    def record_key(self) -> str:
        return result_key(self.key, "islands")

    @property
    def reads(self) -> list[str]:
        return [f"obsm/{self.key}"]

    @property
    def writes(self) -> Writes:
        return Writes(records={self.record_key: IslandsRecord}, labels=[self.column])

    def needs_workers(self, run: Run) -> bool:
        return True

    def check(self, study: Study) -> None:
        places, name = study.matrix(self.key)
        if places.shape[1] == 3:
            raise InputError(
                f"{name} has three axes, and islands are found in flat maps. Make a 2-D map."
            )

    def memory(self, study: Study, threads: int, workers: int) -> Estimate:
        return estimate_islands(study, self.key, threads, workers)

    def run(self, study: Study, run: Run) -> Changes:
        subject = open_map(study, self.key, self.use_rep)
        found = link_pieces(subject, find_pieces(subject.places), run)
        record = IslandsRecord(
            **subject.inputs(),
            sizes=found.sizes,
            pairs=found.pairs,
            cells=found.cells,
            ends=found.ends,
            n_searched=found.n_searched,
        )
        entries = {
            f"obs/{self.column}": found.column,
            f"uns/{self.column}_colors": None,  # those were another map's
        }
        return Changes(record.entries(self.record_key, entries))


def estimate_islands(study: Study, key: str, threads: int, workers: int) -> Estimate:
    n_searched = min(study.n_obs, SEARCHED)
    return estimate_scoring(study.n_obs, n_searched, mapped_width(study, key), threads, workers)


def link_pieces(subject: MapAndMatrix, pieces: Pieces, run: Run) -> Islands:
    if len(pieces.sizes) == 1:
        return Islands(pieces.of_cell, pieces.sizes, *as_links(), n_searched=0)
    rows = cells_to_search(pieces)
    neighbors = subject.stored_neighbors(NEIGHBORS) if len(rows) == len(subject.places) else None
    if neighbors is None:
        data = subject.read(run, rows, "islands")
        neighbors = np.vstack([part for _, part in data.neighbors(min(NEIGHBORS, len(rows) - 1))])
    links = find_links(neighbors, pieces.of_cell[rows], pieces.stray[rows], subject.places[rows])
    return Islands(pieces.of_cell, pieces.sizes, *links, n_searched=len(rows))
